import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import metgen as mg


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def study(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("study") / "study.h5ad"
    mg.tl.masking_study(model, cancer_type="BRCA", tissue="liver", n_samples=40).write_h5ad(path)
    return ad.read_h5ad(path)


def test_clustermap_draws_each_cluster_of_the_whole_samples_in_its_band(study):
    ax = mg.pl.component_clustermap(study, show=False)
    codes = stats.zscore(study[study.obs["condition"] == "whole"].obsm["X_metvae"].astype(float))
    bands = np.split(ax.images[0].get_array(), [int(line.get_ydata()[0] + 0.5) for line in ax.lines])
    assert [label.get_text() for label in ax.get_yticklabels()] == ["cluster 1", "cluster 2", "cluster 3"]
    for band, mask in zip(bands, study.uns["components"]["masks"].values(), strict=True):
        np.testing.assert_allclose(np.sort(band, axis=None), np.sort(codes[:, mask], axis=None), atol=1e-6)
    with pytest.raises(KeyError, match="cluster_components"):
        mg.pl.component_clustermap(study, key="other")


def test_cluster_pathways_draws_each_clusters_strongest(study):
    ax = mg.pl.cluster_pathways(study, n_top=2, show=False)
    names = [f"HALLMARK_{label.get_text()}" for label in ax.get_yticklabels()]
    table = study.uns["pathways"]
    assert set(names) == set(table.groupby("group", observed=True).head(2)["name"])
    for label, drawn in zip(ax.get_xticklabels(), ax.images[0].get_array().T, strict=True):
        np.testing.assert_array_equal(
            drawn, table[table["group"] == label.get_text()].set_index("name")["meanchange"][names]
        )
    with pytest.raises(KeyError, match="masking_study"):
        mg.pl.cluster_pathways(ad.AnnData())


def test_the_other_plots_take_a_study(study):
    assert len(mg.pl.pathway_heatmap(study, "condition", show=False).get_xticks()) == 4
    for plot in (mg.pl.volcano, mg.pl.pathway_bars):
        assert (
            plot(study, group="cluster 2 masked", show=False).get_title().startswith("cluster 2 masked against whole")
        )


def test_bars_carry_the_intervals_of_a_contrast(model):
    result = mg.tl.contrast(model, "PRAD in liver")
    segments = mg.pl.pathway_bars(result, n_top=4, show=False).collections[0].get_segments()
    np.testing.assert_allclose(
        np.array(segments)[..., 0], result.head(4).sort_values("meanchange")[["ci_low", "ci_high"]]
    )


def test_dollar_signs_stay_text():
    name = r"$\nonsense$"  # drawing it as mathematics raises an error
    table = pd.DataFrame(
        {"group": [name], "reference": name, "name": name, "stat": 1.0, "meanchange": 1.0, "padj": 0.1}
    )
    adata = ad.AnnData(obs=pd.DataFrame({"group": [name, "b"]}, index=["1", "2"]))
    adata.obsm[name] = pd.DataFrame({name: [0.0, 1.0]}, index=adata.obs_names)
    drawn = [plot(table, show=False) for plot in (mg.pl.volcano, mg.pl.pathway_bars, mg.pl.cluster_pathways)]
    for ax in [*drawn, mg.pl.pathway_heatmap(adata, "group", key=name, show=False)]:
        ax.figure.canvas.draw()
        assert any("nonsense" in text.get_text() for text in ax.figure.findobj(plt.Text))
