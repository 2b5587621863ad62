"""What classifiers make of real and generated samples."""

import math
import warnings
from collections.abc import Sequence
from typing import Literal

import anndata as ad
import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier

from metgen._utils import RNGLike
from metgen.model import MetGen

from ._folds import METHODS, Experiment, Options, check_counts, deal
from ._measures import classified
from ._samples import Samples, text, thin

# The label, the codes that train the classifier and those that test it: the paper's AUC
PUBLISHED = {
    ("cancer_type", "real", "real"): 0.983,
    ("tissue", "real", "real"): 0.923,
    ("cancer_type", "real", "generated"): 0.999,
    ("tissue", "real", "generated"): 0.966,
    ("subtype", "generated", "real"): 0.976,
}
_TEST = ["label", "trained_on", "tested_on"]
_PAPER, _HELD_OUT = "paper", "patients held out"


def classifier_tests(
    model: MetGen,
    *,
    n_folds: int = 3,
    n_repeats: int = 1,
    n_samples: int = 200,
    train_kwargs: Options = None,
    n_jobs: int | None = None,
    progress: bool = True,
    rng: RNGLike = 0,
) -> pd.DataFrame:
    """Run the paper's five classifier tests on MetVAE codes, as published and with patients held out.

    The classifier has layers of 60 and 40 units and a softmax. Under the paper's protocol, `model` has seen everyone
    and libraries are split at random, so that a patient can be on both sides. With patients held out, each fold refits
    the model and the classifiers without them, and the generated codes that are tested come from their primaries.

    Parameters
    ----------
    model
        A trained model with its cohort. Both are left as they are. Refits take its recipe, settings and genes.
    n_folds, n_repeats
        Each protocol runs `n_folds * n_repeats` times, and the model is refitted as often.
    n_samples
        Generated samples of each subtype.
    train_kwargs
        Passed to :meth:`~metgen.MetGen.train` in the refits. Give those that trained `model`.
    n_jobs, progress, rng
        As for :func:`cross_validate`.

    Returns
    -------
    A row for each protocol and test, with

    `protocol`
        `"paper"` or `"patients held out"`.
    `label`, `trained_on`, `tested_on`
        What is predicted, and from `"real"` or `"generated"` codes.
    `auc`, `sd`, `n_runs`
        The one-against-rest ROC AUC, averaged over classes: its mean and standard deviation over the runs.
    `n_classes`
        The mean number of classes in a run. A class counts if it is both trained on and tested.
    `published`
        The paper's value, on MET500 and under its protocol.
    """
    check_counts(n_folds=n_folds, n_repeats=n_repeats, n_samples=n_samples)
    model._check_if_trained()
    experiment, rng = Experiment(model, train_kwargs), np.random.default_rng(rng)
    real, everyone = _real_codes(model, experiment.cohort), np.ones(experiment.cohort.n_obs, dtype=bool)
    libraries, runs, jobs = np.arange(real.n_obs), [], []
    for _ in range(n_repeats):
        jobs += [(held, n_samples, rng.integers(2**62)) for held in experiment.folds(everyone, n_folds, rng)]
        for part in deal(libraries, text(real.obs["subtype"]), n_folds, rng):
            generated, tested = _codes(model.generate(n_samples, rng=rng)), np.isin(libraries, part)
            runs += _aucs(_PAPER, (real[~tested], real[tested]), (generated, generated), rng)
    runs += [run for fold in experiment.run(_held_out_aucs, jobs, n_jobs, progress) for run in fold]
    keys = ["protocol", *_TEST]
    table = (
        pd.DataFrame(runs, columns=[*keys, "auc", "n_classes"])
        .groupby(keys, sort=False)
        .agg(auc=("auc", "mean"), sd=("auc", "std"), n_runs=("auc", "count"), n_classes=("n_classes", "mean"))
    )
    return table.assign(published=[PUBLISHED[key[1:]] for key in table.index]).reset_index()


def _codes(generated: AnnData) -> AnnData:
    return AnnData(generated.obsm["X_metvae"], generated.obs)


def _real_codes(model: MetGen, cohort: AnnData) -> AnnData:
    metastases = cohort[(cohort.obs["role"] == "metastasis").to_numpy()]
    return AnnData(model.get_latent_representation(metastases), metastases.obs.copy())


def _held_out_aucs(experiment: Experiment, held: NDArray, n_samples: int, seed: int) -> list[tuple]:
    rng = np.random.default_rng(seed)
    with experiment.fit(~held, rng) as (model, cohort):
        if model is None:
            return [(_HELD_OUT, *test, np.nan, np.nan) for test in PUBLISHED]
        real, obs = _real_codes(model, cohort), cohort.obs
        generated = _codes(model.generate(n_samples, rng=rng, n_jobs=1))
        unseen = [generated[:0]]
        for _, cancer_type, tissue, *_ in model.subtypes.query("status == 'learned'").itertuples():
            rows = np.flatnonzero(held & (obs["role"] == "primary") & (obs["cancer_type"] == cancer_type))
            if len(rows):
                sources, n = cohort[rng.permutation(rows)[:n_samples]], math.ceil(n_samples / len(rows))
                unseen.append(_codes(model.predict(sources, tissue=tissue, n_samples=n, rng=rng, n_jobs=1)))
    tested = held[obs["role"] == "metastasis"]
    return _aucs(_HELD_OUT, (real[~tested], real[tested]), (generated, ad.concat(unseen)), rng)


def _aucs(protocol: str, real: Sequence[AnnData], generated: Sequence[AnnData], rng: np.random.Generator) -> list:
    """The five tests, from the training and the test codes of each kind."""
    codes = {"real": real, "generated": generated}
    needed = dict.fromkeys(test[:2] for test in PUBLISHED)
    classifiers = {(label, kind): _classifier(codes[kind][0], label, rng) for label, kind in needed}
    return [
        (protocol, label, source, target, *_auc(classifiers[label, source], codes[target][1], label, source))
        for label, source, target in PUBLISHED
    ]


def _classifier(codes: AnnData, label: str, rng: np.random.Generator) -> MLPClassifier | None:
    codes = codes[codes.obs[label].notna().to_numpy()]
    if codes.obs[label].nunique() < 2:
        return None
    network = MLPClassifier((60, 40), random_state=int(rng.integers(2**32)))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # 200 epochs are the budget
        # Codes stay unscaled: whitening would let the many minor components drown the few that tell classes apart
        return network.fit(np.asarray(codes.X), text(codes.obs[label]))


def _auc(classifier: MLPClassifier | None, codes: AnnData, label: str, source: str) -> tuple[float, float]:
    """The mean AUC of the classes that were both trained on and tested, and their number."""
    if classifier is None:
        return np.nan, np.nan
    # As in the paper, subtypes that cannot be generated are no part of that test
    rows = (
        codes.obs[label].isin(classifier.classes_) if source == "generated" else codes.obs[label].notna()
    ).to_numpy()
    truth = text(codes.obs[label])[rows, None] == classifier.classes_
    scored = truth.any(axis=0) & ~truth.all(axis=0)
    if not scored.any():
        return np.nan, np.nan
    chances = classifier.predict_proba(np.asarray(codes.X)[rows])
    return roc_auc_score(truth[:, scored], chances[:, scored]), scored.sum()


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
    check_counts(n_folds=n_folds, n_repeats=n_repeats, n_samples=n_samples)
    for size in sizes or [0]:
        check_counts(n_patients=size)
    experiment = Experiment.of(adata, recipe, setup_kwargs, model_kwargs, train_kwargs, select_genes)
    if (experiment.subtypes["n_patients"] > 1).sum() < 2:
        raise ValueError("Fewer than two learnable subtypes have two patients, so there is nothing to test. Add some.")
    rng = np.random.default_rng(rng)
    jobs = [
        (held, size, repeat, n_samples, rng.integers(2**62))
        for repeat in range(n_repeats)
        for held in experiment.folds(experiment.learned, n_folds, rng)
        for size in sizes
    ]
    hits, keys = pd.concat(experiment.run(_augment_fold, jobs, n_jobs, progress)), ["n_patients", "repeat", "subtype"]
    added = ["nothing", *METHODS]
    accuracy = hits.groupby(keys)[added].mean().groupby(keys[:2]).mean().rename_axis(columns="added")
    runs = pd.DataFrame({"accuracy": accuracy.stack(), "gain": accuracy.sub(accuracy["nothing"], axis=0).stack()})
    table = (
        runs.groupby(["n_patients", "added"]).agg(["mean", "std"]).reindex(pd.MultiIndex.from_product([sizes, added]))
    )
    table = table.set_axis(["accuracy", "sd", "gain", "gain_sd"], axis=1).rename_axis(["n_patients", "added"])
    return table.reset_index().assign(n_tested=hits.dropna()["patient"].nunique())


def _augment_fold(
    experiment: Experiment, held: NDArray, size: int, repeat: int, n_samples: int, seed: int
) -> pd.DataFrame:
    """For each held-out patient, the share of their libraries that each classifier gets right."""
    rng, obs = np.random.default_rng(seed), experiment.cohort.obs
    cases = pd.MultiIndex.from_frame(obs[["subtype", "patient"]])
    choice = cases[experiment.learned & ~held].unique()
    few = cases.isin(choice[thin(choice.get_level_values(0).to_numpy(), size, rng)])
    with experiment.fit(few | (~held & (obs["role"] != "metastasis").to_numpy()), rng) as (model, cohort):
        made = {} if model is None else experiment.generate(model, cohort, np.zeros_like(held), n_samples, rng)
    real, test = Samples.of(cohort[few]), Samples.of(cohort[experiment.learned & held])
    hits = pd.DataFrame(
        {"subtype": test.subtype, "patient": test.patient, **dict.fromkeys(["nothing", *METHODS], np.nan)}
    )
    if made:
        hits["nothing"] = classified(test, real)
    for method, samples in made.items():
        own = samples[np.isin(samples.subtype, real.subtype)]  # so that every classifier has the same classes
        hits[method] = classified(test, real, own)
    hits = hits[np.isin(test.subtype, real.subtype)].groupby(["subtype", "patient"], as_index=False).mean()
    return hits.assign(n_patients=size, repeat=repeat)
