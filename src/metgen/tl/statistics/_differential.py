"""Differences between groups of patients, in pathway scores or genes."""

import logging
from collections.abc import Hashable
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from metgen._cohort import NO_STUDY, Keys, fill, log2_factor, read_labels
from metgen._doubts import Keep
from metgen._utils import Names, listed, listing, require_unique
from metgen.tl._doubtful import doubtful_samples

from ._group_tests import Samples, compare_patients
from ._replicates import learned_difference
from ._results import COLUMNS, ranked, unlinked_note

logger = logging.getLogger(__name__)

_METHODS = ("t-test", "limma", "wilcoxon", "t-test_overestim_var")


def differential(
    adata: AnnData,
    groupby: str,
    *,
    reference: Hashable | list[Hashable] = "rest",
    method: Literal["t-test", "limma", "wilcoxon", "t-test_overestim_var"] = "t-test",
    covariates: Names = None,
    patient_key: str | None = "patient",
    study_key: str | None = "study",
    paired: bool = True,
    layer: str | None = None,
    keep_doubtful: Keep = False,
) -> pd.DataFrame:
    """Compare each group with a reference, within studies and with the patient as the replicate.

    A patient's samples in a group are averaged first. Only studies that hold both sides count; with none, `pval` and
    `padj` are missing. Where generated groups differ by something that the model learned (role, subtype,
    intervention, batch, study or purity) or by their source normals, they are missing too, as
    every patient repeats such a difference, however little supports it. :func:`~metgen.tl.contrast` tests subtypes.

    Parameters
    ----------
    adata
        Pathway scores from `dc.pp.get_obsm`, or log expression.
    groupby
        The `obs` column of groups. Samples without a group are left out.
    reference
        A group, a list of groups to take together, or `"rest"`.
    method
        `"limma"` is the moderated t-test, fitted to the two sides of each comparison. The others run
        `dc.tl.rankby_group`. The default is Welch's test. Its p-value is raised where the smaller side's patients
        are more alike than the larger's, which is often chance.
    covariates
        `obs` columns to adjust for, with `"limma"`. Measurements enter linearly. Text is a factor, and so are whole
        numbers with at most ten repeated values, or in a column called such as `batch` or `plate`.
    patient_key
        The `obs` column of patients. A real sample without a patient is its own, and a generated one its primary's.
    study_key
        The `obs` column of studies, used if it exists. `None`, or grouping by it, compares studies on purpose.
    paired
        Whether `"limma"` compares within patients when two or more are on both sides. Only those then count.
    layer
        The layer to test instead of `X`.
    keep_doubtful
        Samples that :func:`~metgen.pp.check_samples` would leave out and that are to be kept: their names, or `True`.
        A cohort's genes are checked here. Of scores, those listed in `uns["doubtful_samples"]` are left out.

    Returns
    -------
    The columns of `dc.tl.rankby_group`: `group`, `reference`, `name`, `stat`, `meanchange` (group minus reference),
    `pval` and `padj` (Benjamini-Hochberg within a group). Each group's strongest features come first.
    If the sides of a comparison share no study, its rows are in no such order, and a column `note` says why.

    Examples
    --------
    >>> tumours = adata[adata.obs["role"] != "normal"]
    >>> result = mg.tl.differential(tumours, "role", reference="primary")
    """
    covariates = listed(covariates)
    if method not in _METHODS:
        raise ValueError(f"Unknown method {method!r}. Use one of {listing(_METHODS)}.")
    if covariates and method != "limma":
        raise ValueError(f"Method {method!r} cannot adjust for covariates. Use method='limma'.")
    named = [key for key in (patient_key, study_key) if key not in ("patient", "study", None)]
    if absent := [key for key in [groupby, *covariates, *named] if key not in adata.obs]:
        raise KeyError(f"No column {listing(absent)} in obs. It has {listing(adata.obs.columns, 20)}.")
    require_unique(adata.var_names, "features", "Merge or drop the repeats.")

    grouped = adata.obs[groupby].notna().to_numpy()
    if not grouped.all():
        logger.info("Left out %d samples without %r.", (~grouped).sum(), groupby)
    values = adata.to_df(layer) * log2_factor(adata)
    keys = Keys(patient=patient_key, study=study_key)
    x = values.to_numpy(dtype=np.float32)
    doubtful = doubtful_samples(adata, x, adata.var_names, keys, keep_doubtful, by_study=study_key is not None)
    tested = grouped & ~adata.obs_names.isin(doubtful)
    obs = adata.obs[tested]
    values = values[tested]
    samples = Samples(values, obs[covariates], *_patients_and_studies(obs, groupby, patient_key, study_key))
    labels = obs[groupby].astype(str).to_numpy(str)
    groups, references = _sides(labels, reference, groupby)
    name = ", ".join(references) or "rest"

    tables = []
    for group in groups:
        in_group = labels == group
        in_reference = np.isin(labels, references) if references else ~in_group
        tables.append(_compare(samples, obs, [(group, in_group), (name, in_reference)], method, paired))
    result = pd.concat(tables, ignore_index=True).fillna({"note": ""})
    return result.astype(dict.fromkeys(["group", "reference", "name"], "category"))


def _patients_and_studies(
    obs: pd.DataFrame, groupby: str, patient_key: str | None, study_key: str | None
) -> tuple[NDArray[np.str_], NDArray[np.str_]]:
    if "primary_sample" in obs:  # without a patient, the draws from a primary still count once
        obs = obs.set_axis(fill(obs["primary_sample"], obs.index))
    keys = Keys(role=None, patient=patient_key, study=study_key)
    if keys.columns(obs).get("study") == groupby:
        keys = replace(keys, study=None)
    labels = read_labels(obs, keys)
    return labels["patient"].to_numpy(str), fill(labels["study"], NO_STUDY).to_numpy(str)


def _sides(labels: NDArray[np.str_], reference: Hashable | list[Hashable], groupby: str) -> tuple[list[str], list[str]]:
    """Return the groups to test, and those that make the reference: none, for the rest."""
    levels = np.unique(labels).tolist()
    references = [str(level) for level in (reference if isinstance(reference, list | tuple) else [reference])]
    if references == ["rest"] and "rest" not in levels:
        references = []
    if unknown := [level for level in references if level not in levels]:
        raise ValueError(f"No reference {listing(unknown)} in obs[{groupby!r}]. It has {listing(levels, 20)}.")
    groups = [level for level in levels if level not in references]
    if len(levels) < 2 or not groups:
        raise ValueError(f"obs[{groupby!r}] has only {listing(levels)}. Give a group and a reference that differ.")
    return groups, references


def _compare(
    samples: Samples, obs: pd.DataFrame, sides: list[tuple[str, NDArray[np.bool_]]], method: str, paired: bool
) -> pd.DataFrame:
    """Test the first of two named `sides` against the second, without p-values where those would mislead."""
    (group, in_group), (reference, in_reference) = sides
    title = f"{group!r} against {reference!r}"
    used = in_group | in_reference
    own_studies = np.unique(samples.study[in_group])
    other_studies = np.unique(samples.study[in_reference])
    linking = np.intersect1d(own_studies, other_studies)
    if len(linking):
        compared = used & np.isin(samples.study, linking)
    else:
        compared = used
        samples = replace(samples, study=np.full(len(used), NO_STUDY))

    try:
        table = compare_patients(samples[compared], in_group[compared], method, paired, title)[COLUMNS[2:-1]]
    except ValueError as error:
        raise ValueError(f"Cannot compare {title}. {error}") from None
    if not len(linking):
        note = unlinked_note(group, own_studies, reference, other_studies)
        logger.warning("No p-values for %s: %s.", title, note)
        table = table.assign(stat=np.nan, pval=np.nan, note=note)
    elif learned := learned_difference(obs[used], samples.patient[used], in_group[used]):
        logger.warning(
            "No p-values for %s: they differ in %r, whose effect generated samples repeat in every patient. "
            "Rank by `stat`, or test subtypes with mg.tl.contrast.",
            title,
            learned,
        )
        table["pval"] = np.nan
    return ranked(table, group, reference)
