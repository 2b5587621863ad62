"""One scale for a cohort's studies and for later queries."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from metgen._cohort import (
    ROLES,
    UNITS,
    Keys,
    Ledger,
    Matrix,
    column_adder,
    fill,
    human_genes,
    identify_genes,
    linear_blocks,
    read_labels,
    to_log2,
)
from metgen._utils import count, listing

from ._genes import gene_table, identify, lengths_by_key, symbols_by_id

GROWS_WITH_LENGTH = ("counts", "cpm")
PER_LENGTH = ("fpkm", "tpm")
_MIN_WITH_LENGTH = 0.5  # the share of genes with a shipped length, below which they are not taken for human


def unit_of(study: AnnData, name: str) -> str:
    """The unit under a study's log2(x + 1)."""
    unit = study.uns.get("unit") or study.uns.get("scale", {}).get("unit")
    if unit not in UNITS:
        raise ValueError(
            f"{name} has no unit. Read it with `mg.io.read_expression`, or, if X is log2(x + 1), "
            f"set uns['unit'] to one of {listing(UNITS, len(UNITS))}."
        )
    return unit


def shipped_lengths(genes: Collection[str], ledger: Ledger) -> pd.Series:
    """Return the exonic lengths of human genes, or none if those leave out most of the `genes` that are needed."""
    lengths = human_genes().lengths
    if lengths.index.isin(genes).sum() <= _MIN_WITH_LENGTH * len(genes):
        return lengths[:0]
    ledger.note("No gene lengths were given, so counts were divided by the exonic lengths of GENCODE 44.")
    return lengths


def weigh(genes: pd.DataFrame, lengths: pd.Series, study: str, ledger: Ledger) -> pd.DataFrame:
    """Give counted genes the `weight` that makes them rates; those of unknown length have to go."""
    length = genes["id"].map(lengths).astype(float).fillna(genes["gene"].map(lengths).astype(float))
    ledger.drop(study, "gene", genes.index[genes["gene"].notna() & length.isna()], "no length")
    return genes.assign(weight=1000 / length, gene=genes["gene"].where(length.notna()))


def per_million(
    study: AnnData, genes: pd.DataFrame, shared: pd.Index, name: str, ledger: Ledger
) -> tuple[Matrix, NDArray]:
    """Return a study's linear values on the `shared` genes, and the factors that brought each sample to a million."""
    target = shared.get_indexer(genes["gene"])
    ledger.drop(name, "gene", genes.index[genes["gene"].notna() & (target < 0)], "not among the shared genes")
    if len(twins := shared[np.bincount(target[target >= 0]) > 1]):
        ledger.note(f"{name}: summed the several ids of {count(len(twins), 'gene')}: {listing(twins)}.")
    adder = column_adder(target, genes["weight"].to_numpy() if "weight" in genes else None)
    x = np.empty((study.n_obs, adder.shape[1]), dtype=np.float32)
    for rows, block in linear_blocks(study):
        x[rows] = block @ adder
    totals = x.sum(axis=1, dtype=np.float64)
    if (bad := ~np.isfinite(totals) | (totals <= 0) | (x.min(axis=1) < 0)).any():
        raise ValueError(
            f"{name}: {listing(study.obs_names[bad])} must have finite, non-negative values on the shared genes, "
            "not all zero. Check that X is log2(x + 1), or `exclude` these samples."
        )
    factors = 1e6 / totals
    x *= factors[:, None]
    return x, factors


def describe(
    x: Matrix, roles: pd.Series, names: pd.Series, unit: str, symbols: Mapping[str, str], lengths: pd.Series
) -> dict[str, Any]:
    """Return the `uns["scale"]` of a cohort with log2 values `x`, and the `names` of its genes."""
    genes = identify_genes(symbols, symbols, apart=False)["gene"]
    symbols = {id_: symbols[id_] for id_ in genes.index[genes.isin(names.index)]}
    lengths = lengths[lengths.index.isin([*names.index, *symbols])]
    means = {role: _linear_mean(x, np.flatnonzero(roles == role)) for role in set(roles)}
    return {
        "unit": unit,
        "genes": names.to_numpy(dtype=str),
        "ids": np.array(list(symbols), dtype=str),
        "symbols": np.array(list(symbols.values()), dtype=str),
        "length_keys": lengths.index.to_numpy(dtype=str),
        "lengths": lengths.to_numpy(dtype=float),
    } | {f"mean_{role}": means[role].astype(np.float32) for role in sorted(means)}


def _linear_mean(x: Matrix, rows: NDArray) -> NDArray[np.float64]:
    total = np.zeros(x.shape[1])
    for row in rows:
        total += np.exp2(x[row], dtype=np.float64)
    return total / len(rows) - 1


def rescale(study: AnnData, like: AnnData | Mapping[str, Any], *, require_lengths: bool = True) -> AnnData:
    """Put a later study on a cohort's genes and scale.

    Genes that the study lacks stay absent. So that they do not inflate the rest, a sample adds up not to a million but
    to what its genes hold, on average, in the cohort's samples of the same role (of all roles, if it has none).

    Parameters
    ----------
    study
        What :func:`~metgen.io.read_expression` returned.
    like
        A cohort from :func:`assemble`, or its `uns["scale"]`.
    require_lengths
        Put counts beside FPKM or TPM only with gene lengths: the cohort's, the study's or those that metgen ships.
        Otherwise only the first two are used, and a difference that stays is a part of the study's effect.

    Returns
    -------
    A new AnnData with the study's `obs`, and

    `X`
        log2(x + 1) in the cohort's unit, on those of the cohort's shared genes that the study has.
    `obs["size_factor"]`, `var["weight"]`
        Their product is what each linear value was multiplied by.
    `uns["scale"]`, `uns["log1p"]`
        As in the cohort.
    `uns["assembly"]`
        What was dropped; see :func:`assemble`.
    """
    scale = like.uns.get("scale", {}) if isinstance(like, AnnData) else like
    if "genes" not in scale:
        raise ValueError("The cohort has no uns['scale'] to follow. Build it with `mg.pp.assemble`.")
    name = study.uns.get("name", "The query")
    ledger = Ledger()
    ledger.extend(study.uns.get("assembly"))
    names = pd.Index(list(map(str, scale["genes"])))
    own = gene_table(study.var, "var")
    symbols = symbols_by_id(own) | dict(zip(map(str, scale["ids"]), map(str, scale["symbols"]), strict=True))
    shared = identify_genes(names, symbols)["gene"]
    shared = pd.Index(shared.mask(shared.duplicated(keep=False) | shared.isna(), names.to_numpy()))
    genes = identify(study.var_names, symbols, name, ledger)
    # A name that the cohort has is that gene, whatever else it may once have meant
    as_named = pd.Series(shared, names)
    by_name = fill(genes["id"].map(as_named), genes["symbol"].map(as_named))
    genes["gene"] = fill(by_name, genes["gene"])

    unit = unit_of(study, name)
    if scale["unit"] == "cpm" and unit in PER_LENGTH and require_lengths:
        raise ValueError(f"{name} is not in counts, as the cohort is. Assemble the cohort with `gene_lengths`.")
    if scale["unit"] == "tpm" and unit in GROWS_WITH_LENGTH:
        lengths = _known_lengths(scale, names, shared) if len(scale["lengths"]) else lengths_by_key(own, symbols)
        if lengths.empty and require_lengths:
            lengths = shipped_lengths(shared[shared.isin(genes["gene"])], ledger)
        if not lengths.empty:
            genes = weigh(genes, lengths, name, ledger)
        elif require_lengths:
            raise ValueError(f"{name} is in counts and the cohort in TPM. Assemble the cohort with `gene_lengths`.")

    present = shared.isin(genes["gene"])
    if not present.any():
        raise ValueError(
            f"{name} has none of the cohort's genes ({listing(study.var_names, 2)} against {listing(names, 2)}). "
            "Name its genes by symbol, Ensembl id or Entrez id."
        )
    x, factors = per_million(study, genes, shared[present], name, ledger)
    if not present.all():
        ledger.note(f"{name} lacks {count((~present).sum(), 'shared gene')}: {listing(names[~present])}.")
        share = _expected_share(scale, present, study.obs)
        x *= share[:, None]
        factors *= share
    uns = {"log1p": {"base": 2}, "scale": dict(scale), "assembly": ledger.to_uns()}
    weight = genes.groupby("gene")["weight"].mean()[shared[present]].to_numpy() if "weight" in genes else 1.0
    var = pd.DataFrame({"weight": weight}, index=names[present])
    return AnnData(to_log2(x), obs=study.obs.assign(size_factor=factors), var=var, uns=uns)


def _known_lengths(scale: Mapping[str, Any], names: pd.Index, genes: pd.Index) -> pd.Series:
    """Return a cohort's lengths by id and by gene, whether it recorded them under its `names` or its `genes`."""
    lengths = pd.Series(scale["lengths"], index=list(map(str, scale["length_keys"])))
    return lengths.combine_first(lengths.reindex(names).set_axis(genes).dropna())


def _expected_share(scale: Mapping[str, Any], present: NDArray[np.bool_], obs: pd.DataFrame) -> NDArray[np.float64]:
    shares = {role: np.asarray(scale[key])[present].sum() / 1e6 for role in ROLES if (key := f"mean_{role}") in scale}
    overall = np.mean(list(shares.values())) if shares else present.mean()
    return np.array([shares.get(role, overall) for role in read_labels(obs, Keys(patient=None))["role"]])
