"""The samples that a test leaves out."""

import logging

import pandas as pd
from anndata import AnnData

from metgen._cohort import MAX_LOG2, ROLES, Keys, Matrix, read_labels
from metgen._doubts import ALL_HOST, RECORD, Keep, left_out, screen
from metgen._utils import listed, listing

logger = logging.getLogger(__name__)


def doubtful_samples(
    adata: AnnData, x: Matrix, genes: pd.Index, keys: Keys, keep: Keep, *, by_study: bool
) -> list[str]:
    """Name the samples that fail the checks on a cohort's values `x`, and those that failed an earlier step's.

    Only that step's record can tell of scores, or of tumours whose host was taken out.
    """
    if keep is True:
        return []
    found = []
    recorded = adata.uns.get(RECORD)
    if keys.role in adata.obs:
        labels = read_labels(adata.obs, keys)
        is_expression = x.size and x.min() >= 0 and x.max() <= MAX_LOG2
        if is_expression and labels["role"].isin(ROLES).any():
            found = left_out(screen(x, labels, genes, keep, by_study=by_study))
        if recorded is not None:  # a biopsy that is all host may have been relabelled as the normal that it is
            is_normal = recorded.index.isin(labels.index[labels["role"] == "normal"])
            recorded = recorded[~(is_normal & (recorded["problem"] == ALL_HOST))]

    failed = [] if recorded is None else left_out(recorded)
    earlier = adata.obs_names.intersection(failed).difference([*found, *listed(keep or None)])
    if len(earlier):
        logger.warning("Left out %s, as uns[%r] says. keep_doubtful keeps them.", listing(earlier, 10), RECORD)
    return [*found, *earlier]
