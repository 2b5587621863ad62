"""GSVA (Hänzelmann et al. 2013) in time linear in samples, as a decoupler method."""

import copy
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import decoupler as dc
import numba
import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from metgen._utils import dense

_BINS = 12  # grid points a bandwidth
_REACH = 7 * _BINS  # beyond this the kernel's tail is below _TIE
_TIE = 2e-12  # tail masses below this are rounding noise, and must not decide a ranking
_LANES = 8  # set memberships copied at once

# The kernel's CDF less a unit step, so that it vanishes at both ends. Linear binning and linear interpolation each
# add a variance of 1/6 of a squared bin, which a narrower kernel takes back.
_OFFSETS = np.arange(-_REACH, _REACH + 1)
_KERNEL = -np.sign(_OFFSETS) * special.ndtr(-np.abs(_OFFSETS) / np.sqrt(_BINS**2 - 1 / 3))

_jit = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz", "nnan"})


@_jit
def _kernel_cdf(genes: NDArray[np.float32], kernel: NDArray[np.float64], out: NDArray[np.float32]) -> None:
    """Place each value in its gene's smoothed distribution: the mass of other samples below it, or minus that above.

    Measuring from the nearer end lets float32 tell apart the outliers, which carry the largest weights.
    """
    n = genes.shape[1]
    bins, fractions = np.empty(n, np.uint32), np.empty(n)
    for g in range(len(genes)):
        x, tails = genes[g], out[g]
        first, total, squares, low, high = np.float64(x[0]), 0.0, 0.0, x[0], x[0]
        for i in range(n):
            total += x[i] - first
            squares += (x[i] - first) ** 2
            low, high = min(low, x[i]), max(high, x[i])
        scale = 4 * _BINS / np.sqrt((squares - total**2 / n) / (n - 1))  # the bandwidth is a quarter of the SD
        for i in range(n):
            position = (np.float64(x[i]) - low) * scale
            bins[i] = np.int32(position)
            fractions[i] = position - np.int32(position)

        counts = np.zeros(int((np.float64(high) - low) * scale) + 3)
        for i in range(n):
            counts[bins[i]] += 1 - fractions[i]
            counts[bins[i] + np.uint32(1)] += fractions[i]
        padded = np.zeros(len(counts) + 2 * _REACH)
        cdf, below = padded[_REACH:], 0.0
        for b, count in enumerate(counts):
            cdf[b] += below + count / 2
            below += count
        for b, count in enumerate(counts):
            if count:
                window = padded[b:]
                for k in range(len(kernel)):
                    window[k] += count * kernel[k]

        for i in range(n):
            left = cdf[bins[i]]
            fractions[i] = left + fractions[i] * (cdf[bins[i] + np.uint32(1)] - left)
        for i in range(n):
            lower, upper = fractions[i] - 0.5, below - 0.5 - fractions[i]  # a sample's own kernel gives 0.5
            tails[i] = max(lower, _TIE) if lower < upper else -max(upper, _TIE)


@_jit
def _sort_keys(tails: NDArray[np.uint32], start: int, stop: int) -> NDArray[np.uint64]:
    """Samples × genes keys that sort from the highest gene down, with the gene's index in the low half."""
    keys = np.empty((stop - start, len(tails)), np.uint64)
    for g in range(len(tails)):
        for i, bits in enumerate(tails[g, start:stop]):
            # Floats of one sign sort as their bits do: upper tails go first, smallest first, then lower tails reversed.
            key = bits ^ 0x80000000 if bits >> 31 else bits ^ 0xFFFFFFFF
            keys[i, g] = key << 32 | g
    return keys


@_jit
def _walk(
    keys: NDArray[np.uint64],
    indptr: NDArray[np.uint32],
    sets: NDArray[np.uint32],
    weights: NDArray[np.float64],
    sizes: NDArray[np.int64],
    peaks: NDArray[np.float64],
    troughs: NDArray[np.float64],
) -> None:
    """The extremes of every set's random walk. They lie next to the set's own genes, so only those are visited."""
    fall = 1 / (keys.shape[1] - sizes)
    hits = np.empty((2, len(sets)), np.uint32)
    hit_sets, hit_ranks = hits[0], hits[1]
    for i in range(len(keys)):
        n = np.uint64(0)
        for rank, key in enumerate(keys[i]):
            gene = np.uint32(key)
            start, count = np.uint64(indptr[gene]), np.uint64(indptr[gene + np.uint32(1)] - indptr[gene])
            # Copying a fixed number, and overwriting the excess, spares a mispredicted branch for most genes.
            for k in range(np.uint64(_LANES)):
                hit_sets[n + k], hit_ranks[n + k] = sets[start + k], rank
            for k in range(np.uint64(_LANES), count):
                hit_sets[n + k], hit_ranks[n + k] = sets[start + k], rank
            n += count

        totals = np.zeros(len(sizes))
        for h in range(n):
            totals[hit_sets[h]] += weights[hit_ranks[h]]
        rise, height, peak, trough = 1 / np.maximum(totals, 1e-300), np.zeros(len(sizes)), peaks[i], troughs[i]
        for h in range(n):
            s, rank = hit_sets[h], hit_ranks[h]
            before = height[s] - rank * fall[s]
            step = weights[rank] * rise[s]
            trough[s], peak[s] = min(trough[s], before), max(peak[s], before + step)
            height[s] += step + fall[s]  # `rank` counts the set's own genes too, where the walk does not fall


def in_blocks(work: Callable[[int, int], None], n: int, size: int) -> None:
    """Run `work(start, stop)` over `range(n)` on as many threads as numba is allowed."""
    with ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS) as pool:
        list(pool.map(lambda start: work(start, min(start + size, n)), range(0, n, size)))


def _scores(
    mat: NDArray[np.floating],
    cnct: NDArray[np.int64],
    starts: NDArray[np.int64],
    offsets: NDArray[np.int64],
    *,
    tau: float = 1,
    maxdiff: bool = True,
    absrnk: bool = False,
    verbose: bool = False,
) -> tuple[NDArray[np.float64], None]:
    """The function that decoupler's runner calls, on finite data without constant genes."""
    genes = np.ascontiguousarray(dense(mat).T)
    n_genes, n_samples = genes.shape
    tails = np.empty_like(genes)
    in_blocks(lambda start, stop: _kernel_cdf(genes[start:stop], _KERNEL, tails[start:stop]), n_genes, 256)

    by_gene = sparse.csr_array((np.ones(len(cnct)), cnct, np.append(starts, len(cnct))), (len(starts), n_genes)).tocsc()
    indptr, sets = by_gene.indptr.astype(np.uint32), np.pad(by_gene.indices, (0, _LANES)).astype(np.uint32)
    weights, sizes = np.abs(n_genes / 2 - np.arange(n_genes)) ** tau, np.array(offsets, np.int64)
    peaks, troughs = np.zeros((2, n_samples, len(starts)))

    def score(start: int, stop: int) -> None:
        keys = _sort_keys(tails.view(np.uint32), start, stop)
        keys.sort()  # NumPy's vectorised sort is several times faster than numba's, or than argsort
        _walk(keys, indptr, sets, weights, sizes, peaks[start:stop], troughs[start:stop])

    in_blocks(score, n_samples, 32)
    if not maxdiff:
        return np.where(peaks > -troughs, peaks, troughs), None
    return peaks - troughs if absrnk else peaks + troughs, None


gsva = copy.copy(dc.mt.gsva)
gsva.func = _scores
