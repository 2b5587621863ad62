"""From a table as it was read to one column for each gene, in log2(x + 1)."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from metgen._cohort import Ledger, column_adder
from metgen._doubts import correlate, unrelated
from metgen._utils import count, listing, median

from ._table import Table
from ._units import Unit, check_and_log, to_linear

# HTSeq's and STAR's tallies of unassigned reads, and a spreadsheet's totals.
_SUMMARY = re.compile(
    r"__.*|N_(unmapped|multimapping|noFeature|ambiguous)|no_feature|ambiguous|too_low_aQual|not_aligned"
    r"|alignment_not_unique|(grand )?totals?:?|sum",
    re.IGNORECASE,
)
_COMPARED_GENES = 2000
_MIN_COMPARED_GENES = 200


def clean_values(table: Table, unit: Unit, *, drop_missing: bool, source: str, study: str, ledger: Ledger) -> None:
    """Drop the rows that are no genes, sum repeated ones, and check the unit, in place."""
    from_arrow = {name: object for name, kind in table.var.dtypes.items() if isinstance(kind, pd.ArrowDtype)}
    table.var = table.var.astype(from_arrow).set_axis(table.var.index.astype(object))
    keep = _usable_genes(table, drop_missing=drop_missing, source=source, study=study, ledger=ledger)
    if not keep.all():
        table.x = table.x.compress(keep, axis=1)
        table.var = table.var[keep]
    table.x = to_linear(table.x, unit, source)
    if (repeated := table.var.index.duplicated()).any():
        twins = table.var.index[repeated].unique()
        ledger.note(f"{study}: summed the repeated rows of {count(len(twins), 'gene')}: {listing(twins)}.")
        table.x = np.ascontiguousarray(table.x @ column_adder(table.var.index.factorize()[0]))
        table.var = table.var[~repeated]
    if (empty := table.x.max(axis=1) == 0).any():
        raise ValueError(
            f"{source}: every value is zero in {listing(table.obs.index[empty])}. `exclude` these samples."
        )
    table.x = check_and_log(table.x, unit, source)


def refuse_unrelated_columns(table: Table, source: str) -> None:
    """Refuse columns that are full of numbers which have nothing to do with the other columns' expression."""
    x = table.x[:, :: max(1, table.x.shape[1] // _COMPARED_GENES)]
    if len(x) < 3 or x.shape[1] < _MIN_COMPARED_GENES:
        return
    is_full = (x > 0).mean(axis=1) > 0.5  # a failed library is mostly zeros, and check_samples finds it
    is_odd = is_full & unrelated(correlate(x, median(x)))
    if is_odd.any():
        raise ValueError(
            f"{source}: the values of {listing(table.obs.index[is_odd])} are unrelated to the other columns', as "
            "a position's or a test's would be. `exclude` them or, if they are samples, list all samples in a sheet."
        )


def _usable_genes(table: Table, *, drop_missing: bool, source: str, study: str, ledger: Ledger) -> NDArray[np.bool_]:
    names = table.var.index
    summary = np.array([_SUMMARY.fullmatch(name) is not None for name in names])
    unnamed = names.isin(["", "NA", "#N/A"])
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = ~np.isfinite(table.x.sum(axis=0)) & ~summary & ~unnamed
    keep = ~(summary | unnamed | gaps)
    if gaps.any() and not (drop_missing and keep.any()):
        lacking = table.obs.index[~np.isfinite(table.x[:, gaps.argmax()])]
        raise ValueError(
            f"{source}: missing or infinite values for {listing(names[gaps])} (the first in {listing(lacking)}). "
            "Fill them in, `exclude` the samples, or set missing='drop' to leave these genes out."
        )
    if not keep.any():
        raise ValueError(f"{source} has no named genes. Give a table with a column of gene ids or symbols.")
    with_values = np.flatnonzero(unnamed)[~np.isnan(table.x[:, unnamed]).all(axis=0)]  # the others are blank rows
    ledger.drop(study, "row", names[summary], "a summary, not a gene")
    ledger.drop(study, "row", [f"data row {i + 1}" for i in with_values], "no gene name")
    ledger.drop(study, "gene", names[gaps], "missing values")
    return keep
