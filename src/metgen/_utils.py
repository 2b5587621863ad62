"""Small pieces that every layer uses."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import linalg, sparse

RNGLike = int | np.random.Generator | None
Names = str | Sequence[str] | None


def listing(names: Iterable[object], limit: int = 5) -> str:
    """List the first few names, for a message."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(map(repr, texts[:limit])) + rest


def require_unique(names: pd.Index, what: str, remedy: str) -> None:
    """Refuse repeated names."""
    if not names.is_unique:
        raise ValueError(f"Duplicate {what}: {listing(names[names.duplicated()].unique())}. {remedy}")


def dense(x: Any) -> NDArray[np.float32]:
    """Return a matrix as a float32 array, copied only if it must be."""
    return np.asarray(x.toarray() if sparse.issparse(x) else x, dtype=np.float32)


def median(x: NDArray) -> NDArray:
    """Return the median of finite values along the first axis, by a sort: NumPy vectorises that, but not its median."""
    ordered = np.sort(x.T).T
    return (ordered[(len(x) - 1) // 2] + ordered[len(x) // 2]) / 2


def principal_scores(deviations: NDArray, n: int) -> NDArray:
    """Return a few samples' scores on their `n` leading principal axes, as columns of length 1, the first first."""
    gram = deviations @ deviations.T
    last = len(gram) - 1
    return linalg.eigh(gram, subset_by_index=(max(last + 1 - n, 0), last))[1][:, ::-1]


def as_index(rows: Any) -> Any:
    """Return an array or a tensor of rising rows as a slice if they have no gap, since a slice makes no copy."""
    first = int(rows[0])
    last = int(rows[-1])
    return slice(first, last + 1) if last - first + 1 == len(rows) else rows


def listed(names: Names) -> list[str]:
    """Return no name, one or several as a list."""
    return [] if names is None else [names] if isinstance(names, str) else list(names)


def count(n: int, noun: str) -> str:
    """Write a number with its noun."""
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def require_whole(least: int, **numbers: int) -> None:
    """Refuse arguments that are not whole numbers of at least `least`."""
    for name, value in numbers.items():
        if not isinstance(value, int | np.integer) or value < least:
            raise ValueError(f"{name} is {value!r}. Pass a whole number, at least {least}.")


def require_trained(model: Any) -> None:
    """Refuse a model that is not trained."""
    if not model.is_trained:
        raise ValueError("The model is not trained. Call model.train() first.")


def new_seed(rng: np.random.Generator) -> int:
    """Draw a seed for work that needs a generator of its own."""
    return int(rng.integers(2**62))
