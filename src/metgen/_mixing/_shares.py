"""Each biopsy's share of host tissue.

The host's genes tell the share, and the tumour's tell what it leaves. Each is known only up to a factor that all
biopsies have in common, so both are fitted freely first. That the two add up to 1 then fixes those factors.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import special

from metgen._cohort import Matrix
from metgen._utils import median

from ._individuals import SCALE_SD, Variation, fit_scores
from ._levels import Biopsies, Levels, Prior, fit_levels
from ._mixture import STUDENT_FREEDOM, blocks
from ._profile import Profile

MARKER_GAP = 2  # log2; a marker is at least this much higher in the host than in the tumour
MIN_MARKERS = 5
CONFIDENCE = 0.95
MOSTLY_HOST = 0.8  # above this share, too little tumour is left to rule out that there is none

_MARKER_SD = 2
_EXPRESSED = 2.5  # log2; below it, log2(x + 1) does not scale with the share
_N_HOST_GENES = 500
_N_OTHER_GENES = 1500
_MAX_ROUNDS = 8
_SETTLED_SHARE = 0.005  # the rounds end once no share moves by more, and no distance by more than the next
_SETTLED_DISTANCE = 0.02
_FREE = 0.05  # the precision that keeps a step in a log share short
_FIRST_DISTANCES = (0.1, 0.3)  # of the tumour and of the host from their references
_MAX_MARKERS = 200
_CLEAR = 0.25  # the share of the genes that is measured best
_MAX_MARKER_LAG = np.float32(0.5)  # log2
_MAX_RISE = 1  # log2, above what the leading markers say
_FIRST_RANGE = (1e-4, 0.98)
_MIN_DISTANCE = 0.02
_MAX_HOST_DISTANCE = 1.0  # more comes from markers that are absent, not from normals that are off
_MEDIAN_SQUARE = 0.455  # of a standard normal number
_HOST_SD = 0.25  # log2; how far a donor's markers rise or fall together
_HOST_SCALE_SD = 0.4  # log2; the same for all donors against the normals
_TRACE = -7  # a log2 share so small that it says nothing about the scales
_SHARES = special.expit(np.linspace(-9, 5, 141)).astype(np.float32)
_STANDARD_GRID = np.linspace(-5, 5, 41, dtype=np.float32)


@dataclass(frozen=True)
class Shares:
    """The shares with their intervals, and what their fit says about the references."""

    share: NDArray
    low: NDArray
    high: NDArray
    common_error: float  # the standard error of all their logits together
    host_scale: float  # log2; how much higher the host is than the normals
    tumour_distance: float
    host_distance: float


def is_marker(tumour: Profile, host: Profile) -> NDArray[np.bool_]:
    """Mark the genes that are far higher in the host than tumours have them, whichever the patient and the donor.

    So the Y chromosome, which half of the normals have, does not mark the host of a breast cancer.
    """
    least_gap = np.maximum(MARKER_GAP, _MARKER_SD * np.sqrt(np.maximum(tumour.variance, host.variance)))
    return (host.mean - tumour.mean >= least_gap) & (host.mean > _EXPRESSED)


def estimate_shares(x: Matrix, weight: NDArray, tumour: Profile, host: Profile) -> Shares:
    """Estimate the host's share of each biopsy."""
    genes = _telling_genes(tumour, host)
    x = x.take(genes, axis=1)  # unlike indexing, this keeps each biopsy contiguous
    tumour = tumour.genes(genes)
    host = host.genes(genes)
    markers = np.flatnonzero(is_marker(tumour, host))[:_MAX_MARKERS]
    in_tumour = np.arange(len(genes) // 2, len(genes))
    leading = markers[: max(MIN_MARKERS, len(markers) // 4)]
    biopsies = Biopsies.of(x, weight, _first_guess(x[:, leading], tumour.mean[leading], host.mean[leading]))
    # A host with a free level can mimic one or two tumours, so the markers have the last word
    most_host = biopsies.log_host + np.float32(_MAX_RISE * (1 - 1 / weight.sum()))
    least_tumour = np.log2(1 - np.exp2(most_host).clip(max=_FIRST_RANGE[1]))
    tumour_prior = Prior(tumour, _FIRST_DISTANCES[0])
    host_prior = Prior(host, _FIRST_DISTANCES[1])
    levels = Levels.at(tumour_prior, host_prior)

    # A constant factor in each part moves its log share
    tumour_factors = np.vstack([np.ones_like(tumour.mean), tumour.factors])
    host_factors = np.vstack([np.ones_like(host.mean), host.factors])
    constants = [0, len(tumour_factors)]
    variation = Variation(tumour, host, tumour_factors, host_factors)
    precision = np.ones(variation.n_scores)
    precision[constants] = _FREE
    scores = np.zeros((len(x), len(precision)), dtype=np.float32)
    errors = np.zeros_like(scores)
    for _ in range(_MAX_ROUNDS):
        before = _progress(biopsies, tumour_prior, host_prior)
        levels = fit_levels(biopsies, tumour_prior, host_prior, levels, n_steps=2)
        tumour_drift, tumour_prior = _recentre(levels.tumour, levels.tumour_error, tumour_prior, in_tumour)
        host_drift, host_prior = _recentre(levels.host, levels.host_error, host_prior, markers)
        # With no host to be seen, the markers could otherwise sink without end while the shares rose
        host_drift = np.minimum(host_drift, median((levels.host - host.mean)[leading]) + _MAX_MARKER_LAG)
        for rows in blocks(*x.shape):
            own = biopsies.log_tumour[rows] + levels.tumour
            other = biopsies.log_host[rows] + levels.host
            scores[rows], errors[rows] = fit_scores(x[rows], own, other, variation, scores[rows], precision)
        log_tumour = biopsies.log_tumour + scores[:, constants[:1]].clip(-1, 1) + tumour_drift
        log_host = biopsies.log_host + scores[:, constants[1:]].clip(-2, 2) + host_drift
        biopsies = replace(
            biopsies,
            log_tumour=np.maximum(log_tumour, least_tumour - 2 * _tumour_scale_sd(tumour_prior.distance)),
            log_host=np.minimum(log_host, most_host),
        )
        levels = replace(levels, tumour=levels.tumour - tumour_drift, host=levels.host - host_drift)
        scores[:, constants] = 0
        if np.abs(_progress(biopsies, tumour_prior, host_prior) - before).max() < 1:
            break
    return _reconcile(
        biopsies, errors[:, constants], tumour_prior.distance, min(host_prior.distance, _MAX_HOST_DISTANCE)
    )


def _progress(biopsies: Biopsies, tumour: Prior, host: Prior) -> NDArray:
    """List all that the rounds estimate, each in units of the change that no longer matters."""
    shares = np.exp2(np.append(biopsies.log_tumour, biopsies.log_host))
    distances = np.array([tumour.distance, host.distance])
    return np.append(shares / _SETTLED_SHARE, distances / _SETTLED_DISTANCE)


def _telling_genes(tumour: Profile, host: Profile) -> NDArray[np.intp]:
    """Choose the host's best markers first, and then an even sample of the other expressed genes."""
    expressed = np.flatnonzero(np.maximum(tumour.mean, host.mean) > _EXPRESSED)
    by_gap = expressed[np.argsort((tumour.mean - host.mean)[expressed], kind="stable")]
    others = by_gap[_N_HOST_GENES:]
    return np.r_[by_gap[:_N_HOST_GENES], others[:: 1 + len(others) // _N_OTHER_GENES]]


def _first_guess(x: Matrix, tumour: Matrix, host: Matrix) -> NDArray:
    """Solve the mixture for each of some markers, and take the median."""
    solved = (np.exp2(x) - np.exp2(tumour)) / (np.exp2(host) - np.exp2(tumour))
    return median(solved.T).clip(*_FIRST_RANGE)


def _recentre(level: Matrix, error: Matrix, prior: Prior, genes: NDArray) -> tuple[Matrix, Prior]:
    """From some genes, find how far all have drifted from the reference together, and how far each lies from it."""
    reference = prior.profile
    difference = level[genes] - reference.mean[genes]
    variance = reference.variance[genes]
    error = error[genes]
    clearest = np.argsort(error / variance, kind="stable")[: max(MIN_MARKERS, int(_CLEAR * len(genes)))]
    drift = median(difference[clearest])
    spread = median(np.square(difference - drift)) / _MEDIAN_SQUARE
    distance = spread + median(error - variance / reference.n)  # an EM step
    return drift, Prior(prior.profile, max(float(distance), _MIN_DISTANCE))


def _reconcile(biopsies: Biopsies, errors: Matrix, tumour_distance: float, host_distance: float) -> Shares:
    """Find, on a grid, the posterior of each share, given that its two free estimates must add up to 1.

    log_host = log2(share) + host_scale + noise, and log_tumour = log2(1 - share) + tumour_scale + noise.
    """
    host_scales = _STANDARD_GRID * np.float32(np.hypot(_HOST_SCALE_SD, np.sqrt(host_distance) / 2))
    tumour_scales = _STANDARD_GRID * _tumour_scale_sd(tumour_distance)

    def likelihoods(rows: slice) -> tuple[Matrix, Matrix, Matrix]:
        """Give those of each part, as biopsies x scales x shares, and of both, as biopsies x scales x scales."""
        host_misfit = biopsies.log_host[rows, None] - host_scales[:, None] - np.log2(_SHARES)
        tumour_misfit = biopsies.log_tumour[rows, None] - tumour_scales[:, None] - np.log2(1 - _SHARES)
        of_host = _student(np.square(host_misfit) / (errors[rows, 1, None, None] + _HOST_SD**2))
        of_tumour = _student(np.square(tumour_misfit) / (errors[rows, 0, None, None] + SCALE_SD**2))
        return of_host, of_tumour, of_host @ of_tumour.transpose(0, 2, 1)

    parts = list(blocks(len(errors), len(_STANDARD_GRID) * len(_SHARES)))
    prior = np.log(_student(np.square(_STANDARD_GRID)))
    say = (biopsies.weight * (biopsies.log_host > _TRACE))[:, 0]
    evidence = sum(np.tensordot(say[rows], np.log(likelihoods(rows)[2]), 1) for rows in parts)
    scales = special.softmax(evidence + prior[:, None] + prior)

    posterior = np.empty((len(errors), len(_SHARES)))
    logit_by_scales = np.zeros(scales.shape)
    for rows in parts:
        of_host, of_tumour, of_both = likelihoods(rows)
        posterior[rows] = ((scales / of_both) @ of_tumour * of_host).sum(axis=1)
        logit_by_scales += ((of_host * special.logit(_SHARES)) @ of_tumour.transpose(0, 2, 1) / of_both).sum(axis=0)
    logit_by_scales /= len(errors)
    common_error = np.sqrt(np.cov(logit_by_scales.ravel(), aweights=scales.ravel(), ddof=0))

    below = posterior.cumsum(axis=1) - posterior / 2
    levels = [(1 - CONFIDENCE) / 2, 0.5, (1 + CONFIDENCE) / 2]
    low, middle, high = np.array([np.interp(levels, own, _SHARES) for own in below]).T
    high[middle > MOSTLY_HOST] = 1
    host_scale = float(scales.sum(axis=1) @ host_scales)
    return Shares(middle, low, high, float(common_error), host_scale, tumour_distance, host_distance)


def _tumour_scale_sd(distance: float) -> np.float32:
    """Return how far all the tumours' genes may be from the reference's together: further, the further each is."""
    return np.float32(np.hypot(SCALE_SD, np.sqrt(distance) / 2))


def _student(square: Matrix) -> Matrix:
    """Return the Student density at squared standard scores, up to a constant."""
    return (1 + square / STUDENT_FREEDOM) ** (-(STUDENT_FREEDOM + 1) / 2)
