"""Labelled expression as plain arrays, for the code that judges a model."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from metgen._labels import subtypes
from metgen._utils import dense, listing, require_unique

if TYPE_CHECKING:
    from metgen.model import MetGen


@dataclass(frozen=True)
class Samples:
    """Expression, with each row's subtype and patient. A generated sample's patient is its primary's."""

    x: NDArray
    subtype: NDArray
    patient: NDArray

    @classmethod
    def of(cls, adata: AnnData) -> Self:
        """From samples whose labels have the standard names."""
        return cls(dense(adata.X), text(adata.obs["subtype"]), text(adata.obs["patient"]))

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        """One after another."""
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in ("x", "subtype", "patient")))

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: NDArray) -> Self:
        return type(self)(self.x[rows], self.subtype[rows], self.patient[rows])

    @cached_property
    def weights(self) -> NDArray:
        """Of each row, so that every patient counts once in a subtype."""
        return 1 / pd.Series(self.patient).groupby([self.subtype, self.patient]).transform("size").to_numpy()

    @property
    def shares(self) -> NDArray:
        """The weights, summing to 1 in each subtype."""
        return self.weights / pd.Series(self.weights).groupby(self.subtype).transform("sum").to_numpy()

    def patient_means(self) -> pd.DataFrame:
        """One row for each patient."""
        return pd.DataFrame(self.x, dtype=float).groupby(self.patient).mean()


def text(labels: pd.Series) -> NDArray[np.str_]:
    """Labels as an array of text; `to_numpy(str)` cuts pandas' strings to one letter if any is missing."""
    return labels.to_numpy(object).astype(str)


def expression(adata: AnnData, rows: NDArray, genes: pd.Index, layer: str | None = None) -> NDArray[np.float32]:
    """The values of some rising `rows`, on genes that are matched by name."""
    require_unique(adata.var_names, "genes", "Sum them in linear space, as mg.pp.assemble does.")
    if layer is not None and layer not in adata.layers:
        raise KeyError(f"No layer {layer!r}. The layers are: {listing(filter(None, adata.layers)) or 'none'}.")
    columns = adata.var_names.get_indexer(genes)
    if (columns < 0).any():
        raise KeyError(f"The samples lack the genes {listing(genes[columns < 0])}. Pass samples that have them.")
    x = dense((adata.X if layer is None else adata.layers[layer])[rows][:, columns])
    if not np.isfinite(x).all():
        raise ValueError("The expression has NaN or infinite values. Drop those samples or genes.")
    return x


def cohort_labels(model: "MetGen") -> pd.DataFrame:
    """The labels of a model's cohort under their standard names, with `subtype`."""
    from metgen.model._cohort import read_labels  # it imports torch

    labels = read_labels(model._cohort("Judging or plotting a model").obs, model._setup)
    return labels.assign(subtype=subtypes(labels).astype(object))


def cohort_expression(model: "MetGen", rows: NDArray, genes: pd.Index | None = None) -> NDArray[np.float32]:
    """The values that a model reads from its cohort, by default on its own genes."""
    genes = pd.Index(model.get_var_names()) if genes is None else genes
    return expression(model._cohort("Judging or plotting a model"), rows, genes, model._setup["layer"])


def generated_subtypes(generated: AnnData) -> pd.Series:
    """The subtype of each generated sample."""
    if "subtype" not in generated.obs or generated.obs["subtype"].isna().all():
        raise KeyError("The samples have no subtypes in obs. Pass samples from model.generate or model.predict.")
    return generated.obs["subtype"].astype(object)


def thin(groups: NDArray, limit: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """The rising rows of at most `limit` random members of each group, without those that have no group."""
    if limit < 1:
        raise ValueError(f"max_samples is {limit}. Pass at least 1.")
    shuffled = pd.Series(groups).sample(frac=1, random_state=rng).dropna()
    return np.sort(shuffled.groupby(shuffled).head(limit).index)
