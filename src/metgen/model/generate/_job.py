"""From a generator's inputs to samples, in blocks whose result no chunking changes."""

import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from joblib import Parallel, delayed, effective_n_jobs
from numpy.typing import NDArray
from torch import Tensor

from metgen._threads import one_thread
from metgen.module import GeneratorModule, Intervention, Tensors

BLOCK = 128
_MAX_THREADS = 8  # more would mostly wait for Python's lock
_NOISE_LENGTH = 2**18
_HASHED_COMPONENTS = 8  # of a source's code: enough to tell sources apart


@dataclass
class Inputs:
    """What a generator takes. `rows` has an entry for each sample; under a side's name, its row of `sources`."""

    sources: dict[str, Tensors]
    rows: Tensors
    missing: NDArray[np.bool_]  # the genes that a source lacked

    def part(self, start: int, stop: int) -> "Inputs":
        """Take a range of the samples, with only the sources that it uses."""
        rows = {key: values[start:stop].clone() for key, values in self.rows.items()}
        sources = {}
        for side, tables in self.sources.items():
            used, rows[side] = rows[side].unique(return_inverse=True)
            sources[side] = {name: table[used] for name, table in tables.items()}
        return Inputs(sources, rows, self.missing)

    def gather(self, block: slice, device: torch.device) -> Tensors:
        """Give each sample of a block its own row of every tensor."""
        tensors = {key: values[block].to(device) for key, values in self.rows.items()}
        for side, tables in self.sources.items():
            places = tensors.pop(side)
            tensors |= {name: table.index_select(0, places) for name, table in tables.items()}
        return tensors


@dataclass
class Job:
    """Samples to generate: all that a worker needs."""

    module: GeneratorModule
    inputs: Inputs
    intervention: Intervention
    seed: int
    n_threads: int  # blocks that are made at once, each on one thread
    start: int = 0

    def __len__(self) -> int:
        return len(self.inputs.rows["primary"])

    def fingerprint(self) -> str:
        """Return a few letters that differ wherever the samples do."""
        digest = hashlib.blake2b(f"{self.seed} {self.intervention}".encode(), digest_size=5)
        sources = self.inputs.sources
        codes = [sources["primary"]["cancer_code"], sources["normal"]["tissue_code"]]
        for values in [*self.inputs.rows.values(), *(code[:, :_HASHED_COMPONENTS] for code in codes)]:
            digest.update(values.cpu().numpy().tobytes())
        return digest.hexdigest()

    def part(self, start: int, stop: int) -> Self:
        """Take a range of the samples."""
        return replace(self, inputs=self.inputs.part(start, stop), start=start)

    def empty(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Make room for the expression and the codes."""
        x = np.empty((len(self), self.module.n_genes), dtype=np.float32)
        z = np.empty((len(self), self.module.vae.n_latent), dtype=np.float32)
        return x, z

    def run(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Make the expression and the codes."""
        x, z = self.empty()
        # Each sample's genes take a random window of one long series, which is far faster than drawing all anew
        length = _NOISE_LENGTH * self.module.has_private_noise + self.module.n_genes
        series = np.random.default_rng(self.seed).standard_normal(length, dtype=np.float32)
        windows = torch.from_numpy(series).to(self.module.device).unfold(0, self.module.n_genes, 1)

        def fill(start: int) -> None:
            block = slice(start, min(start + BLOCK, len(self)))
            with one_thread():
                for array, values in zip((x, z), self._sample(block, windows), strict=True):
                    array[block] = values.cpu().numpy()

        starts = range(0, len(self), BLOCK)
        n_threads = min(self.n_threads, len(starts), _MAX_THREADS) if self.module.device.type == "cpu" else 1
        with one_thread(), ThreadPoolExecutor(n_threads) as threads:
            list((threads.map if n_threads > 1 else map)(fill, starts))
        return x, z

    @torch.inference_mode()
    def _sample(self, block: slice, windows: Tensor) -> tuple[Tensor, Tensor]:
        device = self.module.device
        n = block.stop - block.start
        rng = np.random.default_rng([self.seed, self.start + block.start])
        noise = rng.standard_normal((n, self.module.n_noise), dtype=np.float32)
        tensors = self.inputs.gather(block, device) | {"noise": torch.from_numpy(noise).to(device)}
        if self.module.has_private_noise:
            tensors["private_noise"] = windows[torch.from_numpy(rng.integers(len(windows), size=n))]
        return self.module.sample(tensors, self.intervention)

    def chunks(self, chunk_size: int, n_jobs: int | None) -> Iterator[tuple[slice, NDArray, NDArray]]:
        """Yield the place, the expression and the codes of each chunk, made through joblib."""
        size = BLOCK * max(1, chunk_size // BLOCK)
        starts = range(0, len(self), size)
        n_workers = effective_n_jobs(n_jobs)
        shared = replace(self, n_threads=max(1, self.n_threads // n_workers))
        with Parallel(n_jobs, prefer="threads") as parallel:
            # A wave at a time, or finished chunks would pile up before a slow disk
            for first in range(0, len(starts), n_workers):
                wave = starts[first : first + n_workers]
                results = parallel(delayed(Job.run)(shared.part(start, start + size)) for start in wave)
                for start, (x, z) in zip(wave, results, strict=True):
                    yield slice(start, start + len(x)), x, z
