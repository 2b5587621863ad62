"""The commands that train a model: demo, run and reproduce."""

import logging
import os
from argparse import Namespace
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from anndata import AnnData

import metgen as mg
from metgen._disk import h5ad_size, require_disk, write_h5ad
from metgen._errors import message
from metgen._files import staged
from metgen.io.h5ad import open_h5ad
from metgen.model import saved_files
from metgen.model.generate import check_room
from metgen.report.page import FILES
from metgen.report.write import reporting

from ._console import checking
from ._results import COHORT, FOR_R, GENERATED, MODEL

logger = logging.getLogger(__name__)

_RESULTS = (*FILES, GENERATED, *FOR_R, COHORT, MODEL)
_NAMED_SETS = ("hallmark", "kegg")
_SETUP = ("layer", "role_key", "cancer_key", "tissue_key", "patient_key", "batch_key", "keep_doubtful")


def demo(args: Namespace) -> Path:
    """Train on a simulated cohort."""
    with _results(args, []) as results:
        net = _gene_sets(args.gene_sets)
        logger.info("The demo's cohort is simulated: the gene names are real, the values are not.")
        studies = {"Simulated A": ["primary", "normal", "metastasis"], "Simulated B": ["primary", "metastasis"]}
        model = _model(mg.datasets.simulated(studies=studies, mishaps=True, rng=args.seed), args.recipe)
        _check_size(model, args)
        _fit(model, args, results, net=net)
    return args.out / "report.html"


def run(args: Namespace) -> Path:
    """Train on a cohort, or on the studies of a manifest."""
    if (suffix := args.cohort.suffix.lower()) not in (".h5ad", ".toml"):
        raise ValueError(f"{args.cohort} is neither an .h5ad cohort nor a .toml manifest. List tables in a manifest.")
    inputs = [args.cohort] if suffix == ".h5ad" else mg.io.manifest_files(args.cohort)
    copy = args.out / COHORT
    in_place = copy.exists() and args.cohort.exists() and copy.samefile(args.cohort)
    with _results(args, inputs, with_cohort=not in_place) as results:
        with checking():
            net = _gene_sets(args.gene_sets)
            logger.info("Reading %s", args.cohort)
            if suffix == ".h5ad":
                cohort = open_h5ad(args.cohort)
            else:
                cohort = mg.io.read_manifest(args.cohort, keep_doubtful=args.keep_doubtful)
            study_key = None if args.study_key.lower() == "none" else args.study_key
            model = _model(cohort, args.recipe, study_key=study_key, **{key: getattr(args, key) for key in _SETUP})
            _check_size(model, args)
        _fit(model, args, results, with_cohort=not in_place, net=net, notes=[f"The cohort is {args.cohort.name}."])
    return args.out / "report.html"


def reproduce(args: Namespace) -> Path:
    """Run the paper."""
    hub = "a mirror of UCSC Xena" if os.environ.get("METGEN_XENA_MIRROR") else "UCSC Xena"
    source = f"the folder {args.data.resolve().name}" if args.data else hub
    notes = [f"The data were read from {source}."]
    # Xena's files have none of the results' names, but may be links to them
    inputs = [] if args.data is None else [path for path in args.data.glob("*") if path.name not in _RESULTS]
    with _results(args, inputs) as results:
        with checking():
            net = _gene_sets(args.gene_sets)
            logger.info("Reading TCGA and MET500 from %s", source)
            cohort = mg.datasets.tcga_met500(all_metastases=True, folder=args.data)
            mg.pp.select_genes(cohort)
            model = _model(cohort, "paper")
            _check_size(model, args)
        if not args.gene_sets:
            try:
                net = _gene_sets(["hallmark", "kegg"])
            except (OSError, ValueError) as error:
                notes.append(f"Pathways are Hallmark's alone, without the paper's KEGG sets. {message(error)}")
                logger.warning("%s Pass the file with --gene-sets.", notes[-1])
        _fit(model, args, results, net=net, notes=notes, paper=True)
    return args.out / "report.html"


def _results(args: Namespace, inputs: Sequence[Path], *, with_cohort: bool = True) -> AbstractContextManager[Path]:
    """Stage the results, file by file: the model's folder may also hold the user's own."""
    names = [*FILES, GENERATED, *FOR_R, *(f"{MODEL}/{name}" for name in saved_files(args.out / MODEL))]
    if with_cohort:
        names.append(COHORT)
    gene_sets = [Path(name) for name in args.gene_sets or [] if name not in _NAMED_SETS]
    return staged(args.out, names, overwrite=args.overwrite, inputs=[*inputs, *gene_sets], option="--overwrite")


def _gene_sets(names: Sequence[str] | None) -> pd.DataFrame:
    names = names or ["hallmark"]
    nets = [getattr(mg.datasets, name)() if name in _NAMED_SETS else mg.io.read_gmt(name) for name in names]
    return pd.concat(nets, ignore_index=True)


def _model(cohort: AnnData, recipe: Any, **setup: Any) -> "mg.MetGen":
    mg.MetGen.setup_anndata(cohort, **setup)
    return mg.MetGen(cohort, recipe=recipe)


def _check_size(model: "mg.MetGen", args: Namespace) -> None:
    """Refuse, before training, results that memory or the disk cannot hold."""
    n_generated = args.n_samples * int((model.subtypes["status"] == "learned").sum())
    n_genes = len(model.get_var_names())
    try:
        check_room(n_generated, n_genes, None)
    except ValueError as error:
        raise ValueError(
            f"--n-samples {args.n_samples} for {args.out} does not fit in memory. Ask for fewer."
        ) from error
    weights = sum(tensor.nbytes for tensor in model.module.state_dict().values())
    size = h5ad_size(model.cohort.adata) + weights + 4 * n_generated * n_genes
    require_disk(args.out, size, "the cohort, the model and its samples")


def _fit(model: "mg.MetGen", args: Namespace, results: Path, *, with_cohort: bool = True, **report: Any) -> None:
    """Train, generate, and write all results."""
    matplotlib.use("Agg")
    train: dict[str, Any] = (
        {"max_epochs": args.epochs, "vae_kwargs": {"max_epochs": args.epochs}} if args.epochs else {}
    )
    refits = {"train_kwargs": train, "n_jobs": args.jobs, "progress": True}
    with reporting(model, results, args.folds, refits, rng=args.seed) as write_report:
        cohort = model.cohort.adata
        if with_cohort:
            write_h5ad(cohort, results / COHORT)
        logger.info("Training on %d samples of %d genes", *cohort.shape)
        model.train(**train, rng=args.seed)
        model.save(results / MODEL)
        write_report(_generate(model, args, results), **report)


def _generate(model: "mg.MetGen", args: Namespace, results: Path) -> AnnData:
    logger.info("Generating %d samples of each subtype", args.n_samples)
    generated = model.generate(args.n_samples, rng=args.seed)
    assert isinstance(generated, AnnData)
    generated.uns["metgen"] |= {"seed": args.seed, "n_samples": args.n_samples}
    write_h5ad(generated, results / GENERATED)
    if args.csv:
        mg.report.write_samples(generated, results / FOR_R[0])
    return generated
