import pytest

import metgen as mg


@pytest.fixture
def fit():
    """Registers a cohort and trains on it, briefly unless told otherwise."""

    def fit(adata, *, setup=None, recipe="default", brief=True, **options):
        mg.MetGen.setup_anndata(adata, **setup or {})
        model = mg.MetGen(adata, recipe=recipe, vae_kwargs={"n_hidden": 32})
        defaults = {"max_epochs": 1, "vae_kwargs": {"max_epochs": 2}} if brief else {}
        model.train(**{"rng": 0, "enable_progress_bar": False} | defaults | options)
        return model

    return fit


@pytest.fixture
def small():
    return mg.datasets.simulated(n_genes=200, n_primaries=12, n_normals=8)


@pytest.fixture(params=["model", "paper_model"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def primary(cohort):
    return cohort[(cohort.obs["role"] == "primary") & (cohort.obs["cancer_type"] == "COLO")][:10].copy()


@pytest.fixture
def normal(cohort):
    return cohort[(cohort.obs["role"] == "normal") & (cohort.obs["tissue"] == "liver")][:10].copy()


@pytest.fixture(scope="session")
def vae(cohort):
    metastases = cohort[cohort.obs["role"] == "metastasis"].copy()
    mg.MetVAE.setup_anndata(metastases)
    vae = mg.MetVAE(metastases, n_hidden=64, n_latent=20)
    vae.train(60, plan_kwargs={"lr": 3e-3}, rng=0, enable_progress_bar=False)
    return vae
