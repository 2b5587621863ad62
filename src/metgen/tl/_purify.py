"""Taking the host tissue out of biopsies."""

import logging

import numpy as np
import pandas as pd
from anndata import AnnData

from metgen._cohort import Cohort, Keys, Matrix, leave_out, log2_factor, refuse_counts
from metgen._doubts import ALL_HOST, RECORD, Keep, left_out, screen
from metgen._mixing import CONFIDENCE, MOSTLY_HOST, Unmixer
from metgen._threads import one_thread
from metgen._utils import count, listing

logger = logging.getLogger(__name__)

_SHARE_COLUMNS = ["host_share", "host_share_low", "host_share_high"]


@one_thread()
def purify(
    adata: AnnData,
    *,
    layer: str | None = None,
    role_key: str = "role",
    cancer_key: str = "cancer_type",
    tissue_key: str = "tissue",
    patient_key: str | None = "patient",
    study_key: str | None = "study",
    keep_doubtful: Keep = False,
    copy: bool = False,
) -> AnnData | None:
    """Estimate how much of each biopsy is the organ around the tumour, and take that out.

    A metastasis loses its site's tissue, and a primary its own organ's, where the cohort has normals of it.
    One atlas profile is enough. **Stroma and immune cells count as tumour**: only the healthy organ leaves.

    Parameters
    ----------
    adata
        A cohort in log2(x + 1), such as one from :func:`~metgen.pp.assemble`.
    layer
        Holds the expression, if `X` does not.
    role_key, cancer_key, tissue_key, patient_key, study_key, keep_doubtful
        As for :meth:`~metgen.MetGen.setup_anndata`.
    copy
        Return a copy instead of writing to `adata`.

    Returns
    -------
    Nothing, or the copy. Sets these slots:

    `adata.obs["host_share"]`
        The host's share of the biopsy's RNA. It is missing on normals, and on tumours that could not be purified.
    `adata.obs["host_share_low"]`, `adata.obs["host_share_high"]`
        Its 95% interval.
    `adata.obs["host_note"]`
        Why a tumour has no share, or that it is mostly host, so that its profile is mostly its group's.
    `adata.layers["purified"]`
        Each tumour without its host, in the input's logarithm. Samples without a share are as they were.
    `adata.uns["purify"]`
        The interval's `confidence`, and the columns that were read.
    `adata.uns["doubtful_samples"]`
        The table of :func:`~metgen.pp.check_samples`.

    Examples
    --------
    >>> mg.tl.purify(adata)
    >>> adata.obs.groupby("subtype", observed=True)["host_share"].median()
    """
    keys = Keys(role_key, cancer_key, tissue_key, patient_key, study_key)
    keys.require(adata.obs)
    refuse_counts(adata)
    cohort = Cohort(adata, keys, layer)
    x = cohort.read()
    doubtful = screen(x, cohort.labels, adata.var_names, keep_doubtful, by_study=study_key is not None)
    unusable = left_out(doubtful[doubtful["problem"] != ALL_HOST])  # a biopsy that is all host has a share
    purified, hosts = take_out_hosts(Unmixer(x, leave_out(cohort.labels, unusable)))
    hosts.loc[adata.obs_names.isin(unusable), "host_note"] = "a doubtful sample"
    purified /= log2_factor(adata)

    unchanged = hosts["host_share"].isna() & (cohort.labels["role"] == "metastasis").to_numpy()
    if unchanged.any():
        left = count(unchanged.sum(), "metastatic sample")
        logger.warning("Left %s unpurified: %s.", left, listing(hosts["host_note"][unchanged].unique()))
    adata = adata.to_memory(copy=True) if copy else adata
    adata.obs[_SHARE_COLUMNS] = hosts[_SHARE_COLUMNS].to_numpy()
    adata.obs["host_note"] = pd.Categorical(hosts["host_note"])
    adata.layers["purified"] = purified
    adata.uns[RECORD] = doubtful
    adata.uns["purify"] = {"confidence": CONFIDENCE, "columns": keys.columns(adata.obs)}
    return adata if copy else None


def take_out_hosts(unmixer: Unmixer) -> tuple[Matrix, pd.DataFrame]:
    """Return every sample without its host, in log2, and a table of the columns that `purify` adds to `obs`."""
    purified = unmixer.x.copy()
    shares = np.full((len(purified), len(_SHARE_COLUMNS)), np.nan)
    notes = np.full(len(purified), None, dtype=object)
    for group, rows in unmixer.groups.items():
        fit = unmixer.fit(group)
        if isinstance(fit, str):
            notes[rows] = fit
            continue
        purified[rows] = fit.purified()
        shares[rows] = np.column_stack([fit.shares.share, fit.shares.low, fit.shares.high])
        notes[rows[fit.shares.share > MOSTLY_HOST]] = "mostly host"
    return purified, pd.DataFrame(shares, columns=_SHARE_COLUMNS).assign(host_note=notes)
