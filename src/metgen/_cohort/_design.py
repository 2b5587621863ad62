"""A cohort's design: its cancer types, tissues and batches, and which subtypes can be learned."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from metgen._utils import listing

from ._labels import UNMERGED, fill, places, require_label, respell
from ._study_labels import describe_merges
from ._vocabulary import LEFT_OUT, MERGED_CANCER_TYPES, ROLES, merged_cancer_type, standard_cancer_type, subtype_name

logger = logging.getLogger(__name__)

MAX_SUBTYPES = 2500  # all of TCGA at all of GTEx's sites makes 1,782
MIN_PATIENTS = 3  # a model stores no profile of fewer
NO_STUDY = "no study"
_UNLABELLED = "?"


@dataclass
class Design:
    """The cancer types with primaries, the tissues, the studies, and the metastases at each combination."""

    cancer_types: list[str]
    tissues: list[str]
    batches: list[str]  # the commonest first
    patients: list[list[int]]  # with a metastasis that the generator learns from, by cancer type and tissue
    left_out: dict[str, list[Any]]  # the subtypes that train MetVAE only: cancer type, tissue, patients, reason
    confounded_batches: list[str] = field(default_factory=list)
    without_normals: list[str] = field(default_factory=list)  # sites whose host stays in the metastases
    studies: list[str] = field(default_factory=list)  # the three below hold places in this list, or -1
    normal_studies: list[int] = field(default_factory=list)
    home_studies: list[int] = field(default_factory=list)  # that each cancer type is modelled in
    subtype_studies: list[list[int]] = field(default_factory=list)  # with the most metastases of each subtype
    linked: list[list[bool]] = field(default_factory=list)  # whether a study holds both sides of each subtype

    @classmethod
    def of(cls, labels: pd.DataFrame, *, batched: bool, needs_normals: bool) -> Self:
        """Check a cohort's labels, and sort its subtypes."""
        _check_roles(labels, batched=batched)
        primaries = labels[labels["role"] == "primary"]
        cancer_types = sorted(set(primaries["cancer_type"]))
        with_normals = set(labels["tissue"][labels["role"] == "normal"])
        metastases = labels[labels["role"] == "metastasis"]
        sites = set(metastases["tissue"][metastases["cancer_type"].isin(cancer_types)].dropna())
        tissues = sorted(with_normals if needs_normals else with_normals | sites)
        if len(cancer_types) * len(tissues) > MAX_SUBTYPES:
            raise ValueError(
                f"Cancer types {listing(cancer_types, 2)} and tissues {listing(tissues, 2)} "
                f"make more than {MAX_SUBTYPES:,} subtypes. Check cancer_key and tissue_key, or merge labels."
            )

        organs = primaries.dropna(subset="tissue").groupby("cancer_type")["tissue"].agg(lambda own: own.mode()[0])
        subtype = [metastases[label].where(pd.notna, _UNLABELLED) for label in ("cancer_type", "tissue")]
        counts = np.zeros((len(cancer_types), len(tissues)), dtype=int)
        left_out = {}
        for (cancer_type, tissue), n in metastases.groupby(subtype)["patient"].nunique().items():
            obstacles = {
                "not labelled": _UNLABELLED in (cancer_type, tissue),
                "in its organ of origin": organs.get(cancer_type) == tissue,
                "no primaries": cancer_type not in cancer_types,
                "no normals": tissue not in tissues,
            }
            if reason := next((reason for reason, holds in obstacles.items() if holds), None):
                left_out[subtype_name(cancer_type, tissue)] = [cancer_type, tissue, int(n), reason]
            else:
                counts[cancer_types.index(cancer_type), tissues.index(tissue)] = n
        if not counts.any():
            found = listing((f"{name}: {entry[-1]}" for name, entry in left_out.items()), 10) or "no metastases"
            raise ValueError(
                f"No subtype can be learned ({found}). One needs metastases, primaries of their cancer type "
                f"(here: {listing(cancer_types, 20)}) and, in the paper's recipe, normals of their site "
                f"(here: {listing(sorted(with_normals), 20) or 'none'})."
            )
        batches = metastases["batch"].value_counts().sort_index().sort_values(ascending=False, kind="stable")
        used = [i for i, tissue in enumerate(tissues) if tissue in with_normals or counts[:, i].any()]
        tissues = [tissues[i] for i in used]
        design = cls(cancer_types, tissues, list(batches.index), counts[:, used].tolist(), left_out)
        design.without_normals = [tissue for tissue in tissues if tissue not in with_normals]
        if labels["study"].notna().any():
            design.studies = sorted(set(fill(labels["study"], NO_STUDY)))
        return design.taught_by(design.encode(design.respell(labels), is_cohort=True))

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of cancer types and of tissues."""
        return len(self.cancer_types), len(self.tissues)

    @property
    def learned(self) -> NDArray[np.intp]:
        """The cancer type and tissue of each subtype that has real patients."""
        return np.argwhere(self.patients)

    def respell(self, labels: pd.DataFrame) -> pd.DataFrame:
        """Spell the cancer types, tissues, batches and studies of any samples as the design does."""
        known = {"cancer_type": self.cancer_types, "tissue": self.tissues, "batch": self.batches, "study": self.studies}
        return respell(labels, known)

    def encode(self, labels: pd.DataFrame, *, is_cohort: bool) -> pd.DataFrame:
        """Number respelled labels, -1 where unknown, indexed by row. `learned` marks the generator's metastases."""
        study = fill(labels["study"], NO_STUDY) if is_cohort else labels["study"]
        role = labels["role"].to_numpy()
        cancer = places(labels["cancer_type"], self.cancer_types, "cancer_type")
        tissue = places(labels["tissue"], self.tissues, "tissue")
        learnable = (cancer >= 0) & (tissue >= 0) & ~labels["subtype"].isin(self.left_out).to_numpy()
        return pd.DataFrame(
            {
                "role": role,
                "cancer": np.where(role == "normal", -1, cancer),
                "tissue": np.where(role == "primary", -1, tissue),
                "patient": labels["patient"].to_numpy(),
                "batch": places(labels["batch"], self.batches, "batch"),
                "study": places(study, self.studies, "study"),
                "study_name": study.to_numpy(),
                "learned": (role == "metastasis") & learnable,
            }
        )

    def check_training_set(self, samples: pd.DataFrame) -> None:
        """Refuse to train without the sources of every cancer type and tissue, or without metastases."""
        for role, label, names in (("primary", "cancer", self.cancer_types), ("normal", "tissue", self.tissues)):
            optional = self.without_normals if role == "normal" else []
            present = set(samples[label][samples["role"] == role])
            if absent := [name for i, name in enumerate(names) if i not in present and name not in optional]:
                raise ValueError(f"The training set has no {role} of {listing(absent)}. Add some, or make a new model.")
        if not samples["learned"].any():
            raise ValueError("The training set has no metastasis of a learnable subtype. Add some.")

    def taught_by(self, samples: pd.DataFrame) -> Self:
        """Count the patients among encoded `samples`, and find the studies that link and house each subtype."""
        metastases = samples[samples["learned"]]
        counts = np.zeros(self.shape, dtype=int)
        for subtype, n in metastases.groupby(["cancer", "tissue"])["patient"].nunique().items():
            counts[subtype] = n
        of_primaries = samples[samples["role"] == "primary"].groupby(["cancer", "study"])["patient"].nunique()
        of_metastases = metastases.groupby(["cancer", "tissue", "study"])["patient"].nunique()

        homes = []
        studies = np.full(self.shape, -1)
        linked = np.zeros(self.shape, dtype=bool)
        for cancer in range(len(self.cancer_types)):
            primaries = {study: n for (own, study), n in of_primaries.items() if own == cancer}
            cells = sorted((n, tissue, study) for (own, tissue, study), n in of_metastases.items() if own == cancer)
            counted = counted_primaries(primaries)
            totals = Counter[int]()
            for n, _, study in cells:
                totals[study] += n
            # The study with most of its metastases, one with primaries too if there is any
            candidates = [study for study in totals if study in counted] or list(totals)
            homes.append(
                max(candidates, key=totals.__getitem__)
                if cells
                else max(primaries, key=primaries.__getitem__, default=-1)
            )
            studies[cancer] = homes[-1]
            for _, tissue, study in cells:
                studies[cancer, tissue] = study
                linked[cancer, tissue] |= study in counted
        return replace(
            self,
            patients=counts.tolist(),
            normal_studies=sorted(set(samples["study"][samples["role"] == "normal"].tolist()) - {-1}),
            home_studies=[int(home) for home in homes],
            subtype_studies=studies.tolist(),
            linked=linked.tolist(),
        )

    def table(self) -> pd.DataFrame:
        """List every subtype, with its real patients and what the model does with it."""
        rows = {}
        unlinked = "borrowed" if np.any(self.linked) else "unknown"
        for cancer, tissue in np.ndindex(self.shape):
            n = self.patients[cancer][tissue]
            study = self.subtype_studies[cancer][tissue]
            names = (self.cancer_types[cancer], self.tissues[tissue])
            rows[subtype_name(*names)] = [
                *names,
                n,
                "learned" if n else "extrapolated",
                "measured" if self.linked[cancer][tissue] else unlinked,
                self.studies[study] if study >= 0 else None,
                names[1] not in self.without_normals,
            ]
        for name, (cancer_type, tissue, n, reason) in self.left_out.items():
            has_normals = tissue in self.tissues and tissue not in self.without_normals
            rows[name] = [cancer_type, tissue, n, f"MetVAE only: {reason}", "unknown", None, has_normals]
        columns = ["cancer_type", "tissue", "n_patients", "status", "change", "study", "has_normals"]
        return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("subtype")


def counted_primaries(n_patients: Mapping[int, int]) -> list[int]:
    """List the studies whose primaries set a level: those with enough patients or, if none has, all."""
    return [study for study, n in n_patients.items() if n >= MIN_PATIENTS] or list(n_patients)


def _check_roles(labels: pd.DataFrame, *, batched: bool) -> None:
    role = labels["role"]
    if (unknown := ~role.isin([*ROLES, LEFT_OUT])).any():
        raise ValueError(
            f"Samples {listing(labels.index[unknown])} have the role {listing(role[unknown].unique())}. "
            f"Give each one of {listing(ROLES)}, or drop them."
        )
    require_label(labels["cancer_type"][role == "primary"], "Give each primary one, or drop them.")
    require_label(labels["tissue"][role == "normal"], "Give each normal one, or drop them.")
    if batched:
        require_label(labels["batch"][role == "metastasis"], "Give each metastasis one, or leave batch_key out.")


def complete_merges(labels: pd.DataFrame) -> pd.DataFrame:
    """Merge cancer types on both sides where one side has the merged type, and the other only its members."""
    types = {role: set(labels["cancer_type"][labels["role"] == role].dropna()) for role in ("primary", "metastasis")}
    present = types["primary"] | types["metastasis"]
    merged_present = {standard_cancer_type(name): name for name in present}
    stranded = {standard_cancer_type(merged_cancer_type(name)) for name in types["metastasis"] - types["primary"]}
    merges = {}
    for name in sorted(present):
        merged = MERGED_CANCER_TYPES.get(standard_cancer_type(name))
        if merged in stranded and merged in merged_present:
            merges[name] = merged_present[merged]
    if not merges:
        return labels
    logger.warning("Only one side had merged cancer types. %s", describe_merges(merges))
    cancer_types = pd.Series([merges.get(name, name) for name in labels["cancer_type"]], labels.index, dtype=object)
    return respell(labels.assign(cancer_type=cancer_types, **{UNMERGED: cancer_types}), {})


def sample_kinds(samples: pd.DataFrame) -> NDArray[np.str_]:
    """Join the role, cancer type and tissue of each encoded sample into one key."""
    return (samples["role"] + " " + samples["cancer"].astype(str) + " " + samples["tissue"].astype(str)).to_numpy(str)


def unlinked_subtypes(labels: pd.DataFrame) -> list[str]:
    """Say of which subtypes no study holds both the metastases and primaries."""
    study = fill(labels["study"].astype(object), NO_STUDY)
    is_primary = labels["role"] == "primary"
    with_primaries = study[is_primary].groupby(labels["cancer_type"][is_primary].astype(object)).agg(set)
    unlinked = []
    for subtype, own in labels.assign(study=study)[labels["role"] == "metastasis"].groupby("subtype", observed=True):
        studies = with_primaries.get(own["cancer_type"].iloc[0])
        if studies and not studies & set(own["study"]):
            unlinked.append(subtype)
    if not unlinked:
        return []
    return [
        f"No study holds both the primaries and the metastases of {', '.join(unlinked)}, so their change cannot be "
        "told from the difference between the studies. Add primaries from the study of the metastases."
    ]
