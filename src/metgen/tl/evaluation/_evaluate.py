"""Generated samples against real ones."""

import logging
from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from metgen._cohort import Keys, find_genes, read_labels, read_log2, respell, thin
from metgen._doubts import Keep
from metgen._threads import one_thread
from metgen._utils import RNGLike, listing
from metgen.tl._doubtful import doubtful_samples

from ._measures import Judge, average_patients
from ._samples import Samples, text

logger = logging.getLogger(__name__)


@one_thread()
def evaluate(
    generated: AnnData,
    real: AnnData,
    *,
    train: AnnData | None = None,
    layer: str | None = None,
    role_key: str = "role",
    cancer_key: str = "cancer_type",
    tissue_key: str = "tissue",
    patient_key: str | None = "patient",
    keep_doubtful: Keep = False,
    max_samples: int = 500,
    rng: RNGLike = 0,
) -> pd.DataFrame:
    """Compare generated metastases with real ones, subtype by subtype, on the genes that they share.

    Every patient counts once, and two samples of one patient are never compared as if of two.
    Real samples that the model trained on flatter it: :func:`cross_validate` holds them out.

    Parameters
    ----------
    generated
        From :meth:`~metgen.MetGen.generate` or :meth:`~metgen.MetGen.predict`, or any samples labelled like `real`.
    real
        Real metastases, or a cohort that holds some, in log2(x + 1).
    train
        The cohort that the model trained on. Without it, `copying` is NaN.
    layer
        Holds the expression of `real` and `train`, and of `generated` if it has this layer.
    role_key, cancer_key, tissue_key, patient_key
        Columns of `obs`, as for :meth:`~metgen.MetGen.setup_anndata`. Without roles, all samples are metastases.
    keep_doubtful
        Samples of `real` that :func:`~metgen.pp.check_samples` would leave out and that are to be kept: their names,
        or `True`.
    max_samples
        Generated samples of a subtype to use at most.
    rng
        Seed or generator, to choose those.

    Returns
    -------
    A table of `subtype`, `measure`, `value` and `n_patients`, the real patients on whom the measure is defined;
    with none, the value is NaN. Nothing is written to the inputs. The measures are

    `spread`
        Variance between patients, generated over real. Ideally 1.
    `distance`
        Energy distance, over the mean distance between real patients. Ideally 0.
    `copying`
        The share of generated samples that lie close to a training metastasis. Ideally 0.
    `patient_signal`
        How often the mean of a patient's samples is more like their own metastasis than another's. Chance is 0.5.
    `patient_error`
        The squared error of that mean, over the variance between real patients. The average metastasis scores 1.
    `gene_correlation`
        Pearson's r between the generated and the real gene-gene correlations.
    `tstr`
        The share of real patients whose subtype is found by a classifier trained on the generated samples.

    Examples
    --------
    >>> table = mg.tl.evaluate(model.generate(50, rng=0), adata, train=adata)
    """
    if max_samples < 2:
        raise ValueError(f"max_samples is {max_samples}. Pass at least 2.")
    keys = Keys(role_key, cancer_key, tissue_key, patient_key)
    genes = generated.var_names.sort_values()
    for other in [real] if train is None else [real, train]:
        genes = genes[find_genes(genes, other.var_names.unique()) >= 0]
    if genes.empty:
        raise KeyError(
            f"The samples share no gene: the generated are named like {listing(generated.var_names[:3])}, "
            f"the real like {listing(real.var_names[:3])}. Use the same kind of id."
        )
    if len(genes) < generated.n_vars:
        logger.warning("Comparing on the %d of %d generated genes that are shared.", len(genes), generated.n_vars)

    made_labels = _labels(generated.obs, keys, "generated")
    rows = thin(made_labels["subtype"].to_numpy(), max_samples, np.random.default_rng(rng))
    made = _samples(generated, made_labels, rows, genes, layer if layer in generated.layers else None, "generated")
    spellings = {label: made_labels[label].dropna().unique() for label in ("cancer_type", "tissue", "patient")}

    def metastases(adata: AnnData, what: str, *, labelled: bool, without: Sequence[str] = ()) -> Samples:
        keys.require(adata.obs, optional=["role", "patient", "study"], owner=f"`{what}`")
        labels = respell(_labels(adata.obs, keys, what), spellings)
        wanted = (labels["role"] == "metastasis") & (labels["subtype"].notna() | (not labelled))
        wanted &= ~labels.index.isin(without)
        return _samples(adata, labels, np.flatnonzero(wanted), genes, layer, what)

    doubtful = []
    if keep_doubtful is not True:  # only the checks need the samples that are no metastases
        x = read_log2(real, layer=layer, genes=genes, check=False)
        doubtful = doubtful_samples(real, x, genes, keys, keep_doubtful, by_study=False)  # roles are not compared here
    truth = metastases(real, "real", labelled=True, without=doubtful)
    if not np.isin(truth.subtype, made.subtype).any():
        raise ValueError(
            f"No subtype is both generated ({listing(np.unique(made.subtype))}) and real "
            f"({listing(np.unique(truth.subtype))}). Generate the subtypes of the real samples."
        )
    seen = None if train is None else metastases(train, "train", labelled=False)
    judge = Judge(truth, np.ones(len(truth), dtype=bool), seen)
    by_subtype = made.by_subtype()
    predicted = {name: own.predictions(truth.patient) for name, own in by_subtype.items()}
    return average_patients(judge(by_subtype, predicted), ["subtype"])


def _labels(obs: pd.DataFrame, keys: Keys, what: str) -> pd.DataFrame:
    """Read the labels. Generated samples count as metastases whatever their role, and so do all without roles."""
    labels = read_labels(obs, keys)
    if what == "generated" or labels["role"].isna().all():
        labels["role"] = "metastasis"
    return respell(labels, {})


def _samples(
    adata: AnnData, labels: pd.DataFrame, rows: NDArray, genes: pd.Index, layer: str | None, what: str
) -> Samples:
    if not len(rows):
        raise ValueError(f"`{what}` has no metastasis with a cancer type and a tissue. Check its labels.")
    x = read_log2(adata, layer=layer, genes=genes, rows=rows, check=False)
    return Samples(x, text(labels["subtype"])[rows], text(labels["patient"])[rows])
