"""MetGen as a scvi-tools model."""

import logging
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from numpy.typing import ArrayLike, NDArray

from metgen._cohort import Cohort, Design, gene_columns, sample_kinds, subtypes
from metgen._doubts import Keep
from metgen._threads import one_thread
from metgen._utils import Names, RNGLike, listed, listing, new_seed
from metgen.model._base import BaseMetModel
from metgen.model._fingerprint import label_digest
from metgen.model._format import pack_frame
from metgen.model._metvae import MetVAE
from metgen.model._query import unscaling
from metgen.model.generate import (
    Job,
    Pairs,
    Request,
    choose_subtypes,
    choose_tissues,
    cohort_side,
    deliver,
    describe,
    label_query,
    pair_cohort,
    pair_query,
    read_sources,
)
from metgen.model.recipes import TrainingData, pick_recipe
from metgen.module import GeneratorModule, MetVAEModule, Mute, MuteIn
from metgen.train import resolve_device

logger = logging.getLogger(__name__)

_SHARED_BY_STAGES = ("enable_progress_bar", "simple_progress_bar", "precision", "deterministic")


class MetGen(BaseMetModel):
    """Generates a metastasis's expression from a primary tumour and a normal tissue.

    Parameters
    ----------
    adata
        The cohort, registered with :meth:`setup_anndata`.
    registry
        Of a saved model; :meth:`load` passes it.
    recipe
        `"default"` gives samples as varied as real patients. `"paper"` is the method as published, whose samples
        collapse to their subtype's centre.
    n_latent
        Components of a MetVAE code.
    vae_kwargs
        `n_hidden` and, in the paper's recipe, `likelihood`; see :class:`MetVAE`.
    **module_kwargs
        `margin` and `dropout_rate` and, in the paper's recipe, `squared_hinge` and `penalty`;
        see :class:`~metgen.module.AnchoredModule` and :class:`~metgen.module.MetGenModule`.

    Examples
    --------
    >>> mg.MetGen.setup_anndata(adata)
    >>> model = mg.MetGen(adata)
    >>> model.train(rng=0)
    >>> generated = model.generate(100, rng=0)
    """

    _designed_for: str | None = None  # a digest of the labels that the design was made from

    def __init__(
        self,
        adata: AnnData | None = None,
        registry: dict | None = None,
        *,
        recipe: Literal["default", "paper"] = "default",
        n_latent: int = 100,
        vae_kwargs: dict[str, Any] | None = None,
        **module_kwargs: Any,
    ) -> None:
        self._recipe = pick_recipe(recipe)
        super().__init__(adata, registry)
        self.init_params_ = self._get_init_params(locals())
        if adata is not None:
            self.registry_["design"] = vars(self._recipe.design(Cohort(adata, self._keys, left_out=self._left_out)))
            self._designed_for = label_digest(self.cohort)
        self._given_vae: dict[str, torch.Tensor] | None = None
        self._model_summary_string = (
            f"MetGen ({recipe} recipe) of {len(self._var)} genes and {len(self._design.learned)} subtypes"
        )
        self._build()
        if adata is not None and self._design.left_out:
            found = (f"{name} ({reason})" for name, (*_, reason) in self._design.left_out.items())
            logger.warning("These metastases train MetVAE only (see model.subtypes): %s.", listing(found, 10))

    @property
    def _design(self) -> Design:
        return Design(**self.registry_["design"])

    @property
    def _follows_studies(self) -> bool:
        return self._recipe.follows_studies and self._keys.study is not None

    def _as_cohort(self, adata: AnnData) -> Cohort:
        return replace(super()._as_cohort(adata), design=self._design)

    @property
    def recipe(self) -> str:
        """`"default"` or `"paper"`."""
        return self.init_params_["non_kwargs"]["recipe"]

    @property
    def subtypes(self) -> pd.DataFrame:
        """Each subtype's `cancer_type`, `tissue`, real `n_patients` and `status`.

        Its `change` from the primaries is `"measured"` within a study, `"borrowed"` from the subtypes where it is,
        or `"unknown"` and taken as zero. `study` is the one that its generated samples resemble, and `has_normals` says
        whether its host can be told from its tumour.
        After training, only the patients who trained the model count.
        The status is `"learned"`, `"extrapolated"`, or `"MetVAE only: "` and the reason.
        """
        return self._design.table()

    @property
    def batches(self) -> pd.Series:
        """For each batch, whether it is the `"reference"`, `"estimated"` against that, or `"confounded"`."""
        names = self._design.batches
        confounded = self._design.confounded_batches
        status = ["reference", *("confounded" if name in confounded else "estimated" for name in names[1:])]
        return pd.Series(status[: len(names)], index=names, dtype=object, name="status")

    @property
    def _vae(self) -> MetVAEModule:
        return self.module.vae

    def _make_module(self) -> GeneratorModule:
        parameters = self.init_params_["non_kwargs"]
        vae_kwargs = {"n_latent": parameters["n_latent"], **(parameters["vae_kwargs"] or {})}
        module_kwargs = self.init_params_["kwargs"]["module_kwargs"]
        return self._recipe.make_module(self._var.index, self._design, vae_kwargs, module_kwargs)

    @classmethod
    def setup_anndata(
        cls,
        adata: AnnData,
        *,
        layer: str | None = None,
        role_key: str = "role",
        cancer_key: str = "cancer_type",
        tissue_key: str = "tissue",
        patient_key: str | None = "patient",
        study_key: str | None = "study",
        batch_key: str | None = None,
        mask_var: str | None = None,
        keep_doubtful: Keep = False,
        **kwargs: Any,
    ) -> None:
        """Check and register a cohort.

        Parameters
        ----------
        adata
            log2(x + 1) of TPM or FPKM: dense, sparse, backed or a view. A logarithm that scanpy recorded is converted.
            Writes `uns["doubtful_samples"]`, `uns["_scvi_uuid"]`, `uns["_scvi_manager_uuid"]` and, unless it exists,
            `obs["subtype"]`.
        layer
            Holds the expression, if `X` does not.
        role_key
            Column of `obs`: `"primary"`, `"normal"` or `"metastasis"`.
        cancer_key
            Column of `obs`: the cancer type of primaries and metastases.
        tissue_key
            Column of `obs`: a normal's organ, a metastasis's site and, if known, a primary's organ.
        patient_key
            Column of `obs`; by default also one such as `Patient ID` or `donor`.
            Without it, each sample is its own patient.
        study_key
            Column of `obs`, used if it exists. Changes are estimated within studies; `None` ignores them.
        batch_key
            Column of `obs`: the metastases' technical batch, such as poly-A or capture.
        mask_var
            Boolean column of `var` that marks the genes to model; by default all.
        keep_doubtful
            Samples that :func:`~metgen.pp.check_samples` would leave out and that are to be kept: their names, or
            `True` to skip the checks.
        **kwargs
            Passed to :meth:`scvi.data.AnnDataManager.register_fields`.
        """
        cohort = cls._register(adata, cls._get_setup_method_args(**locals()), **kwargs)
        if "subtype" not in adata.obs:
            adata.obs["subtype"] = subtypes(cohort.labels)

    @classmethod
    def _check_labels(cls, cohort: Cohort) -> None:
        pick_recipe("default").design(cohort)  # the recipe is not chosen yet, and this one asks the least

    @classmethod
    def from_metvae(cls, vae: MetVAE, adata: AnnData, **module_kwargs: Any) -> Self:
        """Make a model of the paper's recipe on a frozen copy of a trained MetVAE.

        Parameters
        ----------
        vae
            The trained MetVAE. The model takes its genes.
        adata
            The cohort. If it is not registered, it is registered with the VAE's layer and patient column.
        **module_kwargs
            As for :class:`MetGen`.
        """
        vae._check_if_trained()
        gene_columns(adata, pd.Index(vae.get_var_names()))  # refuses a cohort that lacks its genes
        manager = cls._setup_adata_manager_store.get(adata.uns.get("_scvi_uuid"))
        if manager is None or manager.adata is not adata:
            cls.setup_anndata(adata, layer=vae._setup["layer"], patient_key=vae._setup["patient_key"])
        vae_kwargs = dict(vae.init_params_["non_kwargs"])
        model = cls(adata, recipe="paper", n_latent=vae_kwargs.pop("n_latent"), vae_kwargs=vae_kwargs, **module_kwargs)
        model._var = adata.var.loc[vae.get_var_names()].rename_axis(adata.var_names.name)
        model.registry_["var"] = pack_frame(model._var)
        model._given_vae = {name: value.cpu().clone() for name, value in vae.module.state_dict().items()}
        model._build()
        return model

    def train(
        self,
        max_epochs: int | None = None,
        *,
        accelerator: str = "auto",
        devices: int | list[int] | str = "auto",
        train_size: float | None = None,
        validation_size: float | None = None,
        batch_size: int | None = None,
        early_stopping: bool = True,
        datasplitter_kwargs: dict[str, Any] | None = None,
        plan_kwargs: dict[str, Any] | None = None,
        vae_kwargs: dict[str, Any] | None = None,
        rng: RNGLike = None,
        **trainer_kwargs: Any,
    ) -> None:
        """Train MetVAE, unless the model has a trained one, and then the generator, validating on held-out patients.

        In :attr:`history`, MetVAE's curves begin with `metvae_`. A call that fails leaves the model as it was.

        Parameters
        ----------
        max_epochs
            Of the generator; by default 10, or 400 in the paper's recipe.
        accelerator, devices
            `"cpu"`, `"gpu"` or `"auto"`, and one device.
        train_size, validation_size
            Shares of the patients; by default 0.9 and the rest. Each subtype keeps two for training, or all it has.
        batch_size
            Source pairs in a step; by default 4 a subtype and about 48 at most, or 32 in the paper's recipe.
        early_stopping
            Stop when validation no longer improves, and restore the best weights.
        datasplitter_kwargs
            `external_indexing`: your own training, validation and test rows, which must share no patient.
        plan_kwargs
            Passed to the generator's :class:`metgen.train.TrainingPlan`, such as `lr`.
        vae_kwargs
            For MetVAE's stage: `max_epochs`, `batch_size`, `plan_kwargs` and trainer arguments.
        rng
            Seed or generator; by default `scvi.settings.seed`.
        **trainer_kwargs
            Passed to the generator's :class:`scvi.train.Trainer`.
        """
        cohort, x = self._training_data()
        if not self.is_trained_ and label_digest(cohort) != self._designed_for:
            raise ValueError(
                "The cohort's samples or labels have changed since the model was made. "
                "Call setup_anndata again, and make a new model."
            )
        samples = cohort.encoded
        kinds = sample_kinds(samples)
        threads = nullcontext() if self._recipe.slow else one_thread()
        with self._training(accelerator, devices, rng), threads:
            sizes = {"train_size": train_size, "validation_size": validation_size, **(datasplitter_kwargs or {})}
            split = self._split(cohort, kinds, **sizes)
            train = samples.iloc[split.train]
            self._design.check_training_set(train)
            data = TrainingData(torch.from_numpy(x), train, samples.iloc[split.validation], self._design)
            recipe = self._recipe(self.module, data)

            if not self.is_trained_:
                if self._given_vae is None:
                    options = {key: trainer_kwargs[key] for key in _SHARED_BY_STAGES if key in trainer_kwargs}
                    options |= {"early_stopping": early_stopping, "history_prefix": "metvae_", **(vae_kwargs or {})}
                    self._run(recipe.vae_stage(options.pop("batch_size", None)), **options)
                else:
                    self._vae.load_state_dict(self._given_vae)
                recipe.initialize()
            options = {"max_epochs": max_epochs, "plan_kwargs": plan_kwargs, "early_stopping": early_stopping}
            self._run(recipe.generator_stage(batch_size), **options, **trainer_kwargs)
            self.registry_ = self.registry_ | {"design": vars(recipe.finish())}
            self._remember(cohort, x, kinds, split)
        self._given_vae = None

    def generate(
        self,
        n_samples: int = 200,
        *,
        cancer_type: Names = None,
        tissue: Names = None,
        match_on: Names = None,
        purity: ArrayLike | None = None,
        study: str | None = None,
        batch: str | None = None,
        mute: Mute | None = None,
        mute_in: MuteIn = "both",
        mask: ArrayLike | None = None,
        out: str | Path | None = None,
        overwrite: bool = False,
        chunk_size: int = 2048,
        n_jobs: int | None = None,
        accelerator: str | None = None,
        rng: RNGLike = None,
    ) -> AnnData | Path:
        """Generate metastases from the registered cohort's primaries and normals.

        Calls with the same `rng` share their sources and noise, whatever they mute or mask.

        Parameters
        ----------
        n_samples
            Of each subtype.
        cancer_type, tissue
            One name or several. With both, every combination, seen or not; else the seen subtypes that fit.
        match_on
            Columns of `obs` on which a primary and its normal must agree, such as sex or patient.
            Primaries that no normal agrees with are not drawn.
        purity
            The tumour's share, above 0 and at most 1: one value, or one for each sample.
            By default like the site's real metastases'. Default recipe only, at a site with normals.
        study
            The study whose samples to resemble; by default the one with most of a subtype's real metastases.
        batch
            The batch to generate in; by default the commonest.
        mute
            Leave out the `"cancer"` or the `"tissue"` or, in the default recipe, the `"anchor"` or the `"correction"`.
        mute_in
            Default recipe: keep the muted cancer or tissue from the `"anchor"` or the `"correction"` alone.
        mask
            Components of the code to set to zero, as numbers or a boolean mask.
        out
            An `.h5ad` or `.zarr` path to stream to, for more samples than memory holds.
        overwrite
            Replace `out` if it exists.
        chunk_size, n_jobs
            Samples in a chunk, and joblib's workers. Neither changes the result.
        accelerator
            Move the model to the `"cpu"` or the `"gpu"` first.
        rng
            Seed or generator.

        Returns
        -------
        The path `out` if given, else a new AnnData. Either has the training `var`, and

        `X`, `uns["log1p"]`
            log2(x + 1), on the scale of the subtype's real metastases.
        `obsm["X_metvae"]`
            The codes.
        `obs["role"]`, `obs["cancer_type"]`, `obs["tissue"]`, `obs["subtype"]`
            `"generated"`, and what was generated.
        `obs["patient"]`, `obs["primary_sample"]`, `obs["normal_sample"]`
            The primary's patient, and both sources. A site without normals has no normal and no purity.
        `obs["n_patients"]`, `obs["extrapolated"]`
            The real patients that support the subtype, and whether there are none.
        `obs["purity"]`, `obs["study"]`, `obs["batch"]`, `obs["intervention"]`
            The first three in the default recipe; what was muted or masked.
        `uns["metgen"]`
            The `missing_genes` that a source lacked, and whether the training cohort was `simulated`.
        `uns["scale"]` or `uns["unit"]`
            The unit, where the cohort records one.

        Examples
        --------
        >>> generated = model.generate(50, cancer_type="BRCA", tissue=["liver", "lung"], rng=0)
        """
        self._check_if_trained()
        cohort = self.cohort
        request = Request(
            n_samples, purity, batch, mute, mute_in, mask, out, overwrite, chunk_size, n_jobs, accelerator, study
        )
        rng = np.random.default_rng(rng)
        chosen = choose_subtypes(self._design, listed(cancer_type), listed(tissue))
        request.check_room(len(chosen), len(self._var) + self._vae.n_latent)
        pairs = pair_cohort(cohort, self._design, chosen, n_samples, listed(match_on), rng)
        return self._make(pairs, request, rng)

    def predict(
        self,
        primary: AnnData,
        normal: AnnData | None = None,
        *,
        n_samples: int = 1,
        cancer_type: str | None = None,
        tissue: Names = None,
        pool: AnnData | None = None,
        match_on: Names = None,
        rng: RNGLike = None,
        **options: Any,
    ) -> AnnData | Path:
        """Generate metastases of given primaries, also of patients that the model never saw.

        In the default recipe, they may be of any study or platform, and **the result is on their own scale**: a
        prediction minus its primary is the predicted change. A `study` in `obs` that the model knows keeps its
        effect; that of any other is estimated from its primaries, so pass them together. Genes are matched by name,
        and 50 are enough. Those that are absent, or padded with zeros, are drawn with their full uncertainty.
        The paper's recipe needs the cohort's scale and 98% of its genes.

        Parameters
        ----------
        primary
            The primaries.
        normal
            Row i of `primary` spreads to row i of these. Without them, or with `match_on`, normals are drawn.
        n_samples
            For each primary, and each tissue that is drawn.
        cancer_type
            Of primaries that carry no such label.
        tissue
            The sites, or the tissue of normals that carry no such label.
        pool
            The normals to draw from; by default `normal`, or else the registered cohort's, or else their mean.
        match_on
            Columns of `obs` on which a primary and its drawn normal must agree, such as sex or patient.
        rng
            Seed or generator.
        **options
            `purity` (also one for each primary), `batch`, `mute`, `mute_in`, `mask`, `out`, `overwrite`, `chunk_size`,
            `n_jobs` and `accelerator`, as for :meth:`generate`. With `study`, the result is on that study's scale.

        Returns
        -------
        As :meth:`generate`, in the order of `primary`, tissue by tissue.

        Examples
        --------
        >>> primary = adata[adata.obs["role"] == "primary"][:10]
        >>> predicted = model.predict(primary, tissue="liver", n_samples=20, rng=0)
        """
        self._check_if_trained()
        request = Request(n_samples, **options)
        rng = np.random.default_rng(rng)
        design = self._design
        if normal is not None and pool is not None:
            raise ValueError("Pass either normal, to pair row by row, or pool, to draw from.")
        if normal is None and pool is None and tissue is None:
            raise ValueError(f"Pass normal, or tissue= one of {listing(design.tissues, 50)}.")
        primaries = label_query(primary, self._keys, design, "primary", listed(cancer_type), strict=True)
        offered = pool if normal is None else normal
        normals = None
        if offered is not None:
            normals = label_query(offered, self._keys, design, "normal", listed(tissue), strict=normal is not None)
        elif self.adata is not None or match_on is not None:
            normals = cohort_side(self.cohort)

        row_by_row = normal is not None and match_on is None
        tissues = None if row_by_row else choose_tissues(design, listed(tissue), normals)
        n_tissues = 1 if tissues is None else len(tissues)
        request.check_room(primary.n_obs * n_tissues, len(self._var) + self._vae.n_latent)
        pairs = pair_query(primaries, normals, design, tissues, n_samples, listed(match_on), rng)
        return self._make(pairs, request.for_primaries(primary.n_obs, pairs.primary.rows), rng)

    def read_query(self, adata: AnnData) -> pd.DataFrame:
        """Put samples on the model's genes, so that they can be compared with what :meth:`predict` makes of them.

        Parameters
        ----------
        adata
            The samples, with any gene ids that `predict` takes.

        Returns
        -------
        log2(x + 1) in the samples' own unit, as samples × the model's genes. A gene that they lack is NaN.
        """
        self._check_if_trained()
        assert self._reference is not None
        query = self._reference.prepare(adata, any_unit=self._follows_studies)
        x, missing = self._reference.read(query, self._layer_of(query), self._var.index, None)
        if query is not adata:
            x = np.log2((np.exp2(x) - 1) * unscaling(query, self._var.index, np.arange(len(x))) + 1)
        return pd.DataFrame(np.where(missing, np.float32("nan"), x), adata.obs_names, self._var.index)

    def _make(self, pairs: Pairs, request: Request, rng: np.random.Generator) -> AnnData | Path:
        """Generate a sample from each pair."""
        assert self._reference is not None
        intervention = request.intervention(self._recipe.mutes, self._recipe.mute_parts, self._vae.n_latent)
        if request.accelerator is not None:
            self.to_device(resolve_device(request.accelerator))
        sources = read_sources(
            pairs,
            self._reference,
            self._setup["layer"],
            self._var.index,
            follows_studies=self._follows_studies,
            trained_on=self._trained_on,
        )
        n_threads = torch.get_num_threads()
        with one_thread():
            with torch.inference_mode():
                inputs = self._recipe.inputs(self.module, self._design, pairs, sources, request, intervention, rng)
            job = Job(self.module, inputs, intervention, new_seed(rng), n_threads)
            frame = describe(job, pairs, self._design, self._var, self._reference)
            return deliver(frame, job, request, pairs)

    @torch.inference_mode()
    def get_latent_representation(
        self, adata: AnnData | None = None, indices: ArrayLike | None = None, *, batch_size: int | None = None
    ) -> NDArray[np.float32]:
        """Encode samples with MetVAE.

        Parameters
        ----------
        adata, indices
            The samples, which need no labels; by default the whole cohort.
        batch_size
            Samples to encode at once.

        Returns
        -------
        The mean codes, for `obsm["X_metvae"]`.
        """
        return torch.cat([self._vae.encode(x).cpu() for x in self._batches(adata, indices, batch_size)]).numpy()

    @torch.inference_mode()
    def get_source_representation(
        self, adata: AnnData | None = None, indices: ArrayLike | None = None, *, batch_size: int | None = None
    ) -> NDArray[np.float32]:
        """Encode samples with the shared encoder: a primary's cancer code, a normal's tissue code.

        Parameters
        ----------
        adata, indices
            The samples, which need no labels; by default the whole cohort.
        batch_size
            Samples to encode at once.

        Returns
        -------
        Samples × 512, for `obsm["X_metgen"]`.
        """
        return torch.cat(
            [self.module.encode_sources(x).cpu() for x in self._batches(adata, indices, batch_size)]
        ).numpy()
