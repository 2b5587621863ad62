"""Libraries that failed, and values that swamp their sample."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from metgen._cohort import Matrix

from ._finding import MIN_GENES, MIN_PEERS, Finding, groups, typical

_EXPRESSED = 2.0  # log2; a sound library hardly ever has a zero where its peers have this
_FAILED = 0.5  # the share of those genes that a failed library lacks
_SHALLOW = 0.25
_UNRELATED = 0.2  # correlation with the peers' median; any two human tissues reach 0.5
_RELATED = 0.7
_SWAMPING = 0.8  # of a sample's RNA
_PLAINLY_SWAMPING = 0.95
_SWAMPING_WITHOUT_PEERS = 0.999
_FOLD_OVER_PEERS = 100
_TINY = 1e-6


def failed_libraries(x: Matrix, labels: pd.DataFrame) -> Iterator[Finding]:
    """Find samples that lack the genes which their peers express, or whose values have nothing to do with theirs."""
    for rows, peers in _with_peers(labels):
        median = typical(x, peers)
        expressed = median > _EXPRESSED
        if expressed.sum() < MIN_GENES:
            continue
        own = x[rows]
        lacking = np.count_nonzero((own == 0) & expressed, axis=1) / expressed.sum()
        correlation = correlate(own, median)
        is_unrelated = unrelated(correlation) & (rows is peers)
        usually_lacking = np.median(lacking) if rows is peers else 0
        for row, share, r, stands_out in zip(rows, lacking, correlation, is_unrelated, strict=True):
            if share > _SHALLOW + usually_lacking:
                evidence = f"It lacks {share:.0%} of the {expressed.sum():,} genes that its peers express."
                plain = share > _FAILED
                yield Finding(row, "failed library" if plain else "shallow library", evidence, plain)
            elif stands_out:
                evidence = f"It correlates {r:.2f} with its peers, and they {np.median(correlation):.2f}."
                yield Finding(row, "failed library", evidence, True)


def swamping_values(x: Matrix, labels: pd.DataFrame, genes: pd.Index) -> Iterator[Finding]:
    """Find samples in which one gene has nearly all of the RNA, and far more than it has in their peers."""
    if len(genes) < MIN_GENES:
        return
    totals = np.array([np.exp2(sample).sum(dtype=np.float64) for sample in x]) - len(genes)
    top = x.argmax(axis=1)
    share = (np.exp2(x[np.arange(len(x)), top]) - 1) / totals.clip(_TINY)
    if share.max() < _SWAMPING:
        return
    for rows in groups(labels):
        for row in rows[share[rows] > _SWAMPING]:
            usual = np.median((np.exp2(x[rows, top[row]]) - 1) / totals[rows].clip(_TINY))
            stands_out = share[row] * (1 - usual) > _FOLD_OVER_PEERS * usual * (1 - share[row])  # in odds
            if (stands_out and len(rows) >= MIN_PEERS) or share[row] > _SWAMPING_WITHOUT_PEERS:
                evidence = f"{genes[top[row]]} alone makes up {share[row]:.1%} of it."
                yield Finding(row, "one value swamps it", evidence, bool(share[row] > _PLAINLY_SWAMPING))


def _with_peers(labels: pd.DataFrame) -> Iterator[tuple[NDArray, NDArray]]:
    """Yield each group with its peers: itself or, if it is too small, its study."""
    study_of = {row: rows for rows in groups(labels, ("study",)) for row in rows}
    for rows in groups(labels):
        peers = rows if len(rows) >= MIN_PEERS else study_of[rows[0]]
        if len(peers) >= MIN_PEERS:
            yield rows, peers


def unrelated(correlation: NDArray) -> NDArray[np.bool_]:
    """Mark the samples that have nothing to do with the median sample, if most of them agree with it."""
    return (correlation < _UNRELATED) & (np.median(correlation) > _RELATED)


def correlate(x: Matrix, profile: Matrix) -> NDArray:
    """Return Pearson's r between each sample and a profile, or 0 where either is constant."""
    centred = profile - profile.mean()
    spread = np.sqrt((np.einsum("ij,ij->i", x, x) / x.shape[1] - np.square(x.mean(axis=1))).clip(1e-6))
    return x @ centred / (len(centred) * spread * max(centred.std(), 1e-6))
