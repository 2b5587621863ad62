import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metgen.train import split_patients

samples = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 4)), min_size=1, max_size=120)


@given(samples, st.floats(0.1, 1), st.floats(0, 1), st.integers(0, 99))
def test_sets_share_no_patient_and_leave_each_group_trainable(samples, train_size, share, seed):
    patient, group = np.array(samples).T
    sizes = {"train_size": train_size, "validation_size": share * (1 - train_size)}
    split = split_patients(patient, group, rng=np.random.default_rng(seed), **sizes)
    assert sorted(np.concatenate(split)) == list(range(len(patient)))
    assert sum(len(set(patient[rows])) for rows in split) == len(set(patient))
    for own in set(group):
        kept = set(patient[split.train][group[split.train] == own])
        assert len(kept) >= min(2, len(set(patient[group == own])))


@given(samples, st.integers(0, 99))
def test_sample_order_does_not_matter(samples, seed):
    tables = np.array(samples), np.random.default_rng(seed).permutation(samples)
    first, second = (set(t[split_patients(*t.T, rng=np.random.default_rng(seed)).validation, 0]) for t in tables)
    assert first == second


def test_sizes_are_shares_of_patients():
    patient, rng = np.repeat(np.arange(100), 2), np.random.default_rng(0)
    assert [len(rows) for rows in split_patients(patient, patient % 2, rng=rng)] == [180, 20, 0]
    split = split_patients(patient, patient % 2, train_size=0.6, validation_size=0.3, rng=rng)
    assert [len(rows) for rows in split] == [120, 60, 20]


def test_a_given_split_may_not_share_a_patient():
    with pytest.raises(ValueError, match="patients 'b' in several sets"):
        split_patients(list("abb"), [0, 0, 0], external_indexing=[[0, 1], [2]], rng=np.random.default_rng(0))
