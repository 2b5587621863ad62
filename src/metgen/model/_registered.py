"""Registering a cohort with scvi-tools, by gene name and without its labels' values."""

import weakref
from collections.abc import Sequence
from typing import Any, NoReturn

import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from scvi import REGISTRY_KEYS
from scvi.data import AnnDataManager
from scvi.data.fields import LayerField, NumericalObsField
from scvi.model.base import BaseModelClass

from metgen._cohort import Cohort, Keys, refuse_counts
from metgen._doubts import RECORD, left_out, screen
from metgen._utils import require_trained
from metgen.model._format import pack_frame, unpack_frame


class LabelField(NumericalObsField):
    """Registers where a label is, and none of its values: those may be missing, and may name patients."""


class CohortManager(AnnDataManager):
    """A registration, with the samples that its checks left out. Their names stay out of the saved registry."""

    left_out: Sequence[str] = ()


def _modelled_genes(adata: AnnData, mask_var: str | None) -> pd.Index:
    if mask_var is None:
        return adata.var_names
    if mask_var not in adata.var or adata.var[mask_var].dtype.kind != "b" or not adata.var[mask_var].any():
        raise KeyError(f"mask_var={mask_var!r} must name a boolean column of var that marks some genes.")
    return adata.var_names[adata.var[mask_var].to_numpy(dtype=bool)]


def describe_setup(registry: dict[str, Any]) -> str:
    """Return the call of `setup_anndata` that made `registry`."""
    arguments = ", ".join(f"{name}={value!r}" for name, value in registry["setup_args"].items())
    return f"{registry['model_name']}.setup_anndata(adata, {arguments})"


def _make_actual(adata: AnnData) -> None:
    if adata.is_view:
        adata._init_as_actual(adata.to_memory(copy=True))  # as scvi-tools does with a query


class RegisteredModel(BaseModelClass):
    """A scvi-tools model that registers one cohort. Queries are read by name, and never registered."""

    def __init__(self, adata: AnnData | None, registry: dict | None) -> None:
        super().__init__(adata, registry)
        self.registry_: dict[str, Any] = dict(self.registry_)  # several models may share one registration
        self._left_out: Sequence[str] = ()
        if adata is not None:
            self._left_out = self.adata_manager.left_out
            genes = _modelled_genes(adata, self._setup["mask_var"])
            self.registry_["var"] = pack_frame(adata.var.loc[genes])
        self._var = unpack_frame(self.registry_["var"])
        weakref.finalize(self, self._per_instance_manager_store.pop, self.id, None)

    @property
    def _setup(self) -> dict[str, Any]:
        return self.registry_["setup_args"]

    @property
    def _keys(self) -> Keys:
        return Keys.of(self._setup)

    def _layer_of(self, adata: AnnData) -> str | None:
        """Return the cohort's layer if `adata` has one of that name."""
        return self._setup["layer"] if self._setup["layer"] in adata.layers else None

    @classmethod
    def _register(cls, adata: AnnData, arguments: dict[str, Any], **kwargs: Any) -> Cohort:
        """Check a cohort's columns, labels, expression and samples, and register it."""
        setup = arguments["setup_args"]
        keys = Keys.of(setup)
        keys.require(adata.obs)
        cohort = Cohort(adata, keys, setup["layer"], _modelled_genes(adata, setup["mask_var"]))
        cls._check_labels(cohort)
        refuse_counts(adata)
        _make_actual(adata)
        keep = setup["keep_doubtful"]
        doubtful = screen(cohort.read(), cohort.labels, cohort.genes, keep, by_study=keys.study is not None)
        setup["keep_doubtful"] = keep is True  # a saved model names no sample
        cls._add_manager(adata, arguments, **kwargs).left_out = left_out(doubtful)
        adata.uns[RECORD] = doubtful
        return cohort

    @classmethod
    def _check_labels(cls, cohort: Cohort) -> None:
        """Refuse labels that this kind of model cannot learn from."""

    @classmethod
    def _add_manager(cls, adata: AnnData, arguments: dict[str, Any], **kwargs: Any) -> CohortManager:
        setup = arguments["setup_args"]
        values = LayerField(REGISTRY_KEYS.X_KEY, setup["layer"], is_count_data=False, correct_data_format=False)
        labels = [LabelField(label, column) for label, column in Keys.of(setup).columns(adata.obs).items()]
        manager = CohortManager([values, *labels], arguments)
        earlier = cls._setup_adata_manager_store.get(adata.uns.get("_scvi_uuid"))
        if earlier is not None and earlier.adata is not adata:
            del adata.uns["_scvi_uuid"]  # or a copy would take its original's registration
        manager.register_fields(adata, **kwargs)
        cls.register_manager(manager)
        return manager

    @property
    def adata(self) -> AnnData | None:
        """The registered cohort, if any."""
        return self._adata

    @adata.setter
    def adata(self, adata: AnnData) -> None:
        _make_actual(adata)
        self._check_cohort(adata)
        self._keys.require(adata.obs)
        arguments = {key: self.registry_[key] for key in ("model_name", "setup_method_name")}
        arguments["setup_args"] = self._setup | {"layer": self._layer_of(adata)}
        self._adata_manager = self._add_manager(adata, arguments)
        self._per_instance_manager_store[self.id] = {self.adata_manager.adata_uuid: self.adata_manager}
        self._adata = adata

    def _check_cohort(self, adata: AnnData) -> None:
        """Refuse samples of other genes, or on another scale."""
        raise NotImplementedError

    def _require_adata(self) -> AnnData:
        if self.adata is None:
            raise ValueError(
                "This needs the cohort, and the model was loaded without it. "
                f"Use {type(self).__name__}.load(path, adata)."
            )
        return self.adata

    def _check_if_trained(self, warn: bool = False, message: str = "") -> None:
        require_trained(self)

    def _validate_anndata(self, adata: AnnData | None = None, copy_if_view: bool = True) -> AnnData:
        return self._require_adata() if adata is None else adata

    def get_var_names(self, legacy_mudata_format: bool = False) -> NDArray:
        """Return the model's genes, in its order."""
        return self._var.index.to_numpy(dtype=object)

    def view_anndata_setup(self, adata: AnnData | None = None, hide_state_registries: bool = False) -> None:
        """Print how the cohort is registered."""
        self.view_registry(hide_state_registries)

    def view_registry(self, hide_state_registries: bool = False) -> None:
        """Print the registry, with or without the cohort."""
        self.view_setup_method_args()
        print(f"Registered {self.summary_stats.n_cells:,} samples of {self.summary_stats.n_vars:,} genes:")
        for name, field in self.registry_["field_registries"].items():
            location = field["data_registry"]
            key = "" if location["attr_key"] is None else f"[{location['attr_key']!r}]"
            print(f"  {name}: adata.{location['attr_name']}{key}")

    def view_setup_method_args(self) -> None:
        """Print the arguments that the cohort was registered with."""
        print(describe_setup(self.registry_))

    def deregister_manager(self, adata: AnnData | None = None) -> None:
        """Release scvi-tools' hold on `adata`, or on every cohort but this model's, so that its memory can be freed."""
        self._per_instance_manager_store.setdefault(self.id, {})
        if adata is None:
            self._require_adata()
        super().deregister_manager(adata)

    def update_setup_method_args(self, setup_method_args: dict) -> NoReturn:
        """Does not apply: call `setup_anndata` again."""
        raise NotImplementedError("update_setup_method_args does not apply. Call setup_anndata and make a new model.")

    @classmethod
    def setup_annbatch(cls, *args: Any, **kwargs: Any) -> NoReturn:
        """Does not apply: a cohort on disk goes to `setup_anndata`."""
        raise NotImplementedError("setup_annbatch does not apply. Pass a backed AnnData to setup_anndata.")
