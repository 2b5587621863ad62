"""Digests by which a cohort is known again, whatever the order of its samples and genes. They name nobody."""

import hashlib
import json
import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from metgen._cohort import LEFT_OUT, Cohort, Matrix, log2_blocks

_LABELS = ["role", "cancer_type", "tissue", "patient", "study", "batch"]

Checksums = frozenset[tuple[str, int]]  # each sample's name, with a checksum of its expression


@dataclass(frozen=True)
class Fingerprint:
    """A digest each of all the samples' names, labels and expression."""

    names: str
    labels: str
    expression: str
    ranks: list[int]  # each row's place among the sorted names
    left_out: list[int]  # the rows that had failed a check

    @classmethod
    def of(cls, cohort: Cohort, sums: Checksums) -> Self:
        """Take the fingerprint of a cohort's labels and checksums."""
        labels = cohort.labels
        ranks = np.argsort(name_order(labels.index))
        left_out = np.flatnonzero(labels["role"] == LEFT_OUT)
        digests = name_digest(labels.index), label_digest(cohort), expression_digest(sums)
        return cls(*digests, ranks.tolist(), left_out.tolist())

    def rows_among(self, names: pd.Index) -> NDArray[np.intp]:
        """Find each row among the same samples in another order."""
        return name_order(names)[self.ranks]


def name_order(names: pd.Index) -> NDArray[np.intp]:
    """Return the rows in the order of their names."""
    return np.argsort(names.to_numpy(dtype=str), kind="stable")


def name_digest(names: pd.Index) -> str:
    """Digest which samples there are."""
    return _digest(sorted(map(str, names)))


def label_digest(cohort: Cohort) -> str:
    """Digest which sample has which labels."""
    return cohort.derived("digest", lambda: _label_digest(cohort.labels))


def _label_digest(labels: pd.DataFrame) -> str:
    ordered = labels[_LABELS].iloc[name_order(labels.index)]
    cells = ordered.to_numpy(dtype=object, na_value="")
    return _digest([name_digest(labels.index), cells.tolist()])


def expression_digest(sums: Checksums) -> str:
    """Digest which sample has which expression."""
    return _digest(sorted(sums))


def checksums(names: pd.Index, x: Matrix) -> Checksums:
    """Sum up some samples' expression."""
    rows = np.ascontiguousarray(x, dtype="<f4")
    return frozenset(zip(map(str, names), map(zlib.crc32, rows), strict=True))


def read_checksums(cohort: Cohort) -> Checksums:
    """Sum up a cohort's expression on those of the model's genes that it has, without a dense copy."""
    adata = cohort.adata
    columns = adata.var_names.get_indexer(cohort.genes)
    blocks = log2_blocks(adata, layer=cohort.layer, columns=columns[columns >= 0])
    return frozenset().union(*(checksums(adata.obs_names[rows], block) for rows, block in blocks))


def _digest(content: list) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()
