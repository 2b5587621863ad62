"""Simple generators that a model should beat."""

import math
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from metgen._cohort import Matrix, patient_weights
from metgen._mixing import Unmixer
from metgen._utils import dense

from ._samples import Samples, text

MODEL = "metgen"
METHODS = (MODEL, "primary", "average", "gaussian", "interpolation", "shift", "dilution")
_KEPT = 0.6  # of a primary's deviation, in the dilution
_ENOUGH_SHARES = 5


class Baselines:
    """Fitted to the `train` rows of a cohort of one study, whose labels have the standard names.

    Every patient counts once.
    """

    def __init__(self, x: Matrix, obs: pd.DataFrame, train: NDArray[np.intp]) -> None:
        self.x = x
        self.train = train
        self.obs = obs.iloc[train]
        self.rows = train[self.obs["subtype"].notna()]
        self.labels = obs.iloc[self.rows]
        self.metastases = Samples(x[self.rows], text(self.labels["subtype"]), text(self.labels["patient"]))
        self._patient = obs["patient"].to_numpy()
        self._groups = {label: self.obs.groupby(["role", label]).indices for label in ("cancer_type", "tissue")}
        self._means: dict[tuple, Matrix] = {}

    def make(self, method: str, primary: Matrix, cancer_type: str, tissue: str, rng: np.random.Generator) -> Matrix:
        """Make a sample from each row of `primary`, by any baseline but the primary itself."""
        cancer = (self.labels["cancer_type"] == cancer_type).to_numpy()
        site = (self.labels["tissue"] == tissue).to_numpy()
        if method == "dilution":
            return _floored(self._dilution(primary, cancer_type, tissue, cancer & site, site, rng))

        # A subtype without patients borrows those of its cancer type, else of its site, else everyone
        rows = next(rows for rows in (cancer & site, cancer, site, site | True) if rows.any())
        own = self.metastases[rows]
        if method == "average":
            return np.tile(own.mean, (len(primary), 1))
        if method == "gaussian":
            return _floored(own.mean + _noise(self.metastases, rows, len(primary), rng))
        if method == "interpolation":
            return _interpolate(own, len(primary), rng)
        shift = own.mean - self._mean("primary", "cancer_type", cancer_type)
        return _floored(primary + shift)

    def _where(self, role: str, label: str, value: str) -> NDArray:
        return self.train[self._groups[label].get((role, value), [])]

    def _mean(self, role: str, label: str, value: str) -> Matrix:
        """Return the mean of some samples' patients, or zeros if there are none."""
        if (role, value) not in self._means:
            rows = self._where(role, label, value)
            weight = patient_weights(self._patient[rows]).astype(np.float32)
            self._means[role, value] = weight @ self.x[rows] / max(weight.sum(), 1)
        return self._means[role, value]

    @cached_property
    def _unmixed(self) -> tuple[NDArray, Samples]:
        """Each metastasis's host share, and what it has beyond its mean primary, diluted by that share."""
        # Without their organ, primaries are the reference as they are, which is how they are diluted
        tissue = self.obs["tissue"].where(self.obs["role"] != "primary")
        unmixer = Unmixer(self.x, self.obs.assign(study=None, tissue=tissue), rows=self.train)
        share = np.zeros(len(self.x), dtype=np.float32)
        residuals = np.zeros_like(self.metastases.x)
        for group, rows in unmixer.groups.items():
            if group.role == "metastasis" and len(self._where("primary", "cancer_type", group.cancer_type)):
                fit = unmixer.fit(group)
                share[rows] = 0 if isinstance(fit, str) else fit.shares.share
                tumour = self._mean("primary", "cancer_type", group.cancer_type)
                diluted = _dilute(tumour, self._mean("normal", "tissue", group.tissue), share[rows])
                known = np.isin(rows, self.rows)
                residuals[np.searchsorted(self.rows, rows[known])] = (self.x[rows] - diluted)[known]
        return share[self.rows], Samples(residuals, self.metastases.subtype, self.metastases.patient)

    @cached_property
    def _residual_variance(self) -> float:
        """The variance of the residuals within subtypes, summed over genes."""
        residuals = self._unmixed[1]
        return _deviations(residuals, np.unique(residuals.subtype)).var(axis=0).sum()

    def _dilution(
        self, primary: Matrix, cancer_type: str, tissue: str, own: NDArray, site: NDArray, rng: np.random.Generator
    ) -> Matrix:
        """Draw the primary toward its mean and dilute it by a normal; add the subtype's residual, and noise."""
        share, residuals = self._unmixed
        mean = self._mean("primary", "cancer_type", cancer_type)
        x: Matrix = _KEPT * primary + (1 - _KEPT) * mean
        if len(normals := self._where("normal", "tissue", tissue)):
            alike = next((rows for rows in (own, site) if rows.sum() >= _ENOUGH_SHARES), site | True)
            x = _dilute(x, self.x[rng.choice(normals, len(x))], rng.choice(share[alike], len(x)))
        x += _noise(residuals, own, len(x), rng) * math.sqrt(1 - _KEPT**2)
        x += _shrunk_mean(residuals, own, self._residual_variance)
        return x


def _floored(x: Matrix) -> Matrix:
    return dense(np.maximum(x, 0, out=x))


def _dilute(tumour: Matrix, host: Matrix, share: NDArray) -> Matrix:
    mixed = np.exp2(tumour) * (1 - share[:, None])
    mixed += np.exp2(host) * share[:, None]
    return np.log2(mixed, out=mixed)


def _shrunk_mean(samples: Samples, own: NDArray, variance: float) -> Matrix:
    """Return the mean of the `own` rows, drawn toward the other subtypes' by as much as chance explains of the gap."""
    weights = [samples.weights * rows for rows in (own, ~own) if rows.any()]
    means = [(weight / weight.sum()).astype(np.float32) @ samples.x for weight in weights]
    if len(means) == 1:
        return means[0]
    chance = variance / weights[0].sum()
    gap = means[0] - means[1]
    return means[1] + gap * np.float32(max(1 - chance / max(gap @ gap, 1e-12), 0))


def _deviations(samples: Samples, subtypes: NDArray) -> Matrix:
    """Return deviations from the subtype's mean, of one library a patient: their mean would vary too little."""
    blocks = []
    for name in subtypes:
        rows = np.flatnonzero(samples.subtype == name)
        x = samples.x[rows[~pd.Index(samples.patient[rows]).duplicated()]]
        blocks.append(x - x.mean(axis=0))
    return np.concatenate(blocks)


def _noise(samples: Samples, rows: NDArray, n: int, rng: np.random.Generator) -> Matrix:
    """Draw with the covariance within the subtypes at `rows` or, if they have under three patients, within all."""
    names = np.unique(samples.subtype[rows])
    if samples.weights[rows].sum() - len(names) < 1.5:
        names = np.unique(samples.subtype)
    deviations = _deviations(samples, names)
    freedom = max(len(deviations) - len(names), 1)
    return rng.standard_normal((n, len(deviations)), dtype=np.float32) / freedom**0.5 @ deviations


def _interpolate(own: Samples, n: int, rng: np.random.Generator) -> NDArray:
    """Draw points between the metastases of two patients, or of the only one."""
    first = rng.choice(len(own), n, p=own.weights / own.weights.sum())
    chances = own.weights * ((own.patient[first, None] != own.patient) | (len(set(own.patient)) == 1))
    second = rng.multinomial(1, chances / chances.sum(axis=1, keepdims=True)).argmax(axis=1)
    share = rng.random((n, 1), dtype=np.float32)
    return share * own.x[first] + (1 - share) * own.x[second]
