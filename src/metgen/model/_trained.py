"""Telling the cohort that a model trained on from any other."""

import logging
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from metgen._cohort import Cohort, LabelCache, Matrix, find_genes
from metgen._doubts import left_out, screen
from metgen.model._fingerprint import (
    Checksums,
    Fingerprint,
    checksums,
    expression_digest,
    label_digest,
    name_digest,
    read_checksums,
)
from metgen.model._query import Reference
from metgen.model._registered import RegisteredModel
from metgen.train import Split

logger = logging.getLogger(__name__)

_OTHER_SAMPLES = "holds other samples than"
_OTHER_EXPRESSION = "has other expression than"
_OTHER_LABELS = "is labelled otherwise than"
_MEAN_TOLERANCE = 1e-3  # in log2: above the rounding of a mean in single precision


class _Rows:
    """A set of the split, as rows of the cohort in its present order."""

    def __init__(self, part: str) -> None:
        self.part = part

    def __get__(self, model: "TrainedModel | None", owner: type) -> Any:
        return self if model is None else model._rows_of(self.part)

    def __set__(self, model: "TrainedModel", rows: Any) -> None:
        if rows is not None:  # which scvi-tools starts with
            raise AttributeError("Pass a split to train, as datasplitter_kwargs={'external_indexing': ...}.")


class TrainedModel(RegisteredModel):
    """A model that knows its training cohort again, and notices when the registered one differs."""

    _reference: Reference | None = None
    _fingerprint: Fingerprint | None = None
    _trained_split: Split | None = None
    _checksums: Checksums = frozenset()  # of the training samples, if those are registered. Never saved
    _noticed: frozenset[str] = frozenset()

    train_indices_ = _Rows("train")
    validation_indices_ = _Rows("validation")
    test_indices_ = _Rows("test")

    @property
    def adata(self) -> AnnData | None:
        """The registered cohort, if any."""
        return self._adata

    @adata.setter
    def adata(self, adata: AnnData) -> None:
        RegisteredModel.adata.fset(self, adata)  # type: ignore[attr-defined]
        self._left_out = self._screen(adata)
        if not self.is_trained_:
            return
        cohort = self._as_cohort(adata)
        sums = read_checksums(cohort)
        if self._fingerprint is None and self._has_training_means(cohort):
            self._fingerprint = Fingerprint.of(cohort, sums)
        self._checksums = sums if self._has_training_expression(sums) else frozenset()
        self._noticed = frozenset()
        self._notice(self._difference(cohort, same_expression=bool(self._checksums)))

    @property
    def cohort(self) -> Cohort:
        """The registered samples as the model reads them.

        `cohort.labels` has their labels under the standard names and in the model's spellings, and `cohort.read()`
        gives their log2(x + 1) on the model's genes.
        """
        cohort = self._as_cohort(self._require_adata())
        if self.is_trained_:
            self._notice(self._difference(cohort, same_expression=bool(self._checksums)))
        return cohort

    @cached_property
    def _label_cache(self) -> LabelCache:
        return LabelCache()

    def _as_cohort(self, adata: AnnData) -> Cohort:
        layer = self._layer_of(adata)
        return Cohort(adata, self._keys, layer, self._var.index, left_out=self._left_out, cache=self._label_cache)

    def _screen(self, adata: AnnData) -> Sequence[str]:
        """Name the samples to leave out: in the training cohort, those that training left out."""
        if self._fingerprint is not None and self._has_training_names(adata.obs_names):
            return list(adata.obs_names[self._fingerprint.rows_among(adata.obs_names)[self._fingerprint.left_out]])
        if self._setup["keep_doubtful"]:
            return ()
        columns = find_genes(self._var.index, adata.var_names)
        genes = adata.var_names[columns[columns >= 0]]
        cohort = Cohort(adata, self._keys, self._layer_of(adata), genes)
        return left_out(screen(cohort.read(), cohort.labels, genes, False, by_study=False))

    def _has_training_means(self, cohort: Cohort) -> bool:
        """Compare each gene's mean, which is all that format 1 kept of its cohort."""
        assert self._reference is not None
        if not self._var.index.isin(cohort.adata.var_names).all():
            return False
        return np.allclose(cohort.read().mean(0), self._reference.means, rtol=0, atol=_MEAN_TOLERANCE)

    def _has_training_names(self, names: pd.Index) -> bool:
        return self._fingerprint is not None and self._fingerprint.names == name_digest(names)

    def _has_training_expression(self, sums: Checksums) -> bool:
        return self._fingerprint is not None and self._fingerprint.expression == expression_digest(sums)

    def _difference(self, cohort: Cohort, *, same_expression: bool) -> str | None:
        """Say how a cohort differs from the training cohort, if it does."""
        if self._fingerprint is None:
            return _OTHER_SAMPLES
        same_labels = self._fingerprint.labels == label_digest(cohort)  # and so the same names
        if not same_labels and not self._has_training_names(cohort.adata.obs_names):
            return _OTHER_SAMPLES
        if not same_expression:
            return _OTHER_EXPRESSION
        return None if same_labels else _OTHER_LABELS

    def _notice(self, difference: str | None) -> None:
        if difference is not None and difference not in self._noticed:
            self._noticed |= {difference}
            logger.warning(
                "The cohort %s the one that the model trained on. Its samples are used as they are now, "
                "but the model's subtypes, numbers of patients and estimates are still the training cohort's.",
                difference,
            )

    def _trained_on(self, names: pd.Index, x: Matrix) -> bool:
        """Say whether some samples of the cohort are as they were in training: it may have changed in place."""
        if not self._checksums:
            return False
        is_same = checksums(names, x) <= self._checksums
        if not is_same:
            self._notice(_OTHER_EXPRESSION)
        return is_same

    def _training_data(self) -> tuple[Cohort, Matrix]:
        """Read the cohort, unless earlier training was on another: its patients could end up in validation."""
        cohort = self._as_cohort(self._require_adata())
        x = cohort.read()
        if self.is_trained_:
            same_expression = self._has_training_expression(checksums(cohort.adata.obs_names, x))
            if difference := self._difference(cohort, same_expression=same_expression):
                raise ValueError(
                    f"The cohort {difference} the one that the model trained on, so training cannot go on. "
                    "Load the model with that one, or call setup_anndata and make a new model."
                )
        return cohort, x

    def _remember(self, cohort: Cohort, x: Matrix, kinds: NDArray, split: Split) -> None:
        """Keep what is needed of the training data."""
        used = cohort.used if len(cohort.left_out) else slice(None)  # a slice makes no copy
        self._reference = Reference.of(x[used], kinds[used], cohort.labels[used], cohort.adata.uns)
        self._checksums = checksums(cohort.adata.obs_names, x)
        self._fingerprint = Fingerprint.of(cohort, self._checksums)
        self._trained_split = split

    def _rows_of(self, part: str) -> NDArray[np.intp] | None:
        if self._trained_split is None:
            return None
        rows = getattr(self._trained_split, part)
        if self.adata is None:
            return rows
        if self._fingerprint is None or not self._has_training_names(self.adata.obs_names):
            raise ValueError(
                f"The cohort {_OTHER_SAMPLES} the one that the model trained on, so it has no {part} rows. "
                "Load the model with that one."
            )
        return self._fingerprint.rows_among(self.adata.obs_names)[rows]
