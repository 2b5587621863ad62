"""The command that applies a saved model."""

import logging
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

import metgen as mg
from metgen._cohort import GENERATED, OTHER_SAMPLE_TYPES, UNITS, Keys, places, read_labels
from metgen._files import staged
from metgen._utils import listing
from metgen.io.h5ad import open_h5ad
from metgen.model import COHORT_FILE, MODEL_FILE
from metgen.report.page import write_csv

from ._console import checking
from ._results import COHORT, MODEL

logger = logging.getLogger(__name__)


def predict(args: Namespace) -> Path:
    """Generate metastases of new primaries."""
    if args.normals is None and (args.normal_unit or args.normal_samples):
        raise ValueError("--normal-unit and --normal-samples describe the file of --normals. Pass that too.")
    if args.out.suffix not in (".h5ad", ".zarr", ".csv"):
        raise ValueError(f"--out {args.out} has an unknown format. End it in .h5ad, .zarr or .csv.")
    is_table = args.out.suffix == ".csv"
    if is_table and args.purity is not None:
        raise ValueError("--purity applies to samples. For a forecast of the tumour alone, pass --of tumour.")
    if args.of and not is_table:
        raise ValueError("--of applies to forecasts. End --out in .csv, or pass --purity 1.")
    folder = args.model / MODEL if (args.model / MODEL).is_dir() else args.model
    normals = args.normals or folder.resolve().parent / COHORT
    given = [args.primaries, args.samples, normals, args.normal_samples]
    inputs = [folder / MODEL_FILE, folder / COHORT_FILE, *filter(None, given)]
    results = staged(args.out.parent, [args.out.name], overwrite=args.overwrite, inputs=inputs, option="--overwrite")
    with checking(), results as new:
        model = mg.MetGen.load(folder)
        site = args.tissue[0] if len(args.tissue or []) == 1 else None
        query = _read(args.primaries, "--", args.unit, args.samples, role="primary", cancer_type=args.cancer_type)
        pool = None
        if args.normals is not None or normals.is_file():
            pool = _read(normals, "--normal-", args.normal_unit, args.normal_samples, role="normal", tissue=site)
        roles = read_labels(query.obs, Keys.of(model.registry["setup_args"]))["role"]
        other = roles.isin({"normal", "metastasis", GENERATED, *OTHER_SAMPLE_TYPES}).to_numpy()
        if other.all():
            raise ValueError(f"{args.primaries} holds no primaries. Check its roles.")
        if other.any():
            logger.warning("%s: left out %d samples that are not primaries.", args.primaries, other.sum())
        logger.info("Generating from %d %sprimaries", (~other).sum(), "simulated " * ("simulated" in query.uns))
        primary = query[~other]
        options: dict[str, Any] = {
            "pool": pool,
            "cancer_type": None if args.unit else args.cancer_type,  # a table has it already
            "rng": args.seed,
        }
        if args.n_samples:
            options["n_samples"] = args.n_samples
        sites = args.tissue or _sites(model, pool)
        if is_table:
            forecasts = (
                mg.tl.forecast(model, primary, tissue=site, of=args.of or "biopsy", **options) for site in sites
            )
            write_csv(pd.concat(map(_forecast_table, forecasts)), new / args.out.name)
        else:
            model.predict(primary, tissue=sites, purity=args.purity, out=new / args.out.name, **options)
    return args.out


def _sites(model: "mg.MetGen", pool: AnnData | None) -> list[str]:
    """List the model's sites, without those whose normals the pool lacks."""
    sites = model.subtypes.query("status in ('learned', 'extrapolated')").drop_duplicates("tissue")
    if pool is None:
        return list(sites["tissue"])
    labels = read_labels(pool.obs, Keys.of(model.registry["setup_args"]))
    offered = labels["tissue"][labels["role"].isna() | (labels["role"] == "normal")].dropna().unique()
    usable = (places(sites["tissue"], offered, "tissue") >= 0) | ~sites["has_normals"]
    if not usable.any():
        raise ValueError(f"The normals are of none of {listing(sites['tissue'], 20)}. Label them, or pass --tissue.")
    return list(sites["tissue"][usable])


def _forecast_table(result: AnnData) -> pd.DataFrame:
    """Return a forecast with a row for each patient and gene."""
    labels = result.obs[["patient", "subtype"]].iloc[np.repeat(np.arange(result.n_obs), result.n_vars)]
    table = labels.reset_index(drop=True).assign(gene=np.tile(result.var_names, result.n_obs))
    columns = {"primary": result.layers["primary"], "mean": result.X}
    columns |= {name: result.layers[name] for name in ("low", "high", "change", "chance_gain", "chance_loss")}
    if result.uns["forecast"]["simulated"]:
        table["model"] = "of simulated data"
    return table.assign(**{name: values.ravel().astype(float).round(3) for name, values in columns.items()})


def _read(path: Path, prefix: str, unit: str | None, samples: Path | None, **labels: Any) -> AnnData:
    """A table in a stated unit, or an AnnData that is in log2(x + 1) already."""
    logger.info("Reading %s", path)
    if unit is not None:
        return mg.io.read_expression(path, unit=unit, samples=samples, merge_cancer_types=False, **labels)
    if path.suffix.lower() != ".h5ad" or samples is not None:
        raise ValueError(f"{path} needs {prefix}unit: {listing(UNITS, len(UNITS))}, or a logarithm of one.")
    return open_h5ad(path)
