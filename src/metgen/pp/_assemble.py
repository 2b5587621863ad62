"""One cohort from many studies."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from metgen._cohort import (
    DONOR,
    LABELS,
    LabelMaps,
    Ledger,
    Matrix,
    check_labels,
    describe_merges,
    fill,
    one_spelling,
    read_barcodes,
    set_merges,
    standardise_labels,
    storable,
    subtypes,
    to_log2,
    unlinked_subtypes,
    with_patient_column,
)
from metgen._doubts import swamping_values
from metgen._utils import count, listing, require_unique

from ._genes import GeneTable, cohort_names, gene_table, identify, keep_apart, lengths_by_key, symbols_by_id
from ._scale import GROWS_WITH_LENGTH, PER_LENGTH, describe, per_million, shipped_lengths, unit_of, weigh

_OWN_PLATFORMS = ("intensity", "umi")


def assemble(
    studies: Sequence[AnnData] | Mapping[str, AnnData],
    *,
    probemap: GeneTable | None = None,
    gene_lengths: GeneTable | None = None,
    labels: LabelMaps | None = None,
    merge_cancer_types: bool = True,
    keep_doubtful: bool = False,
) -> AnnData:
    """Merge studies into one cohort, on one scale over their shared genes.

    Genes are matched by symbol, earlier symbol, Ensembl id or Entrez id, and come out as symbols where they have one.
    Ids of one gene are summed in linear space, and symbols that a spreadsheet turned into dates are restored or, if
    ambiguous, dropped. Differences between studies stay in the values: models and tests allow for them.

    Parameters
    ----------
    studies
        What :func:`~metgen.io.read_expression` returned for each table, in a list or by study name.
        Patients are matched only within a study, except for TCGA's and GTEx's donors.
    probemap
        A table of ids and symbols, or its path. It comes before the table of human genes that metgen ships, and is
        needed only for other ids, such as an array's probes.
    gene_lengths
        A table with ids or symbols and a `length` column of exonic lengths, or its path. Without it, counts or
        CPM take a count table's own lengths or else, beside FPKM or TPM, those of human genes that metgen ships.
        Counts alone, with no lengths, become CPM.
    labels
        New names for labels in every study, as in `{"cancer_type": {"osteosarcoma": "SARC"}}`.
    merge_cancer_types
        Whether to merge cancer types as the paper does, such as LUAD and LUSC into LUNG. It holds for all studies,
        however they were read.
    keep_doubtful
        Keep a sample in which one value swamps all others. By default it is left out and listed.

    Returns
    -------
    A new AnnData with

    `X`
        log2(TPM + 1), with the million taken over the shared genes, which are sorted by name.
    `obs`
        Categorical `role`, `cancer_type`, `tissue`, `patient`, `study` and `subtype`, then the studies' other columns.
    `uns["scale"]`, `uns["log1p"]`
        The treatment, which :func:`rescale` repeats on a later study.
    `uns["merged_cancer_types"]`
        The merges that were applied. If there are any, `obs["cancer_type_unmerged"]` keeps each sample's own type.
    `uns["assembly"]`
        `notes`, sentences on what was changed and what to beware of, and `dropped`, a table of all that was left out.

    Examples
    --------
    >>> adata = mg.pp.assemble([tumours, livers])  # doctest: +SKIP
    """
    named = _name(studies)
    ledger = Ledger()
    for study in named.values():
        ledger.extend(study.uns.get("assembly"))
    units = {name: unit_of(study, name) for name, study in named.items()}
    obs = _merge_obs(named, units, labels, ledger, names_given=isinstance(studies, Mapping))
    if merges := set_merges(obs, merge=merge_cancer_types):
        ledger.note(describe_merges(merges))
    obs["subtype"] = subtypes(obs)

    symbols, lengths = _annotate(named, probemap, gene_lengths)
    genes = {name: identify(study.var_names, symbols, name, ledger) for name, study in named.items()}
    keep_apart(genes.values())
    if lengths.empty and _mixes_counts_with_rates(units):
        lengths = shipped_lengths(_shared_genes(genes), ledger)
    unit = _cohort_unit(units, has_lengths=not lengths.empty, ledger=ledger)
    if not lengths.empty:
        genes |= {name: weigh(genes[name], lengths, name, ledger) for name in named if units[name] in GROWS_WITH_LENGTH}

    shared = _shared_genes(genes)
    if not shared:
        examples = "; ".join(f"{name} has {listing(study.var_names, 2)}" for name, study in named.items())
        raise ValueError(f"The studies share no genes ({examples}). Check their ids, `probemap` and `gene_lengths`.")
    names = cohort_names(shared, genes, ledger)
    x = np.concatenate([per_million(study, genes[name], names.index, name, ledger)[0] for name, study in named.items()])
    obs.index = _sample_names(obs, x, ledger)
    var = pd.DataFrame(index=names.to_numpy())
    x = to_log2(x)
    if not keep_doubtful and (swamped := _drop_swamped(x, obs, var.index, ledger)).any():
        x = x[~swamped]
        obs = obs[~swamped]
    _note_design(obs, ledger)
    scale = describe(x, obs["role"], names, unit, symbols, lengths)
    uns = {"log1p": {"base": 2}, "scale": scale, "merged_cancer_types": merges, "assembly": ledger.to_uns()}
    return AnnData(x, obs=storable(obs), var=var, uns=uns)


def _name(studies: Sequence[AnnData] | Mapping[str, AnnData]) -> dict[str, AnnData]:
    """The tables by name; two files of one name are numbered, not taken for one study."""
    if isinstance(studies, AnnData):
        studies = [studies]
    if not studies:
        raise ValueError("There are no studies to assemble: give at least one.")
    if isinstance(studies, Mapping):
        return dict(studies)
    names = [study.uns.get("name", "study") for study in studies]
    names = [
        f"{name} ({names[: i + 1].count(name)})" if names.count(name) > 1 else name for i, name in enumerate(names)
    ]
    return dict(zip(names, studies, strict=True))


def _annotate(
    named: Mapping[str, AnnData], probemap: GeneTable | None, gene_lengths: GeneTable | None
) -> tuple[dict[str, str], pd.Series]:
    """Return the symbols that the user's tables and the studies give to ids, and the lengths."""
    own = pd.concat([gene_table(study.var, "var") for study in named.values()], ignore_index=True)
    with_lengths = own if gene_lengths is None else gene_table(gene_lengths, "gene_lengths")
    symbols = symbols_by_id(with_lengths) | symbols_by_id(own)
    if probemap is not None:
        mapped = symbols_by_id(gene_table(probemap, "probemap"))
        if not mapped:
            raise ValueError("`probemap` needs a header, with a column of ids and one named 'gene' or 'symbol'.")
        symbols |= mapped
    lengths = lengths_by_key(with_lengths, symbols)
    if gene_lengths is not None and lengths.empty:
        raise ValueError(
            "`gene_lengths` needs a header, with a column of gene ids or symbols and one named 'length'. "
            "A probemap's spans are not exonic lengths."
        )
    return symbols, lengths


def _shared_genes(tables: Mapping[str, pd.DataFrame]) -> set[str]:
    return set.intersection(*(set(table["gene"].dropna()) for table in tables.values()))


def _mixes_counts_with_rates(units: Mapping[str, str]) -> bool:
    return all(not set(units.values()).isdisjoint(kind) for kind in (GROWS_WITH_LENGTH, PER_LENGTH))


def _cohort_unit(units: Mapping[str, str], *, has_lengths: bool, ledger: Ledger) -> str:
    counted = [name for name, unit in units.items() if unit in GROWS_WITH_LENGTH]
    if set(units.values()) == {"intensity"}:
        return "intensity"
    if has_lengths or not counted:
        return "tpm"
    if _mixes_counts_with_rates(units):
        raise ValueError(f"Mixing counts ({listing(counted)}) with FPKM or TPM needs `gene_lengths`: exonic lengths.")
    ledger.note("No gene lengths were given, so the values are counts per million, not TPM.")
    return "cpm"


def _drop_swamped(x: Matrix, obs: pd.DataFrame, genes: pd.Index, ledger: Ledger) -> NDArray[np.bool_]:
    """Mark the samples of which scaling to a million has left nothing but one value, and put them on record."""
    swamped = np.zeros(len(x), dtype=bool)
    for finding in swamping_values(x, obs, genes):
        if finding.left_out:
            swamped[finding.row] = True
            ledger.drop(
                obs["study"].iloc[finding.row], "sample", [obs.index[finding.row]], finding.evidence.rstrip(".")
            )
    return swamped


def _merge_obs(
    named: Mapping[str, AnnData],
    units: Mapping[str, str],
    labels: LabelMaps | None,
    ledger: Ledger,
    *,
    names_given: bool,
) -> pd.DataFrame:
    frames = []
    for name, study in named.items():
        require_unique(study.obs_names, f"samples in {name}", "Rename or remove them.")
        obs = with_patient_column(study.obs)
        obs = standardise_labels(obs.reindex(columns=pd.Index(LABELS).union(obs.columns, sort=False)), labels)
        barcodes = read_barcodes(obs.index)
        for label in barcodes:
            obs[label] = fill(obs[label], barcodes[label])
        check_labels(obs, name)
        if "scale" not in study.uns:  # a sheet's own subtypes are molecular ones
            obs = obs.rename(columns={"subtype": "subtype_original"})
        has_own = "study" in obs and not names_given
        obs["study"] = fill(one_spelling(obs["study"], "study"), name) if has_own else name
        if (unknown := obs["patient"].isna()).any():
            ledger.note(f"{name}: no patient id for {count(unknown.sum(), 'sample')}; each counts as its own patient.")
            obs["patient"] = obs["patient"].where(~unknown, obs.index)
        frames.append(obs.astype(object))
    obs = pd.concat(frames).infer_objects()
    for label in ("study", "patient"):  # the tables of one study may spell these in their own ways
        obs[label] = fill(one_spelling(obs[label], label), obs[label])

    local = ~obs["patient"].str.fullmatch(DONOR).to_numpy(dtype=bool)
    studies_per_id = obs[local].groupby("patient")["study"].nunique()
    if len(reused := studies_per_id.index[studies_per_id > 1]):
        ledger.note(
            f"Patient ids found in several studies count as different people: {listing(reused)}. "
            "If they are the same people, give those tables one study name."
        )
    obs["patient"] = [
        f"{study}:{patient.removeprefix(f'{study}:')}" if is_local else patient
        for study, patient, is_local in zip(obs["study"], obs["patient"], local, strict=True)
    ]
    _split_platforms(obs, np.repeat(list(units.values()), [study.n_obs for study in named.values()]), ledger)
    return obs.reindex(columns=pd.Index([*LABELS, "study", "subtype"]).union(obs.columns, sort=False))


def _split_platforms(obs: pd.DataFrame, units: NDArray, ledger: Ledger) -> None:
    """Make an array, a panel or UMI counts a study of their own, in place, where their study also has other tables."""
    platform = pd.Series(np.where(np.isin(units, _OWN_PLATFORMS), units, ""))
    is_mixed = platform.groupby(obs["study"].to_numpy()).transform("nunique") > 1
    apart = (is_mixed & (platform != "")).to_numpy()
    if apart.any():
        obs["study"] = np.where(apart, obs["study"].to_numpy() + " (" + platform.to_numpy(object) + ")", obs["study"])
        ledger.note(f"Another platform counts as another study: {listing(obs['study'][apart].unique())}.")


def _sample_names(obs: pd.DataFrame, x: Matrix, ledger: Ledger) -> pd.Index:
    """Unique names: one that several studies use gains its study's, unless it is the same sample twice."""
    clash = obs.index.duplicated(keep=False)
    if not clash.any():
        return obs.index
    samples = pd.DataFrame({"name": obs.index[clash], "values": [hash(row.tobytes()) for row in x[clash]]})
    if len(twice := samples["name"][samples.duplicated()]):
        raise ValueError(f"Duplicate samples: {listing(twice)} came twice with the same values. `exclude` one copy.")
    names = obs.index.where(~clash, [f"{study}:{name}" for name, study in obs["study"].items()])
    require_unique(names, "samples within a study", "Rename them, or `exclude` one copy.")
    ledger.note(f"Sample names found in several studies now start with their study: {listing(names[clash])}.")
    return names


def _note_design(obs: pd.DataFrame, ledger: Ledger) -> None:
    """Say where study and biology cannot be told apart, and which metastases lack a source."""
    for note in unlinked_subtypes(obs):
        ledger.note(note)
    metastases = obs[obs["role"] == "metastasis"]
    if lacking := sorted(set(metastases["tissue"]) - set(obs["tissue"][obs["role"] == "normal"])):
        ledger.note(f"These sites have no normals, so their host tissue cannot be taken out: {', '.join(lacking)}.")
    if lacking := sorted(set(metastases["cancer_type"]) - set(obs["cancer_type"][obs["role"] == "primary"])):
        ledger.note(f"These cancer types have metastases but no primary to generate from: {', '.join(lacking)}.")
