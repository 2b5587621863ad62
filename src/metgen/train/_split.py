"""Training, validation and test sets that share no patient."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from metgen._utils import listing

_MIN_TRAINING = 2


class Split(NamedTuple):
    """The rows of each set."""

    train: NDArray[np.intp]
    validation: NDArray[np.intp]
    test: NDArray[np.intp]


def split_patients(
    patient: ArrayLike,
    group: ArrayLike,
    *,
    train_size: float | None = None,
    validation_size: float | None = None,
    external_indexing: Sequence[ArrayLike] | None = None,
    rng: np.random.Generator,
) -> Split:
    """Split samples by patient, in proportion within each group.

    Every group keeps two patients for training, or all that it has.

    Parameters
    ----------
    patient, group
        Of each sample.
    train_size
        Share of the patients to train on; by default 0.9, or all but `validation_size`.
    validation_size
        Share to validate on; by default the rest. What remains is the test set.
    external_indexing
        The rows of the sets, to be checked and used in place of a random split.
    rng
        The generator.
    """
    table = pd.DataFrame({"patient": np.asarray(patient), "group": np.asarray(group)})
    if external_indexing is not None:
        return _given(table["patient"], external_indexing)
    if train_size is None:
        train_size = 0.9 if validation_size is None else 1 - validation_size
    validation_size = 1 - train_size if validation_size is None else validation_size
    if not (train_size > 0 and validation_size >= 0 and train_size + validation_size <= 1 + 1e-9):
        raise ValueError("train_size must be above 0, validation_size at least 0, and their sum at most 1.")

    members = table.drop_duplicates().sort_values(["group", "patient"]).sample(frac=1, random_state=rng)
    left = members["group"].value_counts(sort=False).sort_index().sort_values(kind="stable").to_dict()
    total, patients_of = dict(left), members.groupby("group")["patient"].agg(list)
    groups_of: dict[object, list[object]] = {}
    for name, own in zip(members["patient"], members["group"], strict=True):
        groups_of.setdefault(name, []).append(own)
    part: dict[object, int] = {}
    held = 0.0
    for code, share in ((2, 1 - train_size - validation_size), (1, validation_size)):
        held += share
        for own in total if share > 1e-9 else ():  # small groups choose first, as patients may be in several
            for name in patients_of[own]:
                if total[own] - left[own] >= int(held * total[own] + 0.5):
                    break
                if name not in part and all(left[other] > _MIN_TRAINING for other in groups_of[name]):
                    part[name] = code
                    left.update({other: left[other] - 1 for other in groups_of[name]})
    parts = np.array([part.get(name, 0) for name in table["patient"]])
    return Split(*(np.flatnonzero(parts == code) for code in range(3)))


def _given(patient: pd.Series, sets: Sequence[ArrayLike]) -> Split:
    split = Split(*(np.asarray([] if rows is None else rows, dtype=np.intp) for rows in [*sets, None, None][:3]))
    members = pd.concat([patient.iloc[rows].drop_duplicates() for rows in split])
    if members.duplicated().any():
        shared = listing(members[members.duplicated()].unique())
        raise ValueError(f"external_indexing puts patients {shared} in several sets. Keep each patient in one.")
    return split
