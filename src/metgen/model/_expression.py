"""Reading expression from an AnnData: by gene name, checked, as log2(x + 1)."""

import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import psutil
import torch
from anndata import AnnData
from numpy.typing import NDArray
from torch import Tensor

from metgen import pp
from metgen._utils import dense, listing, require_unique

logger = logging.getLogger(__name__)

MAX_MISSING = 0.02
_MAX_LOG = 40
_CHUNK_VALUES = 2**22
_LEVEL_SAMPLES = 64


def log2_factor(adata: AnnData) -> float:
    """What turns the logarithm that `uns["log1p"]` records into log2."""
    return math.log2(adata.uns["log1p"].get("base") or math.e) if "log1p" in adata.uns else 1.0


def read(adata: AnnData, layer: str | None, columns: NDArray, rows: NDArray | None = None) -> Tensor:
    """Checked log2 values as a dense tensor, which shares the AnnData's memory where it can."""
    matrix, factor = _matrix(adata, layer), log2_factor(adata)
    whole = rows is None and factor == 1 and np.array_equal(columns, np.arange(adata.n_vars))
    if whole and type(matrix) is np.ndarray and matrix.flags.writeable:
        x = torch.from_numpy(np.ascontiguousarray(matrix, dtype=np.float32))
    else:
        shape = adata.n_obs if rows is None else len(rows), len(columns)
        if 4 * math.prod(shape) > psutil.virtual_memory().available:
            raise ValueError(f"{shape[0]:,} samples of {shape[1]:,} genes do not fit in memory. Use fewer of either.")
        x = torch.from_numpy(np.empty(shape, dtype=np.float32))
        for where, block in _chunks(matrix, columns, np.arange(adata.n_obs) if rows is None else rows):
            x.numpy()[where] = block if factor == 1 else block * factor
    _check(x, adata.obs_names if rows is None else adata.obs_names[rows], adata.var_names[columns])
    return x


def check(adata: AnnData, layer: str | None, columns: NDArray) -> None:
    """Refuse values that are not log2(x + 1), without a dense copy."""
    for rows, block in _chunks(_matrix(adata, layer), columns, np.arange(adata.n_obs)):
        _check(torch.from_numpy(block), adata.obs_names[rows], adata.var_names[columns])


def _matrix(adata: AnnData, layer: str | None) -> Any:
    if layer is not None and layer not in adata.layers:
        raise KeyError(f"No layer {layer!r}. The layers are: {listing(filter(None, adata.layers)) or 'none'}.")
    matrix = adata.X if layer is None else adata.layers[layer]
    if matrix is None or 0 in adata.shape:
        raise ValueError(f"The AnnData, of shape {adata.shape}, has no expression. Check the filter that made it.")
    return matrix.tocsr() if hasattr(matrix, "tocsr") else matrix


def _chunks(matrix: Any, columns: NDArray, rows: NDArray) -> Iterator[tuple[NDArray, NDArray]]:
    """Dense blocks and their places among `rows`."""
    order, size = np.argsort(rows, kind="stable"), max(1, _CHUNK_VALUES // matrix.shape[1])
    every = np.array_equal(columns, np.arange(matrix.shape[1]))
    for where in np.split(order, range(size, len(rows), size)):
        distinct, again = np.unique(rows[where], return_inverse=True)  # files on disk are read in rising order
        block = dense(matrix[distinct] if every else matrix[distinct][:, columns])
        yield where, block if len(distinct) == len(where) else block[again]


def _check(x: Tensor, samples: pd.Index, genes: pd.Index) -> None:
    low, high = x.amin(1), x.amax(1)

    def refuse(bad: Tensor, entries: Any, problem: str, remedy: str) -> None:
        if bad.any():
            where = f" in genes {listing(genes[entries(x[bad]).any(0).numpy()])}" if entries else ""
            raise ValueError(f"Samples {listing(samples[bad.numpy()])} {problem}{where}. {remedy}")

    finite = low.isfinite() & high.isfinite()
    refuse(~finite, lambda v: ~v.isfinite(), "have NaN or infinite values", "Drop those samples or genes.")
    refuse(low < 0, lambda v: v < 0, "have negative values", "Pass log2(x + 1), not centred or scaled values.")
    refuse(high == 0, None, "are all zero", "Drop them.")
    refuse(high > _MAX_LOG, None, f"reach {high.max():.6g}, so they look linear", "Pass log2(x + 1) of TPM or FPKM.")
    refuse((high.max() <= 1).expand(len(x)), None, "never exceed 1, so they look scaled", "Pass log2(x + 1) as it is.")


def _levels(x: Tensor, kinds: NDArray) -> Iterator[tuple[str, NDArray, NDArray]]:
    """Each kind, its rows, and the typical expression of some: the 80th percentile, which dropouts barely move."""
    for kind, rows in pd.Series(kinds).groupby(kinds).indices.items():
        some = rows[:: math.ceil(len(rows) / _LEVEL_SAMPLES)]
        yield str(kind), rows, np.unique(np.sort(x.numpy()[some])[:, int(0.8 * x.shape[1])])


@dataclass
class Reference:
    """What a model remembers of its training data, to read a query like them."""

    means: list[float]
    levels: dict[str, list[float]]  # the typical expression of each kind of sample: median, variance, count
    scale: dict[str, Any]  # the `uns["scale"]` of an assembled cohort
    simulated: bool

    @classmethod
    def of(cls, x: Tensor, kinds: NDArray, uns: Mapping[str, Any]) -> "Reference":
        """Summarise the training samples `x`, each of one of `kinds`."""
        levels = {kind: [float(np.median(v)), float(v.var()), len(v)] for kind, _, v in _levels(x, kinds)}
        return cls(x.mean(0).tolist(), levels, dict(uns.get("scale", {})), "simulated" in uns)

    def prepare(self, query: AnnData) -> AnnData:
        """Give a study that was read or assembled on its own the treatment that the cohort had."""
        if not self.scale:
            if query.uns.get("unit") == "counts":
                raise ValueError("The query is in counts. Make it TPM with mg.pp.assemble([query], gene_lengths=...).")
            return query
        alike = np.array_equal(query.uns.get("scale", self.scale)["genes"], self.scale["genes"])
        return query if alike and "unit" not in query.uns else pp.rescale(query, self.scale)

    def read(
        self, query: AnnData, layer: str | None, genes: pd.Index, rows: NDArray | None, kinds: NDArray | None = None
    ) -> tuple[Tensor, pd.Index]:
        """The query's values on `genes`, and the genes that had to take their training mean."""
        require_unique(query.var_names, "genes", "Sum them in linear space, as mg.pp.assemble does.")
        columns = query.var_names.get_indexer(genes)
        found, missing = columns >= 0, genes[columns < 0]
        if len(missing) > MAX_MISSING * len(genes):
            raise KeyError(
                f"The query has {found.sum()} of the model's {len(genes)} genes; {MAX_MISSING:.0%} may be missing. "
                f"It lacks {listing(missing, 3)}; its own are named like {listing(query.var_names[:3])}. "
                "Use the same kind of id, or train on the genes that both have."
            )
        x = read(query, layer if layer is not None and layer in query.layers else None, columns[found], rows)
        if len(missing):
            logger.warning("The query lacks %s; they take their training means.", listing(missing, 20))
            x, present = torch.tensor(self.means).repeat(len(x), 1), x
            x[:, torch.from_numpy(found)] = present
        self._check_level(x, query.obs_names if rows is None else query.obs_names[rows], kinds)
        return x, missing

    def _check_level(self, x: Tensor, samples: pd.Index, kinds: NDArray | None) -> None:
        for kind, rows, levels in _levels(x, np.full(len(x), "") if kinds is None else kinds):
            centre, variance, n = np.array([self.levels[kind]] if kind in self.levels else [*self.levels.values()]).T
            # Tissues differ, so a sample of unknown kind gets more room
            room = (1.0 if kind in self.levels else 1.5) + 2 * np.sqrt(variance * (1 / len(levels) + 1 / n))
            if not (centre - room).min() <= np.median(levels) <= (centre + room).max():
                raise ValueError(
                    f"Samples {listing(samples[rows].unique())} are off the training scale: their typical expression "
                    f"(80th percentile) is {np.median(levels):.1f}, against {centre.mean():.1f}. Pass log2(x + 1) in "
                    "the cohort's unit; mg.pp.assemble and mg.pp.rescale put studies on one scale."
                )
