"""Whether generated samples help a classifier that has few real ones."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from metgen._cohort import thin
from metgen._utils import RNGLike, new_seed, require_whole

from ._baselines import METHODS
from ._contest import Contest
from ._folds import Experiment, Options
from ._measures import classified
from ._samples import Samples


def augmentation_test(
    adata: AnnData,
    *,
    n_patients: int | Sequence[int] = 2,
    n_folds: int = 3,
    n_repeats: int = 3,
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
    """Test whether generated samples help a classifier of subtypes that has few real metastases.

    In each fold, the generator and a logistic regression see the metastases of a few patients of each subtype, and no
    others. The generator also has the training primaries and normals. Added samples weigh as much as the real ones.

    Parameters
    ----------
    adata
        The cohort, with at least two learnable subtypes. It is left as it is.
    n_patients
        Real patients of each subtype to train on, at most; several numbers give a learning curve.
    n_folds, n_repeats, n_samples
        As for :func:`cross_validate`.
    recipe, setup_kwargs, model_kwargs, train_kwargs, select_genes, n_jobs, progress, rng
        As for :func:`cross_validate`.

    Returns
    -------
    A row for each number of patients and each source of added samples, with

    `n_patients`, `added`
        The source is `"nothing"`, `"metgen"` or a baseline of :func:`cross_validate`.
    `accuracy`, `sd`
        On held-out patients, averaged over subtypes: its mean and standard deviation over repeats.
    `gain`, `gain_sd`
        The same for the difference from adding nothing.
    `n_tested`
        The held-out patients. Those whose subtype had nobody left in training do not count.
    """
    sizes = list(dict.fromkeys(np.atleast_1d(n_patients).tolist()))
    require_whole(2, n_folds=n_folds, n_samples=n_samples)
    require_whole(1, n_repeats=n_repeats)
    for size in sizes or [0]:
        require_whole(1, n_patients=size)
    experiment = Experiment.of(adata, recipe, setup_kwargs, model_kwargs, train_kwargs, select_genes)
    if (experiment.subtypes["n_patients"] > 1).sum() < 2:
        raise ValueError("Fewer than two learnable subtypes have two patients, so there is nothing to test. Add some.")
    rng = np.random.default_rng(rng)
    jobs = [
        (held, size, repeat, n_samples, new_seed(rng))
        for repeat in range(n_repeats)
        for held in experiment.folds(experiment.learned, n_folds, rng)
        for size in sizes
    ]
    hits = pd.concat(experiment.run(_augment_fold, jobs, n_jobs, progress))
    added = ["nothing", *METHODS]
    by_subtype = hits.groupby(["n_patients", "repeat", "subtype"])[added].mean()
    accuracy = by_subtype.groupby(["n_patients", "repeat"]).mean().rename_axis(columns="added")
    runs = pd.DataFrame({"accuracy": accuracy.stack(), "gain": accuracy.sub(accuracy["nothing"], axis=0).stack()})
    table = (
        runs.groupby(["n_patients", "added"]).agg(["mean", "std"]).reindex(pd.MultiIndex.from_product([sizes, added]))
    )
    table = table.set_axis(["accuracy", "sd", "gain", "gain_sd"], axis=1).rename_axis(["n_patients", "added"])
    return table.reset_index().assign(n_tested=hits.dropna()["patient"].nunique())


def _augment_fold(
    experiment: Experiment, held: NDArray, size: int, repeat: int, n_samples: int, seed: int
) -> pd.DataFrame:
    """For each held-out patient, give the share of their libraries that each classifier gets right."""
    rng = np.random.default_rng(seed)
    obs = experiment.cohort.obs
    cases = pd.MultiIndex.from_frame(obs[["subtype", "patient"]])
    choice = cases[experiment.learned & ~held].unique()
    few = cases.isin(choice[thin(choice.get_level_values(0).to_numpy(), size, rng)])
    train = few | (~held & (obs["role"] != "metastasis").to_numpy())
    contest = Contest.of(experiment, train=train, held=np.zeros_like(held), n_samples=n_samples, rng=rng)
    cohort = experiment.cohort if contest is None else contest.cohort
    real = Samples.of(cohort[few])
    test = Samples.of(cohort[experiment.learned & held])
    hits = pd.DataFrame(
        {"subtype": test.subtype, "patient": test.patient, **dict.fromkeys(["nothing", *METHODS], np.nan)}
    )
    if contest is not None and contest.tasks:
        hits["nothing"] = classified(test, real)
        for method, entries in contest.entries():
            samples = Samples.join(list(entries.generated.values()))
            own = samples[np.isin(samples.subtype, real.subtype)]  # so that every classifier has the same classes
            hits[method] = classified(test, real, own)
    hits = hits[np.isin(test.subtype, real.subtype)].groupby(["subtype", "patient"], as_index=False).mean()
    return hits.assign(n_patients=size, repeat=repeat)
