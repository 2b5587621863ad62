"""One spelling for each role, cancer type and tissue."""

import re
import unicodedata
from collections.abc import Callable, Mapping

import pandas as pd

from metgen._labels import ROLES
from metgen._utils import listing

LabelMaps = Mapping[str, Mapping[str, str]]
LABELS = ("role", "cancer_type", "tissue", "patient")
# These consortia's donor ids mean the same in every file.
DONOR = r"TCGA-\w\w-\w{4}|GTEX-\w{4,5}"

_UNKNOWN = {
    "",
    "na",
    "n/a",
    "#n/a",
    "nan",
    "<na>",
    "none",
    "null",
    "unknown",
    "not available",
    "not reported",
    "-",
    "?",
}
_ROLES = {
    "primary": r"primary(solid)?(tumou?r|cancer)?",
    "normal": r"(adjacent|solidtissue|matched)?(normal|healthy)(tissue|adjacent)?",
    "metastasis": r"mets?|(additional|distant)?metasta(sis|ses|tic)(tumou?r)?",
}
# The paper's map from TCGA's codes to MET500's.
_MERGED = {"COLO": "COAD READ", "KDNY": "KIRP KIRC KICH", "LUNG": "LUAD LUSC", "HCC": "LIHC"}
_CANCERS = {code: merged for merged, codes in _MERGED.items() for code in codes.split()}


def squash(text: object) -> str:
    """Text without case, spaces or punctuation, for comparing names."""
    return re.sub(r"[\W_]+", "", str(text)).casefold()


def tidy(value: object) -> str | None:
    """A label as text with single spaces, or `None` if it stands for a missing one."""
    if isinstance(value, float) and value.is_integer():  # ids in a numeric column with gaps
        value = int(value)
    text = " ".join(unicodedata.normalize("NFKC", str(value)).split())
    return None if text.casefold() in _UNKNOWN else text


def as_role(label: str) -> str:
    """The role that a label spells, or else the label."""
    return next((role for role, pattern in _ROLES.items() if re.fullmatch(pattern, squash(label))), label)


def _as_cancer(label: str) -> str:
    code = label.upper().removeprefix("TCGA-").rstrip(".")
    return _CANCERS.get(code, code)


_SPELLINGS: dict[str, Callable[[str], str]] = {
    "role": as_role,
    "cancer_type": _as_cancer,
    "tissue": lambda label: label.lower().replace("_", " ").rstrip("."),
    "patient": str,
}


def unify_labels(obs: pd.DataFrame, maps: LabelMaps | None = None) -> pd.DataFrame:
    """A copy of `obs` with the user's maps applied and each label in its one spelling."""
    maps = maps or {}
    if unknown := [key for key in maps if key not in LABELS or not isinstance(maps[key], Mapping)]:
        raise ValueError(f"`labels` has {listing(unknown)}: give an {{old: new}} map under any of {listing(LABELS)}.")
    obs = obs.copy()
    for key in obs.columns.intersection(LABELS):
        own = {_fold(old): new for old, new in maps.get(key, {}).items()}
        labels = [tidy(own.get(_fold(label), label)) for label in obs[key]]
        if key == "patient":  # P1 and p1 are one person, and must not land on both sides of a split
            spelling = {label.casefold(): label for label in sorted(filter(None, labels), reverse=True)}
            labels = [label and spelling[label.casefold()] for label in labels]
        obs[key] = pd.Series([label and _SPELLINGS[key](label) for label in labels], index=obs.index, dtype=object)
    if "role" in obs and "cancer_type" in obs:
        obs.loc[obs["role"] == "normal", "cancer_type"] = None
    return obs


def _fold(label: object) -> str:
    return (tidy(label) or str(label)).replace("_", " ").strip().casefold()


def check_labels(obs: pd.DataFrame, source: str) -> None:
    """Refuse unknown roles, and gaps in those of the columns that a sample's role needs."""
    if "role" not in obs:
        return
    if (bad := ~obs["role"].isin(ROLES)).any():
        spellings = obs["role"][bad].dropna().unique()
        cause = f"unknown role {listing(spellings)}" if len(spellings) else "no role, or an unknown one,"
        raise ValueError(
            f"{source}: {cause} for {listing(obs.index[bad])}. Make it one of {listing(ROLES)} "
            "with `labels` or `role`, or `exclude` these samples."
        )
    for key, what, exempt in (("tissue", "tissue (site)", "primary"), ("cancer_type", "cancer type", "normal")):
        if key in obs and (bad := obs[key].isna() & (obs["role"] != exempt)).any():
            raise ValueError(
                f"{source}: no {what} for {listing(obs.index[bad])}. Give it in the sample sheet "
                f"(see `columns`) or as `{key}`, or `exclude` these samples."
            )


def storable(obs: pd.DataFrame) -> pd.DataFrame:
    """`obs` with its text as categories, which `write_h5ad` stores whatever is missing."""
    obs = obs.copy()
    for key, column in obs.items():
        if key in LABELS or pd.api.types.is_string_dtype(column.dtype):
            obs[key] = pd.Categorical([None if pd.isna(value) else str(value) for value in column])
    return obs
