"""The measures of generated samples, each as a mean over real patients.

One score for each patient is what lets folds be pooled: a patient is only ever compared with the samples of a model
that never saw them, however few patients a fold holds.
"""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from sklearn.preprocessing import StandardScaler

from metgen._utils import principal_scores

from ._logistic import find_subtypes
from ._samples import Prediction, Samples

Predictions = Mapping[str, Prediction]  # by patient
MEASURES = ("spread", "distance", "copying", "patient_signal", "patient_error", "gene_correlation", "tstr")
_CORRELATED_GENES = 200
_ROUNDING = 1e-4
_SHADOW_AXES = 16
_SHADOW_SAMPLES = 200


class Judge:
    """Scores generated samples on the `tested` rows of `real`.

    All real patients set the units: how far apart the patients of a subtype are, and where their centre lies.
    """

    def __init__(self, real: Samples, tested: NDArray[np.bool_], train: Samples | None) -> None:
        self.tested = real[tested]
        by_subtype = real.by_subtype()
        self.patients = {name: _Patients(own) for name, own in by_subtype.items()}
        units = {name: _between_patients(own) for name, own in by_subtype.items()}
        self.units = pd.DataFrame(units, index=["distance", "square"]).T
        self.units["distance"] = self.units["distance"].fillna(self.units["distance"].mean())
        self.units = self.units.where(self.units > 0)
        self.originals = None if train is None else _Originals(train)

    def __call__(self, generated: Mapping[str, Samples], predicted: Mapping[str, Predictions]) -> pd.DataFrame:
        """Give each tested patient every measure, from the samples and the predictions of each subtype."""
        scores = {measure: np.full(len(self.tested), np.nan) for measure in MEASURES}
        for name, made in generated.items():
            rows = self.tested.subtype == name
            if rows.any():
                for measure, values in self._subtype(name, made, predicted[name], self.tested[rows]).items():
                    scores[measure][rows] = values
        known = np.isin(self.tested.subtype, list(generated))
        scores["tstr"][known] = find_subtypes(self.tested, list(generated.values()), weight=1)[known]
        table = pd.DataFrame({"subtype": self.tested.subtype, "patient": self.tested.patient, **scores})
        return table.groupby(["subtype", "patient"], as_index=False).mean()

    def _subtype(
        self, name: str, generated: Samples, predicted: Predictions, tested: Samples
    ) -> dict[str, NDArray | float]:
        unit = self.units.loc[name]
        apart, square = _between_patients(generated)
        distances = _distances(tested, generated)
        weights = _pair_weights(tested, generated)
        across = _ratio((distances * weights).sum(axis=1), weights.sum(axis=1))
        real = self.patients[name]
        scores = {
            "spread": square / unit["square"],
            "distance": (2 * across - apart) / unit["distance"] - 1,
            "patient_signal": _patient_signal(generated, predicted, real, tested.patient),
            "patient_error": _patient_error(predicted, tested) / (unit["square"] / 2),
            "gene_correlation": _gene_correlation(generated, real)[real.names.get_indexer(tested.patient)],
        }
        if self.originals is not None and self.originals.radius > 0:
            scores["copying"] = np.average(self.originals.copied_by(generated), weights=generated.weights)
        return scores


class _Patients:
    """The real patients of a subtype, with what the measures need of them whatever the method."""

    def __init__(self, samples: Samples) -> None:
        means = samples.patient_means()
        self.names = means.index
        self.x = means.to_numpy()

    @cached_property
    def directions(self) -> NDArray:
        """Each patient's deviation from their mean, at unit length."""
        return _unit_rows(self.x - self.x.mean(axis=0))

    @cached_property
    def genes(self) -> NDArray:
        """The columns that vary most."""
        variance = pd.Series(self.x.var(axis=0))
        return variance[variance > 0].nlargest(_CORRELATED_GENES).index.to_numpy()

    @cached_property
    def standardised(self) -> NDArray:
        """The patients on those genes, as standard scores."""
        return StandardScaler().fit_transform(self.x[:, self.genes])

    @cached_property
    def correlations(self) -> NDArray:
        """The correlations between those genes, around their mean."""
        return _centred_pairs(self.standardised.T @ self.standardised / len(self.x))


class _Originals:
    """The training metastases, within whose `radius` a generated sample is a copy."""

    def __init__(self, train: Samples) -> None:
        self.train = train
        self.radius = _copy_radius(train)
        some = train.x[:: 1 + len(train) // _SHADOW_SAMPLES]
        deviations = some - some.mean(axis=0)
        leading = principal_scores(deviations, _SHADOW_AXES)
        self.axes = np.linalg.qr(deviations.T @ leading)[0]
        self.shadows = train.x @ self.axes

    def copied_by(self, generated: Samples) -> NDArray[np.bool_]:
        """Mark the copies. Samples are no nearer than their shadows on a few axes are, which rules out most pairs."""
        is_near = cdist(generated.x @ self.axes, self.shadows) < self.radius
        suspects = is_near.any(axis=1)
        copies = np.zeros(len(generated), dtype=bool)
        if suspects.any():
            distances = _distances(generated[suspects], self.train[is_near.any(axis=0)])
            copies[suspects] = distances.min(axis=1) < self.radius
        return copies


def average_patients(scores: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Average patients' scores into a tidy table, which counts the patients on whom each measure is defined."""
    long = scores.melt(by, list(MEASURES), "measure").astype({"measure": pd.CategoricalDtype(MEASURES)})
    return long.groupby([*by, "measure"], observed=True)["value"].agg(value="mean", n_patients="count").reset_index()


def classified(test: Samples, *sources: Samples) -> NDArray:
    """Whether a logistic regression finds each test sample's subtype; NaN with one class.

    Each source and each subtype weighs the same, so the penalty does not depend on the number of samples.
    """
    return find_subtypes(test, sources, weight=1 / len(sources))


def _ratio(a: NDArray, b: NDArray | np.floating) -> NDArray:
    return a / np.where(b > 0, b, np.nan)


def _unit_rows(x: NDArray) -> NDArray:
    return x / np.linalg.norm(x, axis=1, keepdims=True).clip(1e-12)


def _distances(a: Samples, b: Samples) -> NDArray:
    # Measured from a sample, its copies are exactly 0 apart, and single precision is enough
    first = a.x - a.x[0]
    second = first if b is a else b.x - a.x[0]
    first_square, second_square = (np.einsum("ig,ig->i", x, x).astype(float) for x in (first, second))
    return np.sqrt((first_square[:, None] + second_square - 2 * (first @ second.T)).clip(0))


def _pair_weights(a: Samples, b: Samples) -> NDArray:
    return np.outer(a.weights, b.weights) * (a.patient[:, None] != b.patient)


def _between_patients(samples: Samples) -> NDArray:
    """The mean distance, and squared distance, between samples of different patients."""
    distances = _distances(samples, samples)
    weights = _pair_weights(samples, samples)
    return _ratio(np.array([np.sum(weights * distances**power) for power in (1, 2)]), weights.sum())


def _copy_radius(train: Samples) -> float:
    """Half the typical distance from a patient's metastasis to the nearest of another patient."""
    if len(set(train.patient)) < 2:
        return np.nan
    nearest = np.where(train.patient[:, None] != train.patient, _distances(train, train), np.inf).min(axis=1)
    return pd.Series(nearest).groupby(train.patient).mean().median() / 2


def _patient_signal(generated: Samples, predicted: Predictions, real: _Patients, patients: NDArray) -> NDArray:
    """Return the chance that a patient's mean prediction is more like their own metastasis than another's."""
    signal = np.full(len(patients), np.nan)
    paired = np.array([name in predicted for name in patients])
    if len(real.x) < 2 or len(set(generated.patient)) < 2 or not paired.any():
        return signal
    deviations = np.array([predicted[name].mean for name in patients[paired]], dtype=float) - generated.mean
    deviations[np.abs(deviations) < _ROUNDING] = 0
    similarity = (_unit_rows(deviations) @ real.directions.T).round(9)
    own = similarity[np.arange(len(similarity)), real.names.get_indexer(patients[paired])]
    wins = (np.sign(own[:, None] - similarity) + 1) / 2
    signal[paired] = (wins.sum(axis=1) - 0.5) / (len(real.x) - 1)  # less the tie with itself
    return signal


def _patient_error(predicted: Predictions, tested: Samples) -> NDArray:
    """Return the error of each tested sample's prediction, if it has one."""
    samples = zip(tested.patient, tested.x, strict=True)
    return np.array([predicted[name].error(x) if name in predicted else np.nan for name, x in samples])


def _gene_correlation(generated: Samples, real: _Patients) -> NDArray:
    """Each real patient's share of Pearson's r between the two gene-gene correlation matrices; their mean is r."""
    if min(len(real.x), len(real.genes)) < 3:
        return np.full(len(real.x), np.nan)
    values = generated.x[:, real.genes].astype(float)
    weights = generated.shares
    made = values - weights @ values
    made /= np.where(np.ptp(values, axis=0) > 0, np.sqrt(weights @ made**2), np.inf)
    correlations = _centred_pairs(made.T * weights @ made)
    agreement = np.sum(real.standardised @ correlations * real.standardised, axis=1)
    return _ratio(agreement, np.linalg.norm(correlations) * np.linalg.norm(real.correlations))


def _centred_pairs(correlations: NDArray) -> NDArray:
    """Take their mean from the correlations between different genes, and zero the others."""
    pairs = ~np.eye(len(correlations), dtype=bool)
    return (correlations - correlations[pairs].mean()) * pairs
