"""Choosing the primary and the normal of each generated sample."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from metgen._utils import listing


@dataclass
class Sources:
    """One side of each pair: its row of `adata`, and its cancer type or tissue."""

    adata: AnnData
    patients: NDArray  # of all rows
    rows: NDArray
    labels: NDArray


def draw(pool: NDArray, patients: NDArray, n: int, rng: np.random.Generator) -> NDArray:
    """`n` rows of `pool`, taking patients in turn, and one of a patient's samples at random."""
    patient = pd.factorize(patients[pool], sort=True)[0]
    counts = np.bincount(patient)
    turns = rng.permuted(np.tile(np.arange(len(counts)), (-(-n // len(counts)), 1)), axis=1).ravel()[:n]
    return pool[np.argsort(patient, kind="stable")[(counts.cumsum() - counts)[turns] + rng.integers(counts[turns])]]


def match_keys(adata: AnnData, columns: Sequence[str], patients: NDArray) -> NDArray:
    """A key for each row that is equal where the rows agree on `columns`, and None where one is missing."""
    table = adata.obs.assign(patient=patients)
    if absent := [column for column in columns if column not in table]:
        raise KeyError(f"match_on names {listing(absent)}, which a source's obs lacks. It has {listing(table, 20)}.")
    keys = np.full(len(table), "", dtype=object)
    for column in columns:
        keys += table[column].astype(object).map(lambda value: str(value).strip().casefold() + "\t").to_numpy(object)
    keys[table[list(columns)].isna().any(axis=1)] = None
    return keys


def draw_matching(
    wanted: NDArray, names: pd.Index, pool: NDArray, keys: NDArray, patients: NDArray, rng: np.random.Generator
) -> NDArray:
    """For each of the primaries `names`, a row of `pool` whose key is the `wanted` one."""
    if (lonely := ~matched(wanted, keys[pool])).any():
        raise ValueError(
            f"No normal of the tissue agrees with primaries {listing(names[lonely].unique())} on match_on. "
            "Leave those primaries out, or match on less."
        )
    rows, offered = np.empty(len(wanted), dtype=np.intp), pd.Series(pool).groupby(keys[pool]).indices
    for key, places in pd.Series(wanted).groupby(wanted).indices.items():
        rows[places] = draw(pool[offered[key]], patients, len(places), rng)
    return rows


def matched(wanted: NDArray, offered: NDArray) -> NDArray[np.bool_]:
    """Which of the `wanted` keys are on offer."""
    return pd.Index(wanted, dtype=object).isin(set(offered) - {None})
