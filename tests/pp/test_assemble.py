import json

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import metgen as mg

IDS = [f"ENSG{i:011d}" for i in range(1, 5)]
ANNOTATION = pd.DataFrame({"id": IDS, "symbol": ["A", "B", "C", "C"], "length": [1000, 2000, 500, 4000]})


def study(name, genes, values, unit="fpkm", samples=None, **obs):
    values = np.atleast_2d(values)
    labels = {"role": "primary", "cancer_type": "BRCA"} | obs
    obs = pd.DataFrame(labels, index=samples or [f"{name}{i}" for i in range(len(values))])
    return ad.AnnData(np.log2(values + 1.0), obs, pd.DataFrame(index=list(genes)), uns={"unit": unit, "name": name})


def assert_shares(adata, expected):
    expected = np.atleast_2d(expected)
    np.testing.assert_allclose(2.0**adata.X - 1, expected / expected.sum(axis=1, keepdims=True) * 1e6, rtol=1e-4)


def notes(adata):
    return " ".join(adata.uns["assembly"]["notes"])


def test_the_million_is_over_the_shared_genes(tmp_path):
    cohort = mg.pp.assemble([study("x", "BAC", [3, 1, 99], age=5), study("y", "ABD", [20, 20, 7], "tpm", sex="male")])
    cohort.write_h5ad(tmp_path / "cohort.h5ad")
    cohort = ad.read_h5ad(tmp_path / "cohort.h5ad")
    assert_shares(cohort, [[1, 3], [1, 1]])
    assert cohort.uns["assembly"]["dropped"][["study", "name"]].to_numpy().tolist() == [["x", "C"], ["y", "D"]]
    assert "unit" not in cohort.uns
    assert list(cohort.obs.dtypes[:6]) == ["category"] * 6


@given(st.permutations(range(5)), st.permutations(range(3)), st.booleans())
def test_order_does_not_matter_and_twins_are_summed(genes, samples, swap):
    values = np.random.default_rng(0).lognormal(3, 1, (3, 5)) * [1, 1, 0, 1, 0]
    names = [f"{IDS[0]}.3", f"{IDS[1]}.1", f"{IDS[1]}.1_PAR_Y", IDS[2], "ENSGR0000000001.3"]
    studies = [study("x", names, values)[samples][:, genes].copy(), study("y", IDS, [1, 2, 3, 4])]
    cohort = mg.pp.assemble(studies[::-1] if swap else studies)
    assert list(cohort.var_names) == [*IDS[:2], "TSPAN6"]  # only the third id is a real one
    assert_shares(cohort[["x0", "x1", "x2", "y0"]], [*values[:, [0, 1, 3]], [1, 2, 3]])


def test_counts_are_divided_by_each_ids_length(tmp_path):
    studies = [study("x", IDS, [10, 10, 10, 40], "counts"), study("y", "ABC", [1, 2, 3])]
    ANNOTATION.to_csv(tmp_path / "genes.csv", index=False)
    assert_shares(mg.pp.assemble(studies, gene_lengths=tmp_path / "genes.csv"), [[10, 5, 20 + 10], [1, 2, 3]])
    studies[0].var = ANNOTATION.set_index("id").rename_axis(None)
    assert_shares(mg.pp.assemble(studies), [[10, 5, 20 + 10], [1, 2, 3]])


def test_lengths_by_id_reach_symbols_through_the_probemap():
    tables = {"probemap": ANNOTATION[["id", "symbol"]], "gene_lengths": ANNOTATION[["id", "length"]]}
    assert_shares(mg.pp.assemble([study("x", "AB", [10, 10], "counts")], **tables), [2, 1])


def test_human_counts_beside_rates_take_the_shipped_lengths():
    genes = ["ALB", "GAPDH", "TSPAN6"]
    exonic = np.array([3431, 2396, 4530])  # GENCODE 44
    counted = study("x", ["ENSG00000163631.17", *genes[1:]], exonic * [5, 2, 1], "counts")
    rates = study("y", genes, [1, 2, 3], "tpm")
    cohort = mg.pp.assemble([counted, rates])
    assert_shares(cohort, [[5, 2, 1], [1, 2, 3]])
    assert "GENCODE" in notes(cohort)
    for like in (cohort, mg.pp.assemble([rates])):
        assert_shares(mg.pp.rescale(counted, like), [5, 2, 1])

    own = pd.DataFrame({"symbol": genes, "length": exonic * [5, 2, 1]})
    assert_shares(mg.pp.assemble([counted, rates], gene_lengths=own), [[1, 1, 1], [1, 2, 3]])
    assert_shares(mg.pp.assemble([counted]), exonic * [5, 2, 1])


def test_another_species_takes_no_human_lengths():
    genes = ["Alb", "Gapdh", "C3"]
    with pytest.raises(ValueError, match="needs `gene_lengths`"):
        mg.pp.assemble([study("x", genes, [1, 2, 3], "counts"), study("y", genes, [1, 2, 3])])


def test_shipped_lengths_agree_with_another_annotations(real_data):
    folder = real_data / "studies"
    counted = mg.io.read_expression(folder / "GSE220538_counts.tsv.gz", unit="counts", role="primary", cancer_type="A")
    rates = ad.read_h5ad(real_data / "field" / "atlas.h5ad")[:1].copy()
    rates.uns["unit"] = "tpm"
    shipped = mg.pp.assemble([counted, rates])
    given = mg.pp.assemble([counted, rates], gene_lengths=folder / "gene_lengths.tsv.gz")
    genes = shipped.var_names.intersection(given.var_names)
    assert len(genes) > 0.99 * given.n_vars
    assert np.quantile(np.abs(shipped[:, genes].X - given[:, genes].X), 0.9) < 0.2


def test_symbols_that_are_newer_than_the_tables_are_matched():
    cohort = mg.pp.assemble([study("x", ["C12orf4", "ALB"], [1, 3]), study("y", ["ALB", "FERRY3"], [1, 4])])
    assert_shares(cohort, [[3, 1], [1, 4]])


def test_counts_alone_need_no_lengths():
    cohort = mg.pp.assemble([study("x", "AB", [10, 30], "counts")])
    assert_shares(cohort, [1, 3])
    assert "counts per million" in notes(cohort)
    with pytest.raises(ValueError, match="not in counts"):
        mg.pp.rescale(study("q", "AB", [1, 2]), cohort)


@pytest.mark.parametrize(("other", "name"), [("SEPT2", "SEPT2"), ("SEPTIN2", "SEPTIN2"), ("02-Sep", "SEPT2")])
@pytest.mark.parametrize("date", ["2-Sep", "Sep-02", "2021-09-02 00:00:00"])
def test_dates_are_restored_unless_ambiguous(date, other, name):
    cohort = mg.pp.assemble(
        [study("x", ["A", date, "1-Mar"], [1, 3, 9]), study("y", ["A", other, "MARCH1"], [1, 1, 9])]
    )
    assert list(cohort.var_names) == ["A", name]
    assert_shares(cohort, [[1, 3], [1, 1]])
    assert "does not name one gene): '1-Mar'" in notes(cohort)


def test_patients_merge_only_on_purpose():
    def patients(*names, patient="1", **obs):
        studies = [study(name, "AB", [1, 2], samples=[f"s{i}"], patient=patient, **obs) for i, name in enumerate(names)]
        return mg.pp.assemble(studies).obs["patient"].nunique()

    assert patients("x", "y") == patients("fpkm", "fpkm") == patients("x", "y", patient=None) == 2
    assert patients("x", "y", patient="TCGA-AB-1234") == 1
    tables = [study(name, "AB", [1, 2], patient="1") for name in "xy"]
    for table in tables:
        table.obs["study"] = "one"
    assert list(mg.pp.assemble(tables).obs["patient"]) == ["one:1"] * 2


def test_labels_and_the_design_are_reported():
    cohort = mg.pp.assemble(
        {
            "x": study("x", "AB", [[1, 2]] * 2, cancer_type=["coad", "READ "], subtype="CMS1"),
            "y": study("y", "AB", [1, 2], role="Metastatic", cancer_type="crc", tissue="Lymph_node"),
        },
        labels={"cancer_type": {"CRC": "COLO"}},
    )
    assert set(cohort.obs["cancer_type"]) == {"COLO"}
    assert cohort.obs["subtype"].dropna().to_dict() == {"y0": "COLO in lymph node"}
    assert cohort.obs["subtype_original"].iloc[0] == "CMS1"
    assert "COLO in lymph node" in notes(cohort)
    assert "their host tissue cannot be taken out: lymph node" in notes(cohort)


def test_sample_names_shared_by_studies():
    first = study("x", "AB", [1, 2], samples=["s"])
    assert list(mg.pp.assemble([first, study("y", "AB", [2, 1], samples=["s"])]).obs_names) == ["x:s", "y:s"]
    with pytest.raises(ValueError, match="'s' came twice"):
        mg.pp.assemble([first, first])


@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        (study("y", "AB", [1, 2], "counts"), {}, "needs `gene_lengths`"),
        (study("y", "AB", [1, 2], "counts"), {"gene_lengths": ANNOTATION.rename(columns={"length": "end"})}, "spans"),
        (study("y", "AB", [1, 2], "counts"), {"gene_lengths": ANNOTATION.assign(length="1,500")}, "not a number"),
        (study("y", IDS[:2], [1, 2]), {}, "share no genes.*`probemap`"),
        (study("y", "CD", [1, 2]), {}, "share no genes"),
        (study("y", "AB", [1, 2], None), {}, "y has no unit"),
        (study("y", "ABC", [0, 0, 1]), {}, "'y0' must have"),
        (study("y", "AB", [1, np.nan]), {}, "'y0' must have"),
        (study("y", "AB", [1, 2], role="normal"), {}, "no tissue .* for 'y0'"),
        (study("y", "AB", [1, 2], role=None), {}, "no role.* for 'y0'"),
    ],
)
def test_bad_studies(other, options, message):
    with pytest.raises(ValueError, match=message):
        mg.pp.assemble([study("x", "AB", [1, 2]), other], **options)


@given(st.integers(0, 99), st.permutations(range(4)))
@pytest.mark.slow
def test_a_query_gets_the_cohorts_treatment(seed, order):
    rng = np.random.default_rng(seed)
    counted = study("x", [f"{id_}.1" for id_ in IDS], rng.integers(1, 999, (3, 4)), "counts")
    cohort = mg.pp.assemble([counted, study("y", "ABC", [1, 2, 3])], gene_lengths=ANNOTATION)
    saved = json.loads(json.dumps(cohort.uns["scale"], default=np.ndarray.tolist))
    for like in (cohort, saved):
        query = mg.pp.rescale(counted[:, order].copy(), like)
        pd.testing.assert_frame_equal(query.to_df(), cohort[:3].to_df(), atol=1e-5)
        assert "unit" not in query.uns and "scale" in query.uns


def test_lacking_genes_stay_absent_and_inflate_nothing(tmp_path):
    liver = study("n", "ABC", [1, 1, 98], role="normal", tissue="liver")
    cohort = mg.pp.assemble([study("x", "ABC", [1, 3, 6]), liver])
    query = mg.pp.rescale(study("q", "BAZ", [30, 10, 500]), cohort)
    assert list(query.var_names) == ["A", "B"]
    np.testing.assert_allclose(query.X, cohort.X[:1, :2], atol=1e-4)
    query.write_h5ad(tmp_path / "query.h5ad")
    assert "lacks 1 shared gene: 'C'" in notes(ad.read_h5ad(tmp_path / "query.h5ad"))


def test_bad_queries():
    query = study("q", "AB", [1, 2])
    cohort = mg.pp.assemble([query])
    with pytest.raises(ValueError, match="none of the cohort's genes"):
        mg.pp.rescale(study("q", IDS[:2], [1, 2]), cohort)
    with pytest.raises(ValueError, match="`gene_lengths`"):
        mg.pp.rescale(study("q", "AB", [1, 2], "counts"), cohort)
    with pytest.raises(ValueError, match="no uns"):
        mg.pp.rescale(query, query)
