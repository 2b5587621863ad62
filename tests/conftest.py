import os
from pathlib import Path

import anndata as ad
import matplotlib
import pytest
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, max_examples=15, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data that is too large, or not ours, to ship."""
    folder = Path(os.environ.get("METGEN_TEST_DATA", ""))
    if not (folder / "real_cohort.h5ad").exists():
        pytest.skip("METGEN_TEST_DATA does not name the folder of real data")
    return folder


@pytest.fixture
def real_cohort(real_data):
    return ad.read_h5ad(real_data / "real_cohort.h5ad")
