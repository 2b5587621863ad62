"""What changes in the tumour between primary and metastasis, or between two sites."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from metgen._cohort import look_up
from metgen._mixing import Evidence
from metgen._threads import one_thread
from metgen._utils import RNGLike, listing
from metgen.datasets import hallmark

from ._comparison import Comparison
from ._pathway_tests import compare_pathways
from ._results import ranked, unlinked_note
from ._sides import Side, Tumours

if TYPE_CHECKING:
    from metgen.model import MetGen

logger = logging.getLogger(__name__)

DROWNED = "the host drowns it"


@one_thread()
def contrast(
    model: "MetGen",
    subtype: str,
    *,
    reference: str | None = None,
    level: Literal["pathways", "genes"] = "pathways",
    purify: bool = True,
    net: pd.DataFrame | None = None,
    confidence: float = 0.95,
    rng: RNGLike = 0,
    **kwargs: Any,
) -> pd.DataFrame:
    """Find what changes in a subtype's tumours, against their primaries or against another subtype.

    The host tissue is taken out of both sides first, as in :func:`purify`; **stroma counts as tumour**.
    The test is on the real patients of the registered cohort, each counted once, paired where they are on both sides,
    and compared within their study. So it needs no training, unless a side has no patients and must be generated.

    Parameters
    ----------
    model
        A model with its cohort.
    subtype
        One of `model.subtypes`, such as `"PRAD in liver"`.
    reference
        Another subtype. By default, the cancer type's primaries.
    level
        Whether to test `"pathways"` or `"genes"`.
    purify
        Take the hosts out where there are normals of them. `False` compares the biopsies as they are.
    net
        Gene sets as a decoupler net. Hallmark by default.
    confidence
        The level of the intervals.
    rng
        Seed or generator, for generating a side that has no patients.
    **kwargs
        Passed to :func:`score_pathways`, such as `method` and `tmin`.

    Returns
    -------
    One row a pathway or gene, strongest first.

    `group`, `reference`, `name`, `stat`, `meanchange`, `pval`, `padj`
        As from `dc.tl.rankby_group`. `meanchange` is the subtype's mean minus the reference's: in log2 for a gene,
        and in the score for a pathway.
    `ci_low`, `ci_high`
        Its interval.
    `n_group`, `n_reference`
        The real patients on each side that were compared.
    `tumour_part`
        The part of a gene's RNA that comes from the tumour, on the side where it is less. For a pathway, the share of
        its genes that the host does not drown.
    `note`
        Why a row has no p-value, or that biopsies were compared with their host in them. Otherwise empty.

    Examples
    --------
    >>> genes = mg.tl.contrast(model, "PRAD in liver", level="genes")
    >>> genes.query("padj < 0.05").nlargest(10, "meanchange")
    >>> sites = mg.tl.contrast(model, "PRAD in liver", reference="PRAD in lung")
    """
    if not 0 < confidence < 1:
        raise ValueError(f"confidence is {confidence!r}. Pass a share between 0 and 1, such as 0.95.")
    if level not in ("pathways", "genes"):
        raise ValueError(f"level is {level!r}. Pass 'pathways' or 'genes'.")
    if level == "genes" and (net is not None or kwargs):
        raise ValueError(f"{listing([*kwargs] or ['net'])} applies to pathways. Leave it out with level='genes'.")
    cohort = model.cohort
    own = _side(model, subtype)
    other = Side("primaries", own.cancer_type) if reference is None else _side(model, reference)
    if own == other:
        raise ValueError(f"{own.name!r} is its own reference. Name another subtype, or leave reference out.")
    unseen = [side for side in (own, other) if side.site and not (cohort.labels["subtype"] == side.name).any()]
    rng = np.random.default_rng(rng)
    generated = [model.generate(cancer_type=side.cancer_type, tissue=side.site, rng=rng) for side in unseen]
    tumours = Tumours(cohort, generated)
    if not tumours.studies(other):
        raise ValueError(
            f"The cohort has no primary sample of {own.cancer_type!r}. "
            "Add some, or compare two subtypes that have patients, with reference=."
        )

    sides = Contrast(tumours, own, other, purify=purify, confidence=confidence)
    table = sides.genes() if level == "genes" else sides.pathways(hallmark() if net is None else net, **kwargs)
    if sides.notes:
        logger.warning("%r against %r: %s.", own.name, other.name, "; ".join(sides.notes))
    return table


class Contrast:
    """Two sides of a cohort's tumours, whose evidence is gathered once for both genes and pathways.

    Attributes
    ----------
    linking
        The studies that hold both sides.
    n_patients
        The real patients who are compared, on each side.
    hosts_kept
        Why biopsies are compared with their host in them, if they are.
    obstacle
        Why there are no p-values, or `None`.
    """

    def __init__(
        self, tumours: Tumours, own: Side, other: Side, *, purify: bool = True, confidence: float = 0.95
    ) -> None:
        self.tumours = tumours
        self.own = own
        self.other = other
        self.confidence = confidence
        self.linking = [study for study in tumours.studies(own) if study in tumours.studies(other)]
        self.batch_errors = np.array([tumours.batch_error(own, other, study) for study in self.linking] or [0.0])
        self.hosts_kept = (
            tumours.unpurified(own, self.linking) + tumours.unpurified(other, self.linking) if purify else []
        )
        # Taking the host from one site alone would raise all of its tumour's genes against the other's
        self.purify = purify and not (self.hosts_kept and other.site)

        pairs = self._evidence(sceptical=False)
        own_parts, other_parts = zip(*pairs, strict=True)
        self.n_patients = (self._count(own, own_parts), self._count(other, other_parts))
        self.obstacle = self._obstacle([*own_parts, *other_parts])
        self.comparison = self._compare(pairs)

    @property
    def is_confounded(self) -> bool:
        """Whether the sides lie in batches that nothing links."""
        return bool(np.isinf(self.batch_errors).any())

    @property
    def notes(self) -> list[str]:
        """What limits every row."""
        notes = [self.obstacle] if self.obstacle else []
        if self.hosts_kept:
            notes.append(f"biopsies are compared with their host in them: {', '.join(self.hosts_kept)}")
        return notes

    def genes(self) -> pd.DataFrame:
        """Return :func:`contrast`'s table of genes."""
        rests_on_normals = self.comparison.tested and self.comparison.is_purified
        sceptical = self._compare(self._evidence(sceptical=True)) if rests_on_normals else None
        return self._table(self.comparison.genes(sceptical))

    def pathways(self, net: pd.DataFrame, **options: Any) -> pd.DataFrame:
        """Return :func:`contrast`'s table of pathways."""
        return self._table(compare_pathways(self.comparison, net, options))

    def _evidence(self, *, sceptical: bool) -> list[tuple[Evidence, Evidence]]:
        """Gather both sides in each linking study or, with none, in all studies at once."""
        gather = partial(self.tumours.evidence, purify=self.purify, sceptical=sceptical)
        studies: Sequence[str | None] = self.linking or [None]
        return [(gather(self.own, study), gather(self.other, study)) for study in studies]

    def _count(self, side: Side, parts: Sequence[Evidence]) -> int:
        if self.tumours.is_generated(side):
            return 0
        return len({patient for part in parts for patient in part.values.index})

    def _obstacle(self, parts: Sequence[Evidence]) -> str | None:
        n_own, n_other = self.n_patients
        if not self.linking and n_own and n_other:
            studies = self.tumours.studies
            return unlinked_note(self.own.name, studies(self.own), self.other.name, studies(self.other))
        if min(n_own, n_other) < 2 or all(len(part.values) < 2 for part in parts):
            return f"the sides have {n_own} and {n_other} real patients, and each needs two in one study"
        if self.is_confounded:
            return "the sides differ in a batch that is confounded with subtype"
        return None

    def _compare(self, pairs: list[tuple[Evidence, Evidence]]) -> Comparison:
        names = self.tumours.genes
        return Comparison(pairs, self.batch_errors, names, tested=not self.obstacle, confidence=self.confidence)

    def _table(self, table: pd.DataFrame) -> pd.DataFrame:
        is_drowned = table["meanchange"].isna()
        table["note"] = np.where(is_drowned, "; ".join([*self.notes, DROWNED]), "; ".join(self.notes))
        table.insert(table.columns.get_loc("tumour_part"), "n_group", self.n_patients[0])
        table.insert(table.columns.get_loc("tumour_part"), "n_reference", self.n_patients[1])
        table = ranked(table.reset_index(names="name"), self.own.name, self.other.name)
        table.attrs["simulated"] = self.tumours.simulated
        return table


def _side(model: "MetGen", subtype: str) -> Side:
    known = model.subtypes
    row = known.iloc[look_up([subtype], known.index, "subtype")[0]]
    return Side(row.name, row["cancer_type"], row["tissue"])
