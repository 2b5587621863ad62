"""MetGen as a scvi-tools model."""

import logging
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from numpy.typing import ArrayLike, NDArray

from metgen._labels import subtypes
from metgen._utils import RNGLike, listing
from metgen.model._cohort import Design, kinds, label_fields, read_labels
from metgen.model._default_recipe import DefaultRecipe
from metgen.model._generate import GenerationMixin
from metgen.model._metvae import MetVAE
from metgen.model._save import pack_frame
from metgen.model._sex import sex_linked
from metgen.model._stages import PaperRecipe
from metgen.module import Anchor, AnchoredModule, MetGenModule, MetVAEModule, SubspaceVAEModule

logger = logging.getLogger(__name__)

_RECIPES = {"default": DefaultRecipe, "paper": PaperRecipe}
_SHARED_BY_STAGES = ("enable_progress_bar", "simple_progress_bar", "precision", "deterministic")


class MetGen(GenerationMixin):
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
    """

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
        if recipe not in _RECIPES:
            raise ValueError(f"Unknown recipe {recipe!r}. Use one of {listing(_RECIPES)}.")
        super().__init__(adata, registry)
        self.init_params_ = self._get_init_params(locals())
        if adata is not None:
            setup = self._setup
            if recipe == "paper" and setup["batch_key"] is not None:
                logger.warning("The paper's recipe has no batches, so batch_key has no effect.")
                setup = setup | {"batch_key": None}
            self.registry_["design"] = vars(self._describe(adata, setup))
        self._design = Design(**self.registry_["design"])
        self.registry_["design"] = vars(self._design)
        self._given_vae: dict[str, torch.Tensor] | None = None
        self._model_summary_string = (
            f"MetGen ({recipe} recipe) of {len(self._var)} genes and {len(self._design.learned)} subtypes"
        )
        self._build()
        if adata is not None and self._design.left_out:
            found = (f"{name} ({entry[-1]})" for name, entry in self._design.left_out.items())
            logger.warning("These metastases train MetVAE only (see model.subtypes): %s.", listing(found, 10))

    @property
    def recipe(self) -> str:
        """`"default"` or `"paper"`."""
        return self.init_params_["non_kwargs"]["recipe"]

    @property
    def subtypes(self) -> pd.DataFrame:
        """Each subtype's `cancer_type`, `tissue`, real `n_patients` and `status`.

        The status is `"learned"`, `"extrapolated"`, or `"MetVAE only: "` and the reason.
        """
        return self._design.table()

    @property
    def batches(self) -> pd.Series:
        """For each batch, whether it is the `"reference"`, `"estimated"` against that, or `"confounded"`."""
        names, confounded = self._design.batches, self._design.confounded_batches
        status = ["reference", *("confounded" if name in confounded else "estimated" for name in names[1:])]
        return pd.Series(status[: len(names)], index=names, dtype=object, name="status")

    @property
    def _vae(self) -> MetVAEModule:
        return self.module.vae

    def _make_module(self) -> MetGenModule:
        parameters, n_genes = self.init_params_["non_kwargs"], len(self._var)
        vae_kwargs = {"n_latent": parameters["n_latent"], **(parameters["vae_kwargs"] or {})}
        options = self.init_params_["kwargs"]["module_kwargs"]
        if self.recipe == "paper":
            return MetGenModule(MetVAEModule(n_genes, **vae_kwargs), n_genes, **options)
        design = self._design
        anchor = Anchor(n_genes, len(design.cancer_types), len(design.tissues), max(len(design.batches), 1))
        return AnchoredModule(SubspaceVAEModule(n_genes, **vae_kwargs), anchor, sex_linked(self._var.index), **options)

    @staticmethod
    def _describe(adata: AnnData, setup: dict[str, Any]) -> Design:
        return Design.of(read_labels(adata.obs, setup), batched=setup["batch_key"] is not None)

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
        batch_key: str | None = None,
        mask_var: str | None = None,
        **kwargs: Any,
    ) -> None:
        """Check and register a cohort.

        Parameters
        ----------
        adata
            log2(x + 1) of TPM or FPKM: dense, sparse, backed or a view.
            Writes `uns["_scvi_uuid"]`, `uns["_scvi_manager_uuid"]` and, unless it exists, `obs["subtype"]`.
        layer
            Holds the expression, if `X` does not.
        role_key
            Column of `obs`: `"primary"`, `"normal"` or `"metastasis"`.
        cancer_key
            Column of `obs`: the cancer type of primaries and metastases.
        tissue_key
            Column of `obs`: a normal's organ, a metastasis's site and, if known, a primary's organ.
        patient_key
            Column of `obs`. Without it, each sample is its own patient.
        batch_key
            Column of `obs`: the metastases' technical batch, such as poly-A or capture.
        mask_var
            Boolean column of `var` that marks the genes to model; by default all.
        **kwargs
            Passed to :meth:`scvi.data.AnnDataManager.register_fields`.
        """
        arguments = cls._get_setup_method_args(**locals())
        label_fields(adata.obs, arguments["setup_args"])  # a missing column comes before what follows from it
        cls._describe(adata, arguments["setup_args"])
        cls._register(adata, arguments, **kwargs)
        if "subtype" not in adata.obs:
            adata.obs["subtype"] = subtypes(read_labels(adata.obs, arguments["setup_args"]))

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
        vae._read_cohort(adata[:1])  # refuses a cohort that lacks its genes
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
            Source pairs in a step; by default 8 a subtype, or 32 in the paper's recipe.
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
        cohort = self._cohort("Training")
        x, samples = self._read_cohort(cohort), self._design.samples(read_labels(cohort.obs, self._setup))
        with self._training(accelerator, devices, rng):
            sizes = {"train_size": train_size, "validation_size": validation_size, **(datasplitter_kwargs or {})}
            split = self._split(samples["patient"], kinds(samples), **sizes)
            self._design.check_training_set(samples.iloc[split.train])
            recipe = _RECIPES[self.recipe](self, x, samples.iloc[split.train], samples.iloc[split.validation])
            if not self.is_trained_:
                if self._given_vae is None:
                    shared = {key: trainer_kwargs[key] for key in _SHARED_BY_STAGES if key in trainer_kwargs}
                    shared |= {"early_stopping": early_stopping, "history_prefix": "metvae_"}
                    recipe.fit_vae(**shared | (vae_kwargs or {}))
                else:
                    self._vae.load_state_dict(self._given_vae)
                recipe.initialize()
            options: dict[str, Any] = {"max_epochs": max_epochs, "batch_size": batch_size, "plan_kwargs": plan_kwargs}
            recipe.fit_generator(early_stopping=early_stopping, **options, **trainer_kwargs)
            self._finish(x, kinds(samples), split)
        self._given_vae = None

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
