"""From source pairs to generated samples, in blocks whose result no chunking changes."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from joblib import Parallel, delayed, effective_n_jobs
from numpy.typing import NDArray
from torch import Tensor

from metgen.module import AnchoredModule, Intervention, MetGenModule

BLOCK = 128


def even_levels(groups: list[NDArray], rng: np.random.Generator) -> NDArray:
    """Uniform numbers that cover [0, 1) evenly within each group, so that a patient's draws span the purities."""
    chance = pd.Series(rng.random(len(groups[0]))).groupby(groups)
    return ((chance.rank() - rng.random(len(groups[0]))) / chance.transform("size")).to_numpy(np.float32)


@dataclass
class Job:
    """Samples to generate: all that a worker needs.

    `rows` has an entry for each sample; its `primary` and `normal` are rows of the tables in `sources`.
    """

    module: MetGenModule
    sources: dict[str, dict[str, Tensor]]
    rows: dict[str, Tensor]
    intervention: Intervention
    seed: int
    start: int = 0

    def __len__(self) -> int:
        return len(self.rows["primary"])

    def fingerprint(self) -> str:
        """A few letters that differ wherever the samples do."""
        digest = hashlib.blake2b(f"{self.seed} {self.intervention}".encode(), digest_size=5)
        codes = (table[:, :8] for side in self.sources.values() for name, table in side.items() if "code" in name)
        for values in (*self.rows.values(), *codes):
            digest.update(values.cpu().numpy().tobytes())
        return digest.hexdigest()

    def shard(self, start: int, stop: int) -> "Job":
        """A range of the samples, with only the sources that it uses."""
        rows, sources = {key: values[start:stop].clone() for key, values in self.rows.items()}, {}
        for side, tables in self.sources.items():
            used, rows[side] = rows[side].unique(return_inverse=True)
            sources[side] = {name: table[used] for name, table in tables.items()}
        return replace(self, sources=sources, rows=rows, start=start)

    @torch.inference_mode()
    def run(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The expression and the codes."""
        module, device = self.module, self.module.device
        x, z = (np.empty((len(self), n), dtype=np.float32) for n in (module.n_genes, module.vae.n_latent))
        for start in range(0, len(self), BLOCK):
            block = slice(start, start + BLOCK)
            tensors = {key: values[block].to(device) for key, values in self.rows.items()}
            for side, tables in self.sources.items():
                rows = tensors.pop(side)
                tensors |= {name: table.index_select(0, rows) for name, table in tables.items()}
            if isinstance(module, AnchoredModule):
                noise = np.random.default_rng([self.seed, self.start + start]).standard_normal(z[block].shape, z.dtype)
                tensors["noise"] = torch.from_numpy(noise).to(device)
            for result, values in zip((x, z), module.sample(tensors, self.intervention), strict=True):
                torch.from_numpy(result[block]).copy_(values)
        return x, z

    def chunks(self, chunk_size: int, n_jobs: int | None) -> Iterator[tuple[slice, NDArray, NDArray]]:
        """The place, the expression and the codes of each chunk, made through joblib."""
        size = BLOCK * max(1, chunk_size // BLOCK)
        starts = range(0, len(self), size)
        with Parallel(n_jobs, prefer="threads") as parallel:
            # A wave at a time, or finished chunks would pile up before a slow disk
            for first in range(0, len(starts), width := effective_n_jobs(n_jobs)):
                wave = starts[first : first + width]
                results = parallel(delayed(Job.run)(self.shard(start, start + size)) for start in wave)
                for start, (x, z) in zip(wave, results, strict=True):
                    yield slice(start, start + len(x)), x, z
