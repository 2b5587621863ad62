import anndata as ad
import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from distributed import Client, LocalCluster
from scipy import sparse

import metgen as mg
from metgen.tl.evaluation._baselines import Baselines
from metgen.tl.evaluation._cross_validate import _verdict
from metgen.tl.evaluation._folds import deal
from metgen.tl.evaluation._samples import Prediction

SIZES = {("BRCA", "liver"): 10, ("BRCA", "lung"): 1, ("COLO", "liver"): 2, ("PRAD", "lung"): 3}
TRAINING = {"max_epochs": 1, "vae_kwargs": {"max_epochs": 1}}
QUICK = {"n_folds": 2, "n_samples": 20, "train_kwargs": TRAINING, "progress": False}


def simulate(metastases, **options):
    return mg.datasets.simulated(n_genes=100, n_primaries=12, n_normals=5, metastases=metastases, **options)


@pytest.fixture(scope="module")
def small():
    return simulate(SIZES, resequenced=0.5)


@pytest.fixture(scope="module")
def table(small):
    return mg.tl.cross_validate(small, **QUICK)


@pytest.fixture
def seen(monkeypatch):
    """The cohort of every model that is trained."""
    cohorts, train = [], mg.MetGen.train
    monkeypatch.setattr(mg.MetGen, "train", lambda self, **kw: (cohorts.append(self.adata), train(self, **kw))[1])
    return cohorts


def test_rare_subtypes_get_an_honest_answer(table):
    assert len(table) == 7 * 4 * 7
    distance = table.query("measure == 'distance'").set_index("subtype")
    assert distance["value"].notna().all()
    own = distance.query("method == 'metgen'")
    assert own["n_patients"].to_dict() == {f"{cancer} in {site}": n for (cancer, site), n in SIZES.items()}
    assert own.index[own["extrapolated"]].tolist() == ["BRCA in lung"]
    assert own.index[own["verdict"] != "too few patients to tell"].tolist() == ["BRCA in liver"]
    assert table.query("measure == 'spread' and subtype == 'BRCA in lung'")["value"].isna().all()


def test_baselines_show_their_known_faults(table):
    values = table.query("subtype == 'BRCA in liver'").pivot(index="method", columns="measure", values="value")
    assert values["copying"].idxmax() == "interpolation" and values.loc["interpolation", "spread"] < 0.8
    assert values["distance"].idxmax() == "primary"
    assert values.loc["shift", "patient_signal"] > 0.65


@pytest.mark.slow
def test_no_patient_leaks_and_nothing_is_left_behind(small, seen):
    adata, threads, held = small.copy(), torch.get_num_threads(), len(mg.MetGen._setup_adata_manager_store)
    result = mg.tl.cross_validate(adata, n_repeats=2, select_genes={"n_top_genes": 50}, **QUICK)
    assert len(seen) == 4 and set(result["repeat"]) == {0, 1}
    everyone, absent = set(small.obs["patient"]), []
    for train in seen:
        absent.append(everyone - set(train.obs["patient"]))
        expected = small[~small.obs["patient"].isin(absent[-1])].copy()
        assert train.obs_names.equals(expected.obs_names)  # a patient is wholly in, or wholly out
        mg.pp.select_genes(expected, n_top_genes=50)
        assert train.var_names.equals(expected.var_names)
    patients = set(small.obs["patient"][small.obs["role"] == "metastasis"])
    assert absent[0] ^ absent[1] == patients == absent[2] ^ absent[3]
    assert absent[0] not in absent[2:]
    pd.testing.assert_frame_equal(adata.obs, small.obs)
    assert adata.uns.keys() == small.uns.keys() and np.array_equal(adata.X, small.X)
    assert (torch.get_num_threads(), len(mg.MetGen._setup_adata_manager_store)) == (threads, held)


def test_a_model_that_copies_gains_nothing_from_pooled_folds(monkeypatch):
    predict = mg.MetGen.predict

    def copy(self, primary, **options):
        made, known = predict(self, primary, **options), self.adata[self.adata.obs["role"] == "metastasis"]
        made.X = np.asarray(known.X)[np.arange(made.n_obs) % known.n_obs]
        return made

    monkeypatch.setattr(mg.MetGen, "predict", copy)
    own = (
        mg.tl.cross_validate(simulate({("BRCA", "liver"): 4}), **QUICK).query("method == 'metgen'").set_index("measure")
    )
    # Two equally likely points: about 2 - 1/2 - 1, where comparing across folds would give about 0
    assert own.loc["distance", "value"] == pytest.approx(0.5, abs=0.15)
    assert own.loc["copying", "value"] == 1 and set(own["verdict"]) == {"copies training samples"}


@pytest.mark.slow
def test_own_columns_and_a_sparse_layer(small, table):
    own = small.copy()
    own.obs = own.obs.rename(columns={"role": "kind", "cancer_type": "dx", "tissue": "site", "patient": "id"})
    own.layers["log"], own.X = sparse.csr_matrix(own.X), np.zeros(own.shape)
    setup = {"layer": "log", "role_key": "kind", "cancer_key": "dx", "tissue_key": "site", "patient_key": "id"}
    pd.testing.assert_frame_equal(mg.tl.cross_validate(own, setup_kwargs=setup, **QUICK), table, atol=1e-3)


def test_a_second_batch_is_not_variation_between_patients():
    first = simulate({("BRCA", "liver"): 10})
    second = first[first.obs["role"] == "metastasis"][:-1].copy()
    second.X[:, ::2] += 4
    both = ad.concat({"poly-A": first, "capture": second}, label="library", index_unique="-")
    result = mg.tl.cross_validate(both, setup_kwargs={"batch_key": "library"}, **QUICK)
    spread = result.query("measure == 'spread'").set_index("method")["value"]
    assert spread[["metgen", "gaussian"]].between(0.6, 1.5).all()


def test_folds_that_lose_a_cancer_type_a_tissue_or_everything():
    adata = simulate({("BRCA", "liver"): 4, ("COLO", "liver"): 1, ("BRCA", "lung"): 1})
    obs = adata.obs
    obs["patient"] = obs["patient"].astype(str)
    obs.loc[obs["cancer_type"] == "COLO", "patient"] = "every colon sample"
    obs.loc[obs["tissue"] == "lung", "patient"] = "every lung sample"
    counts = mg.tl.cross_validate(adata, **QUICK).groupby("subtype")["n_patients"].max()
    assert counts.to_dict() == {"BRCA in liver": 4, "BRCA in lung": 0, "COLO in liver": 0}
    alone = mg.tl.cross_validate(simulate({("BRCA", "liver"): 1}), **QUICK)
    assert alone["value"].isna().all() and set(alone["verdict"].dropna()) == {"too few patients to tell"}


@pytest.mark.slow
def test_dask_gives_the_same_table(small, table):
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client, joblib.parallel_config(backend="dask"):
        result = mg.tl.cross_validate(small, **QUICK)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 2
    pd.testing.assert_frame_equal(result, table, check_exact=True)


def test_folds_are_balanced_by_kind():
    kinds = np.repeat(list("abc"), [10, 5, 2])
    parts = deal(np.arange(17), kinds, 5, np.random.default_rng(0))
    assert sorted(np.concatenate(parts)) == list(range(17))
    for part in parts:
        assert "".join(sorted(kinds[part])) in ("aab", "aabc")


def test_predictions_add_up_as_their_draws_do():
    draws = np.random.default_rng(0).normal(size=(7, 5)).astype(np.float32)
    joined = Prediction.of(draws[:2]) + Prediction.of(draws[2:])
    expected = np.square(draws.mean(axis=0) - 1).sum() - draws.var(axis=0, ddof=1).sum() / 7
    assert joined.error(np.ones(5)) == pytest.approx(expected, rel=1e-5)


def test_baselines_by_hand():
    obs = pd.DataFrame(
        {"role": ["primary"] * 2 + ["metastasis"] * 4, "cancer_type": "A", "tissue": "liver", "patient": list("pqaabc")}
    ).assign(subtype=[None] * 2 + ["A in liver"] * 4)
    baselines = Baselines(np.array([[1.0], [3], [8], [8], [10], [12]], dtype=np.float32), obs, np.arange(6))
    for site in ("liver", "lung"):  # the second borrows from the first
        made = {
            method: baselines.make(method, np.full((4000, 1), 5.0), "A", site, np.random.default_rng(0))
            for method in ("average", "shift", "gaussian", "interpolation")
        }
        assert np.allclose(made["average"], 10) and np.allclose(made["shift"], 5 + 10 - 2)
        assert (made["gaussian"].mean(), made["gaussian"].std()) == pytest.approx((10, 2), abs=0.1)
        assert 8 <= made["interpolation"].min() < 8.1 and 11.9 < made["interpolation"].max() <= 12
        assert made["interpolation"].mean() == pytest.approx(10, abs=0.1)


@pytest.mark.parametrize(
    ("spread", "distance", "baseline", "verdict"),
    [
        (0.1, 0.4, 0.1, "too uniform"),
        (3.0, 0.1, 0.1, "too varied"),
        (1.0, 0.2, 0.1, "worse than a baseline"),
        (1.0, 0.5, 0.9, "far from real patients"),
        (1.0, 0.1, 0.2, "better than the baselines"),
        (1.0, 0.1, 0.12, "as good as the best baseline"),
    ],
)
def test_verdicts(spread, distance, baseline, verdict):
    assert verdict_of(spread, distance, baseline) == verdict


def verdict_of(spread=1.0, distance=0.1, baseline=0.2, error=0.9, checked=True):
    rows = [("metgen", "spread", spread), ("metgen", "distance", distance), ("metgen", "copying", 0)]
    rows += [("shift", "distance", baseline), ("primary", "distance", 1)]
    rows += [("metgen", "patient_error", error), ("average", "patient_error", 1), ("primary", "patient_error", 2)]
    table = pd.DataFrame(rows, columns=["method", "measure", "value"])
    return _verdict(table.assign(n_patients=9, change_checked=checked))


def test_a_good_distance_is_not_enough():
    assert verdict_of(error=1.5) == "predicts patients worse than a baseline"
    assert verdict_of(checked=False) == "change could not be checked"


def test_bad_input_is_explained(small):
    with pytest.raises(ValueError, match="n_folds is 1"):
        mg.tl.cross_validate(small, n_folds=1)
    with pytest.raises(ValueError, match="No subtype can be learned"):
        mg.tl.cross_validate(small[small.obs["role"] != "primary"])
    with pytest.raises(KeyError, match="no column 'site'"):
        mg.tl.cross_validate(small, setup_kwargs={"tissue_key": "site"})
