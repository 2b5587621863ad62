"""Where generated samples go: into memory, or chunk by chunk into a file."""

import itertools
import logging
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.io import write_elem
from joblib import effective_n_jobs
from numpy.typing import NDArray
from tqdm.auto import tqdm

from metgen._cohort import GENERATED, Design, subtype_name
from metgen._files import staged
from metgen._utils import count, listing
from metgen.model._query import Reference

from ._job import BLOCK, Job
from ._pairing import Pairs
from ._request import Request

logger = logging.getLogger(__name__)

CODES = "X_metvae"


def describe(job: Job, pairs: Pairs, design: Design, var: pd.DataFrame, reference: Reference) -> AnnData:
    """Make an AnnData that has all but the values of the job's samples."""
    cancer = pairs.cancer
    tissue = pairs.tissue
    everyone = np.zeros(len(job), dtype=int)
    subtypes = [subtype_name(*pair) for pair in itertools.product(design.cancer_types, design.tissues)]
    n_patients = np.array(design.patients)[cancer, tissue]
    normal_names = [] if pairs.normal is None else pairs.normal.adata.obs_names
    obs = {
        "role": _categories([GENERATED], everyone),
        "cancer_type": _categories(design.cancer_types, cancer),
        "tissue": _categories(design.tissues, tissue),
        "subtype": _categories(subtypes, cancer * len(design.tissues) + tissue),
        "patient": _categories(pairs.primary.samples["patient"], pairs.primary.rows),
        "primary_sample": _categories(pairs.primary.adata.obs_names, pairs.primary.rows),
        "normal_sample": _categories([*normal_names, None], pairs.normal_rows),
        "n_patients": n_patients,
        "extrapolated": n_patients == 0,
        "intervention": _categories([str(job.intervention)], everyone),
    }
    conditions = job.inputs.rows
    if "purity" in conditions:
        is_known = ~np.isin(design.tissues, design.without_normals)[tissue]
        obs["purity"] = np.where(is_known, conditions["purity"].numpy(), np.float32("nan"))
    if "batch" in conditions and design.batches:
        obs["batch"] = _categories(design.batches, conditions["batch"].numpy())
    on_own_scale = pairs.is_query and "offset" in job.inputs.sources["primary"]
    if on_own_scale and pairs.primary.samples["study_name"].notna().any():
        obs["study"] = _categories(pairs.primary.samples["study_name"], pairs.primary.rows)
    elif "study" in conditions and design.studies:
        obs["study"] = _categories(design.studies, conditions["study"].numpy())

    fingerprint = job.fingerprint()
    names = [f"gen-{fingerprint}-{i}" for i in range(len(job))]
    missing_genes = var.index[job.inputs.missing]
    if len(missing_genes):
        logger.warning("The sources lack %s: %s.", count(len(missing_genes), "gene"), listing(missing_genes))
    about = {"missing_genes": missing_genes.to_numpy(dtype=str), "simulated": reference.simulated}
    own_unit = {key: pairs.primary.adata.uns[key] for key in ("unit", "scale") if key in pairs.primary.adata.uns}
    uns = {"log1p": {"base": 2}, "metgen": about, **(own_unit if on_own_scale else reference.unit_slots)}
    return AnnData(obs=pd.DataFrame(obs, index=names), var=var.copy(), uns=uns)


def _categories(names: Any, codes: NDArray) -> pd.Categorical:
    used, member = np.unique(codes, return_inverse=True)
    return pd.Categorical(np.asarray(names, dtype=object)[used])[member]


def deliver(frame: AnnData, job: Job, request: Request, pairs: Pairs) -> AnnData | Path:
    """Run the job, and return its samples or the file that holds them."""
    if request.out is None:
        return _fill(frame, job, request.chunk_size, request.n_jobs)
    out = Path(request.out)
    inputs = [Path(side.adata.filename) for side in (pairs.primary, pairs.normal) if side and side.adata.isbacked]
    with staged(out.parent, [out.name], overwrite=request.overwrite, inputs=inputs) as folder:
        _stream(frame, job, request.chunk_size, request.n_jobs, folder / out.name)
    return out


def _fill(frame: AnnData, job: Job, chunk_size: int, n_jobs: int | None) -> AnnData:
    """Give `frame`, which has all but the values, the job's expression and codes."""
    if effective_n_jobs(n_jobs) == 1:
        x, z = job.run()
    else:
        x, z = job.empty()
        for rows, values, codes in job.chunks(chunk_size, n_jobs):
            x[rows] = values
            z[rows] = codes
    return AnnData(x, obs=frame.obs, var=frame.var, uns=frame.uns, obsm={CODES: z})


def _new_zarr_group(path: Path) -> Any:
    """Start a store in format 2, which every anndata reads. zarr 2 and 3 share no argument that asks for it."""
    try:
        import zarr
    except ModuleNotFoundError as error:
        raise ValueError("Writing .zarr needs zarr, which anndata 0.12 installs. Upgrade it, or use .h5ad.") from error

    path.mkdir()
    (path / ".zgroup").write_bytes(b'{"zarr_format": 2}')
    return zarr.open_group(path, mode="r+")


def _stream(frame: AnnData, job: Job, chunk_size: int, n_jobs: int | None, out: Path) -> None:
    """Write `frame` and the job's expression and codes to `out`, holding one chunk at a time."""
    shapes = {"X": frame.shape, f"obsm/{CODES}": (len(job), job.module.vae.n_latent)}
    with ExitStack() as stack:
        if out.suffix == ".h5ad":
            group = stack.enter_context(h5py.File(out, "w"))
            create = group.create_dataset
        else:
            group = _new_zarr_group(out)
            create = partial(group.create, compressor=None, overwrite=True)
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
