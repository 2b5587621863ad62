"""The logistic regression that finds a sample's subtype."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from ._samples import Samples

_N_GENES = 500
_SOLVER = {"max_iter": 1000, "tol": 3e-4}
_LENGTH = 3  # of a typical sample, as the solver sees it


def find_subtypes(test: Samples, parts: Sequence[Samples], *, weight: float) -> NDArray:
    """Return whether a fit to the most variable genes of `parts` finds each test sample's subtype; NaN with one class.

    Each subtype of each part has this `weight`, against a penalty of half the squared coefficients.
    """
    subtypes = np.concatenate([part.subtype for part in parts])
    if len(set(subtypes)) < 2:
        return np.full(len(test), np.nan)
    genes = _most_variable([part.x for part in parts])
    x = np.vstack([part.x.take(genes, axis=1) for part in parts])
    centre = x.mean(axis=0)
    x -= centre
    # The same problem in a unit in which the intercepts converge as fast as the coefficients: far fewer steps
    unit = float(np.linalg.norm(x)) / math.sqrt(len(x)) / _LENGTH or 1.0
    weights = weight * np.concatenate([part.shares for part in parts])
    classifier = LogisticRegression(C=unit**2, **_SOLVER).fit(x / unit, subtypes, sample_weight=weights)
    return (classifier.predict((test.x[:, genes] - centre) / unit) == test.subtype).astype(float)


def _most_variable(blocks: Sequence[NDArray]) -> NDArray[np.intp]:
    """Choose the columns that vary most over all blocks, without joining these."""
    n = sum(map(len, blocks))
    mean = np.sum([x.sum(axis=0) for x in blocks], axis=0, dtype=float) / n
    mean_square = np.sum([np.einsum("ig,ig->g", x, x) for x in blocks], axis=0, dtype=float) / n
    return np.sort(np.argsort(mean_square - np.square(mean), kind="stable")[-_N_GENES:])
