"""Doubtful samples, planted in the simulated cohort or known in public studies."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import metgen as mg

SMALL = {"n_latent": 8, "vae_kwargs": {"n_hidden": 16}}


def of(adata, role, **labels):
    rows = adata.obs["role"] == role
    for label, value in labels.items():
        rows &= adata.obs[label] == value
    return np.flatnonzero(rows)


def with_extra(adata, values):
    """Add a liver metastasis of a new patient."""
    extra = adata[of(adata, "metastasis", cancer_type="BRCA", tissue="liver")[0]].copy()
    extra.obs_names = extra.obs["patient"] = ["extra"]
    extra.X = np.asarray(values, dtype=np.float32)[None]
    return ad.concat([adata, extra], merge="first", uns_merge="first")


def spoiled(adata, problem):
    rng = np.random.default_rng(0)
    first, second = adata.X[of(adata, "metastasis", cancer_type="BRCA", tissue="liver")[:2]]
    sound = (first + second) / 2
    livers = adata.X[of(adata, "normal", tissue="liver")]
    values = {
        "failed library": sound * (rng.random(len(sound)) < 0.1),
        "one value swamps it": np.where(np.arange(len(sound)) == sound.argmin(), 34, sound),
        "the same as another": np.log2((2**first - 1) * 1.7 + 1).round(2),  # in another unit, and rounded
        "all host": livers[:2].mean(axis=0),
    }
    return with_extra(adata, values[problem])


def train(adata, **setup):
    mg.MetGen.setup_anndata(adata, **setup)
    model = mg.MetGen(adata, **SMALL)
    model.train(2, vae_kwargs={"max_epochs": 2}, rng=0, enable_progress_bar=False)
    return model


PLAIN = pytest.mark.parametrize("problem", ["failed library", "one value swamps it", "the same as another", "all host"])


@PLAIN
def test_each_plain_fault_is_named_and_left_out(cohort, problem):
    adata = spoiled(cohort, problem)
    before = adata.copy()
    table = mg.pp.check_samples(adata)
    assert table["left_out"][lambda own: own].index.tolist() == ["extra"]
    assert problem in table.loc["extra", "problem"]
    assert any(letter.isdigit() for letter in table.loc["extra", "evidence"])
    assert (adata.X == before.X).all() and list(adata.uns) == list(before.uns)


def test_shuffled_values_are_a_failed_library(cohort):
    table = mg.pp.check_samples(with_extra(cohort, np.random.default_rng(0).permutation(cohort.X[0])))
    assert table.loc["extra", "left_out"]


@pytest.mark.parametrize("seed", range(3))
def test_a_clean_simulated_cohort_loses_nothing(seed):
    adata = mg.datasets.simulated(rng=seed)
    table = mg.pp.check_samples(adata)
    assert len(table) <= 0.03 * adata.n_obs and not table["left_out"].any()


@pytest.mark.parametrize(
    "name",
    [
        "bladder",
        "breast_array",
        "colorectal",
        "colorectal_panel",
        "melanoma",
        "osteosarcoma",
        "pancreas",
        "tcga_normals",
    ],
)
@pytest.mark.slow
def test_real_studies_have_few_flags_and_lose_nothing(real_data, name):
    adata = ad.read_h5ad(real_data / f"field/{name}.h5ad")
    table = mg.pp.check_samples(adata)
    assert len(table) <= 0.03 * adata.n_obs and not table["left_out"].any()


def test_a_real_lung_biopsy_looks_like_pancreas(real_cohort):
    table = mg.pp.check_samples(real_cohort)
    assert table.loc["A686BN846-001", "problem"] == "looks like pancreas"
    assert len(table) <= 0.03 * real_cohort.n_obs and not table["left_out"].any()


def test_another_organs_markers_are_only_listed(cohort):
    adata = cohort[:, ~cohort.var_names.isin(markers := ["SFTPC", "SFTPB", "SFTPA1"])].copy()
    adata.var_names = [*markers, *adata.var_names[3:]]
    adata.X[:, :3] = np.where((adata.obs["tissue"] == "lung").to_numpy()[:, None], 11, 0.5)
    wrong = of(adata, "metastasis", tissue="liver")[0]
    adata.X[wrong, :3] = 11
    finding = mg.pp.check_samples(adata).loc[adata.obs_names[wrong]]
    assert finding["problem"] == "looks like lung" and "SFTPC" in finding["evidence"] and not finding["left_out"]


def test_a_pair_of_different_sexes_is_listed_and_the_loss_of_y_is_not():
    rng = np.random.default_rng(0)
    male, female, without_y = [0, 7, 5], [6, 0, 0], [0, 0.1, 0]
    sexes = [male, female, male, male, female, female, male, without_y]
    obs = pd.DataFrame({"patient": list("aabbccdd"), "role": ["primary", "metastasis"] * 4}, list("stuvwxyz"))
    genes = pd.DataFrame(index=["XIST", "RPS4Y1", "ENSG00000067048", *(f"G{i}" for i in range(20))])
    table = mg.pp.check_samples(ad.AnnData(np.hstack([sexes, rng.uniform(2, 9, (8, 20))]), obs, genes))
    assert table["problem"].to_dict() == dict.fromkeys("st", "differs in sex from its pair")
    assert not table["left_out"].any()


@pytest.mark.parametrize("change", [lambda x: x * np.log(2), lambda x: x * np.log10(2), lambda x: x + 6])
def test_roles_of_one_study_on_different_scales_are_refused(cohort, change):
    adata = cohort.copy()
    rows = of(adata, "metastasis")
    adata.X[rows] = change(adata.X[rows])
    for call in (mg.pp.check_samples, mg.MetGen.setup_anndata, mg.tl.purify, lambda a: mg.tl.differential(a, "role")):
        with pytest.raises(ValueError, match="different scales"):
            call(adata)
    adata.obs["study"] = adata.obs["role"] == "metastasis"
    mg.MetGen.setup_anndata(adata)


@pytest.fixture(scope="module")
def clean_model(cohort):
    return train(cohort.copy())


@PLAIN
@pytest.mark.slow
def test_a_model_is_the_same_as_without_the_sample(cohort, clean_model, problem, caplog):
    adata = spoiled(cohort, problem)
    model = train(adata)
    assert f"Left out 1 sample: 'extra ({problem}" in caplog.text
    assert adata.uns["doubtful_samples"].loc["extra", "left_out"]
    pd.testing.assert_frame_equal(model.subtypes, clean_model.subtypes)
    np.testing.assert_allclose(model.generate(3, rng=0).X, clean_model.generate(3, rng=0).X, atol=1e-4)
    tests = [mg.tl.contrast(own, "BRCA in liver", level="genes") for own in (model, clean_model)]
    pd.testing.assert_frame_equal(*tests)


@pytest.mark.parametrize("keep", [True, "extra", ["extra"]])
@pytest.mark.slow
def test_a_sample_is_kept_on_request_also_after_saving(cohort, clean_model, keep, tmp_path):
    adata = spoiled(cohort, "all host")
    model = train(adata, keep_doubtful=keep)
    assert model.subtypes["n_patients"].sum() > clean_model.subtypes["n_patients"].sum()
    model.save(tmp_path / "m")
    assert b"extra" not in (tmp_path / "m/model.pt").read_bytes().replace(b"n_extra", b"").replace(b"extrap", b"")
    assert mg.MetGen.load(tmp_path / "m", adata[::-1].copy()).cohort.labels.loc["extra", "role"] == "metastasis"


def test_a_saved_model_leaves_out_the_same_sample_in_any_order(cohort, tmp_path, caplog):
    adata = spoiled(cohort, "the same as another")
    train(adata).save(tmp_path / "m", save_anndata=True)
    caplog.clear()
    for given in (None, adata[::-1].copy()):
        roles = mg.MetGen.load(tmp_path / "m", given).cohort.labels["role"]
        assert roles.index[roles == "left out"].tolist() == ["extra"]
    assert "trained on" not in caplog.text


def test_metvae_does_not_train_on_a_copy(cohort):
    adata = spoiled(cohort, "the same as another")
    mg.MetVAE.setup_anndata(adata)
    vae = mg.MetVAE(adata, n_hidden=8, n_latent=4)
    vae.train(1, rng=0, enable_progress_bar=False)
    assert sorted([*vae.train_indices_, *vae.validation_indices_]) == list(range(cohort.n_obs))
    assert len(vae.get_latent_representation()) == adata.n_obs


@PLAIN
@pytest.mark.slow
def test_differential_is_the_same_as_without_the_sample(cohort, problem):
    adata = spoiled(cohort, problem)
    expected = mg.tl.differential(cohort, "role", reference="primary")
    pd.testing.assert_frame_equal(mg.tl.differential(adata, "role", reference="primary"), expected)
    assert not mg.tl.differential(adata, "role", reference="primary", keep_doubtful=True).equals(expected)


@PLAIN
def test_evaluate_is_the_same_as_without_the_sample(cohort, clean_model, problem):
    generated = clean_model.generate(10, rng=0)
    clean = mg.tl.evaluate(generated, cohort)
    pd.testing.assert_frame_equal(mg.tl.evaluate(generated, spoiled(cohort, problem)), clean)
    kept = mg.tl.evaluate(generated, spoiled(cohort, problem), keep_doubtful=["extra"])
    assert (kept["n_patients"] - clean["n_patients"]).max() == 1


def test_a_biopsy_of_host_alone_counts_once_it_is_relabelled_as_a_normal(cohort):
    adata = spoiled(cohort, "all host")
    mg.tl.purify(adata)
    adata.obs.loc["extra", "role"] = "normal"
    adata.obs.loc["extra", "cancer_type"] = None
    tables = [mg.tl.differential(adata, "role", reference="primary", keep_doubtful=keep) for keep in (False, True)]
    pd.testing.assert_frame_equal(*tables)


def test_purify_fits_without_a_failed_library_and_measures_a_biopsy_that_is_all_host(cohort):
    expected = mg.tl.purify(cohort, copy=True).obs["host_share"]
    adata = mg.tl.purify(spoiled(cohort, "failed library"), copy=True)
    np.testing.assert_allclose(adata.obs["host_share"], [*expected, np.nan])
    assert adata.obs.loc["extra", "host_note"] == "a doubtful sample"

    adata = mg.tl.purify(spoiled(cohort, "all host"), copy=True)
    assert adata.obs.loc["extra", "host_share"] > 0.9
    tests = [mg.tl.differential(own, "role", layer="purified") for own in (adata, adata[:-1])]
    pd.testing.assert_frame_equal(*tests)


def test_one_huge_count_is_dropped_in_assembly(cohort):
    counts = (2.0 ** cohort[of(cohort, "normal", tissue="liver")[:6]].to_df() * 30).round().T.astype(float)
    counts.iloc[5, 2] = 5.8e11
    study = mg.io.read_expression(counts, unit="counts", role="normal", tissue="liver")
    adata = mg.pp.assemble([study])
    assert list(adata.obs_names) == list(counts.columns.delete(2))
    assert counts.index[5] in adata.uns["assembly"]["dropped"].set_index("name").loc[counts.columns[2], "reason"]
    assert mg.pp.assemble([study], keep_doubtful=True).n_obs == 6


def test_a_namesake_is_not_left_out_with_the_sample(cohort):
    adata = spoiled(cohort, "failed library")
    adata.obs_names = ["extra", *adata.obs_names[1:]]
    with pytest.raises(ValueError, match="'extra'.*obs_names_make_unique"):
        mg.MetGen.setup_anndata(adata)


@pytest.mark.slow
def test_a_real_liver_among_metastases_is_found_with_one_atlas_profile(real_data):
    study, atlas, normals = (
        ad.read_h5ad(real_data / f"field/{name}.h5ad") for name in ("pancreas", "atlas", "tcga_normals")
    )
    wrong = normals[of(normals, "normal", tissue="liver")[:3]].copy()
    wrong.obs = wrong.obs.assign(role="metastasis", cancer_type="PAAD", study=study.obs["study"].iloc[0])
    table = mg.pp.check_samples(ad.concat([study, atlas[atlas.obs["tissue"] == "liver"], wrong]))
    assert set(table.index[table["left_out"]]) == set(wrong.obs_names)
