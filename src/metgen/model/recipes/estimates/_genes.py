"""A cancer type's genes as scores: what they inherit, and the noise that completes each subtype."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy import special

from metgen._cohort import Matrix, patient_means
from metgen._utils import principal_scores
from metgen.module import N_PROGRAMMES, N_TRAITS, PLAIN_UNIT, plain_quantiles, to_scores

from ._marginals import matching_scores, smooth_quantiles
from ._on_off import on_off_genes
from ._priors import (
    GENE_SLOPE_SD,
    MIN_MARGINAL_SAMPLES,
    MIN_NOISE,
    MIN_PATIENTS,
    ON_OFF_SEEN,
    OWN_SLOPE,
    PATIENTS_A_DIRECTION,
    SHARED_SLOPE,
    SLOPE_BY_SPREAD,
    VARIANCE_FLOOR,
)
from ._subtypes import Subtypes
from ._tumours import Cell, Tumours

_MAX_SAMPLES = 200
_MAX_PAIRED_GENES = 4000  # that the inheritance network learns from
_MAX_TRAIT = 3
_ROUNDING = 1e-4  # log2; what adding a mean back leaves of a zero


@dataclass(frozen=True)
class CancerModel:
    """What one cancer type's tumours say about each gene. `gram` and `cross` are means over `n_pairs` patients."""

    n_primaries: int  # 0 if they are too few to be stored, so that a primary is handed on whole
    quantiles: Matrix
    zero_score: Matrix
    base: Matrix
    programmes: Matrix
    covariance: Matrix  # genes x 2 x 2, of a primary's shared and own deviation
    traits: Matrix
    prior: Matrix
    on_off: Matrix
    n_pairs: int
    gram: Matrix
    cross: Matrix
    importance: Matrix


def describe_cancer(cancer: int, tumours: Tumours, subtypes: Subtypes, home: int) -> CancerModel | None:
    """Describe a cancer type's genes in its `home` study, unless its primaries are too few to be stored."""
    primaries = [cell for cell in tumours.of(cancer, primary=True) if cell.n >= MIN_PATIENTS]
    metastases = tumours.of(cancer, primary=False)
    if not primaries:
        return None
    quantiles, zero_score = smooth_quantiles(_marginal_samples(primaries, metastases, subtypes, home))

    def scores(x: Matrix) -> Matrix:
        return to_scores(*map(torch.from_numpy, (x, quantiles, zero_score))).numpy()

    # Each primary's deviation has two parts: along the programmes, and the rest
    primary_values = _at_home(primaries, subtypes)
    deviations = scores(primary_values)
    base_score = deviations.mean(axis=0)
    deviations -= base_score
    programmes = leading_directions(_some(deviations), N_PROGRAMMES)
    shared = deviations @ programmes.T @ programmes
    parts = np.stack([shared, deviations - shared])
    covariance = _products(parts, parts)

    names = np.array([name for cell in primaries for name in cell.patient], dtype=object)
    studies = np.concatenate([np.full(len(cell.patient), cell.study) for cell in primaries])
    outcomes = [(cell, scores(_at_home([cell], subtypes))) for cell in metastases]
    n_pairs, gram, cross = _pairs(parts, names, studies, outcomes)

    of_primaries = subtypes.primary_variance[cancer]
    sites = sorted({cell.site for cell in metastases}) or [0]
    of_metastases = subtypes.variance[cancer, sites].mean(axis=0)
    by_site = [_one_each([cell], subtypes, _MAX_SAMPLES) for cell in metastases]
    on_off = on_off_genes(_some(primary_values), by_site, quantiles, np.maximum(of_primaries, of_metastases))
    if n_pairs >= 2 * MIN_PATIENTS:  # the pairs may show that a split is not handed on
        seen_slope = cross.sum(axis=1) / (gram.sum(axis=(1, 2)) + VARIANCE_FLOOR)
        on_off *= np.interp(seen_slope, ON_OFF_SEEN, [0, 1])

    log_spread = np.log2(np.minimum(of_primaries, 2 * of_metastases)) / 2
    prior = special.expit(special.logit([SHARED_SLOPE, OWN_SLOPE]) + SLOPE_BY_SPREAD * log_spread.clip(0)[:, None])
    traits = _traits(
        log_spread=log_spread,
        shared_part=covariance[:, 0, 0] / (covariance.sum(axis=(1, 2)) + VARIANCE_FLOOR),
        variance_ratio=of_metastases / of_primaries,
        level=subtypes.base[cancer],
        change_in_sd=np.abs(subtypes.change[cancer, sites]).mean(axis=0) / np.sqrt(of_primaries),
        on_off=on_off,
    )
    return CancerModel(
        n_primaries=sum(cell.n for cell in primaries),
        quantiles=quantiles,
        zero_score=zero_score,
        base=base_score,
        programmes=programmes,
        covariance=covariance,
        traits=traits,
        prior=prior.astype(np.float32),
        on_off=on_off,
        n_pairs=n_pairs,
        gram=gram,
        cross=cross,
        importance=np.sqrt(of_metastases),
    )


def _traits(
    *,
    log_spread: Matrix,
    shared_part: Matrix,
    variance_ratio: Matrix,
    level: Matrix,
    change_in_sd: Matrix,
    on_off: Matrix,
) -> Matrix:
    """Return the inheritance network's input, with each trait moved to about zero and scaled to a range of one."""
    columns = [
        log_spread + 0.5,
        4 * shared_part - 1.5,
        np.log2(variance_ratio),
        (level - np.median(level)) / 2,
        2 * change_in_sd - 0.5,
        2 * on_off,
    ]
    return np.column_stack(columns).clip(-_MAX_TRAIT, _MAX_TRAIT).astype(np.float32)


def _marginal_samples(primaries: list[Cell], metastases: list[Cell], subtypes: Subtypes, home: int) -> Matrix:
    """Choose the tumours that show each gene's distribution. Other studies' primaries only fill up a small number."""
    spread_to = _one_each(metastases, subtypes, _MAX_SAMPLES)
    own = [cell for cell in primaries if cell.study == home]
    at_home = _one_each(own, subtypes, max(MIN_MARGINAL_SAMPLES, len(spread_to)))
    others = [cell for cell in primaries if cell.study != home]
    abroad = _one_each(others, subtypes, MIN_MARGINAL_SAMPLES - len(at_home) - len(spread_to))
    return np.vstack([spread_to, at_home, abroad])


def _at_home(cells: list[Cell], subtypes: Subtypes) -> Matrix:
    """Return tumours as the study that their cancer type is modelled in would have measured them."""
    values = [cell.deviations + (cell.mean - subtypes.study_effect[cell.cancer, cell.study]) for cell in cells]
    x = np.vstack([np.empty((0, subtypes.base.shape[1]), dtype=np.float32), *values])
    return np.where(x > _ROUNDING, x, np.float32(0))


def _one_each(cells: list[Cell], subtypes: Subtypes, limit: int) -> Matrix:
    """Return one tumour of each patient, evenly thinned to a `limit`."""
    is_first = ~pd.Index([name for cell in cells for name in cell.patient]).duplicated()
    x = _at_home(cells, subtypes)[is_first]
    return x[np.linspace(0, len(x) - 1, min(max(limit, 0), len(x))).astype(int)]


def _some(x: Matrix) -> Matrix:
    return x[:: 1 + len(x) // _MAX_SAMPLES]


def leading_directions(deviations: Matrix, n: int) -> Matrix:
    """Return `n` orthonormal principal axes, with zeros for those that would rest on too few patients."""
    directions = np.zeros((n, deviations.shape[1]), dtype=np.float32)
    n_kept = min(n, len(deviations) // PATIENTS_A_DIRECTION)
    if n_kept:
        axes = principal_scores(deviations, n_kept).T @ deviations
        directions[:n_kept] = axes / np.linalg.norm(axes, axis=1, keepdims=True).clip(1e-6)
    return directions


def _products(a: Matrix, b: Matrix) -> Matrix:
    """Average, over samples, the products of each part of `a` with each of `b`: genes x parts x parts."""
    return np.stack([[np.einsum("ig,ig->g", x, y) for y in b] for x in a]).transpose(2, 0, 1) / max(a.shape[1], 1)


def _pairs(
    parts: Matrix, names: NDArray, studies: NDArray, metastases: list[tuple[Cell, Matrix]]
) -> tuple[int, Matrix, Matrix]:
    """Average the products of deviations over the patients who gave a primary and a metastasis to one study."""
    sources = [np.empty((2, 0, parts.shape[2]), dtype=np.float32)]
    outcomes = [np.empty((0, parts.shape[2]), dtype=np.float32)]
    patients: set[str] = set()
    for cell, scores in metastases:
        own = (studies == cell.study) & pd.Index(names).isin(cell.patient)
        paired = set(names[own])
        if len(paired) > 1:
            sources.append(np.stack([_patient_deviations(part[own], names[own]) for part in parts]))
            has_primary = pd.Index(cell.patient).isin(paired)
            outcomes.append(_patient_deviations(scores[has_primary], cell.patient[has_primary]))
            patients |= paired
    joined = np.concatenate(sources, axis=1)
    n_pairs = len(patients) if len(patients) >= MIN_PATIENTS else 0
    return n_pairs, _products(joined, joined), _products(joined, np.vstack(outcomes)[None])[..., 0]


def _patient_deviations(x: Matrix, patient: NDArray) -> Matrix:
    """Return how far each patient's mean is from that of all patients, in the order of their names."""
    means = patient_means(x, patient).to_numpy(np.float32)
    return means - means.mean(axis=0)


def pair_sums(models: list[CancerModel | None]) -> dict[str, NDArray]:
    """Join what the inheritance network learns from, over the cancer types that have paired patients."""
    paired = [model for model in models if model is not None and model.n_pairs]
    shapes = {"traits": (0, N_TRAITS), "prior": (0, 2), "on_off": (0,), "gram": (0, 2, 2), "cross": (0, 2)}
    sums = {
        name: np.concatenate([np.empty(shape), *(getattr(model, name) for model in paired)])
        for name, shape in shapes.items()
    }
    weight = np.concatenate([np.empty(0), *(model.n_pairs * model.importance for model in paired)])
    step = 1 + len(weight) // _MAX_PAIRED_GENES
    sums = {name: values[::step] for name, values in sums.items()}
    weight = weight[::step]
    return sums | {
        "weight": weight / (weight.sum() or 1),
        "n_pairs": np.array(max(sum(model.n_pairs for model in paired), 1.0)),
    }


def gene_slopes(model: CancerModel, slopes: Matrix) -> Matrix:
    """Let each gene's own pairs correct its slopes: by (sum of x * residual) / (sum of x^2 + 1 / GENE_SLOPE_SD^2)."""
    residual = (model.cross - np.einsum("gij,gj->gi", model.gram, slopes)).sum(axis=1)
    correction = model.n_pairs * residual / (model.n_pairs * model.gram.sum(axis=(1, 2)) + GENE_SLOPE_SD**-2)
    return (slopes + (correction * (1 - model.on_off))[:, None]).clip(0, 1)


def noise_tables(
    cancer: int, model: CancerModel | None, slopes: Matrix | None, subtypes: Subtypes, sites: list[int]
) -> dict[str, Matrix]:
    """Return a cancer type's slopes and, for each site and a muted one, the shift and the noise, all in scores.

    The noise is what a subtype's variance leaves after inheritance. `sites` are those with metastases.
    """
    change = subtypes.change[cancer]
    variance = np.vstack([subtypes.variance[cancer], subtypes.variance[cancer].mean(axis=0)])
    if model is None or slopes is None:
        quantiles = plain_quantiles(change.shape[1]).numpy()
        return {"quantiles": quantiles, "shift": change / PLAIN_UNIT, "noise": np.sqrt(variance) / PLAIN_UNIT}

    mean = (subtypes.base[cancer] + change).clip(0)
    centre, width = np.stack(
        [matching_scores(model.quantiles, model.base, *own) for own in zip(mean, variance, strict=True)], axis=1
    )
    slopes = gene_slopes(model, slopes)
    inherited = np.einsum("gi,gij,gj->g", slopes, model.covariance, slopes).clip(1e-6)
    # What varies in the primaries only, such as the organ around them, cannot be inherited
    room = (1 - MIN_NOISE) * np.square(width[sites or slice(None)]).mean(axis=0) / inherited
    kept = np.maximum(np.sqrt(room.clip(max=1)), model.on_off)
    noise = np.maximum(np.square(width) - inherited * np.square(kept), MIN_NOISE * np.square(width))
    noise += model.on_off * (MIN_NOISE * inherited - noise)
    shift = centre - model.base
    stored = {name: getattr(model, name) for name in ("quantiles", "zero_score", "base", "programmes")}
    return stored | {"slopes": (slopes * kept[:, None]).T, "shift": shift, "noise": np.sqrt(noise)}
