"""Refitting a model with patients held out, in parallel."""

import logging
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Self

import joblib
import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from tqdm.auto import tqdm

from metgen import pp
from metgen._cohort import Cohort, Keys
from metgen._threads import one_thread
from metgen._utils import listing
from metgen.model import MetGen
from metgen.model.recipes import pick_recipe

from ._forks import can_fork, forked

Options = Mapping[str, Any] | None
_MANY_FITS = 10  # fewer fits of the default recipe end before new processes repay their imports
_PROCESS = threading.Lock()
_SMALL_COHORT = 2**19  # bytes; its few fits stay in this process
_SPARE_MEMORY = 2**30  # bytes, for the training sets that forked workers hold at once


class Experiment:
    """A cohort under the standard names, and the settings to refit a model on part of it."""

    def __init__(self, model: MetGen, train_kwargs: Options, select_genes: Options = None) -> None:
        cohort = model.cohort
        used = np.flatnonzero(cohort.used)
        x = cohort.read(used if len(cohort.left_out) else None)  # without a copy where it can
        self.cohort = AnnData(x, cohort.labels.iloc[used].copy(), pd.DataFrame(index=cohort.genes))
        self.subtypes = model.subtypes.query("status == 'learned'")
        self.batches = list(model.batches.index)
        self.model_kwargs = model.init_params_["non_kwargs"] | model.init_params_["kwargs"]["module_kwargs"]
        self.model_kwargs.pop("registry", None)
        self.train_kwargs = {"enable_progress_bar": False, **(train_kwargs or {})}
        self.train_kwargs.pop("rng", None)  # each fold has its own
        self.select_genes = select_genes
        self.setup = {
            "batch_key": "batch" if self.batches else None,
            "study_key": cohort.keys.study and "study",
            "keep_doubtful": True,  # the whole cohort has been checked
        }

    @classmethod
    def of(cls, adata: AnnData, recipe: str, setup: Options, model: Options, train: Options, genes: Options) -> Self:
        """Check a cohort as a model would, and leave it as it is."""
        adata = adata.to_memory()
        uns = {key: adata.uns[key] for key in ("log1p", "merged_cancer_types") if key in adata.uns}
        layers = {name: values for name, values in adata.layers.items() if name is not None}
        twin = AnnData(adata.X, adata.obs.copy(), adata.var.copy(), uns, layers=layers)
        with _registered(twin, setup or {}, {"recipe": recipe, **(model or {})}) as untrained:
            return cls(untrained, train, genes)

    @property
    def learned(self) -> NDArray[np.bool_]:
        """Marks the metastases of the subtypes that the whole cohort can teach."""
        return self.cohort.obs["subtype"].isin(self.subtypes.index).to_numpy()

    def folds(self, rows: NDArray[np.bool_], n_folds: int, rng: np.random.Generator) -> list[NDArray[np.bool_]]:
        """Divide the patients of `rows`. Each fold marks every sample of its patients, in any role."""
        obs = self.cohort.obs
        kind = obs["subtype"].fillna(obs["role"] + obs["cancer_type"].fillna(obs["tissue"]).fillna(""))
        parts = deal(obs["patient"].to_numpy()[rows], kind.to_numpy()[rows], n_folds, rng)
        return [obs["patient"].isin(part).to_numpy() for part in parts]

    @contextmanager
    def fit(self, rows: NDArray[np.bool_], rng: np.random.Generator) -> Iterator[tuple[MetGen | None, AnnData]]:
        """A model that saw only `rows`, or None if they teach no subtype, and the whole cohort on its genes."""
        cohort = self.cohort
        train = AnnData(cohort.X[rows], cohort.obs[rows].copy(), cohort.var.copy())  # a view's copy() takes two
        try:
            pick_recipe(self.model_kwargs["recipe"]).design(Cohort(train, Keys()))
        except ValueError:
            yield None, cohort
            return
        if self.select_genes is not None:
            pp.select_genes(train, **self.select_genes)
            cohort = cohort[:, train.var_names].copy()
        with _registered(train, self.setup, self.model_kwargs) as model:
            model.train(**self.train_kwargs, rng=rng)
            yield model, cohort

    def studies(self) -> list[NDArray[np.bool_]]:
        """Make a fold of each study that has metastases to judge. It marks every sample of the study's patients."""
        obs = self.cohort.obs
        names = obs["study"][self.learned].dropna().unique()
        if len(names) < 2:
            raise ValueError(
                f"Holding out a study needs metastases from two, and these have {listing(names) or 'none'}. "
                "Hold out patients instead."
            )
        return [obs["patient"].isin(obs["patient"][obs["study"] == name]).to_numpy() for name in sorted(names)]

    def comparable(self, obs: pd.DataFrame) -> NDArray[np.bool_]:
        """Leaves out a metastasis's libraries in rarer batches, since a model generates in the commonest."""
        rank = pd.Series(pd.Index(self.batches, dtype=object).get_indexer(obs["batch"]))
        best = rank.groupby([obs["patient"].to_numpy(), obs["subtype"].to_numpy()]).transform("min")
        return ~(rank > best).to_numpy()

    @contextmanager
    def running(
        self, task: Callable, jobs: Sequence[tuple], n_jobs: int | None, progress: bool
    ) -> Iterator[Callable[[], list]]:
        """Give a function that returns `task(self, *job)` for each job. Forked workers start on them meanwhile."""
        calls = [partial(_alone, task, self, *job) for job in jobs]
        is_chosen = n_jobs is not None or joblib.effective_n_jobs(None) > 1
        is_long = len(jobs) >= _MANY_FITS or pick_recipe(self.model_kwargs["recipe"]).slow
        is_large = self.cohort.X.nbytes > _SMALL_COHORT
        n_forks = self._n_forks(len(jobs)) if not is_chosen and not is_long and is_large else 0
        if not is_chosen and is_long:
            n_jobs = min(len(jobs), joblib.cpu_count())

        with ExitStack() as stack:
            if n_forks > 1:
                stack.enter_context(one_thread())  # the workers need the other cores
                results = stack.enter_context(forked(calls, n_forks))
            else:
                results = _through_joblib(calls, n_jobs)
            yield lambda: list(tqdm(results, "Fitting", len(jobs), unit="fold", disable=not progress))

    def run(self, task: Callable, jobs: Sequence[tuple], n_jobs: int | None, progress: bool) -> list:
        """Call `task(self, *job)` for each job."""
        with self.running(task, jobs, n_jobs, progress) as results:
            return results()

    def _n_forks(self, n_fits: int) -> int:
        """Count the workers that the cores and the memory allow."""
        n_cores = joblib.cpu_count()
        if n_cores == 1 or not can_fork():
            return 0
        n_rounds = max(n_fits // n_cores, 1)  # some workers more than cores, rather than a last round that idles them
        return min(math.ceil(n_fits / n_rounds), _SPARE_MEMORY // self.cohort.X.nbytes)


def deal(units: NDArray, kinds: NDArray, n_folds: int, rng: np.random.Generator) -> list[NDArray]:
    """Deal units to at most `n_folds` folds like cards, kind by kind; a unit of several kinds goes with its rarest.

    Unlike scikit-learn's stratified splitters, this takes kinds that are all smaller than the number of folds.
    """
    cards = pd.DataFrame({"unit": units, "kind": kinds}).drop_duplicates().sample(frac=1, random_state=rng)
    cards["size"] = cards.groupby("kind")["unit"].transform("size")
    order = cards.sort_values(["size", "kind"])["unit"].unique()
    return [order[i::n_folds] for i in range(min(n_folds, len(order)))]


@contextmanager
def _registered(adata: AnnData, setup: Mapping[str, Any], options: Mapping[str, Any]) -> Iterator[MetGen]:
    MetGen.setup_anndata(adata, **setup)
    model = MetGen(adata, **options)
    try:
        yield model
    finally:
        model.deregister_manager(adata)


def _through_joblib(calls: Sequence[partial], n_jobs: int | None) -> Iterator:
    yield from joblib.Parallel(n_jobs, return_as="generator")(joblib.delayed(call.func)(*call.args) for call in calls)


def _alone(task: Callable, *arguments: Any) -> Any:
    """Run on one thread, since rounding depends on their number. The lock guards process-wide settings."""
    logger = logging.getLogger(MetGen.__module__)  # it has already said which metastases train MetVAE only
    with _PROCESS, one_thread():
        level = logger.level
        try:
            logger.setLevel(logging.ERROR)
            return task(*arguments)
        finally:
            logger.setLevel(level)
