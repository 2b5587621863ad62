"""From the default recipe's estimates to its generator's tables."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from metgen._cohort import Design, Matrix
from metgen.module import AnchoredModule, Intervention, sample_quantiles

from ._tensors import tensor
from .estimates import (
    MIN_PATIENTS,
    CancerModel,
    Cell,
    Subtypes,
    Tumours,
    describe_cancer,
    describe_subtypes,
    fit_shape,
    gather_tumours,
    missing_host_variance,
    noise_tables,
    pooled_variance,
    typical_host_variance,
)

_N_CALIBRATION_DRAWS = 512
_N_SHAPE_DRAWS = (48, 400)  # of each subtype at least, and of a cancer type if that gives more
_MAX_EXPLAINED = 0.9  # of a gene's variance, by the noise that genes share
_MIN_ZEROS = 0.01  # the share of zeros from which a study is taken to have a detection limit


@dataclass(frozen=True)
class Estimates:
    """All that some samples say in closed form."""

    design: Design
    tumours: Tumours
    subtypes: Subtypes

    @cached_property
    def cancers(self) -> list[CancerModel | None]:
        """What each cancer type's tumours say about its genes."""
        homes = enumerate(self.design.home_studies)
        return [describe_cancer(cancer, self.tumours, self.subtypes, max(home, 0)) for cancer, home in homes]

    def tumour_means(self) -> Matrix:
        """Return each subtype's mean tumour."""
        return self.subtypes.base[:, None] + self.subtypes.change[:-1, :-1]

    def variance_of(self, cell: Cell) -> Matrix:
        """Return the variance between the patients of a cell."""
        own = self.subtypes
        return own.primary_variance[cell.cancer] if cell.is_primary else own.variance[cell.cancer, cell.site]

    def centres(self) -> Matrix:
        """List the means that the codes should tell apart: those of each large enough group of tumours or normals."""
        cells = [*self.tumours.cells, *self.tumours.normals.values()]
        means = [cell.mean for cell in cells if cell.n >= MIN_PATIENTS]
        return np.array(means or [np.average([cell.mean for cell in cells], axis=0, weights=[c.n for c in cells])])


def estimate(x: Matrix, samples: pd.DataFrame, design: Design) -> Estimates:
    """Make the estimates from encoded samples, indexed by their row of `x`."""
    design = design.taught_by(samples)
    tumours = gather_tumours(x, samples, design)
    return Estimates(design, tumours, describe_subtypes(tumours, design))


def store(module: AnchoredModule, estimates: Estimates, cancer_codes: list[Tensor], tissue_codes: list[Tensor]) -> None:
    """Write the estimates into the generator. Nothing is stored that would show fewer than three patients' profile."""
    anchor = module.anchor
    subtypes = estimates.subtypes
    for name in ("purity", "unproven", "host_shift"):
        getattr(anchor, name).copy_(tensor(getattr(subtypes, name)))
    module.noise_scale.fill_(1)
    anchor.batch_effect.copy_(tensor(estimates.tumours.batch_effect))
    _store_sources(module, estimates)

    noise = torch.zeros_like(anchor.gain)
    for cancer, model in enumerate(estimates.cancers):
        slopes = None
        if model is not None:
            inputs = (tensor(values).to(module.device) for values in (model.traits, model.prior, model.on_off))
            slopes = module.inheritance(*inputs).cpu().numpy()
        sites = np.flatnonzero(estimates.design.patients[cancer]).tolist()
        tables = noise_tables(cancer, model, slopes, subtypes, sites)
        noise[cancer] = tensor(tables.pop("noise"))
        for name, values in tables.items():
            getattr(anchor, name)[cancer] = tensor(values)
    noise[-1] = noise[:-1].mean(0)
    anchor.shift[-1] = anchor.shift[:-1].mean(0)

    for tissue, normals in estimates.tumours.normals.items():
        anchor.host_gain[:, tissue] = (
            tensor(np.sqrt(missing_host_variance(normals))).to(module.device) / noise[:, tissue]
        )
    _divide_noise(module, tensor(subtypes.variance).to(module.device), noise, cancer_codes, tissue_codes)


def _store_sources(module: AnchoredModule, estimates: Estimates) -> None:
    """Store what a query is compared with: the sources' means and variances, and the known studies' effects."""
    anchor = module.anchor
    subtypes = estimates.subtypes
    anchor.study_effect.zero_()
    anchor.study_known.zero_()
    for (cancer, study), effect in subtypes.study_effect.items():
        n_patients = sum(cell.n for cell in estimates.tumours.cells if (cell.cancer, cell.study) == (cancer, study))
        if n_patients >= MIN_PATIENTS or estimates.cancers[cancer] is None or not effect.any():
            anchor.study_effect[cancer, study] = tensor(effect)
            anchor.study_known[cancer, study] = True
    for cancer, model in enumerate(estimates.cancers):
        anchor.n_primaries[cancer] = 0 if model is None else model.n_primaries
        anchor.primary_mean[cancer] = tensor(subtypes.base[cancer]) * (model is not None)
        anchor.primary_variance[cancer] = tensor(subtypes.primary_variance[cancer])
    for tissue, normals in estimates.tumours.normals.items():
        is_stored = normals.n >= MIN_PATIENTS
        anchor.n_normals[tissue] = normals.n * is_stored
        anchor.normal_mean[tissue] = tensor(normals.mean) * is_stored
        anchor.normal_variance[tissue] = tensor(pooled_variance([normals], typical_host_variance(normals), 1))


def _divide_noise(
    module: AnchoredModule, variance: Tensor, noise: Tensor, cancer_codes: list[Tensor], tissue_codes: list[Tensor]
) -> None:
    """Give each gene its `noise`: from the decoder as far as that explains its `variance`, and the rest on its own."""
    anchor = module.anchor
    module.spread[:-1, :-1] = variance.sum(2).sqrt() / module.vae.scaler.unit
    decoded = torch.zeros_like(noise)
    explained = torch.zeros_like(noise)
    decoded[:-1, :-1] = _decoded_variance(module, cancer_codes, tissue_codes)
    explained[:-1, :-1] = (decoded[:-1, :-1] / variance).clamp_max(_MAX_EXPLAINED)
    for table in (module.spread, decoded, explained):  # for a muted tissue, then a muted cancer type
        table[:-1, -1] = table[:-1, :-1].mean(1)
        table[-1] = table[:-1].mean(0)
    anchor.gain.copy_(noise * (explained / decoded).sqrt())
    anchor.private.copy_(noise * (1 - explained).sqrt())


def _decoded_variance(module: AnchoredModule, cancer_codes: list[Tensor], tissue_codes: list[Tensor]) -> Tensor:
    """Return the variance that the decoder gives each gene, by cancer type and tissue.

    Subtypes scale the noise along the same axes, so they are taken to share the principal axes of the decoded noise.
    A gene's variance is then the sum of those along the axes, each times the square of the gene's loading.
    """
    covariances = torch.stack(
        [
            _decoded_covariance(module, primaries, normals, module.spread[cancer, tissue])
            for cancer, primaries in enumerate(cancer_codes)
            for tissue, normals in enumerate(tissue_codes)
        ]
    )
    rotation = torch.linalg.eigh(covariances.mean(0)).eigenvectors
    along_axes = (covariances @ rotation * rotation).sum(1)
    loadings = rotation.T @ module.vae.scaler.axes
    return (along_axes @ loadings.square()).clamp_min(1e-12).view(len(cancer_codes), len(tissue_codes), -1)


def _decoded_covariance(module: AnchoredModule, primaries: Tensor, normals: Tensor, spread: Tensor) -> Tensor:
    """Draw one subtype's noise from its sources' codes, and return its covariance in MetVAE's principal scores."""
    n_pairs = max(len(primaries), len(normals))
    pair = torch.arange(n_pairs, device=module.device)
    mixed = module.mixer(primaries[pair % len(primaries)], normals[pair % len(normals)])
    draws = torch.randn(n_pairs, _N_CALIBRATION_DRAWS // n_pairs, module.n_noise, device=module.device)
    change = spread * module.correction(mixed[:, None], draws).flatten(0, 1)
    origin = module.vae.generative(change[:1] * 0)["mean"]
    scores = (module.vae.generative(change)["mean"] - origin) * module.vae.scaler.unit
    return scores.T @ scores / len(scores)


def fit_shapes(module: AnchoredModule, estimates: Estimates, x: Tensor) -> None:
    """Generate each well-known subtype from its own sources, and learn how real samples' values differ in shape."""
    shape = module.shape
    shape.known.zero_()
    for cancer, model in enumerate(estimates.cancers):
        largest = {cell.site: cell for cell in sorted(estimates.tumours.of(cancer, primary=False), key=lambda c: c.n)}
        cells = [cell for cell in largest.values() if cell.n >= MIN_PATIENTS]
        if model is None or not cells:
            continue
        n_draws = max(_N_SHAPE_DRAWS[0], _N_SHAPE_DRAWS[1] // len(cells) // len(estimates.cancers))
        biopsies = [_as_modelled(x, cell.without_odd(), estimates) for cell in cells]
        generated = [sample_quantiles(_draw(module, estimates, x, cell, n_draws)).cpu().numpy() for cell in cells]
        matrix, offsets = fit_shape(generated, [sample_quantiles(real).numpy() for real in biopsies])
        for cell, real, offset in zip(cells, biopsies, offsets, strict=True):
            subtype = (cancer, cell.site)
            shape.matrix[subtype] = tensor(matrix)
            shape.offset[subtype] = tensor(offset)
            least = real.where(real > 0, torch.inf).amin(1).median()
            shape.least[subtype] = least * ((real == 0).float().mean() >= _MIN_ZEROS)
        shape.known[cancer, [cell.site for cell in cells]] = True


def _as_modelled(x: Tensor, cell: Cell, estimates: Estimates) -> Tensor:
    """Return one library of each patient of a cell, moved to the cancer type's study and to the first batch."""
    first = ~pd.Index(cell.patient).duplicated()
    effect = estimates.subtypes.study_effect[cell.cancer, cell.study] + estimates.tumours.batch_effect_at(
        cell.rows[first]
    )
    return (x[tensor(cell.rows[first])] - tensor(effect)).clamp_min(0)


def _draw(module: AnchoredModule, estimates: Estimates, x: Tensor, cell: Cell, n: int) -> Tensor:
    """Generate `n` samples of a cell's subtype."""
    device = module.device
    primaries = torch.cat(
        [_as_modelled(x, own.at(slice(n)), estimates) for own in estimates.tumours.of(cell.cancer, primary=True)]
    )
    primary = primaries[torch.randperm(max(n, len(primaries)))[:n] % len(primaries)].to(device)
    normals = estimates.tumours.normals.get(cell.site)
    normal = (
        torch.zeros_like(primary)
        if normals is None
        else x[tensor(normals.rows)[torch.randint(len(normals.rows), [n])]].to(device)
    )
    rows = {
        "cancer": torch.full([n], cell.cancer),
        "tissue": torch.full([n], cell.site),
        "level": (torch.arange(n) + 0.5) / n,
        "purity": torch.full([n], torch.nan),
        "typical": torch.zeros(n, dtype=torch.bool),
        "batch": torch.zeros(n, dtype=torch.long),
        "study": torch.full([n], max(estimates.design.home_studies[cell.cancer], 0)),
        "noise": torch.randn(n, module.n_noise),
        "private_noise": torch.randn(n, module.n_genes),
    }
    tensors = {name: values.to(device) for name, values in rows.items()} | {
        "inherited": module.anchor.inherited(primary, cell.cancer),
        "sex": primary[:, module.sex_linked],
        "normal": normal,
        "cancer_code": module.encode_sources(primary),
        "tissue_code": module.encode_sources(normal),
    }
    tensors["purity"] = module.purity(tensors, Intervention())
    return module.sample(tensors, Intervention())[0]
