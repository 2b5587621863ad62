"""A cohort's labels, and which of its subtypes can be learned."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scvi.data.fields import NumericalObsField

from metgen._labels import ROLES, patients, subtype_name
from metgen._utils import listing

MAX_COMBINATIONS = 2500  # of cancer types and tissues; all of TCGA at all of GTEx's sites makes 1,782
KEYS = {
    "role": "role_key",
    "cancer_type": "cancer_key",
    "tissue": "tissue_key",
    "patient": "patient_key",
    "batch": "batch_key",
}


class LabelField(NumericalObsField):
    """Registers where a label is, and none of its values: those may be missing, and may name patients."""


def label_fields(obs: pd.DataFrame, setup: Mapping[str, Any]) -> list[LabelField]:
    """A field for each label column that `setup` names."""
    fields = []
    for label, argument in KEYS.items():
        key = setup.get(argument)
        if key is not None and key in obs:
            fields.append(LabelField(label, key))
        elif key is not None and (label, key) != ("patient", "patient"):
            raise KeyError(f"obs has no column {key!r}. Pass {argument}= one of {listing(obs.columns, 20)}.")
    return fields


def read_labels(obs: pd.DataFrame, setup: Mapping[str, Any]) -> pd.DataFrame:
    """The labels under their standard names, as text or None; spellings that differ in case or spaces are one."""
    labels = pd.DataFrame(index=obs.index)
    for label, argument in KEYS.items():
        key = setup.get(argument)
        key = key if key is None or key in obs else label  # queries and generated samples may use the standard name
        if label == "patient":
            labels[label] = patients(obs, key).str.strip().astype(object)
            continue
        values = pd.Categorical(obs[key] if key in obs else [None] * len(obs))
        spelling = {"": None} | {role: role for role in ROLES if label == "role"}
        typed = [str(name).strip() for name in values.categories]
        names = [spelling.setdefault(name.casefold(), name) for name in typed]
        labels[label] = pd.Series(np.array([*names, None], dtype=object)[values.codes], obs.index, dtype=object)
    return labels


def look_up(names: Sequence[Any], known: Sequence[str], what: str) -> NDArray[np.intp]:
    """The place of each name among the `known`."""
    places = {name.casefold(): i for i, name in enumerate(known)}
    codes, distinct = pd.factorize(np.asarray(names, dtype=object), use_na_sentinel=False)
    found = np.array([places.get(str(name).strip().casefold(), -1) for name in distinct], dtype=np.intp)
    if (found < 0).any():
        raise KeyError(f"Unknown {what} {listing(distinct[found < 0])}. Use one of {listing(known, 50)}.")
    return found[codes]


def require(labels: pd.Series, remedy: str) -> None:
    """Refuse samples that lack a label."""
    if labels.isna().any():
        raise ValueError(f"Samples {listing(labels.index[labels.isna()])} have no {labels.name}. {remedy}")


@dataclass
class Design:
    """The cancer types with primaries, the tissues with normals, and the metastases at each combination."""

    cancer_types: list[str]
    tissues: list[str]
    batches: list[str]  # the commonest first
    patients: list[list[int]]  # with a metastasis that the generator learns from, by cancer type and tissue
    left_out: dict[str, list[Any]]  # the subtypes that train MetVAE only: cancer type, tissue, patients, reason
    confounded_batches: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, labels: pd.DataFrame, *, batched: bool) -> "Design":
        """Check a cohort's labels, and sort its subtypes."""
        if (unknown := ~labels["role"].isin(ROLES)).any():
            raise ValueError(
                f"Samples {listing(labels.index[unknown])} have the role {listing(labels['role'][unknown].unique())}. "
                f"Give each one of {listing(ROLES)}, or drop them."
            )
        primary, normal, metastasis = (labels[labels["role"] == role] for role in ROLES)
        require(primary["cancer_type"], "Give each primary one, or drop them.")
        require(normal["tissue"], "Give each normal one, or drop them.")
        if batched:
            require(metastasis["batch"], "Give each metastasis one, or leave batch_key out.")
        cancers, tissues = sorted(set(primary["cancer_type"])), sorted(set(normal["tissue"]))
        if len(cancers) * len(tissues) > MAX_COMBINATIONS:
            raise ValueError(
                f"Cancer types {listing(cancers, 2)} and tissues {listing(tissues, 2)} "
                f"make more than {MAX_COMBINATIONS:,} subtypes. Check cancer_key and tissue_key, or merge labels."
            )
        organ = primary.dropna(subset="tissue").groupby("cancer_type")["tissue"].agg(lambda own: own.mode()[0])
        counts, left_out = np.zeros((len(cancers), len(tissues)), dtype=int), {}
        by_subtype = metastasis.groupby([metastasis[key].where(pd.notna, "?") for key in ("cancer_type", "tissue")])
        for (cancer, tissue), n in by_subtype["patient"].nunique().items():
            reasons = {
                "not labelled": "?" in (cancer, tissue),
                "in its organ of origin": organ.get(cancer) == tissue,
                "no primaries": cancer not in cancers,
                "no normals": tissue not in tissues,
            }
            if any(reasons.values()):
                left_out[subtype_name(cancer, tissue)] = [cancer, tissue, int(n), next(filter(reasons.get, reasons))]
            else:
                counts[cancers.index(cancer), tissues.index(tissue)] = n
        if not counts.any():
            found = listing((f"{name}: {entry[-1]}" for name, entry in left_out.items()), 10) or "no metastases"
            raise ValueError(
                f"No subtype can be learned ({found}). One needs metastases, primaries of their cancer type "
                f"(here: {listing(cancers, 20)}) and normals of their site (here: {listing(tissues, 20)})."
            )
        batches = metastasis["batch"].value_counts().sort_index().sort_values(ascending=False, kind="stable")
        return cls(cancers, tissues, list(batches.index), counts.tolist(), left_out)

    @property
    def learned(self) -> NDArray[np.intp]:
        """The cancer type and tissue of each subtype that has real patients."""
        return np.argwhere(self.patients)

    def samples(self, labels: pd.DataFrame) -> pd.DataFrame:
        """The labels as numbers, -1 where unknown, by row; `learned` marks the generator's metastases."""

        def codes(label: str, known: list[str]) -> NDArray:
            return pd.Index([name.casefold() for name in known]).get_indexer(labels[label].str.casefold())

        cancer, tissue = codes("cancer_type", self.cancer_types), codes("tissue", self.tissues)
        role = labels["role"].to_numpy()
        learned = (role == "metastasis") & (np.pad(self.patients, (0, 1))[cancer, tissue] > 0)
        return pd.DataFrame(
            {
                "role": role,
                "cancer": np.where(role == "normal", -1, cancer),
                "tissue": np.where(role == "primary", -1, tissue),
                "patient": labels["patient"].to_numpy(),
                "batch": codes("batch", self.batches),
                "learned": learned,
            }
        )

    def check_training_set(self, samples: pd.DataFrame) -> None:
        """Refuse to train without the sources of every cancer type and tissue, or without metastases."""
        sides = (("primary", "cancer", self.cancer_types), ("normal", "tissue", self.tissues))
        for role, label, names in sides:
            present = set(samples[label][samples["role"] == role])
            if absent := [name for i, name in enumerate(names) if i not in present]:
                raise ValueError(f"The training set has no {role} of {listing(absent)}. Add some, or make a new model.")
        if not samples["learned"].any():
            raise ValueError("The training set has no metastasis of a learnable subtype. Add some.")

    def table(self) -> pd.DataFrame:
        """Every subtype, with its real patients and what the model does with it."""
        rows = {
            subtype_name(cancer, tissue): [cancer, tissue, n, "learned" if n else "extrapolated"]
            for cancer, counts in zip(self.cancer_types, self.patients, strict=True)
            for tissue, n in zip(self.tissues, counts, strict=True)
        } | {name: [*entry[:-1], f"MetVAE only: {entry[-1]}"] for name, entry in self.left_out.items()}
        columns = ["cancer_type", "tissue", "n_patients", "status"]
        return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("subtype")


def kinds(samples: pd.DataFrame) -> NDArray:
    """The role, cancer type and tissue of each sample, as one key."""
    return (samples["role"] + " " + samples["cancer"].astype(str) + " " + samples["tissue"].astype(str)).to_numpy(str)
