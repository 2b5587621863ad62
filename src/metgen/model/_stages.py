"""The two stages of training as published: MetVAE, then the generator against its codes."""

import math
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from metgen.model._base import BaseMetModel
from metgen.train import FixedBatch, PairBatches, SampleBatches, fit

N_POSITIVE, N_NEGATIVE = 1000, 3000


def tensor(values: Any) -> Tensor:
    """A column of labels or weights as a tensor."""
    array = np.array(values)
    return torch.from_numpy(array.astype(np.float32) if array.dtype.kind == "f" else array)


def rows_of(samples: pd.DataFrame, role: str, label: str, n: int) -> list[Tensor]:
    """The rows of a role's samples, for each of a label's `n` values."""
    own = samples[samples["role"] == role]
    return [tensor(own.index[own[label] == i]) for i in range(n)]


def fit_vae(
    model: BaseMetModel,
    train: Tensor,
    validation: Tensor,
    *,
    max_epochs: int | None = None,
    batch_size: int | None = None,
    plan_kwargs: dict[str, Any] | None = None,
    **options: Any,
) -> None:
    """Train the model's VAE on log2 expression."""
    if len(train) < 2:
        raise ValueError(f"MetVAE cannot train on {len(train)} metastases. Give it at least two, better a dozen.")
    vae = model._vae
    scaled = vae.scaler(torch.cat([train, validation]).to(model.device))
    fit(
        model,
        vae,
        SampleBatches(scaled[: len(train)], batch_size or 32),
        SampleBatches(scaled[len(train) :], len(scaled)) if len(validation) else None,
        max_epochs=max_epochs or 400,
        plan_kwargs={"lr": 1e-4, "loss_kwargs": {"fit_variance": True}} | (plan_kwargs or {}),
        **options,
    )
    vae.fit_variance(scaled)


def triplets(grid: Tensor, real: pd.DataFrame, *, positive: float, negative: float) -> dict[str, Tensor]:
    """For each subtype of `grid`, which `real` metastases are its own, and the share of its triplets that hold each."""
    same = (grid[:, None] == tensor(real[["cancer", "tissue"]])).all(-1)
    n_same = same.sum(1, keepdim=True)
    share = torch.where(same, positive / n_same, negative / (len(real) - n_same))
    return {"cancer": grid[:, 0], "tissue": grid[:, 1], "same": same, "share": share}


def source_pools(
    samples: pd.DataFrame, spare: pd.DataFrame, shape: tuple[int, int]
) -> tuple[list[Tensor], list[Tensor]]:
    """The rows of each cancer type's primaries and each tissue's normals; those of `spare` where `samples` has none."""
    primaries, normals = (
        [own if len(own) else other for own, other in zip(*(rows_of(s, *side) for s in (samples, spare)), strict=True)]
        for side in (("primary", "cancer", shape[0]), ("normal", "tissue", shape[1]))
    )
    return primaries, normals


class PaperRecipe:
    """Trains MetGen as published.

    Parameters
    ----------
    model
        The MetGen.
    x
        The cohort's expression.
    train, validation
        The samples of each set, indexed by their row of `x`.
    """

    defaults: dict[str, Any] = {"max_epochs": 400, "early_stopping_patience": 10}
    plan: dict[str, Any] = {"lr": 5e-4, "amsgrad": True}

    def __init__(self, model: Any, x: Tensor, train: pd.DataFrame, validation: pd.DataFrame) -> None:
        self.model, self.module, self.x, self.train, self.validation = model, model.module, x, train, validation
        self.resident = x.to(model.device)
        self.shape: tuple[int, int] = np.shape(model._design.patients)

    def metastases(self, samples: pd.DataFrame) -> Tensor:
        """The expression of all metastases among `samples`."""
        return self.x[tensor(samples.index[samples["role"] == "metastasis"])]

    def fit_vae(self, **options: Any) -> None:
        """The first stage."""
        train = self.metastases(self.train)
        self.module.vae.initialize(train.to(self.model.device))
        fit_vae(self.model, train, self.metastases(self.validation), **options)

    @torch.no_grad()
    def encode(self, x: Tensor) -> Tensor:
        """The VAE's codes, on the host."""
        return self.module.vae.encode(x.to(self.model.device)).cpu()

    def initialize(self) -> None:
        """Prepare the generator's first training."""
        self.module.encoder.scaler.fit(self.x, tensor(self.train.index[self.train["role"] != "metastasis"]))
        with torch.no_grad():
            self.module.mixer.output.bias.copy_(self.encode(self.metastases(self.train)).mean(0))

    def batches(self, samples: pd.DataFrame, batch_size: int | None) -> PairBatches:
        """An epoch of each subtype's triplets."""
        real = samples[samples["learned"]]
        grid = tensor(real[["cancer", "tissue"]]).unique(dim=0)
        n_pairs = max(2, math.ceil(batch_size / len(grid))) if batch_size else 32
        total = N_POSITIVE + N_NEGATIVE
        return PairBatches(
            self.resident,
            *source_pools(samples, self.train, self.shape),
            triplets(grid, real, positive=N_POSITIVE / total, negative=N_NEGATIVE / total),
            {"codes": self.encode(self.x[tensor(real.index)])},
            n_steps=math.ceil(N_POSITIVE / n_pairs),
            n_pairs=n_pairs,
            n_sources=min(n_pairs, 16),
            max_subtypes=len(grid),
        )

    def fit_generator(
        self, *, max_epochs: int | None, batch_size: int | None, plan_kwargs: dict[str, Any] | None, **options: Any
    ) -> None:
        """The second stage."""
        validation = None
        if self.validation["learned"].any():
            validation = FixedBatch(next(iter(self.batches(self.validation, None))))
        options = self.defaults | options | ({"max_epochs": max_epochs} if max_epochs else {})
        train = self.batches(self.train, batch_size)
        fit(self.model, self.module, train, validation, plan_kwargs=self.plan | (plan_kwargs or {}), **options)
