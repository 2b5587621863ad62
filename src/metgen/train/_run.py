"""One stage of training, through scvi-tools' runner."""

import logging
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd
import torch
from lightning.pytorch import LightningDataModule
from scvi.model._utils import parse_device_args
from scvi.model.base import BaseModelClass
from scvi.module.base import BaseModuleClass
from scvi.train import TrainRunner

from metgen.train._plan import RestoringEarlyStopping, TrainingPlan

# Lightning's advice on data loaders and modes does not apply to resident tensors and a frozen VAE
_ADVICE = ".*(LeafSpec|number of training batches|in eval mode at the start|no `val_dataloader`|GPU available but not)"
_GLOBAL_GENERATOR = threading.RLock()


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Borrow PyTorch's global generator, which its layers draw from, and hand it back as it was."""
    gpus = [device] if device is not None and device.type == "cuda" else []
    with _GLOBAL_GENERATOR, torch.random.fork_rng(gpus):
        for generator in (torch.default_generator, *(torch.cuda.default_generators[gpu.index] for gpu in gpus)):
            generator.manual_seed(seed)
        yield


def resolve_device(accelerator: str, devices: int | list[int] | str = "auto") -> torch.device:
    """The one device that Lightning's arguments name."""
    listed = isinstance(devices, list) and len(devices) == 1
    if not (listed or devices in ("auto", 1, "1")):
        raise ValueError(
            f"devices={devices!r}: one fit is too small for several devices. "
            "Pass one, and run folds in parallel with mg.tl.cross_validate(n_jobs=...)."
        )
    if accelerator in ("gpu", "cuda") and not torch.cuda.is_available():
        raise ValueError(f"accelerator={accelerator!r}, but PyTorch finds no CUDA device. Pass accelerator='cpu'.")
    return parse_device_args(accelerator, devices if listed else "auto", return_device="torch")[2]


class _Batches(LightningDataModule):
    def __init__(self, train: Iterable, validation: Iterable | None) -> None:
        super().__init__()
        self.train, self.validation = train, validation

    def train_dataloader(self) -> Iterable:
        return self.train

    def val_dataloader(self) -> Iterable:
        return self.validation or []


def fit(
    model: BaseModelClass,
    module: BaseModuleClass,
    train: Iterable,
    validation: Iterable | None,
    *,
    max_epochs: int,
    plan_kwargs: dict[str, Any],
    early_stopping: bool = True,
    early_stopping_patience: int = 20,
    early_stopping_min_delta: float = 0.0,
    early_stopping_monitor: str | None = None,
    history_prefix: str = "",
    **trainer_kwargs: Any,
) -> None:
    """Train `module`, a part of `model`, where it lies, and append to the model's history.

    Without a validation set, early stopping watches the training loss.
    """
    plan, device = TrainingPlan(module.train(), **plan_kwargs), module.device
    callbacks = list(trainer_kwargs.pop("callbacks", None) or [])
    if early_stopping:
        monitor = early_stopping_monitor or ("validation_loss" if validation else "train_loss")
        callbacks.append(
            RestoringEarlyStopping(
                monitor, early_stopping_min_delta, early_stopping_patience, check_on_train_epoch_end=not validation
            )
        )
    defaults = {"check_val_every_n_epoch": 1} if validation else {"limit_val_batches": 0}
    history, model.history_, model.is_trained_ = dict(model.history_ or {}), None, False
    with _quiet():
        TrainRunner(
            model,
            plan,
            _Batches(train, validation),
            max_epochs=max_epochs,
            accelerator=device.type,
            devices=[device.index] if device.type == "cuda" else 1,
            callbacks=callbacks,
            **defaults | trainer_kwargs,
        )()
    del model.trainer  # it holds the optimiser and the cohort's tensors
    if plan.diverged or not all(weight.isfinite().all() for weight in module.parameters()):
        raise ValueError("Training diverged. Lower the learning rate, as in plan_kwargs={'lr': 1e-4}.")
    for name, values in model.history_.items():
        key = history_prefix + name
        joined = pd.concat([history.get(key), values.set_axis([key], axis=1).astype(float)], ignore_index=True)
        history[key] = joined.rename_axis("epoch")
    model.history_ = history


@contextmanager
def _quiet() -> Iterator[None]:
    logger = logging.getLogger("lightning.pytorch.utilities.rank_zero")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", _ADVICE)
            yield
    finally:
        logger.setLevel(level)
