"""The paper's five tests of what classifiers make of real and generated codes."""

import math
import warnings

import anndata as ad
import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier

from metgen._threads import one_thread
from metgen._utils import RNGLike, new_seed, require_trained, require_whole
from metgen.model import MetGen

from ._folds import Experiment, Options, deal
from ._samples import subset, text

# The label, the codes that train the classifier and those that test it: the paper's AUC
PUBLISHED = {
    ("cancer_type", "real", "real"): 0.983,
    ("tissue", "real", "real"): 0.923,
    ("cancer_type", "real", "generated"): 0.999,
    ("tissue", "real", "generated"): 0.966,
    ("subtype", "generated", "real"): 0.976,
}
_TEST = ["label", "trained_on", "tested_on"]
_PAPER = "paper"
_HELD_OUT = "patients held out"
_LAYERS = (60, 40)
# The paper names no optimiser. This one gives the AUCs of scikit-learn's default in a third of the epochs.
_OPTIMISER = {"learning_rate_init": 3e-3, "tol": 1e-3, "n_iter_no_change": 3}

Classifiers = dict[tuple[str, str], MLPClassifier | None]  # by label, and the kind of code that trained them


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
        Generated samples of each subtype. With patients held out, the folds share those that are tested.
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
    require_whole(2, n_folds=n_folds, n_samples=n_samples)
    require_whole(1, n_repeats=n_repeats)
    require_trained(model)
    experiment = Experiment(model, train_kwargs)
    rng = np.random.default_rng(rng)
    everyone = np.ones(experiment.cohort.n_obs, dtype=bool)
    folds = (held for _ in range(n_repeats) for held in experiment.folds(everyone, n_folds, rng))
    n_tested = math.ceil(n_samples / n_folds)
    jobs = [(held, n_samples, n_tested, new_seed(rng)) for held in folds]
    with experiment.running(_held_out_aucs, jobs, n_jobs, progress) as results:
        with one_thread():
            real = _real_codes(model, experiment.cohort)
            runs = [run for _ in range(n_repeats) for run in _paper_aucs(model, real, n_folds, n_samples, rng)]
        runs += [run for fold in results() for run in fold]
    keys = ["protocol", *_TEST]
    table = (
        pd.DataFrame(runs, columns=[*keys, "auc", "n_classes"])
        .groupby(keys, sort=False)
        .agg(auc=("auc", "mean"), sd=("auc", "std"), n_runs=("auc", "count"), n_classes=("n_classes", "mean"))
    )
    return table.assign(published=[PUBLISHED[key[1:]] for key in table.index]).reset_index()


def _codes(generated: AnnData) -> AnnData:
    return AnnData(generated.obsm["X_metvae"], generated.obs)


def _generated_codes(model: MetGen, n_samples: int, rng: np.random.Generator) -> AnnData:
    """Generate one cancer type at a time, so that the expression of all is never held at once."""
    cancer_types = model.subtypes.query("status == 'learned'")["cancer_type"].unique()
    parts = [_codes(model.generate(n_samples, cancer_type=name, rng=rng, n_jobs=1)) for name in cancer_types]
    return ad.concat(parts)


def _real_codes(model: MetGen, cohort: AnnData) -> AnnData:
    metastases = cohort[(cohort.obs["role"] == "metastasis").to_numpy()]
    return AnnData(model.get_latent_representation(metastases), metastases.obs.copy())


def _paper_aucs(model: MetGen, real: AnnData, n_folds: int, n_samples: int, rng: np.random.Generator) -> list[tuple]:
    """Split the real libraries at random. The generated samples are not split, so they serve every fold."""
    generated = _generated_codes(model, n_samples, rng)
    of_generated = _classifiers(generated, "generated", rng)
    libraries = np.arange(real.n_obs)
    runs = []
    for part in deal(libraries, text(real.obs["subtype"]), n_folds, rng):
        tested = np.isin(libraries, part)
        classifiers = of_generated | _classifiers(real[~tested], "real", rng)
        runs += _aucs(_PAPER, classifiers, real=real[tested], generated=generated)
    return runs


def _held_out_aucs(experiment: Experiment, held: NDArray, n_samples: int, n_tested: int, seed: int) -> list[tuple]:
    rng = np.random.default_rng(seed)
    with experiment.fit(~held, rng) as (model, cohort):
        if model is None:
            return [(_HELD_OUT, *test, np.nan, np.nan) for test in PUBLISHED]
        real = _real_codes(model, cohort)
        obs = cohort.obs
        generated = _generated_codes(model, n_samples, rng)
        unseen = [generated[:0]]
        for cancer_type, subtypes in model.subtypes.query("status == 'learned'").groupby("cancer_type"):
            rows = np.flatnonzero(held & (obs["role"] == "primary") & (obs["cancer_type"] == cancer_type))
            if len(rows):
                sources = subset(cohort, np.resize(rng.permutation(rows), n_tested))
                unseen.append(_codes(model.predict(sources, tissue=list(subtypes["tissue"]), rng=rng, n_jobs=1)))
    tested = held[obs["role"] == "metastasis"]
    classifiers = _classifiers(generated, "generated", rng) | _classifiers(real[~tested], "real", rng)
    return _aucs(_HELD_OUT, classifiers, real=real[tested], generated=ad.concat(unseen))


def _aucs(protocol: str, classifiers: Classifiers, **tested: AnnData) -> list[tuple]:
    """Run the five tests on the `tested` codes of each kind."""
    return [
        (protocol, label, source, target, *_auc(classifiers[label, source], tested[target], label, source))
        for label, source, target in PUBLISHED
    ]


def _classifiers(codes: AnnData, kind: str, rng: np.random.Generator) -> Classifiers:
    """Fit those that the tests train on codes of one kind."""
    labels = dict.fromkeys(label for label, source, _ in PUBLISHED if source == kind)
    return {(label, kind): _classifier(codes, label, rng) for label in labels}


def _classifier(codes: AnnData, label: str, rng: np.random.Generator) -> MLPClassifier | None:
    codes = codes[codes.obs[label].notna().to_numpy()]
    if codes.obs[label].nunique() < 2:
        return None
    network = MLPClassifier(_LAYERS, **_OPTIMISER, random_state=int(rng.integers(2**32)))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # 200 epochs are the budget
        # Codes stay unscaled: whitening would let the many minor components drown the few that tell classes apart
        return network.fit(np.asarray(codes.X), text(codes.obs[label]))


def _auc(classifier: MLPClassifier | None, codes: AnnData, label: str, source: str) -> tuple[float, float]:
    """Return the mean AUC of the classes that were both trained on and tested, and their number."""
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
