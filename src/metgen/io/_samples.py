"""Sample sheets: reading one, naming its columns, and matching it to a table."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import pandas as pd

from metgen._labels import ROLES
from metgen._utils import listing, require_unique
from metgen.pp._ledger import Ledger
from metgen.pp._vocabulary import DONOR, LABELS, as_role, squash, tidy

from ._text import find_separator, read_lines, split

# Usual column names, squashed. A later pattern counts only if no column fits an earlier one.
_COLUMNS = {
    "sample": [r"sample(id)?", r"samples|samplename|samplebarcode", r"barcode|library(id)?|(geo)?accession|run|id"],
    "role": [r"role", r"(sample|tissue|specimen)?(type|class|group|condition|status)"],
    "cancer_type": [r"cancertype", r"cancer|(primary|tumou?r)type", r"disease|diagnosis", r"cohort|project(id)?"],
    "tissue": [r"tissue|(biopsy|metastatic|metastasis|met)(site|tissue)", r"(tissue|sample|anatomic)?site", r"organ"],
    "patient": [r"patient(id)?", r"(subject|donor|case|individual|participant)(id)?|samplesource"],
    "study": [r"study"],
}
_TCGA_ROLES = {"01": "primary", "06": "metastasis", "07": "metastasis", "11": "normal"}


def read_sheet(path: Path, encoding: str, own_names: Collection[str] = ()) -> pd.DataFrame:
    """A sheet's cells as text, so that ids such as 007 stay as they are."""
    lines = list(read_lines(path, encoding))
    rows = list(split(path, (line for _, line in lines), find_separator(path, lines)))
    known = re.compile("|".join([*map(squash, own_names), *map("|".join, _COLUMNS.values())]))
    # Titles and group names may stand above the header, which is the row that names the most columns.
    header = max(rows[:20], key=lambda row: len({name for name in map(squash, row) if known.fullmatch(name)}))
    rows = rows[rows.index(header) + 1 :]
    if not rows:
        raise ValueError(f"{path} lists no samples. Give a header and one row for each sample.")
    if all(len(row) == len(header) + 1 and row[-1] for row in rows):
        header = ["", *header]  # R leaves out the cell above the row names
    for row in rows:
        if any(row[len(header) :]):
            raise ValueError(f"{path}: the row of {row[0]!r} has more cells than the header. Quote or remove the rest.")
    sheet = pd.DataFrame(rows, dtype=object).reindex(columns=range(len(header))).replace("", None)
    sheet.columns = [name or f"column {i + 1}" for i, name in enumerate(header)]
    require_unique(sheet.columns, f"columns in {path}", "Rename them.")
    return sheet.loc[:, [bool(name) for name in header] | sheet.notna().any().to_numpy()]


def index_sheet(sheet: pd.DataFrame, columns: Mapping[str, str], source: str) -> pd.DataFrame:
    """A sheet indexed by its column of sample names: by default the one called so, else its index or first column."""
    key = _find(sheet, "sample", columns, source)
    if key is None and isinstance(sheet.index, pd.RangeIndex):
        key = sheet.columns[0]
    names = sheet.index.to_series() if key is None else sheet[key]
    if names.isna().any():
        raise ValueError(f"{source}: sample {names.isna().argmax() + 1} has no name in column {key!r}. Give it one.")
    sheet = sheet.drop(columns=[] if key is None else key).set_axis([str(name).strip() for name in names])
    require_unique(sheet.index, f"samples in {source}", "Keep one row for each.")
    return sheet


def name_columns(sheet: pd.DataFrame, columns: Mapping[str, str], source: str) -> pd.DataFrame:
    """The sheet with its label columns under their standard names."""
    if unknown := [key for key in columns if key not in _COLUMNS]:
        raise ValueError(f"`columns` has {listing(unknown)}: map any of {listing(_COLUMNS, 6)} to the sheet's names.")
    found = {key: name for key in (*LABELS, "study") if (name := _find(sheet, key, columns, source)) is not None}
    others = sheet.drop(columns=list(found.values()))
    for name, column in others.items():
        if column.dtype == object and column.dropna().astype(str).str.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?").all():
            others[name] = pd.to_numeric(column)
    # HDF5 takes a slash for a folder.
    others.columns = [f"{name}_original" if name in found else str(name).replace("/", "_") for name in others]
    return pd.concat([sheet[list(found.values())].set_axis(list(found), axis=1), others], axis=1)


def _find(sheet: pd.DataFrame, key: str, columns: Mapping[str, str], source: str) -> str | None:
    if key in columns:
        if columns[key] in sheet:
            return columns[key]
        patterns, free = [squash(columns[key])], list(sheet.columns)
    else:
        taken = set(map(squash, columns.values()))
        patterns, free = _COLUMNS[key], [name for name in sheet if squash(name) not in taken]
    for rank, pattern in enumerate(patterns):
        fits = [name for name in free if re.fullmatch(pattern, squash(name))]
        if key == "role" and rank:  # "type" or "group" could mean anything
            fits = [name for name in fits if any(as_role(str(label)) in ROLES for label in sheet[name])]
        if len(fits) > 1:
            raise ValueError(f"{source}: any of {listing(fits)} could be the {key}. Choose one with `columns`.")
        if fits:
            return fits[0]
    if key in columns:
        raise KeyError(f"{source} has no column {columns[key]!r}: choose among {listing(sheet.columns, 20)}.")
    return None


def sample_key(name: str) -> str:
    """A name without what tools do to it: featureCounts' BAM paths, and R's dots and leading X."""
    name = re.sub(r"^(?:.*/)?(.+?)(?:[._]?Aligned.*|\.sorted)?\.bam$", r"\1", name)
    return re.sub(r"\W", ".", re.sub(r"^X(?=\d)", "", name)).casefold()


def match_samples(
    names: Sequence[str],
    sheet: pd.DataFrame | None,
    exclude: Collection[str],
    *,
    strict: bool,
    source: str,
    study: str,
    ledger: Ledger,
) -> dict[int, str]:
    """The positions of the table's samples that stay, with their names as the sheet spells them."""
    require_unique(pd.Index(names), f"samples in {source}", "Rename them, or keep one of each.")
    listed = pd.Index(names if sheet is None else sheet.index)
    spare = listed.difference(names)
    loose = dict(zip(map(sample_key, spare), spare, strict=True))
    matched = pd.Index([name if name in listed else loose.get(sample_key(name), name) for name in names])
    require_unique(matched, f"samples in {source}", "Spell each name as the sample sheet does.")

    if unknown := sorted(set(exclude).difference(names, listed)):
        raise ValueError(
            f"{source}: cannot exclude {listing(unknown)}, as there is no such sample. Check the spelling."
        )
    excluded = matched.isin(exclude) | pd.Index(names).isin(exclude)
    unlisted = matched[~excluded & ~matched.isin(listed)]
    absent = listed[~listed.isin(matched) & ~listed.isin(exclude)]
    keep = ~excluded & matched.isin(listed)
    if (strict or not keep.any()) and (len(unlisted) or len(absent)):
        causes = [f"{listing(unlisted)} missing from the sample sheet"] * bool(len(unlisted))
        causes += [f"the sheet's {listing(absent)} missing from the table"] * bool(len(absent))
        raise ValueError(f"{source}: {'; '.join(causes)}. Correct the names, `exclude` them, or set unmatched='drop'.")
    if not keep.any():
        raise ValueError(f"{source}: every sample is excluded. Shorten `exclude`.")
    ledger.drop(study, "sample", dict.fromkeys(exclude), "excluded")
    ledger.drop(study, "sample", unlisted, "not in the sample sheet")
    ledger.drop(study, "sample", absent, "not in the table")
    return {i: name for i, name in enumerate(matched) if keep[i]}


def fill_labels(obs: pd.DataFrame, constants: Mapping[str, str | None]) -> pd.DataFrame:
    """Fill the gaps in the labels from the constants, then from what TCGA's and GTEx's barcodes say."""
    barcodes = obs.index.str.replace(".", "-").str.extract(rf"^({DONOR})(?:-(\d\d)|-|$)").set_axis(obs.index)
    roles = barcodes[1].where(obs.index.str.startswith("TCGA")).map(_TCGA_ROLES)
    obs = obs.copy()
    for key, filler in [*constants.items(), ("patient", barcodes[0]), ("role", roles if roles.notna().all() else None)]:
        if pd.Series(filler, dtype=object).notna().any():
            given = pd.Series([tidy(label) for label in obs.get(key, [None] * len(obs))], obs.index, dtype=object)
            obs[key] = given.where(given.notna(), filler)
    return obs
