"""What a set of samples says about a tissue or a tumour: its mean, and how people differ around it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from metgen._cohort import Matrix, patient_weights
from metgen._utils import principal_scores

from ._mixture import blocks

# A gene's typical variance between people, in log2
TUMOUR_VARIANCE = 0.6
HOST_VARIANCE = 0.3
_NEARLY_SILENT = 0.5  # log2; even a gene that was never seen varies as one at this level does
_N_FACTORS = 10
_MAX_FACTOR_SAMPLES = 200
_VARIANCE_PRIOR = 3  # patients' worth of the typical variance
_FACTOR_PRIOR = 5  # patients' worth of independent genes


@dataclass(frozen=True)
class Profile:
    """Log2 expression as a Gaussian: `mean + scores @ factors + noise`, with standard normal scores."""

    mean: Matrix
    variance: Matrix  # between patients, factors and noise together
    factors: Matrix
    n: int  # the patients behind the mean

    @classmethod
    def of(cls, x: Matrix, patient: NDArray, *, typical_variance: float) -> Self:
        """Summarise samples, with each patient counted once. Few patients lean on the `typical_variance`."""
        weight = patient_weights(patient).astype(np.float32)
        n = round(weight.sum())
        mean = weight @ x / np.float32(n)
        squares = np.sum([weight[rows] @ np.square(x[rows] - mean) for rows in blocks(*x.shape)], axis=0)
        typical = typical_variance * responsiveness(mean + _NEARLY_SILENT) ** 2
        variance = (squares + _VARIANCE_PRIOR * typical) / (n - 1 + _VARIANCE_PRIOR)

        one_each = np.flatnonzero(~pd.Index(patient).duplicated())
        rows = one_each[:: 1 + len(one_each) // _MAX_FACTOR_SAMPLES]
        return cls(mean, variance, _factors(x[rows] - mean, variance), n)

    @cached_property
    def noise(self) -> Matrix:
        """The variance that the factors leave."""
        return np.maximum(self.variance - np.square(self.factors).sum(axis=0), self.variance / 4)

    def genes(self, columns: NDArray | slice) -> Self:
        """Keep some genes."""
        factors = self.factors[:, columns] if isinstance(columns, slice) else self.factors.take(columns, axis=1)
        return type(self)(self.mean[columns], self.variance[columns], factors, self.n)


def _factors(deviation: Matrix, variance: Matrix) -> Matrix:
    """Return the leading principal components of the standardised genes, shrunk as far as they rest on few patients."""
    n_factors = min(_N_FACTORS, (len(deviation) - 1) // 2, deviation.shape[1])
    if n_factors < 1:
        return np.zeros((0, len(variance)), dtype=np.float32)
    standardised = deviation / np.sqrt(variance)
    scores = principal_scores(standardised, n_factors)
    return scores.T @ deviation / np.float32(np.sqrt(len(deviation) + _FACTOR_PRIOR))


def responsiveness(level: Matrix) -> Matrix:
    """Return how far log2(x + 1) moves when x is doubled, by its slope: 1 for high genes, and 0 for silent ones."""
    return 1 - np.exp2(-level.clip(0))
