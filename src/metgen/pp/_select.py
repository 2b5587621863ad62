"""The choice of genes to model."""

import logging
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from scipy import sparse

from metgen._labels import ROLES
from metgen._utils import listing

from ._values import chunks

logger = logging.getLogger(__name__)


def select_genes(
    adata: AnnData,
    *,
    n_top_genes: int | None = None,
    layer: str | None = None,
    min_mean: float = -5.0,
    min_std: float = 1.5,
    role_key: str = "role",
) -> None:
    """Keep the informative genes, in place.

    The default is the paper's filter: a gene stays if its mean and standard deviation, on the scale of
    log2(x + 0.001), reach the thresholds among the metastases, or among the primaries and normals together.
    The paper gives thresholds for the metastases only; the same ones serve for both.

    Parameters
    ----------
    adata
        A cohort in log2(x + 1).
    n_top_genes
        Keep this many genes instead. The primaries, the normals, the metastases and the whole cohort take turns to
        pick their most variable gene, so that a large role cannot crowd out the markers of a small one.
    layer
        Where to read the values, if not in `X`.
    min_mean, min_std
        The paper's thresholds.
    role_key
        The `obs` column of roles. Without it, all samples are one group.

    Returns
    -------
    Nothing. Subsets the genes of `adata`, in their order, and sets

    `uns["select_genes"]`
        The settings, and the number of genes before and after.
    """
    if n_top_genes is not None and n_top_genes < 1:
        raise ValueError(f"`n_top_genes` is {n_top_genes}: give a positive number, or None for the paper's filter.")
    if layer is not None and layer not in adata.layers:
        raise KeyError(f"No layer {layer!r}: the layers are {listing(adata.layers) or 'none'}.")
    if adata.n_obs < 2:
        raise ValueError("Genes are selected by how they vary: give at least two samples.")
    x = adata.X if layer is None else adata.layers[layer]
    x = x.tocsr() if sparse.issparse(x) else x
    if not 0 <= x.min() <= x.max() < 40:
        raise ValueError(f"The values run from {x.min():g} to {x.max():g}: give log2(x + 1), with none missing.")
    roles = np.asarray(adata.obs.get(role_key, [""] * adata.n_obs), dtype=str)
    everyone = np.ones(adata.n_obs, dtype=bool)

    settings: dict[str, float]
    if n_top_genes is None:
        groups = [group for group in (roles == "metastasis", roles != "metastasis") if group.sum() > 1] or [everyone]
        moments = [_moments(x, group, offset=0.001) for group in groups]
        keep = np.any([(mean >= min_mean) & (std >= min_std) for mean, std in moments], axis=0)
        if not keep.any():
            raise ValueError(f"No gene has a standard deviation of {min_std}: lower `min_std`, or give `n_top_genes`.")
        settings = {"min_mean": min_mean, "min_std": min_std}
    else:
        groups = [everyone, *(group for role in ROLES if (group := roles == role).sum() > 1)]
        spread = pd.DataFrame([_moments(x, group, offset=1)[1] for group in groups]).T.round(6)
        turn = spread.rank(ascending=False, method="max").min(axis=1)
        order = np.lexsort((adata.var_names.to_numpy(dtype=str), -spread[0], turn))  # ties ignore the genes' order
        keep = np.isin(np.arange(adata.n_vars), order[:n_top_genes])
        settings = {"n_top_genes": n_top_genes}

    logger.info("Kept %d of %d genes.", keep.sum(), adata.n_vars)
    adata._inplace_subset_var(keep)
    adata.uns["select_genes"] = settings | {"n_before": len(keep), "n_after": adata.n_vars}


def _moments(x: Any, group: NDArray[np.bool_], *, offset: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each gene's mean and standard deviation of log2(x + offset) in a group of samples."""
    n, total, squares = group.sum(), np.zeros(x.shape[1]), np.zeros(x.shape[1])
    for _, chunk in chunks(x[group], logged=True):
        logs = np.log2(chunk + offset)
        total += logs.sum(axis=0)
        squares += (logs**2).sum(axis=0)
    return total / n, np.sqrt(np.maximum(squares - total**2 / n, 0) / (n - 1))
