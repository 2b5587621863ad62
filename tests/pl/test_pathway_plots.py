import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import metgen as mg


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture
def result():
    columns = {"name": list("wxyz"), "stat": [0.5, -6, 4, 1], "meanchange": [0.1, -0.3, 0.5, 0.2]}
    return pd.DataFrame(columns).assign(group="b", reference="a", padj=[0.9, 1e-4, 1e-2, 0.1])


def texts(labels):
    return [label.get_text() for label in labels]


def test_heatmap_orders_samples_by_group_and_picks_the_sets_that_differ():
    adata = ad.AnnData(obs=pd.DataFrame({"group": ["b", "a", None, "b"]}, index=list("1234")))
    scores = {"flat": [0.5, 0.5, 0, 0.5], "in_b": [0.8, 0, 0, 0.6], "in_a": [-0.1, 0.4, 0, -0.2]}
    adata.obsm["score_gsva"] = pd.DataFrame(scores, index=adata.obs_names)
    ax = mg.pl.pathway_heatmap(adata, "group", n_top=2, show=False)
    assert texts(ax.get_yticklabels()) == ["in_a", "in_b"]
    assert texts(ax.get_xticklabels()) == ["a", "b"]
    np.testing.assert_array_equal(ax.images[0].get_array(), [[0.4, -0.1, -0.2], [0, 0.8, 0.6]])
    with pytest.raises(KeyError, match="No sets 'other'"):
        mg.pl.pathway_heatmap(adata, "group", pathways=["flat", "other"])
    with pytest.raises(KeyError, match="score_pathways"):
        mg.pl.pathway_heatmap(adata, "group", key="score_ulm")


@pytest.mark.parametrize(
    ("missing", "heights", "top"),
    [([], [4, 2, 1], "x"), (["padj"], [6, 4, 1], "x"), (["padj", "stat"], [0.5, 0.3, 0.2], "y")],
)
def test_volcano_draws_the_best_evidence_there_is(result, missing, heights, top):
    result[missing] = np.nan
    ax = mg.pl.volcano(result, n_top=1, show=False)
    np.testing.assert_allclose(ax.collections[0].get_offsets()[:3, 1], heights)
    assert texts(ax.get_legend().get_texts()) == [f"1  {top}"]
    assert ("no p-values" in ax.get_title()) == bool(missing)


@pytest.mark.parametrize(("missing", "n_colours"), [([], 3), (["padj"], 2)])
def test_bars_are_the_strongest_changes(result, missing, n_colours):
    result[missing] = np.nan
    ax = mg.pl.pathway_bars(result, n_top=3, show=False)
    assert texts(ax.get_yticklabels()) == ["x", "z", "y"]
    assert [bar.get_width() for bar in ax.patches] == [-0.3, 0.2, 0.5]
    assert len({bar.get_facecolor() for bar in ax.patches}) == n_colours


@pytest.mark.parametrize("plot", [mg.pl.volcano, mg.pl.pathway_bars])
def test_group_axes_and_show(result, plot, monkeypatch):
    shown = []
    monkeypatch.setattr(plt, "show", lambda: shown.append(True))
    several, ax = pd.concat([result, result.assign(group="c")]), plt.subplots()[1]
    with pytest.raises(ValueError, match="one of 'b', 'c'"):
        plot(several)
    assert plot(several, group="c", ax=ax, show=False) is ax
    assert ax.get_title() == "c against a"
    assert plot(result, show=True) is None
    assert shown == [True]
