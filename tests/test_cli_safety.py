"""Commands lose nothing, and fail in one line."""

import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

import metgen as mg
from metgen.cli import main

pytest_plugins = ["tests.xena_server"]
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")

QUICK = "--epochs 1 --n-samples 4 --folds 0"
QUOTA = 2**20


def content():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    metastases = {("BRCA", "liver"): 6}
    mg.datasets.simulated(n_genes=200, n_primaries=6, n_normals=4, metastases=metastases).write_h5ad("mine.h5ad")


@pytest.fixture
def refusal(monkeypatch, capfd):
    """Runs a command that must fail before training, in one line and without a trace."""
    monkeypatch.setattr(mg.MetGen, "train", lambda *_, **__: pytest.fail("It trained"))

    def refusal(command):
        before = content()
        capfd.readouterr()
        assert main(command.split()) == 1
        out, err = capfd.readouterr()
        assert (out, err.count("\n")) == ("", 1)
        assert ".metgen-" not in err
        assert content() == before
        return err

    return refusal


@pytest.mark.parametrize("key", ["file", "samples", "probemap", "gene_lengths"])
def test_no_file_of_a_manifest_is_replaced(refusal, key):
    files = dict.fromkeys(["file", "samples", "probemap", "gene_lengths"], "other.csv") | {key: "sources.csv"}
    for name in files.values():
        Path(name).write_text("sample,a\nmine,1")
    Path("m.toml").write_text(
        'probemap = "{probemap}"\ngene_lengths = "{gene_lengths}"\n'
        '[[study]]\nunit = "counts"\nfile = "{file}"\nsamples = "{samples}"'.format(**files)
    )
    assert "sources.csv is an input" in refusal("run m.toml --out . --overwrite")


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("demo --out . --gene-sets pathways.csv", "pathways.csv"),
        ("run mine.h5ad --out . --gene-sets pathways.csv", "pathways.csv"),
        ("run generated.h5ad --out .", "generated.h5ad"),
        ("run model/adata.h5ad --out .", "model/adata.h5ad"),
        ("predict . t.tsv --unit tpm --samples sheet.csv --out sheet.csv", "sheet.csv"),
        ("predict . mine.h5ad --normals n.tsv --normal-samples sheet.csv --out sheet.csv", "sheet.csv"),
        ("predict . mine.h5ad --out model/adata.h5ad", "model/adata.h5ad"),
        ("predict . old.zarr/mine.h5ad --out old.zarr", "old.zarr/mine.h5ad"),
        ("predict old.zarr mine.h5ad --out old.zarr", "old.zarr/model.pt"),
    ],
)
def test_no_other_input_is_replaced(refusal, command, name):
    for path in (Path(name), Path("model/model.pt")):
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    assert f"{Path(name)} is an input" in refusal(f"{command} --overwrite")


@posix
def test_no_file_of_xena_is_replaced(refusal, xena_folder):
    shutil.copytree(xena_folder, "data")
    Path("data/M.meta.plus.txt").rename("sources.csv")
    Path("data/M.meta.plus.txt").symlink_to("../sources.csv")
    assert "is an input" in refusal("reproduce --data data --out . --overwrite --gene-sets hallmark")


def test_a_run_replaces_the_cohort_of_an_earlier_save(model, monkeypatch):
    monkeypatch.setattr("metgen.report.write._render", lambda *_, **__: None)
    model.save("out/model", save_anndata=True)
    assert main(f"run mine.h5ad --out out --overwrite {QUICK}".split()) == 0
    assert [path.name for path in Path("out/model").iterdir()] == ["model.pt"]


def test_a_second_run_into_one_folder_is_refused(monkeypatch, capfd):
    statuses = []

    def start_another(*_, **__):
        monkeypatch.setattr("metgen.report.write._render", lambda *_, **__: None)
        statuses.append(main(f"run mine.h5ad --out out --overwrite {QUICK}".split()))

    monkeypatch.setattr("metgen.report.write._render", start_another)
    assert main(f"run mine.h5ad --out out {QUICK}".split()) == 0
    assert statuses == [1]
    assert "Another run is writing its results to out." in capfd.readouterr().err
    assert {path.name for path in Path("out").rglob("*")} == {"cohort.h5ad", "generated.h5ad", "model", "model.pt"}


@pytest.mark.parametrize(("locked", "out"), [("out", "out"), ("out/model", "out"), ("out", "out/new/deep")])
def test_a_read_only_folder(refusal, monkeypatch, locked, out):
    Path("out/model").mkdir(parents=True)
    monkeypatch.setattr(os, "access", lambda path, mode: not (Path(path) == Path(locked) and mode & os.W_OK))
    assert f"error: {Path(locked)}: The folder is read-only" in refusal(f"run mine.h5ad --out {out}")


def test_a_disk_without_room(refusal, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**5))
    line = refusal("run mine.h5ad --out out")
    assert "error: out: " in line and "of disk is free" in line


@pytest.mark.parametrize("fault", ["numpy", "torch", "a worker"])
def test_too_little_memory(refusal, monkeypatch, fault):
    def fail(*_, **__):
        if fault == "torch":
            torch.empty(2**60, dtype=torch.uint8)
        raise BrokenExecutor if fault == "a worker" else MemoryError

    monkeypatch.setattr(mg.MetGen, "setup_anndata", fail)
    line = refusal("run mine.h5ad --out out")
    assert "memory" in line and "mine.h5ad" in line


def test_a_bug_keeps_its_traceback(monkeypatch):
    monkeypatch.setattr(mg.MetGen, "setup_anndata", lambda *_, **__: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError):
        main(["run", "mine.h5ad", "--out", "out"])


@contextmanager
def quota(size):
    """A limit on the size of files stands in for a quota, which the disk's free space does not show."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.skipif(not hasattr(os, "posix_fallocate"), reason="needs a way to reserve space")
@pytest.mark.parametrize(
    ("command", "out"),
    [("run mine.h5ad", "out"), ("predict saved new.h5ad", "out/a.h5ad"), ("predict saved new.h5ad", "out/a.zarr")],
)
def test_a_quota_is_found_before_the_work(refusal, model, command, out):
    model.save("saved")
    model.adata[model.adata.obs["role"] == "primary"].copy().write_h5ad("new.h5ad")
    with quota(QUOTA):
        line = refusal(f"{command} --out {out}")
    assert f"error: {out}: " in line and "quota" in line


def test_a_disk_that_fills_up_during_training(monkeypatch, capfd):
    train = mg.MetGen.train
    before = content()
    with ExitStack() as limits:
        monkeypatch.setattr(mg.MetGen, "train", lambda *a, **k: (train(*a, **k), limits.enter_context(quota(QUOTA))))
        assert main(f"run mine.h5ad --out out {QUICK}".split()) == 1
    last = capfd.readouterr().err.splitlines()[-1]
    assert last == "metgen: error: out: File too large. Free some space, or choose another place."
    assert content() == before


@contextmanager
def running(options, until):
    """A run in a process group of its own, once it has printed some text."""
    script = (
        "import signal, sys; from metgen.cli import main; "
        "[signal.signal(number, signal.SIG_DFL) for number in (signal.SIGINT, signal.SIGHUP)]; sys.exit(main())"
    )
    command = [sys.executable, "-c", script, "run", "mine.h5ad", "--out", "out", *options.split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            assert any(until in line for line in process.stderr)
            yield process
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.slow
@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_ends_a_run_and_its_workers_without_a_trace(name):
    before = content()
    with running("--epochs 1 --n-samples 4 --folds 3 --jobs 2", until="Fitting") as process:
        workers = psutil.Process(process.pid).children()
        process.send_signal(getattr(signal, name))
        said = process.stderr.read()  # it ends when the workers have closed it too
        assert process.wait() == 128 + getattr(signal, name)
    assert len(workers) >= 2
    assert said.splitlines()[-1] == "metgen: interrupted." and "Traceback" not in said
    assert content() == before
