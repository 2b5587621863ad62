"""An AnnData, and the way in which it is to be read."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from ._design import Design, complete_merges
from ._expression import Matrix, read_log2
from ._labels import UNMERGED, Keys, only, read_labels, with_subtypes
from ._vocabulary import LEFT_OUT


class LabelCache:
    """What has been derived from a cohort's labels, kept until their columns or the way to read them change."""

    _last: tuple[pd.DataFrame, tuple, dict[str, Any]] | None = None

    def entries(self, columns: pd.DataFrame, settings: tuple) -> dict[str, Any]:
        """Return the entries for these columns and settings, for the caller to add to."""
        if self._last is not None:
            known_columns, known_settings, entries = self._last
            if settings == known_settings and columns.equals(known_columns):
                return entries
        entries = {}
        self._last = (columns.copy(), settings, entries)
        return entries


@dataclass(frozen=True)
class Cohort:
    """Samples whose labels and expression are read as a model reads them.

    Parameters
    ----------
    adata
        The samples.
    keys, layer
        Where their labels and their expression are.
    genes
        The genes to read; by default all.
    design
        A model's design, whose spellings the labels take.
    left_out
        The names of the samples that have failed a check.
    cache
        Spares reading the labels again, if it is shared with earlier readings of these samples.
    """

    adata: AnnData
    keys: Keys
    layer: str | None = None
    genes: pd.Index | None = None
    design: Design | None = None
    left_out: Sequence[str] = ()
    cache: LabelCache = field(default_factory=LabelCache, repr=False, compare=False)

    @cached_property
    def labels(self) -> pd.DataFrame:
        """Each sample's `role`, `cancer_type`, `tissue`, `patient`, `study`, `batch` and `subtype`.

        A sample that is left out has the role `"left out"`, and no cancer type or tissue.
        """
        return self.derived("labels", self._read_labels)

    @cached_property
    def encoded(self) -> pd.DataFrame:
        """The labels as the design's numbers, indexed by row."""
        design = self.design
        assert design is not None
        return self.derived("encoded", lambda: design.encode(self.labels, is_cohort=True))

    @property
    def used(self) -> NDArray[np.bool_]:
        """Marks the samples that are not left out."""
        return ~self.adata.obs_names.isin(self.left_out)

    def read(self, rows: NDArray | None = None) -> Matrix:
        """Read checked log2(x + 1) of some samples, or of all."""
        return read_log2(self.adata, layer=self.layer, genes=self.genes, rows=rows)

    def derived(self, name: str, derive: Callable[[], Any]) -> Any:
        """Return a copy of what follows from the labels alone. It is derived only if the cache lacks it."""
        if name not in self._cached:
            self._cached[name] = derive()
        return copy.copy(self._cached[name])

    @cached_property
    def _cached(self) -> dict[str, Any]:
        obs = self.adata.obs
        columns = obs.loc[:, obs.columns.isin([*self.keys.columns(obs).values(), UNMERGED])]
        settings = (self.keys, self.design, list(self.left_out), "merged_cancer_types" in self.adata.uns)
        return self.cache.entries(columns, settings)

    def _read_labels(self) -> pd.DataFrame:
        labels = read_labels(self.adata.obs, self.keys)
        if len(self.left_out):
            labels = leave_out(labels, self.left_out)
        if self.design is not None:
            return self.design.respell(labels)
        return labels if "merged_cancer_types" in self.adata.uns else complete_merges(labels)


def leave_out(labels: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Take the role, cancer type and tissue from some samples, so that nothing counts them."""
    stays = ~labels.index.to_series().isin(names)
    emptied = {label: only(labels[label], stays) for label in ("cancer_type", UNMERGED, "tissue")}
    return with_subtypes(labels.assign(role=labels["role"].where(stays, LEFT_OUT), **emptied))
