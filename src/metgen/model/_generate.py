"""MetGen's `generate` and `predict`."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from numpy.typing import ArrayLike, NDArray

from metgen._labels import GENERATED, subtype_name
from metgen._utils import RNGLike, listing
from metgen.model import _output
from metgen.model._base import BaseMetModel
from metgen.model._cohort import Design, kinds, look_up, read_labels, require
from metgen.model._generation import Job, even_levels
from metgen.model._pairing import Sources, draw, draw_matching, match_keys, matched
from metgen.model._stages import tensor
from metgen.module import AnchoredModule, Intervention
from metgen.module._generator import Mute, MuteIn
from metgen.train import resolve_device

Names = str | Sequence[str] | None


def _listed(names: Names) -> list[str]:
    return [] if names is None else [names] if isinstance(names, str) else list(names)


@dataclass
class _Options:
    """The arguments that `generate` and `predict` share."""

    purity: ArrayLike | None = None
    batch: str | None = None
    mute: Mute | None = None
    mute_in: MuteIn = "both"
    mask: ArrayLike | None = None
    out: str | Path | None = None
    overwrite: bool = False
    chunk_size: int = 2048
    n_jobs: int | None = None
    accelerator: str | None = None


class GenerationMixin(BaseMetModel):
    """The methods of :class:`~metgen.MetGen` that make samples."""

    _design: Design

    def generate(
        self,
        n_samples: int = 200,
        *,
        cancer_type: Names = None,
        tissue: Names = None,
        match_on: Names = None,
        purity: ArrayLike | None = None,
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
            By default like the site's real metastases'. Default recipe only.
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
            log2(x + 1), on the cohort's scale.
        `obsm["X_metvae"]`
            The codes.
        `obs["role"]`, `obs["cancer_type"]`, `obs["tissue"]`, `obs["subtype"]`
            `"generated"`, and what was generated.
        `obs["patient"]`, `obs["primary_sample"]`, `obs["normal_sample"]`
            The primary's patient, and both sources.
        `obs["n_patients"]`, `obs["extrapolated"]`
            The real patients that support the subtype, and whether there are none.
        `obs["purity"]`, `obs["batch"]`, `obs["intervention"]`
            The first two in the default recipe; what was muted or masked.
        `uns["metgen"]`
            The `missing_genes` that a source lacked, and whether the training cohort was `simulated`.
        """
        options = _Options(purity, batch, mute, mute_in, mask, out, overwrite, chunk_size, n_jobs, accelerator)
        self._check_if_trained()
        rng, cohort, design = np.random.default_rng(rng), self._cohort("generate"), self._design
        cancers = look_up(_listed(cancer_type), design.cancer_types, "cancer type")
        tissues = look_up(_listed(tissue), design.tissues, "tissue")
        grid = list(itertools.product(cancers, tissues)) or [
            (c, t) for c, t in design.learned if c in cancers or t in tissues or len(cancers) + len(tissues) == 0
        ]
        if not grid:
            raise ValueError("No seen subtype fits. Name both cancer_type and tissue to extrapolate.")
        self._check_request(n_samples, len(grid), options)
        samples = design.samples(read_labels(cohort.obs, self._setup))
        patients = samples["patient"].to_numpy()
        keys = match_keys(cohort, _listed(match_on), patients)
        pairs = []
        for c, t in grid:
            primaries, normals = self._pool(samples, "primary", c), self._pool(samples, "normal", t)
            usable = primaries[matched(keys[primaries], keys[normals])]
            rows = draw(usable if len(usable) else primaries, patients, n_samples, rng)
            pairs.append([rows, draw_matching(keys[rows], cohort.obs_names[rows], normals, keys, patients, rng)])
        rows, labels = np.concatenate(pairs, axis=1), np.repeat(grid, n_samples, axis=0).T
        primary, normal = (Sources(cohort, patients, *side) for side in zip(rows, labels, strict=True))
        return self._make(primary, normal, options, rng)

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

        Genes are matched by name. Up to 2% may be missing, and take their training means.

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
            The sites to draw normals of, or the tissue of normals that carry no such label.
        pool
            The normals to draw from; by default `normal`, or else the registered cohort's.
        match_on
            Columns of `obs` on which a primary and its drawn normal must agree, such as sex or patient.
        rng
            Seed or generator.
        **options
            `purity` (also one for each primary), `batch`, `mute`, `mute_in`, `mask`, `out`, `overwrite`, `chunk_size`,
            `n_jobs` and `accelerator`, as for :meth:`generate`.

        Returns
        -------
        As :meth:`generate`, in the order of `primary`, tissue by tissue.
        """
        self._check_if_trained()
        rng, chosen, design = np.random.default_rng(rng), _Options(**options), self._design
        if normal is not None and pool is not None:
            raise ValueError("Pass either normal, to pair row by row, or pool, to draw from.")
        if normal is None and pool is None and tissue is None:
            raise ValueError(f"Pass normal, or tissue= one of {listing(design.tissues, 50)}.")
        host = next((given for given in (normal, pool) if given is not None), None)
        host = self._cohort("Drawing normals, without pool=,") if host is None else host
        first = self._label(primary, "primary", _listed(cancer_type), strict=True)
        sites = _listed(tissue)
        second = self._label(host, "normal", sites, strict=normal is not None)
        drawn = normal is None or match_on is not None
        tissues = look_up(sites, design.tissues, "tissue") if sites else np.unique(second["tissue"])
        tissues = tissues[tissues >= 0] if drawn else tissues[:1]
        self._check_request(n_samples, primary.n_obs * len(tissues), chosen)
        rows = hosts = np.repeat(np.arange(primary.n_obs), n_samples)
        patients, donors = first["patient"].to_numpy(), second["patient"].to_numpy()
        if drawn:
            wanted = match_keys(primary, _listed(match_on), patients)[rows]
            keys, names = match_keys(host, _listed(match_on), donors), primary.obs_names[rows]
            pools = (self._pool(second, "normal", t) for t in tissues)
            hosts = np.concatenate([draw_matching(wanted, names, own, keys, donors, rng) for own in pools])
            rows = np.tile(rows, len(tissues))
        elif primary.n_obs != host.n_obs:
            raise ValueError(
                f"There are {primary.n_obs} primaries and {host.n_obs} normals. "
                "Pass as many of each, or pass the normals as pool= to draw from them."
            )
        if np.asarray(chosen.purity).shape == (primary.n_obs,):
            chosen.purity = np.asarray(chosen.purity)[rows]
        return self._make(
            Sources(primary, patients, rows, first["cancer"].to_numpy()[rows]),
            Sources(host, donors, hosts, second["tissue"].to_numpy()[hosts]),
            chosen,
            rng,
        )

    def _label(self, query: AnnData, role: str, given: list[str], *, strict: bool) -> pd.DataFrame:
        """A query's labels as numbers. Unless `strict`, it may hold samples that cannot serve."""
        if not isinstance(query, AnnData) or not query.n_obs:
            raise ValueError(f"The {role} samples must be an AnnData with at least one row.")
        label, known = (
            ("cancer_type", self._design.cancer_types) if role == "primary" else ("tissue", self._design.tissues)
        )
        labels = read_labels(query.obs, self._setup)
        for name, value in {"role": role, label: given[0] if len(given) == 1 else None}.items():
            labels[name] = labels[name].where(labels[name].notna(), value)
        if strict:
            if (other := labels["role"] != role).any():
                raise ValueError(
                    f"Samples {listing(labels.index[other])}, passed as {role}, have the role "
                    f"{listing(labels['role'][other].unique())}. Pass only {role} samples there."
                )
            require(labels[label], f"Label them in obs, or pass {label}= one of {listing(known, 50)}.")
            what = label.replace("_", " ")
            other = ~np.isin(look_up(labels[label], known, what), look_up(given or known, known, what))
            if other.any():
                raise ValueError(
                    f"Samples {listing(labels.index[other])} are not {listing(given)}. Leave {label}= out."
                )
        return self._design.samples(labels)

    def _pool(self, samples: pd.DataFrame, role: str, code: int) -> NDArray:
        label, names = ("cancer", self._design.cancer_types) if role == "primary" else ("tissue", self._design.tissues)
        rows = np.flatnonzero((samples["role"] == role) & (samples[label] == code))
        if not len(rows):
            raise ValueError(f"There is no {role} sample of {names[code]!r} to draw. Add some, or choose another.")
        return rows

    def _check_request(self, n_samples: int, n_groups: int, options: _Options) -> None:
        if not isinstance(n_samples, int | np.integer) or n_samples < 1:
            raise ValueError(f"n_samples is {n_samples!r}. Pass a whole number, at least 1.")
        if not n_groups:
            raise ValueError(f"The pool has no normal of {listing(self._design.tissues, 50)}. Label its tissues.")
        out = None if options.out is None else Path(options.out)
        _output.check_room(int(n_samples) * n_groups, len(self._var) + self._vae.n_latent, out)

    def _intervention(self, options: _Options) -> Intervention:
        anchored, n_latent = isinstance(self.module, AnchoredModule), self._vae.n_latent
        if not anchored and (options.purity is not None or options.batch is not None):
            raise ValueError("The paper's recipe has no purity and no batches. Leave them out, or use the default.")
        mutes, parts = get_args(Mute)[: 4 if anchored else 2], get_args(MuteIn)[: 3 if anchored else 1]
        if options.mute not in (None, *mutes):
            raise ValueError(f"Unknown mute {options.mute!r}. This recipe has {listing(mutes)}.")
        if options.mute_in not in (parts if options.mute in mutes[:2] else parts[:1]):
            raise ValueError(f"mute_in goes with mute='cancer' or 'tissue', and this recipe has {listing(parts)}.")
        mask = np.atleast_1d([] if options.mask is None else options.mask)
        if mask.dtype == bool and mask.shape == (n_latent,):
            mask = np.flatnonzero(mask)
        if mask.dtype.kind not in "iuf" or not np.isin(mask, range(n_latent)).all():
            raise ValueError(f"mask must list components from 0 to {n_latent - 1}, or be {n_latent} booleans.")
        return Intervention(options.mute, options.mute_in, tuple(np.unique(mask).astype(int).tolist()))

    @torch.inference_mode()
    def _make(self, primary: Sources, normal: Sources, options: _Options, rng: np.random.Generator) -> AnnData | Path:
        assert self._reference is not None
        intervention, design, anchored = (
            self._intervention(options),
            self._design,
            isinstance(self.module, AnchoredModule),
        )
        if options.accelerator is not None:
            self.to_device(resolve_device(options.accelerator))
        rows, sources = {"cancer": tensor(primary.labels), "tissue": tensor(normal.labels)}, {}
        missing = pd.Index([], dtype=object)
        for role, label, side in (("primary", "cancer", primary), ("normal", "tissue", normal)):
            used, first, place = np.unique(side.rows, return_index=True, return_inverse=True)
            described = pd.DataFrame({"role": role, "cancer": -1, "tissue": -1} | {label: side.labels[first]})
            query = self._reference.prepare(side.adata)
            x, lacking = self._reference.read(query, self._setup["layer"], self._var.index, used, kinds(described))
            x, rows[role], missing = x.to(self.device), tensor(place), missing.union(lacking)
            codes = self.module.encode_sources(x)
            sources[role] = {f"{label}_code": codes} | ({role: x} if anchored else {})

        cancer, tissue, n = primary.labels, normal.labels, len(primary.rows)
        names = [subtype_name(*pair) for pair in itertools.product(design.cancer_types, design.tissues)]
        obs = {
            "role": _categories([GENERATED], np.zeros(n, dtype=int)),
            "cancer_type": _categories(design.cancer_types, cancer),
            "tissue": _categories(design.tissues, tissue),
            "subtype": _categories(names, cancer * len(design.tissues) + tissue),
            "patient": _categories(primary.patients, primary.rows),
            "primary_sample": _categories(primary.adata.obs_names, primary.rows),
            "normal_sample": _categories(normal.adata.obs_names, normal.rows),
            "n_patients": (support := np.array(design.patients)[cancer, tissue]),
            "extrapolated": support == 0,
            "intervention": _categories([str(intervention)], np.zeros(n, dtype=int)),
        }
        if anchored:
            rows["level"] = tensor(even_levels([obs["patient"].codes, obs["subtype"].codes], rng))
            rows["purity"] = _purities(options.purity, n)
            rows["purity"] = self.module.purity({k: v.to(self.device) for k, v in rows.items()}, intervention).cpu()
            rows["batch"] = torch.full([n], self._batch(options.batch))
            obs["purity"] = rows["purity"].numpy()
            if design.batches:
                obs["batch"] = _categories(design.batches, rows["batch"].numpy())
        job = Job(self.module, sources, rows, intervention, int(rng.integers(2**62)))
        about = {"missing_genes": missing.to_numpy(dtype=str), "simulated": self._reference.simulated}
        frame = AnnData(
            obs=pd.DataFrame(obs, index=list(map(f"gen-{job.fingerprint()}-{{}}".format, range(n)))),
            var=self._var.copy(),
            uns={"log1p": {"base": 2}, "metgen": about},
        )
        if options.out is None:
            return _output.fill(frame, job, options.chunk_size, options.n_jobs)
        _output.stream(frame, job, options.chunk_size, options.n_jobs, Path(options.out), options.overwrite)
        return Path(options.out)

    def _batch(self, name: str | None) -> int:
        if name is None:
            return 0
        if not self._design.batches:
            raise ValueError("The model has no batches. Register the cohort with batch_key, or leave batch out.")
        code = int(look_up([name], self._design.batches, "batch")[0])
        if self._design.batches[code] in self._design.confounded_batches:
            raise ValueError(f"Batch {name!r} is confounded with subtype, so its effect is unknown. Leave batch out.")
        return code


def _categories(names: Any, codes: NDArray) -> pd.Categorical:
    return pd.Categorical(np.asarray(names, dtype=object))[codes].remove_unused_categories()


def _purities(purity: ArrayLike | None, n: int) -> torch.Tensor:
    if purity is None:
        return torch.full([n], torch.nan)
    values = tensor(np.asarray(purity, dtype=float))
    if values.shape not in ((), (n,)) or not ((values > 0) & (values <= 1)).all():
        raise ValueError(f"purity must be above 0 and at most 1: one value, or one for each of the {n} samples.")
    return values.expand(n)
