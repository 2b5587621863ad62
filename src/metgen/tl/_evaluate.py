"""Generated samples against real ones."""

import logging

import numpy as np
import pandas as pd
from anndata import AnnData

from metgen._labels import patients, subtype_name
from metgen._utils import RNGLike, listing

from ._measures import Judge, pool
from ._samples import Samples, expression, text, thin

logger = logging.getLogger(__name__)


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
        How often a metastasis is more like a sample from its own primary than from another. Chance is 0.5.
    `gene_correlation`
        Pearson's r between the generated and the real gene-gene correlations.
    `tstr`
        The share of real patients whose subtype is found by a classifier trained on the generated samples.
    """
    if max_samples < 2:
        raise ValueError(f"max_samples is {max_samples}. Pass at least 2.")
    keys = {"role": role_key, "cancer_type": cancer_key, "tissue": tissue_key, "patient": patient_key}
    genes = generated.var_names.intersection(real.var_names)
    genes = (genes if train is None else genes.intersection(train.var_names)).sort_values()
    if genes.empty:
        raise KeyError(
            f"The samples share no gene: the generated are named like {listing(generated.var_names[:3])}, "
            f"the real like {listing(real.var_names[:3])}. Use the same kind of id."
        )
    if len(genes) < generated.n_vars:
        logger.warning("Comparing on the %d of %d generated genes that are shared.", len(genes), generated.n_vars)
    spellings: dict[str, str] = {}

    def read(adata: AnnData, what: str) -> Samples:
        if adata.uns.get("log1p", {"base": 2}).get("base") != 2:
            raise ValueError(f"uns['log1p'] of `{what}` records a logarithm that is not log2. Pass log2(x + 1).")
        labels = _labels(adata.obs, keys, what)
        names = labels["subtype"].map(lambda name: spellings.setdefault(name.casefold(), name), na_action="ignore")
        if what == "generated":
            rows = thin(names.to_numpy(), max_samples, np.random.default_rng(rng))
        else:
            rows = np.flatnonzero(labels["metastasis"] & (names.notna() | (what == "train")))
        if not len(rows):
            raise ValueError(f"`{what}` has no metastasis with a cancer type and a tissue. Check its labels.")
        x = expression(adata, rows, genes, None if what == "generated" and layer not in adata.layers else layer)
        return Samples(x, text(names)[rows], text(labels["patient"])[rows])

    made, truth = read(generated, "generated"), read(real, "real")
    if not np.isin(truth.subtype, made.subtype).any():
        raise ValueError(
            f"No subtype is both generated ({listing(np.unique(made.subtype))}) and real "
            f"({listing(np.unique(truth.subtype))}). Generate the subtypes of the real samples."
        )
    judge = Judge(truth, np.ones(len(truth), dtype=bool), None if train is None else read(train, "train"))
    return pool(judge(made), ["subtype"])


def _labels(obs: pd.DataFrame, keys: dict[str, str | None], what: str) -> pd.DataFrame:
    """Each sample's subtype and patient, and whether it is a metastasis."""
    if what == "generated":  # a model writes the standard names, whatever the cohort's are
        keys = {label: key if key in obs else label for label, key in keys.items()}
    for label, key in keys.items():
        if key not in obs and key not in (None, "role", "patient"):
            raise KeyError(f"`{what}` has no column {key!r} for its {label}. Name one of {listing(obs.columns, 20)}.")
    words = obs.reindex(columns=[keys["role"], keys["cancer_type"], keys["tissue"]]).astype("string")
    role, cancer, tissue = (column.str.strip().replace("", None) for _, column in words.items())
    names = pd.Series(map(subtype_name, cancer, tissue), obs.index, dtype=object)
    return pd.DataFrame(
        {
            "subtype": names.where(cancer.notna() & tissue.notna()),
            "patient": patients(obs, keys["patient"]).str.strip(),
            "metastasis": role.str.casefold().isin(["metastasis"]) | (keys["role"] not in obs),
        }
    )
