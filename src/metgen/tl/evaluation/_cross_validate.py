"""A model against simple baselines, on patients that it never saw."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from metgen._cohort import NO_STUDY, fill
from metgen._utils import RNGLike, new_seed, require_whole

from ._baselines import METHODS, MODEL
from ._contest import Contest
from ._folds import Experiment, Options
from ._measures import MEASURES, Judge, average_patients

_ENOUGH_PATIENTS = 4
_TIE = 0.05
_ERROR_TIE = 0.1


def cross_validate(
    adata: AnnData,
    *,
    hold_out: Literal["patients", "studies"] = "patients",
    n_folds: int = 5,
    n_repeats: int = 1,
    n_samples: int = 100,
    recipe: Literal["default", "paper"] = "default",
    setup_kwargs: Options = None,
    model_kwargs: Options = None,
    train_kwargs: Options = None,
    select_genes: Options = None,
    n_jobs: int | None = None,
    progress: bool = True,
    rng: RNGLike = 0,
) -> pd.DataFrame:
    """Judge a model on held-out patients, subtype by subtype, beside simple baselines.

    A held-out patient's metastases, primaries and normals all leave the training set.
    Each patient is scored against the model that never saw them, and the scores are pooled over the folds.

    Parameters
    ----------
    adata
        The cohort. It is left as it is.
    hold_out
        `"studies"` holds out each study that has metastases in turn, and predicts from its own primaries.
        Then `n_folds` does not apply.
    n_folds
        Folds of the patients with a metastasis, balanced by subtype; at most one for each patient.
    n_repeats
        How often to divide the patients anew.
    n_samples
        About how many samples of each subtype to generate in a fold.
    recipe, model_kwargs
        Passed to :class:`~metgen.MetGen`.
    setup_kwargs
        Passed to :meth:`~metgen.MetGen.setup_anndata`: `layer`, `study_key`, `batch_key` and the names of columns.
    train_kwargs
        Passed to :meth:`~metgen.MetGen.train`.
    select_genes
        Arguments of :func:`~metgen.pp.select_genes`, to run it on each fold's training set; `{}` for its defaults.
    n_jobs
        joblib's workers, which do not change the result. By default those of :class:`joblib.parallel_config`, such as
        a Dask cluster's, or else all cores. Under ten fits of the default recipe run in forks of this process, or in
        it if the cohort is very small or very large, if there is a GPU, and on other systems than Linux.
    progress
        Show a progress bar.
    rng
        Seed or generator.

    Returns
    -------
    A row for each method, learnable subtype, repeat and measure, with

    `method`
        `"metgen"`, or a baseline: the unchanged `"primary"`, the `"average"` metastasis, a `"gaussian"` around it,
        `"interpolation"` between training metastases, the primary plus the subtype's mean `"shift"`, or the
        `"dilution"` of the primary by a normal, with the subtype's residual and noise.
    `subtype`, `repeat`, `measure`, `value`
        The measures are those of :func:`evaluate`.
    `n_patients`
        The held-out patients on whom the measure is defined.
    `extrapolated`
        Whether the subtype has one patient, and so none in training.
    `change_checked`
        Whether held-out metastases were compared with predictions from primaries of their own study. If not, the
        measures say only whether samples resemble that study's metastases.
    `verdict`
        On the model's rows, what all repeats say of the subtype, in a few words.

    Examples
    --------
    >>> table = mg.tl.cross_validate(adata)
    >>> table.groupby("subtype")["verdict"].first()
    """
    require_whole(2, n_folds=n_folds, n_samples=n_samples)
    require_whole(1, n_repeats=n_repeats)
    if hold_out not in ("patients", "studies"):
        raise ValueError(f"hold_out is {hold_out!r}. Pass 'patients' or 'studies'.")
    experiment = Experiment.of(adata, recipe, setup_kwargs, model_kwargs, train_kwargs, select_genes)
    options: dict[str, Any] = {"hold_out": hold_out, "n_repeats": n_repeats, "n_samples": n_samples}
    with cross_validating(experiment, n_folds, **options, n_jobs=n_jobs, progress=progress, rng=rng) as table:
        return table()


@contextmanager
def cross_validating(
    experiment: Experiment,
    n_folds: int,
    *,
    hold_out: str = "patients",
    n_repeats: int = 1,
    n_samples: int = 100,
    n_jobs: int | None,
    progress: bool,
    rng: RNGLike,
) -> Iterator[Callable[[], pd.DataFrame]]:
    """Begin :func:`cross_validate`, and give a function that waits for its table."""
    rng = np.random.default_rng(rng)
    jobs = [
        (held, repeat, n_samples, new_seed(rng))
        for repeat in range(n_repeats)
        for held in (
            experiment.folds(experiment.learned, n_folds, rng) if hold_out == "patients" else experiment.studies()
        )
    ]
    with experiment.running(_score_fold, jobs, n_jobs, progress) as results:
        yield lambda: _table(pd.concat(results()), experiment)


def _table(scores: pd.DataFrame, experiment: Experiment) -> pd.DataFrame:
    """Pool the patients' scores."""
    table = average_patients(scores.astype({"method": pd.CategoricalDtype(METHODS)}), ["method", "subtype", "repeat"])
    table["extrapolated"] = table["subtype"].map(experiment.subtypes["n_patients"]) == 1
    table["change_checked"] = table["subtype"].map(scores.groupby("subtype")["change_checked"].any())
    verdicts = {name: _verdict(rows) for name, rows in table.groupby("subtype")}
    table["verdict"] = table["subtype"].map(verdicts).where(table["method"] == MODEL)
    return table


def _score_fold(experiment: Experiment, held: NDArray, repeat: int, n_samples: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    obs = experiment.cohort.obs
    real = experiment.learned & experiment.comparable(obs)
    contest = Contest.of(experiment, train=~held, held=held, n_samples=n_samples, rng=rng)
    covered = [] if contest is None else [(task.subtype, task.study) for task in contest.tasks]

    # The baselines go unscored wherever the model does, so that all methods are judged on the same patients
    cases = obs.assign(study=fill(obs["study"], NO_STUDY))[real]
    has_samples = pd.MultiIndex.from_frame(cases[["subtype", "study"]]).isin(covered)
    unscored = cases.loc[held[real] & ~has_samples, ["subtype", "patient"]].drop_duplicates()
    unscored = unscored.assign(change_checked=False, **dict.fromkeys(MEASURES, np.nan))
    scores = [unscored.assign(method=method) for method in METHODS if len(unscored)]
    tested = held[real] & has_samples
    if contest is not None and tested.any():
        alignment = contest.alignment
        seen = ~held & (obs["role"] == "metastasis").to_numpy()
        truth, train = (alignment.aligned(rows) for rows in (real, seen))
        judge = Judge(truth, tested, train)
        checked = {
            case.subtype for case in cases[tested].itertuples() if alignment.has_primaries(case.cancer_type, case.study)
        }
        for method, entries in contest.entries():
            own = judge(entries.generated, entries.predicted)
            scores.append(own.assign(method=method, change_checked=own["subtype"].isin(checked)))
            del entries  # before the next method's are made
    return pd.concat(scores).assign(repeat=repeat)


def _verdict(rows: pd.DataFrame) -> str:
    """Return the first finding that applies to the model in one subtype."""
    values = rows.groupby(["method", "measure"], observed=True)["value"].mean().unstack()
    n_patients = rows.groupby("measure", observed=True)["n_patients"].min()
    own = values.loc[MODEL]
    best = values["distance"].drop(MODEL).min()
    plain_error = values["patient_error"].reindex(["primary", "average"]).min()
    findings = {
        "too few patients to tell": n_patients["distance"] < _ENOUGH_PATIENTS,
        "copies training samples": own["copying"] > 0.1,
        "too uniform": own["spread"] < 0.5,
        "too varied": own["spread"] > 2,
        "worse than a baseline": own["distance"] > best + _TIE,
        "predicts patients worse than a baseline": n_patients["patient_error"] >= _ENOUGH_PATIENTS
        and own["patient_error"] > (1 + _ERROR_TIE) * plain_error,
        "far from real patients": own["distance"] > 0.3,
        "change could not be checked": not rows["change_checked"].all(),
        "better than the baselines": own["distance"] < best - _TIE,
    }
    return next((verdict for verdict, holds in findings.items() if holds), "as good as the best baseline")
