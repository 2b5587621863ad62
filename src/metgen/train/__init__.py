"""Splitting by patient, batching, and the training loop."""

from metgen.train._batches import FixedBatch, PairBatches, SampleBatches
from metgen.train._devices import resolve_device, seeded
from metgen.train._plan import TrainingPlan
from metgen.train._run import fit
from metgen.train._split import Split, split_patients

__all__ = [
    "FixedBatch",
    "PairBatches",
    "SampleBatches",
    "Split",
    "TrainingPlan",
    "fit",
    "resolve_device",
    "seeded",
    "split_patients",
]
