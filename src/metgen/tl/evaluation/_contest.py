"""A fold's samples, by the model and by each baseline, from the same primaries."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from metgen._cohort import MIN_PATIENTS, NO_STUDY, Matrix
from metgen.model import MetGen
from metgen.model.recipes import pick_recipe

from ._alignment import Alignment
from ._baselines import METHODS, MODEL, Baselines
from ._folds import Experiment
from ._samples import Prediction, Samples, subset, text

_DRAWS_A_PAIR = 16  # behind a paired patient's mean prediction


@dataclass
class Entries:
    """One method's samples of each subtype, and its predictions for the held-out patients who have a primary."""

    generated: dict[str, Samples] = field(default_factory=dict)
    predicted: dict[str, dict[str, Prediction]] = field(default_factory=dict)

    def add(self, subtype: str, generated: Samples, predicted: dict[str, Prediction]) -> None:
        """Take what was made of a subtype for one study."""
        earlier = [self.generated[subtype]] if subtype in self.generated else []
        self.generated[subtype] = Samples.join([*earlier, generated])
        known = self.predicted.setdefault(subtype, {})
        known |= {name: known[name] + new if name in known else new for name, new in predicted.items()}


@dataclass(frozen=True)
class Task:
    """What every method is to make of one subtype, on one study's scale."""

    subtype: str
    cancer_type: str
    tissue: str
    study: str
    rows: NDArray[np.intp]  # the primary of each draw
    patients: NDArray[np.str_]  # of those primaries
    is_sample: NDArray[np.bool_]  # the other draws only sharpen a paired patient's prediction
    tested: set[str]  # the subtype's held-out patients
    shift: Matrix  # from the subtype's main study to this one


class Contest:
    """Has a fold's model and baselines make about `n_samples` of each subtype, for the studies of the `held` patients.

    `cohort` is the whole one, and the model saw its `train` rows. The model is asked at once, and is not kept.
    """

    def __init__(
        self,
        experiment: Experiment,
        model: MetGen,
        cohort: AnnData,
        *,
        train: NDArray[np.bool_],
        held: NDArray[np.bool_],
        n_samples: int,
        rng: np.random.Generator,
    ) -> None:
        self.cohort = cohort
        self.train = train
        self.held = held
        self.rng = rng
        self.alignment = Alignment(cohort)
        self.obs = self.alignment.obs
        fitted = train & experiment.comparable(cohort.obs)
        x, self.offsets = self.alignment.for_baselines(fitted)
        self.baselines = Baselines(x, cohort.obs, np.flatnonzero(fitted))
        possible = model.subtypes.query("status in ('learned', 'extrapolated')")
        self.subtypes = possible[possible.index.isin(experiment.subtypes.index)]
        self.tasks = [task for subtype in self.subtypes.index for task in self._tasks(subtype, n_samples)]
        self._waiting = {MODEL: self._enter(partial(self._predict, model))}

    @classmethod
    def of(
        cls, experiment: Experiment, *, train: NDArray, held: NDArray, n_samples: int, rng: np.random.Generator
    ) -> Self | None:
        """Fit a model to the `train` rows, and begin its contest, unless they teach no subtype."""
        with experiment.fit(train, rng) as (model, cohort):
            if model is None:
                return None
            return cls(experiment, model, cohort, train=train, held=held, n_samples=n_samples, rng=rng)

    def entries(self) -> Iterator[tuple[str, Entries]]:
        """Yield each method's samples once, on their subtype's main scale. They are made in turn, to spare memory."""
        for method in METHODS if self.tasks else ():
            yield method, self._waiting.pop(MODEL) if method == MODEL else self._enter(partial(self._baseline, method))

    def _tasks(self, subtype: str, n_samples: int) -> Iterator[Task]:
        cancer_type, tissue = self.subtypes.loc[subtype, ["cancer_type", "tissue"]]
        cases = self.obs[self.held & (self.obs["subtype"] == subtype)]
        tested = set(cases["patient"])
        studies = sorted(set(cases["study"])) or [self.alignment.main_study(subtype)]
        for study in studies:
            sources = self._sources(cancer_type, study)
            if len(sources):
                rows, is_sample = self._draws(sources, tested, math.ceil(n_samples / len(studies)))
                patients = text(self.obs["patient"].iloc[rows])
                shift = self.alignment.shift(subtype, study)
                yield Task(subtype, cancer_type, tissue, study, rows, patients, is_sample, tested, shift)

    def _sources(self, cancer_type: str, study: str) -> NDArray[np.intp]:
        """Take a study's own primaries or, if it has none, any: provided that the model knows its scale."""
        obs = self.obs
        primaries = (obs["role"] == "primary") & (obs["cancer_type"] == cancer_type) & (self.train | self.held)
        if self.alignment.has_primaries(cancer_type, study):
            return np.flatnonzero(primaries & (obs["study"] == study))
        seen = self.train & (obs["cancer_type"] == cancer_type) & (obs["study"] == study)
        is_known = obs["patient"][seen & obs["subtype"].isin(self.subtypes.index)].nunique() >= MIN_PATIENTS
        is_home = set(self.subtypes["study"][self.subtypes["cancer_type"] == cancer_type]) == {study}
        return np.flatnonzero(primaries & (is_known or is_home))

    def _draws(self, sources: NDArray[np.intp], tested: set[str], n_samples: int) -> tuple[NDArray, NDArray]:
        """Choose the primary of each draw, and mark the draws that count as samples: as many of every primary."""
        is_paired = self.obs["patient"].iloc[sources].isin(tested).to_numpy()
        paired = sources[is_paired]
        others = self.rng.permutation(sources[~is_paired])[:n_samples]
        n_each = math.ceil(n_samples / (len(paired) + len(others)))
        repeats = np.repeat([max(n_each, _DRAWS_A_PAIR), n_each], [len(paired), len(others)])
        is_sample = np.concatenate([np.arange(n) < n_each for n in repeats])
        return np.repeat(np.r_[paired, others], repeats), is_sample

    def _enter(self, make: Callable[[Task], Matrix]) -> Entries:
        entries = Entries()
        for task in self.tasks:
            x = _moved(make(task), -task.shift)
            draws = Samples(x, np.full(len(x), task.subtype), task.patients)
            entries.add(task.subtype, draws[task.is_sample], draws.predictions(task.tested))
        return entries

    def _predict(self, model: MetGen, task: Task) -> Matrix:
        is_elsewhere = not self.alignment.has_primaries(task.cancer_type, task.study) and task.study != NO_STUDY
        names_study = is_elsewhere and pick_recipe(model.recipe).follows_studies
        options: dict[str, Any] = {"study": task.study} if names_study else {}
        predicted = model.predict(subset(self.cohort, task.rows), tissue=task.tissue, rng=self.rng, n_jobs=1, **options)
        return Samples.of(predicted).x

    def _baseline(self, method: str, task: Task) -> Matrix:
        primary = self.cohort.X[task.rows]
        if method == "primary":
            return primary

        # The baselines work in one study of each cancer type
        member, studies = pd.factorize(self.obs["study"].iloc[task.rows])
        offsets = np.array([self.offsets[task.cancer_type, study] for study in studies])
        if offsets.any():
            primary = (primary - offsets[member]).clip(0)
        x = self.baselines.make(method, primary, task.cancer_type, task.tissue, self.rng)
        return _moved(x, self.offsets[task.cancer_type, task.study])


def _moved(x: Matrix, effect: Matrix) -> Matrix:
    """Add a study's effect, without a copy where there is none."""
    return x + effect if effect.any() else x
