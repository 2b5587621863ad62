"""Patients as replicates, and the comparisons of generated samples that they cannot support."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from metgen._labels import GENERATED, patients

_LABELS = ("role", "subtype", "cancer_type", "tissue", "intervention", "batch")
_SOURCES = ("normal_sample", "primary_sample")


def replicates(obs: pd.DataFrame, key: str | None = "patient") -> NDArray[np.str_]:
    """Each sample's patient. Without one, the draws from a primary still count once."""
    labels = patients(obs, key).to_numpy(str)
    known = obs[key].notna().to_numpy() if key in obs else np.zeros(len(obs), bool)
    return np.where(known, labels, patients(obs, "primary_sample").to_numpy(str))


def patient_means(values: pd.DataFrame, patient: NDArray[np.str_]) -> pd.DataFrame:
    """Average the rows of each patient. The result is indexed and sorted by patient."""
    return values.astype(float).groupby(patient).mean()


def learned_difference(obs: pd.DataFrame, patient: NDArray[np.str_], in_group: NDArray[np.bool_]) -> str | None:
    """The column, if any, in which generated samples of a group and the others differ by more than their patients.

    Every patient repeats what the model learned and what a shared source holds, so the spread between patients says
    nothing about the uncertainty of such a difference.
    """
    if "role" not in obs or not obs["role"].isin([GENERATED]).any():
        return None

    def uneven(values: pd.DataFrame, alpha: float) -> bool:
        a, b = (patient_means(values[side], patient[side]) for side in (in_group, ~in_group))
        pairs = (a - b).dropna()
        return _imbalance(a, b) < alpha or (len(pairs) > 1 and _imbalance(pairs) < alpha)

    # Random halves of the patients also differ in their mix, and are a valid comparison: hence the small thresholds.
    for column in (*_LABELS, *_SOURCES):
        if column in obs:
            shares = pd.get_dummies(pd.factorize(obs[column])[0])
            if column in _LABELS and (shares[in_group].any() != shares[~in_group].any()).any():
                return column
            if uneven(shares, 1e-3 if column in _LABELS else 1e-4):
                return column
    if "purity" in obs:
        purity = obs["purity"].astype(float).fillna(-1)  # missing in the paper's recipe
        one_is_set = (purity[in_group].nunique() == 1) != (purity[~in_group].nunique() == 1)
        if one_is_set or uneven(purity.to_frame(), 1e-4):
            return "purity"
    return None


def _imbalance(*sides: pd.DataFrame) -> float:
    """The p-value of the distance between two sides' mean rows, or of one side's from zero.

    It sets the squared distance against what the spread between patients predicts, with Satterthwaite's degrees of
    freedom for the correlated columns.
    """
    arrays = [side.to_numpy() for side in sides]
    means = [x.mean(axis=0) for x in arrays]
    distance = np.sum((means[0] - sum(means[1:])) ** 2)
    errors = np.vstack([(x - x.mean(axis=0)) / np.sqrt(len(x) * max(len(x) - 1, 1)) for x in arrays])
    expected = np.sum(errors**2)
    if distance < 1e-12 or expected < 1e-20:
        return float(distance < 1e-12)
    dimensions = expected**2 / np.sum((errors.T @ errors) ** 2)
    return stats.f.sf(distance / expected, dimensions, dimensions * (len(errors) - len(sides)))
