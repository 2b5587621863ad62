"""The default recipe: closed-form estimates, and networks that learn what those leave."""

import logging
import math
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from metgen._cohort import Cohort, Design
from metgen._utils import listing
from metgen.model.generate import Inputs
from metgen.module import Anchor, AnchoredModule, SubspaceVAEModule
from metgen.train import FixedBatch, PairBatches

from ._default_inputs import default_inputs
from ._default_tables import Estimates, estimate, fit_shapes, store
from ._protocol import Stage, TrainingData
from ._sex import sex_linked
from ._tensors import tensor, triplets
from ._vae_stage import vae_stage
from .estimates import MIN_PATIENTS, PATIENTS_A_DIRECTION, RESIDUAL_PATIENTS, Cell, kinship, pair_sums

logger = logging.getLogger(__name__)

_VAE_BATCH_SIZE = 256
_STEPS_AN_EPOCH = 3
_PAIRS_A_SUBTYPE = 4
_MAX_PAIRS = 48  # in a step
_DRAWS_A_PAIR = 8
_MAX_SUBTYPES = 24  # in a step
_MAX_SOURCES = 64  # of a cancer type or a tissue, that the encoder trains on
_PRIMARIES_A_METASTASIS = 3  # among the samples that shape the noise
_MIN_PRIMARIES = 60
_MAX_SCALED = 512  # sources that set the encoder's scaling
_SAME_CANCER = 3  # how much more a residual of the same cancer type counts than another


class DefaultRecipe:
    """The default generator; see :class:`Recipe` for the methods.

    MetVAE, the encoder and the mixer train on estimates from the training patients alone. The estimates that are
    stored, and the pairs that inheritance is learned from, also have the validation patients, who are too few to spare.
    """

    mutes: ClassVar[tuple[str, ...]] = ("cancer", "tissue", "anchor", "correction")
    mute_parts: ClassVar[tuple[str, ...]] = ("both", "anchor", "correction")
    slow: ClassVar[bool] = False
    follows_studies: ClassVar[bool] = True
    collapses: ClassVar[bool] = False

    @staticmethod
    def design(cohort: Cohort) -> Design:
        """Sort a cohort's subtypes; a site needs no normals."""
        return Design.of(cohort.labels, batched=cohort.keys.batch is not None, needs_normals=False)

    @staticmethod
    def make_module(
        genes: pd.Index, design: Design, vae_kwargs: dict[str, Any], module_kwargs: dict[str, Any]
    ) -> AnchoredModule:
        """Make an untrained generator."""
        anchor = Anchor(len(genes), *design.shape, max(len(design.batches), 1), max(len(design.studies), 1))
        return AnchoredModule(SubspaceVAEModule(len(genes), **vae_kwargs), anchor, sex_linked(genes), **module_kwargs)

    @staticmethod
    def inputs(*arguments: Any, **options: Any) -> Inputs:
        """Gather what the generator takes for each sample."""
        return default_inputs(*arguments, **options)

    def __init__(self, module: AnchoredModule, data: TrainingData) -> None:
        self.module = module
        self.data = data
        self.everyone = estimate(data.x.numpy(), pd.concat([data.train, data.validation]).sort_index(), data.design)
        self.trained_on = estimate(data.x.numpy(), data.train, data.design) if len(data.validation) else self.everyone
        self.grid = np.argwhere(np.ones(data.design.shape))

    def vae_stage(self, batch_size: int | None) -> Stage:
        """Find the directions in which tumours vary, and prepare MetVAE's training on the tumours within them."""
        cells = self._find_directions()
        train = self.data.train
        tumours = train[train["role"] == "metastasis"].index.union(
            np.concatenate([[], *(c.rows for c in cells)]).astype(int)
        )
        validation = self.data.validation[self.data.validation["role"] == "metastasis"]
        x = self.data.x[tensor(tumours.union(train.index[:2]))]
        stage = vae_stage(self.module.vae, x, self.data.rows(validation), batch_size or _VAE_BATCH_SIZE)
        return replace(stage, max_epochs=10, patience=3, plan=stage.plan | {"lr": 1e-3})

    def initialize(self) -> None:
        """Fit the sources' scaling, and start the noise at the covariance of the real residuals."""
        train = self.data.train
        sources = train.index[train["role"] != "metastasis"]
        if train["patient"][sources].nunique() >= MIN_PATIENTS:
            self.module.encoder.scaler.fit_moments(self.data.x[tensor(sources[:: 1 + len(sources) // _MAX_SCALED])])
        residuals, weights = self._residuals(self.trained_on, train.index)
        self.module.initialize(residuals, weights.mean(0))

    def generator_stage(self, batch_size: int | None) -> Stage:
        """Prepare the training of the encoder, the mixer and the network of inheritance."""
        validation = None
        if self.data.validation["learned"].any():
            validation = FixedBatch(next(iter(self._batches(self.everyone, self.data.validation, None))))
        train = self._batches(self.trained_on, self.data.train, batch_size)
        plan = {"lr": 2e-3, "decay": 0.02, "amsgrad": True}
        return Stage(self.module, train, validation, max_epochs=10, patience=3, plan=plan)

    @torch.no_grad()
    def finish(self) -> Design:
        """Store the estimates from all patients, with the noise that gives each gene its variance."""
        design = self.everyone.design
        self.module.eval()
        sources, primaries, normals = self._sources(self.data.train)
        codes = self.module.encode_sources(sources)
        store(self.module, self.everyone, [codes[rows] for rows in primaries], [codes[rows] for rows in normals])
        fit_shapes(self.module, self.everyone, self.data.x)
        confounded = [design.batches[i] for i in self.everyone.tumours.confounded_batches]
        if unlinked := [name for name in confounded if name not in design.studies]:
            logger.warning(
                "No subtype links batches %s to %r, so their effect cannot be told from biology and is left alone.",
                listing(unlinked),
                design.batches[0],
            )
        return replace(design, confounded_batches=confounded)

    def _find_directions(self) -> list[Cell]:
        """Start MetVAE in the subspace of the tumours' deviations and the groups' centres. Return the cells used."""
        own = self.trained_on
        cells, rows, weight = _deviations(own, self.data.train.index)
        # At one length, no patient can claim a direction of their own
        length = rows.norm(dim=1, keepdim=True).clamp_min(1e-6)
        rows *= length.median() / length
        centres = tensor(own.centres())
        rows = torch.cat([rows.add_(centres.mean(0)), centres])
        weights = torch.cat([weight / weight.sum().clamp_min(1), torch.full([len(centres)], 1 / len(centres))]) / 2
        n_directions = int(weight.sum() / PATIENTS_A_DIRECTION) + len(centres) - 1
        device = self.module.device
        self.module.vae.initialize(rows.to(device), weights.to(device), n_directions)
        return cells

    @torch.no_grad()
    def _encode(self, x: Tensor) -> Tensor:
        return self.module.vae.encode(x.to(self.module.device)).cpu()

    def _residuals(self, estimates: Estimates, rows: pd.Index) -> tuple[Tensor, Tensor]:
        """Return real deviations as codes in units of their spread, and how much each counts for each subtype."""
        cells, deviations, weight = _deviations(estimates, rows)
        if not cells:
            return torch.zeros(1, self.module.n_noise), torch.ones(len(self.grid), 1)
        subtypes = np.concatenate([np.tile([cell.cancer, cell.site], (len(cell.rows), 1)) for cell in cells])
        variance = [estimates.variance_of(cell).sum() for cell in cells]
        spread = tensor(np.repeat(np.sqrt(variance), [len(cell.rows) for cell in cells]))
        scaler = self.module.vae.scaler
        codes = (deviations @ scaler.axes[: self.module.n_noise].cpu().T) / spread[:, None]
        weights = kinship(self.grid, subtypes, weight.numpy(), prior=RESIDUAL_PATIENTS, cancer=_SAME_CANCER, site=1)
        return codes, tensor(weights)

    def _sources(self, samples: pd.DataFrame) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """Gather some sources, and their places by cancer type and by tissue. A site without normals gets zeros."""
        primaries, normals = self.data.source_rows(samples)
        chosen = [rows[:: 1 + len(rows) // _MAX_SOURCES] for rows in [*primaries, *normals]]
        blocks = [self.data.x[rows] if len(rows) else torch.zeros(1, self.module.n_genes) for rows in chosen]
        places = list(torch.arange(sum(map(len, blocks))).split([len(block) for block in blocks]))
        return torch.cat(blocks).to(self.module.device), places[: len(primaries)], places[len(primaries) :]

    def _batches(self, estimates: Estimates, samples: pd.DataFrame, batch_size: int | None) -> PairBatches:
        """Make an epoch over every combination of a cancer type and a tissue, with real patients or without."""
        real = samples[samples["learned"]]
        residuals, weights = self._residuals(estimates, samples.index)
        unit = self.module.vae.scaler.unit.cpu()
        subtypes = triplets(tensor(self.grid), real, positive=0, negative=1) | {
            "kinship": weights,
            "spread": tensor(np.sqrt(self.trained_on.subtypes.variance.sum(axis=2))).flatten() / unit,
            "centre": self._encode(tensor(self.trained_on.tumour_means()).flatten(0, 1)),
        }
        targets = {"codes": self._encode(self.data.rows(real)), "residuals": residuals}
        targets |= {name: tensor(values) for name, values in pair_sums(self.everyone.cancers).items()}
        n_subtypes = min(len(self.grid), _MAX_SUBTYPES)
        batch_size = batch_size or min(_PAIRS_A_SUBTYPE * n_subtypes, _MAX_PAIRS)
        n_pairs = max(2, math.ceil(batch_size / n_subtypes))
        return PairBatches(
            *self._sources(samples),
            subtypes,
            targets,
            n_steps=_STEPS_AN_EPOCH,
            n_pairs=n_pairs,
            n_sources=n_pairs,
            max_subtypes=n_subtypes,
            noise_shape=(_DRAWS_A_PAIR, self.module.n_noise),
        )


def _deviations(estimates: Estimates, rows: pd.Index) -> tuple[list[Cell], Tensor, Tensor]:
    """Gather the deviations of the metastases at `rows`, and of a few times as many primaries, with their weights."""
    cells = [cell.at(np.isin(cell.rows, rows)) for cell in estimates.tumours.cells if cell.n > 1]
    n_metastases = sum(len(cell.rows) for cell in cells if not cell.is_primary)
    n_primaries = sum(len(cell.rows) for cell in cells if cell.is_primary)
    step = 1 + n_primaries // (1 + max(_MIN_PRIMARIES, _PRIMARIES_A_METASTASIS * n_metastases))
    cells = [cell.at(slice(None, None, step)) if cell.is_primary else cell for cell in cells]
    cells = [cell for cell in cells if len(cell.rows)]
    n_genes = estimates.subtypes.base.shape[1]
    deviations = np.vstack([np.empty((0, n_genes), dtype=np.float32), *(cell.deviations for cell in cells)])
    # A deviation from a mean of few patients is too small
    n = np.repeat([cell.n for cell in cells], np.array([len(cell.rows) for cell in cells], dtype=int))
    deviations *= np.sqrt(n / (n - 1)).astype(np.float32)[:, None]
    weight = np.concatenate([[], *(cell.weight for cell in cells)])
    return cells, torch.from_numpy(deviations), tensor(weight)
