"""Genes that are on in some patients and off in others."""

import numpy as np

from metgen._cohort import Matrix

from ._priors import MIN_PATIENTS, ON_OFF_CHANCE, ON_OFF_GAP, ON_OFF_SEPARATION, VARIANCE_FLOOR


def on_off_genes(primaries: Matrix, metastases: list[Matrix], quantiles: Matrix, variance: Matrix) -> Matrix:
    """Weigh each gene as :func:`on_off_weight` does. Those whose range or variance leaves no room for a gap get 0."""
    least_gap = ON_OFF_GAP[0]
    is_wide = (quantiles[-2] - quantiles[1].clip(0) > least_gap) & (variance > (least_gap / 4) ** 2)
    weight = np.zeros(len(variance), dtype=np.float32)
    weight[is_wide] = on_off_weight(primaries[:, is_wide], [x[:, is_wide] for x in metastases])
    return weight


def on_off_weight(primaries: Matrix, metastases: list[Matrix]) -> Matrix:
    """Weigh, from 0 to 1, how clearly each gene splits patients into two groups, among primaries and metastases alike.

    The split is the one that leaves the least variance within the groups (Otsu 1979). It leaves a Gaussian's halves 2.7
    of their standard deviations apart, and by chance more in few patients. A host organ splits patients too, but at
    one site only.
    """
    ordered = np.sort(np.vstack([primaries, *metastases]).T, axis=1)
    n = ordered.shape[1]
    if n < 2 * MIN_PATIENTS:
        return np.zeros(len(ordered), dtype=np.float32)
    mean = ordered.mean(axis=1)
    ordered -= mean[:, None]
    # If the k lowest deviations add up to s, the variance between the groups is s^2 / (k (n - k))
    sizes = np.arange(MIN_PATIENTS, n - MIN_PATIENTS + 1, dtype=np.float32)
    low_sums = ordered.cumsum(axis=1)[:, MIN_PATIENTS - 1 : n - MIN_PATIENTS]
    best = (np.square(low_sums) / (sizes * (n - sizes))).argmax(axis=1)
    n_low = sizes[best]
    low_sum = low_sums[np.arange(len(ordered)), best]
    low = mean + low_sum / n_low
    high = mean - low_sum / (n - n_low)
    gap = high - low
    within = np.einsum("gi,gi->g", ordered, ordered) / n - np.square(low_sum) / (n_low * (n - n_low))
    separation = gap / np.sqrt(within.clip(VARIANCE_FLOOR)) - ON_OFF_CHANCE / np.sqrt(n)
    weight = np.interp(separation, ON_OFF_SEPARATION, [0, 1]) * np.interp(gap, ON_OFF_GAP, [0, 1])

    share_on = 1 - n_low / n
    for side in (primaries, *metastases):
        if len(side) and len(side) < n:
            seen_on = (side > (low + high) / 2).mean(axis=0)
            chance = np.sqrt(share_on * (1 - share_on) * (1 / len(side) - 1 / n))
            is_split = ((seen_on > 0) & (seen_on < 1)) | (len(side) < 2 * MIN_PATIENTS)
            weight *= is_split * np.interp(np.abs(seen_on - share_on) / chance, [2, 3], [1, 0])
    return weight.astype(np.float32)
