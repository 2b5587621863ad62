"""A cohort's tumours without their host and their batch, in cells of one cancer type, site and study."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from metgen._cohort import Design, Matrix, patient_weights
from metgen._mixing import HOST_VARIANCE, Unmixer, batch_effects, responsiveness
from metgen._utils import median

from ._priors import MIN_PATIENTS, ODD_LIBRARY

PRIMARY = -1  # the site of a cell of primaries
_NEAR_EDGE = 0.9
_MAX_KEPT = 200  # primaries of a cell whose deviations are kept, besides those of paired patients


@dataclass(frozen=True)
class Cell:
    """Tumours that only their patients set apart: their summary, and the samples that are kept."""

    cancer: int
    site: int
    study: int
    n: int  # patients
    mean: Matrix
    squares: Matrix  # the sum over patients of the squared deviations
    rows: NDArray[np.intp]
    patient: NDArray
    weight: NDArray
    deviations: Matrix
    share: NDArray | None = None  # of the host, where it was taken out
    host: Matrix | None = None

    @property
    def is_primary(self) -> bool:
        """Whether these are primaries."""
        return self.site == PRIMARY

    def without_odd(self) -> Self:
        """Leave out the samples that `summarise` drew in, which lie at the edge that it allows."""
        distance = np.einsum("ig,ig->i", self.deviations, self.deviations)
        return self.at(distance <= _NEAR_EDGE * ODD_LIBRARY * np.median(distance))

    def at(self, which: NDArray | slice) -> Self:
        """Keep some of the samples, and the summary of all."""
        if not isinstance(which, slice) and which.all():  # no copy
            return self
        return replace(
            self, **{name: getattr(self, name)[which] for name in ("rows", "patient", "weight", "deviations")}
        )


@dataclass(frozen=True)
class Tumours:
    """The cells, and what was taken out of them."""

    cells: list[Cell]
    normals: dict[int, Cell]  # by tissue, of all studies together
    batch: pd.Series  # by row; the first on all but metastases
    batch_effect: Matrix
    confounded_batches: list[int]

    def of(self, cancer: int, *, primary: bool) -> list[Cell]:
        """List a cancer type's cells of primaries, or of metastases."""
        return [cell for cell in self.cells if cell.cancer == cancer and cell.is_primary == primary]

    def batch_effect_at(self, rows: NDArray) -> Matrix:
        """Return the effect of the batch of each row."""
        return self.batch_effect[self.batch[rows].to_numpy()]


def summarise(x: Matrix, weight: NDArray) -> tuple[Matrix, Matrix]:
    """Return the weighted mean and the deviations from it, with an odd sample drawn in to the edge of the others.

    A sample whose squared distance d exceeds c = ODD_LIBRARY * median(d) is scaled by sqrt(c / d) (Huber 1964).
    """
    share = (weight / weight.sum()).astype(np.float32)
    centre = median(x) if len(x) < _MAX_KEPT else share @ x
    deviations = x - centre
    distance = np.einsum("ig,ig->i", deviations, deviations)
    if len(x) > 2:
        edge = ODD_LIBRARY * np.median(distance)
        is_odd = distance > edge
        deviations[is_odd] *= np.sqrt(edge / distance[is_odd, None])
    remainder = share @ deviations
    deviations -= remainder
    return centre + remainder, deviations


def gather_tumours(x: Matrix, samples: pd.DataFrame, design: Design) -> Tumours:
    """Sort encoded samples, indexed by their row of `x`, into cells."""
    samples = samples.assign(study=samples["study"].clip(lower=0))
    metastases = samples[samples["learned"]]
    batch_effect = np.zeros((max(len(design.batches), 1), x.shape[1]), dtype=np.float32)
    confounded = []
    if len(design.batches) > 1:
        subtype = metastases["cancer"] * len(design.tissues) + metastases["tissue"]
        weights, anchor = batch_effects(metastases.assign(subtype=subtype), len(design.batches))
        batch_effect = weights * (anchor == 0)[:, None] @ x[metastases.index]
        confounded = np.flatnonzero(anchor != 0).tolist()
    if batch_effect.any():
        x = x.copy()
        x[metastases.index] = (x[metastases.index] - batch_effect[metastases["batch"]]).clip(0)

    used = samples[samples["learned"] | (samples["role"] != "metastasis")]
    unmixer = Unmixer(x, used.rename(columns={"cancer": "cancer_type"}), rows=used.index.to_numpy())
    paired = set(metastases["patient"])
    cells = []
    for group, rows in unmixer.groups.items():
        fit = unmixer.fit(group) if group.role == "metastasis" else "kept whole"
        labels = (int(group.cancer_type), int(group.tissue), int(group.study))
        patient = unmixer.patient[rows]
        if isinstance(fit, str):
            cells.append(_cell(x[rows], rows, patient, labels, paired))
        else:
            cells.append(_cell(fit.purified(), rows, patient, labels, paired, fit.shares.share, fit.levels.host))
    normals = {
        tissue: _cell(x[own.index], own.index.to_numpy(), own["patient"].to_numpy(), (-1, tissue, 0), set())
        for tissue, own in used[used["role"] == "normal"].groupby("tissue")
    }
    return Tumours(
        cells, normals, samples["batch"].where(samples["learned"], 0).clip(lower=0), batch_effect, confounded
    )


def _cell(
    x: Matrix,
    rows: NDArray,
    patient: NDArray,
    labels: tuple[int, int, int],
    paired: set,
    share: NDArray | None = None,
    host: Matrix | None = None,
) -> Cell:
    weight = patient_weights(patient).astype(np.float32)
    mean, deviations = summarise(x, weight)
    squares = np.einsum("i,ig,ig->g", weight, deviations, deviations)
    kept = (np.arange(len(x)) % (1 + len(x) // _MAX_KEPT) == 0) | pd.Index(patient).isin(paired)
    n = round(weight.sum())
    return Cell(*labels, n, mean, squares, rows, patient, weight, deviations, share, host).at(kept)


def typical_host_variance(normals: Cell) -> Matrix:
    """Return a variance between donors that follows a gene's level only, and no lone donor's profile."""
    if normals.n < MIN_PATIENTS:
        return np.full_like(normals.mean, HOST_VARIANCE)
    return HOST_VARIANCE * np.square(responsiveness(normals.mean))


def missing_host_variance(normals: Cell) -> Matrix:
    """Return the variance between donors that so few normals lack: a share 1 / n of it is in their mean."""
    return typical_host_variance(normals) / np.float32(normals.n)
