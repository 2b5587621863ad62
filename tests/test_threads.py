from functools import partial

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from threadpoolctl import threadpool_info, threadpool_limits

import metgen as mg
from metgen._mixing import Unmixer
from metgen._threads import one_thread


def threads():
    return {torch.get_num_threads(), *(pool["num_threads"] for pool in threadpool_info())}


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    with threadpool_limits(2):
        yield
    torch.set_num_threads(before)


def test_the_limit_lasts_until_the_outer_block_ends(two_threads):
    before = threads()
    with pytest.raises(KeyError), one_thread():
        with one_thread():
            pass
        assert threads() == {1}
        raise KeyError
    assert threads() == before


def test_the_default_recipe_trains_on_one_thread(two_threads):
    adata = mg.datasets.simulated(n_genes=100, n_primaries=12, n_normals=5, metastases={("BRCA", "liver"): 4})
    mg.MetGen.setup_anndata(adata)
    seen = []
    watch = LambdaCallback(on_train_start=lambda *_: seen.append(threads()))
    mg.MetGen(adata).train(1, callbacks=[watch], rng=0, enable_progress_bar=False)
    assert seen == [{1}] and torch.get_num_threads() == 2


def test_generated_samples_do_not_depend_on_the_threads(model, two_threads):
    on_two = model.generate(150, rng=0)
    assert torch.get_num_threads() == 2
    with one_thread():
        assert np.array_equal(model.generate(150, rng=0).X, on_two.X)


@pytest.mark.parametrize(
    "call", [lambda model: mg.tl.purify(model.adata, copy=True), partial(mg.tl.contrast, subtype="BRCA in liver")]
)
def test_hosts_are_taken_out_on_one_thread(model, two_threads, monkeypatch, call):
    seen = set()
    fit = Unmixer.fit
    monkeypatch.setattr(Unmixer, "fit", lambda *arguments: (seen.update(threads()), fit(*arguments))[1])
    call(model)
    assert seen == {1} and torch.get_num_threads() == 2
