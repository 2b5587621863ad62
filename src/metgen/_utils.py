"""Small pieces that every layer uses."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

RNGLike = int | np.random.Generator | None


def listing(names: Iterable[object], limit: int = 5) -> str:
    """The first few names, for a message."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(map(repr, texts[:limit])) + rest


def require_unique(names: pd.Index, what: str, remedy: str) -> None:
    """Refuse repeated names."""
    if not names.is_unique:
        raise ValueError(f"Duplicate {what}: {listing(names[names.duplicated()].unique())}. {remedy}")


def dense(x: Any) -> NDArray[np.float32]:
    """A matrix as a float32 array, copied only if it must be."""
    return np.asarray(x.toarray() if sparse.issparse(x) else x, dtype=np.float32)
