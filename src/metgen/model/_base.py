"""What MetVAE and MetGen share as scvi-tools models: registration, queries, saving and loading."""

import copy
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd
import rich.pretty  # scvi-tools prints with it, but does not import it
import scvi
import torch
from anndata import AnnData, read_h5ad
from numpy.typing import ArrayLike, NDArray
from scvi import REGISTRY_KEYS
from scvi.data import AnnDataManager
from scvi.data.fields import LayerField
from scvi.model.base import BaseModelClass
from torch import Tensor

from metgen._files import staged
from metgen._utils import RNGLike, listing, require_unique
from metgen.model import _expression
from metgen.model._cohort import label_fields
from metgen.model._expression import Reference
from metgen.model._save import FORMAT_VERSION, pack_frame, plain, read_model, unpack_frame
from metgen.module import MetVAEModule
from metgen.train import Split, resolve_device, seeded, split_patients

BATCH_SIZE = 256
_SPLIT_ATTRIBUTES = ("train_indices_", "validation_indices_", "test_indices_")


def _columns(adata: AnnData, mask_var: str | None) -> NDArray:
    if mask_var is None:
        return np.arange(adata.n_vars)
    if mask_var not in adata.var or adata.var[mask_var].dtype.kind != "b" or not adata.var[mask_var].any():
        raise KeyError(f"mask_var={mask_var!r} must name a boolean column of var that marks some genes.")
    return np.flatnonzero(adata.var[mask_var])


class BaseMetModel(BaseModelClass):
    """A scvi-tools model that matches genes by name and saves no code."""

    def __init__(self, adata: AnnData | None, registry: dict | None) -> None:
        super().__init__(adata, registry)
        self.registry_: dict[str, Any] = dict(self.registry_)  # several models may share one registration
        if adata is not None:
            self.registry_["var"] = pack_frame(adata.var.iloc[_columns(adata, self._setup["mask_var"])])
        self._var = unpack_frame(self.registry_["var"])
        self._reference: Reference | None = None
        self._split_seed: int | None = None
        weakref.finalize(self, self._per_instance_manager_store.pop, self.id, None)

    def _make_module(self) -> Any:
        raise NotImplementedError

    @property
    def _vae(self) -> MetVAEModule:
        raise NotImplementedError

    def _build(self, seed: int = 0) -> None:
        with seeded(seed):
            self.module = self._make_module().eval()

    @property
    def _setup(self) -> dict[str, Any]:
        return self.registry_["setup_args"]

    @classmethod
    def _register(cls, adata: AnnData, arguments: dict[str, Any], **kwargs: Any) -> None:
        """Check a cohort's expression, and register it."""
        setup = arguments["setup_args"]
        fields = label_fields(adata.obs, setup)
        require_unique(adata.var_names, "genes", "Sum them in linear space, as mg.pp.assemble does.")
        if _expression.log2_factor(adata) != 1:
            raise ValueError(
                "uns['log1p'] records a logarithm that is not log2, such as scanpy's natural log. Use "
                "sc.pp.log1p(adata, base=2), or divide by np.log(2) and set uns['log1p'] = {'base': 2}."
            )
        if adata.uns.get("unit") == "counts":
            raise ValueError("The cohort is in counts, which depend on depth. Scale it with mg.pp.assemble([adata]).")
        if adata.is_view:
            adata._init_as_actual(adata.to_memory(copy=True))  # as scvi-tools does with a query
        _expression.check(adata, setup["layer"], _columns(adata, setup["mask_var"]))
        cls._add_manager(adata, arguments, fields, **kwargs)

    @classmethod
    def _add_manager(cls, adata: AnnData, arguments: dict[str, Any], fields: list, **kwargs: Any) -> AnnDataManager:
        layer = arguments["setup_args"]["layer"]
        values = LayerField(REGISTRY_KEYS.X_KEY, layer, is_count_data=False, correct_data_format=False)
        manager = AnnDataManager([values, *fields], arguments)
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
        if adata.is_view:
            adata._init_as_actual(adata.to_memory(copy=True))
        self._read(adata, np.arange(adata.n_obs)[:: 1 + adata.n_obs // BATCH_SIZE])  # refuses other genes or scales
        arguments = {key: self.registry_[key] for key in ("model_name", "setup_method_name", "setup_args")}
        if self._setup["layer"] not in adata.layers:
            arguments["setup_args"] = self._setup | {"layer": None}
        self._adata_manager = self._add_manager(adata, arguments, label_fields(adata.obs, self._setup))
        self._register_manager_for_instance(self._adata_manager)
        self._adata = adata

    def _cohort(self, need: str) -> AnnData:
        if self.adata is None:
            raise ValueError(
                f"{need} needs the cohort, and this model was loaded without it. "
                f"Use {type(self).__name__}.load(path, adata)."
            )
        return self.adata

    def _check_if_trained(self, warn: bool = False, message: str = "") -> None:
        if not self.is_trained_:
            raise ValueError("The model is not trained. Call model.train() first.")

    def _validate_anndata(self, adata: AnnData | None = None, copy_if_view: bool = True) -> AnnData:
        # A query is read by name and never registered, so it needs no labels and is left as it is
        return self._cohort("A call without an AnnData") if adata is None else adata

    def _read(self, adata: AnnData, rows: NDArray | None = None) -> Tensor:
        if self._reference is None:
            return self._read_cohort(adata)[slice(None) if rows is None else rows]
        return self._reference.read(self._reference.prepare(adata), self._setup["layer"], self._var.index, rows)[0]

    def _read_cohort(self, adata: AnnData) -> Tensor:
        columns = adata.var_names.get_indexer(self._var.index)
        if (columns < 0).any():
            raise KeyError(
                f"The cohort has {(columns >= 0).sum()} of the model's {len(columns)} genes; it lacks "
                f"{listing(self._var.index[columns < 0])}. Choose the genes before you make the model."
            )
        return _expression.read(adata, self._setup["layer"], columns)

    def _batches(self, adata: AnnData | None, indices: ArrayLike | None, batch_size: int | None) -> Iterator[Tensor]:
        self._check_if_trained()
        adata = self._validate_anndata(adata)
        x = self._read(adata, None if indices is None else np.arange(adata.n_obs)[np.asarray(indices)])
        return (batch.to(self.device) for batch in x.split(batch_size or BATCH_SIZE))

    @contextmanager
    def _training(self, accelerator: str, devices: int | list[int] | str, rng: RNGLike) -> Iterator[None]:
        """Seed a call of `train`, and undo it if it fails."""
        device = resolve_device(accelerator, devices)
        seed = int(np.random.default_rng(scvi.settings.seed if rng is None else rng).integers(2**62))
        before = vars(self) | {"module": copy.deepcopy(self.module) if self.is_trained_ else self.module}
        try:
            if not self.is_trained_:
                self._build(seed)
                self._split_seed = seed
            self.to_device(device)
            with seeded(seed + 1, device):
                yield
        except BaseException:
            self.__dict__ = before
            raise

    def _split(self, patient: ArrayLike, group: ArrayLike, **options: Any) -> Split:
        return split_patients(patient, group, rng=np.random.default_rng(self._split_seed), **options)

    def _finish(self, x: Tensor, kinds: NDArray, split: Split) -> None:
        self._reference = Reference.of(x, kinds, self._cohort("Training").uns)
        self.train_indices_, self.validation_indices_, self.test_indices_ = split

    @torch.inference_mode()
    def decode(self, z: ArrayLike) -> NDArray[np.float32]:
        """Decode MetVAE codes.

        Parameters
        ----------
        z
            Samples × components.

        Returns
        -------
        log2(x + 1), as samples × the model's genes.
        """
        self._check_if_trained()
        codes = torch.tensor(np.asarray(z), dtype=torch.float32)
        if codes.shape[1:] != (self._vae.n_latent,) or not codes.isfinite().all():
            raise ValueError(f"Pass finite codes as samples × {self._vae.n_latent}; these are {tuple(codes.shape)}.")
        return torch.cat([self._vae.decode(part.to(self.device)).cpu() for part in codes.split(BATCH_SIZE)]).numpy()

    def get_var_names(self, legacy_mudata_format: bool = False) -> NDArray:
        """The model's genes, in its order."""
        return self._var.index.to_numpy(dtype=object)

    def save(
        self,
        dir_path: str | Path,
        prefix: str | None = None,
        overwrite: bool = False,
        save_anndata: bool = False,
        **anndata_write_kwargs: Any,
    ) -> None:
        """Save the model, whole or not at all. It holds no sample, no sample's code and no patient id.

        Parameters
        ----------
        dir_path
            The folder for `model.pt`.
        prefix
            Put before the file names.
        overwrite
            Replace a model that is there.
        save_anndata
            Also write the cohort, as `adata.h5ad`.
        **anndata_write_kwargs
            Passed to :meth:`anndata.AnnData.write_h5ad`.
        """
        self._check_if_trained()
        assert self._reference is not None
        attributes = {
            "format_version_": FORMAT_VERSION,
            "registry_": self.registry_,
            "init_params_": self.init_params_,
            "is_trained_": True,
            "history_": {name: values[name] for name, values in self.history_.items()},
            "reference_": asdict(self._reference),
            "split_seed_": self._split_seed,
        } | {name: getattr(self, name) for name in _SPLIT_ATTRIBUTES}
        content = plain({"attr_dict": attributes, "var_names": self._var.index})
        content["model_state_dict"] = {name: value.cpu() for name, value in self.module.state_dict().items()}
        names = [f"{prefix or ''}{name}" for name in ("model.pt", "adata.h5ad")][: 1 + save_anndata]
        with staged(Path(dir_path), names, overwrite=overwrite) as folder:
            torch.save(content, folder / names[0])
            if save_anndata:
                self._cohort("save_anndata").to_memory().write_h5ad(folder / names[1], **anndata_write_kwargs)

    @classmethod
    def load(
        cls,
        dir_path: str | Path,
        adata: AnnData | None = None,
        accelerator: str = "auto",
        device: int | str = "auto",
        prefix: str | None = None,
    ) -> Self:
        """Load a saved model, running no code from the file.

        Parameters
        ----------
        dir_path
            The folder that :meth:`save` wrote.
        adata
            The cohort to register; by default the one saved with the model, if any.
        accelerator, device
            Where to put the model: `"cpu"`, `"gpu"` or `"auto"`, and the GPU's number.
        prefix
            As given to :meth:`save`.
        """
        saved = read_model(dir_path, prefix)
        attributes = saved["attr_dict"]
        if (name := attributes["registry_"]["model_name"]) != cls.__name__:
            raise ValueError(f"{dir_path} holds a {name}. Use {name}.load.")
        parameters = attributes["init_params_"]
        options = {key: value for group in parameters["kwargs"].values() for key, value in group.items()}
        model = cls(None, registry=attributes["registry_"], **parameters["non_kwargs"], **options)
        model.module.load_state_dict(saved["model_state_dict"])
        model.to_device(resolve_device(accelerator, [device] if isinstance(device, int) else device))
        model.is_trained_, model._split_seed = True, attributes["split_seed_"]
        model._reference = Reference(**attributes["reference_"])
        model.history_ = {key: pd.DataFrame({key: v}).rename_axis("epoch") for key, v in attributes["history_"].items()}
        for name in _SPLIT_ATTRIBUTES:
            setattr(model, name, np.array(attributes[name], dtype=np.intp))
        beside = Path(dir_path, f"{prefix or ''}adata.h5ad")
        if adata is not None or beside.exists():
            model.adata = read_h5ad(beside) if adata is None else adata
        return model

    @staticmethod
    def load_registry(dir_path: str | Path, prefix: str | None = None) -> dict:
        """The registry of a saved model, read without running any code."""
        return read_model(dir_path, prefix)["attr_dict"]["registry_"]

    @staticmethod
    def view_setup_args(dir_path: str | Path, prefix: str | None = None) -> None:
        """Print the arguments that a saved model's cohort was registered with."""
        AnnDataManager.view_setup_method_args(BaseMetModel.load_registry(dir_path, prefix))

    def view_anndata_setup(self, adata: AnnData | None = None, hide_state_registries: bool = False) -> None:
        """Print how the cohort is registered; queries are read by name, and never registered."""
        self.view_registry(hide_state_registries)

    def view_registry(self, hide_state_registries: bool = False) -> None:
        """Print the registry, with or without the cohort."""
        self.view_setup_method_args()
        rich.print(AnnDataManager._view_summary_stats(self.summary_stats))
        rich.print(AnnDataManager._view_data_registry(AnnDataManager._get_data_registry_from_registry(self.registry_)))

    def deregister_manager(self, adata: AnnData | None = None) -> None:
        """Release scvi-tools' hold on `adata`, or on every cohort but this model's, so that its memory can be freed."""
        self._per_instance_manager_store.setdefault(self.id, {})
        if adata is None:
            self._cohort("deregister_manager()")
        super().deregister_manager(adata)

    def update_setup_method_args(self, setup_method_args: dict) -> NoReturn:
        """Does not apply: call `setup_anndata` again."""
        raise NotImplementedError("update_setup_method_args does not apply. Call setup_anndata and make a new model.")

    @classmethod
    def setup_annbatch(cls, *args: Any, **kwargs: Any) -> NoReturn:
        """Does not apply: a cohort on disk goes to `setup_anndata`."""
        raise NotImplementedError("setup_annbatch does not apply. Pass a backed AnnData to setup_anndata.")

    @classmethod
    def convert_legacy_save(cls, *args: Any, **kwargs: Any) -> NoReturn:
        """Does not apply: :meth:`load` opens every format."""
        raise NotImplementedError("convert_legacy_save does not apply: load opens every format that metgen has saved.")
