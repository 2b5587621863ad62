"""Arithmetic on expression matrices, a few samples at a time so that memory stays flat."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from metgen._utils import dense

Matrix = NDArray[np.float32]


def chunks(x: Any, *, logged: bool) -> Iterator[tuple[slice, NDArray[np.float64]]]:
    """Runs of rows in linear space; `logged` says that `x` holds log2(x + 1)."""
    step = max(1, 2**21 // max(1, x.shape[1]))
    for start in range(0, x.shape[0], step):
        rows = slice(start, start + step)
        chunk = dense(x[rows]).astype(np.float64)
        yield rows, np.exp2(chunk) - 1 if logged else chunk


def pool(x: Any, target: NDArray[np.intp], weights: NDArray[np.float64] | None = None, *, logged: bool) -> Matrix:
    """Add each column, in linear space, to column `target` of the result; -1 leaves it out."""
    used = np.flatnonzero(target >= 0)
    factors = np.ones(len(used)) if weights is None else weights[used]
    adder = sparse.csr_array((factors, (used, target[used])), shape=(x.shape[1], target.max() + 1))
    pooled = np.empty((x.shape[0], adder.shape[1]), dtype=np.float32)
    for rows, chunk in chunks(x, logged=logged):
        pooled[rows] = chunk @ adder
    return pooled


def to_log(x: Matrix) -> Matrix:
    """Take log2(x + 1) in place."""
    x += 1
    return np.log2(x, out=x)
