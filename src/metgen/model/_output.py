"""Where generated samples go: into memory, or chunk by chunk into a file."""

import shutil
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import psutil
import zarr
from anndata import AnnData
from anndata.io import write_elem
from joblib import effective_n_jobs
from tqdm.auto import tqdm

from metgen._files import staged
from metgen.model._generation import BLOCK, Job

CODES = "X_metvae"
_LABEL_BYTES = 600  # for each sample, at the peak of building obs


def check_room(n_samples: int, n_values: int, out: Path | None) -> None:
    """Refuse, before any work, a request that cannot fit."""
    size, memory = 4 * n_samples * n_values, psutil.virtual_memory().available
    request = f"{n_samples:,} samples take {size / 1e9:,.1f} GB"
    if out is None:
        if size + n_samples * _LABEL_BYTES > memory:
            raise ValueError(
                f"{request}, and {memory / 1e9:.1f} GB of memory is free. Stream them to disk with out='new.h5ad'."
            )
        return
    if out.suffix not in (".h5ad", ".zarr"):
        raise ValueError(f"out={str(out)!r} has an unknown format. End it in .h5ad or .zarr.")
    if size > (disk := shutil.disk_usage(next(filter(Path.exists, out.absolute().parents))).free):
        raise ValueError(f"{request}, and {disk / 1e9:.1f} GB of disk is free. Ask for fewer, or choose another disk.")
    if n_samples * _LABEL_BYTES > memory:
        raise ValueError(f"The labels of {n_samples:,} samples do not fit in memory. Generate them in several files.")


def fill(frame: AnnData, job: Job, chunk_size: int, n_jobs: int | None) -> AnnData:
    """Give `frame`, which has all but the values, the job's expression and codes."""
    if effective_n_jobs(n_jobs) == 1:
        x, z = job.run()
    else:
        x, z = (np.empty((len(job), n), dtype=np.float32) for n in (frame.n_vars, job.module.vae.n_latent))
        for rows, values, codes in job.chunks(chunk_size, n_jobs):
            x[rows], z[rows] = values, codes
    return AnnData(x, obs=frame.obs, var=frame.var, uns=frame.uns, obsm={CODES: z})


def stream(frame: AnnData, job: Job, chunk_size: int, n_jobs: int | None, out: Path, overwrite: bool) -> None:
    """Write `frame` and the job's expression and codes to `out`, holding one chunk at a time."""
    shapes = {"X": frame.shape, f"obsm/{CODES}": (len(job), job.module.vae.n_latent)}
    with staged(out.parent, [out.name], overwrite=overwrite) as folder, ExitStack() as stack:
        if out.suffix == ".h5ad":
            group = stack.enter_context(h5py.File(folder / out.name, "w"))
            create = group.create_dataset
        else:
            group = zarr.open_group(folder / out.name, mode="w", zarr_format=2)  # what every anndata reads
            create = partial(group.create_array, compressors=None, overwrite=True)
        write_elem(group, "/", frame)
        arrays = [
            create(name, shape=shape, dtype="float32", chunks=(min(BLOCK, shape[0]), shape[1]))
            for name, shape in shapes.items()
        ]
        for array in arrays:
            array.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
        progress = stack.enter_context(tqdm(total=len(job), desc="Generating", unit=" samples", delay=2))
        for rows, *results in job.chunks(chunk_size, n_jobs):
            for array, values in zip(arrays, results, strict=True):
                array[rows] = values
            progress.update(rows.stop - rows.start)
