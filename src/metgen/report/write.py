"""The report, from a trained model to its files."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from platform import python_version
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from anndata import AnnData

from metgen._files import staged
from metgen._threads import one_thread
from metgen._utils import RNGLike, require_trained, require_whole
from metgen.datasets import hallmark
from metgen.datasets.provenance import is_simulated
from metgen.model import MetGen
from metgen.model.recipes import pick_recipe

from ._checks import holding_out_patients
from ._paper import PaperSections
from ._sections import Sections
from .page import FILES, Page

logger = logging.getLogger(__name__)

_PACKAGES = ("metgen", "scvi-tools", "torch", "anndata", "scanpy", "decoupler", "scikit-learn", "numpy", "pandas")


def write_report(
    model: MetGen,
    generated: AnnData,
    folder: str | PathLike[str],
    *,
    n_folds: int = 5,
    train_kwargs: Mapping[str, Any] | None = None,
    net: pd.DataFrame | None = None,
    paper: bool = False,
    notes: Sequence[str] = (),
    n_jobs: int | None = None,
    progress: bool = True,
    overwrite: bool = False,
    rng: RNGLike = 0,
) -> Path:
    """Write one self-contained page on what changes in a cohort's metastases and how far to trust it.

    Its tables are also written as CSV. A section that the cohort does not allow says why.
    The files are written all or not at all.

    Parameters
    ----------
    model
        A trained model with its cohort. A cohort with `uns["simulated"]` is called simulated throughout.
    generated
        Its samples.
    folder
        Where to write. Other files there are left alone.
    n_folds
        Of :func:`~metgen.tl.cross_validate`, which refits the model as often; 0 for none.
    train_kwargs
        Passed to :meth:`~metgen.MetGen.train` in the refits. Give those that trained `model`.
    net
        Gene sets as a decoupler net. Hallmark by default.
    paper
        Add the paper's figures 2 to 5 and its five AUCs, for a model of :func:`~metgen.datasets.tcga_met500`.
    notes
        Sentences for the top of the page.
    n_jobs, progress
        As for :func:`~metgen.tl.cross_validate`.
    overwrite
        Replace an earlier report.
    rng
        Seed or generator. The page states the seed.

    Returns
    -------
    The path of `report.html`.
    """
    require_trained(model)
    refits = {"train_kwargs": train_kwargs, "n_jobs": n_jobs, "progress": progress}
    with reporting(model, Path(folder), n_folds, refits, overwrite=overwrite, rng=rng) as write:
        write(generated, net=net, paper=paper, notes=notes)
    return Path(folder, "report.html")


@contextmanager
def reporting(
    model: MetGen, folder: Path, n_folds: int, refits: dict[str, Any], *, overwrite: bool = False, rng: RNGLike
) -> Iterator[Callable[..., None]]:
    """Begin :func:`write_report`, and give a function that ends it. The model may train meanwhile, as its folds do."""
    if n_folds:
        require_whole(2, n_folds=n_folds)
    seed = int(rng if isinstance(rng, int | np.integer) else np.random.default_rng(rng).integers(2**32))
    with staged(folder, FILES, overwrite=overwrite) as scratch, plt.ioff():
        page = Page(scratch, is_simulated(model.adata))
        with holding_out_patients(page, model, n_folds, refits, seed) as held_out:

            def write(
                generated: AnnData, *, net: pd.DataFrame | None, paper: bool = False, notes: Sequence[str] = ()
            ) -> None:
                kind = PaperSections if paper else Sections
                net = hallmark() if net is None else net
                _render(kind(page, model, generated, net, n_folds, refits, seed, held_out), paper=paper, notes=notes)

            yield write


@one_thread()
def _render(sections: Sections, *, paper: bool, notes: Sequence[str]) -> None:
    content = {"counts": sections.counts}
    for title, make in sections.steps().items():
        logger.info("Report: %s", title)
        content[make.__name__] = make()

    model = sections.model
    train_kwargs = sections.refits["train_kwargs"]
    settings = {
        "Seed": str(sections.seed),
        "Recipe": model.recipe,
        "Training options": str(dict(train_kwargs)) if train_kwargs else "the recipe's",
        "Device": str(model.device),
        "Python": python_version(),
    } | {name: version(name) for name in _PACKAGES}
    collapses = pick_recipe(model.recipe).collapses
    logger.info("Report: the page")
    sections.page.render(paper=paper, notes=notes, collapses=collapses, settings=settings, **content)
