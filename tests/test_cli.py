import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import chdir
from functools import partial
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import metgen as mg
from metgen.cli import main
from metgen.report import write
from metgen.train import TrainingPlan
from tests.xena_server import real_labels, write_xena

pytest_plugins = ["tests.xena_server"]

ROOT = Path(__file__).parents[1]
QUICK = ["--epochs", "1", "--n-samples", "4", "--folds", "0"]


def metgen(*arguments):
    return main([str(argument) for argument in arguments])


def content(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def small(**options):
    metastases = {("BRCA", "liver"): 5}
    return mg.datasets.simulated(n_genes=200, n_primaries=6, n_normals=4, metastases=metastases, **options)


def write_table(adata, path, factor=1):
    (factor * (2 ** adata.to_df().T - 1)).to_csv(path, sep="\t")


@pytest.fixture(scope="module")
def documented(tmp_path_factory):
    """A folder in which the commands of the docs have run, and what the demo printed in a process of its own."""
    folder = tmp_path_factory.mktemp("docs")
    blocks = re.findall(r"```bash\nmetgen (.*?)```", (ROOT / "docs/commands.md").read_text("utf-8"), re.DOTALL)
    demo, *others = map(shlex.split, blocks)
    printed = subprocess.run([sys.executable, "-m", "metgen", *demo], cwd=folder, capture_output=True, text=True)
    assert printed.returncode == 0, printed.stderr
    with chdir(folder):
        assert [main(arguments) for arguments in others] == [0, 0]
    return folder, printed


@pytest.fixture(scope="module")
def earlier(cohort, model, tmp_path_factory):
    """A folder like that of a finished run."""
    folder = tmp_path_factory.mktemp("earlier")
    model.save(folder / "model")
    cohort.write_h5ad(folder / "cohort.h5ad")
    (folder / "report.html").write_text("earlier")
    return folder


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "metgen", "--help"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in printed.stderr.splitlines()}
    assert "metgen.cli" in imported and not imported & {"torch", "anndata", "pandas", "numpy"}
    assert "reproduce" in printed.stdout


@pytest.mark.slow
@pytest.mark.slow
def test_the_demo_shows_progress_and_no_warnings(documented):
    folder, printed = documented
    assert printed.stdout.split() == [str(Path("demo/report.html"))]
    assert "Training" in printed.stderr and "warn" not in printed.stderr.lower()
    assert printed.stderr.count("Report: t-SNE") == 1
    page = (folder / "demo/report.html").read_text("utf-8")
    assert "The cohort is simulated" in page and "could not be made" not in page
    assert ad.read_h5ad(folder / "demo/generated.h5ad").uns["metgen"]["simulated"]
    assert len(pd.read_csv(folder / "demo/trust.csv")) == 5


@pytest.mark.slow
@pytest.mark.slow
def test_the_saved_model_repeats_the_samples(documented):
    results = documented[0] / "results"
    generated = ad.read_h5ad(results / "generated.h5ad")
    model, record = mg.MetGen.load(results / "model", ad.read_h5ad(results / "cohort.h5ad")), generated.uns["metgen"]
    assert (record["seed"], generated.n_obs) == (1, 5 * 50)
    np.testing.assert_array_equal(model.generate(record["n_samples"], rng=record["seed"]).X, generated.X)
    assert "Cross-validation was turned off" in (results / "report.html").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.slow
def test_predict_draws_the_cohorts_normals(documented):
    made, cohort = (ad.read_h5ad(documented[0] / name).obs for name in ("liver.h5ad", "demo/cohort.h5ad"))
    primaries = cohort.index[cohort["role"] == "primary"]
    assert made["primary_sample"].value_counts().to_dict() == dict.fromkeys(primaries, 5)
    assert set(cohort.loc[made["normal_sample"], "tissue"]) == {"liver"}


@pytest.mark.slow
def test_a_manifest_then_tables_in_another_scale(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cohort = small()
    write_table(cohort, "study.tsv")
    cohort.obs[["role", "cancer_type", "tissue", "patient"]].to_csv("sheet.csv", index_label="sample")
    Path("m.toml").write_text(
        'select_genes.n_top_genes = 150\n[[study]]\nfile = "study.tsv"\nunit = "fpkm"\nsamples = "sheet.csv"\n'
        'exclude = ["sim-0000"]'
    )
    assert metgen("run", "m.toml", "--out", "run", *QUICK) == 0
    assert ad.read_h5ad("run/cohort.h5ad").shape == (cohort.n_obs - 1, 150)
    assert pd.read_csv("run/dropped.csv")["name"].tolist() == ["sim-0000"]

    primaries = cohort[cohort.obs["role"] == "primary"]
    primaries.obs[["cancer_type", "patient"]].to_csv("new.csv", index_label="sample")
    write_table(primaries, "new.tsv")
    write_table(primaries, "tenth.tsv", 0.1)
    write_table(cohort[:1], "liver.tsv")
    shared = ["--unit", "fpkm", "--normals", "liver.tsv", "--normal-unit", "fpkm", "--tissue", "liver"]
    shared += ["--samples", "new.csv", "--purity", "0.5"]
    assert metgen("predict", "run/model", "new.tsv", *shared, "--out", "a.h5ad") == 0
    assert metgen("predict", "run", "tenth.tsv", *shared, "--out", "b.h5ad") == 0
    first, second = ad.read_h5ad("a.h5ad"), ad.read_h5ad("b.h5ad")
    np.testing.assert_allclose(np.log2(0.1 * (2**first.X - 1) + 1), second.X, atol=1e-2)
    assert first.obs["patient"].tolist() == primaries.obs["patient"].tolist()
    assert set(first.obs["normal_sample"]) == {"sim-0000"} and set(first.obs["purity"]) == {0.5}


@pytest.mark.slow
def test_a_folder_of_counts_goes_to_a_report_and_a_table_for_r(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cohort = small()
    counts = (20 * 2 ** cohort.to_df()).astype(int)
    counts.iloc[-1] = counts.iloc[-2]
    Path("counts").mkdir()
    for name, own in counts.iterrows():
        own.to_csv(f"counts/{name}.htseq.counts", sep="\t", header=False)
    cohort.obs[["role", "cancer_type", "tissue", "patient"]].to_csv("samples.csv", index_label="sample")
    manual = (ROOT / "docs/data.md").read_text(encoding="utf-8")
    manifest = manual.split("```toml\n")[1].partition("```")[0]
    Path("study.toml").write_text(f"select_genes.n_top_genes = 150\n{manifest}")

    assert metgen("run", "study.toml", "--out", "results", "--csv", *QUICK) == 0
    generated = ad.read_h5ad("results/generated.h5ad")
    np.testing.assert_allclose(pd.read_csv("results/generated.csv", index_col=0).T, generated.X, atol=1e-3)
    assert pd.read_csv("results/subtypes.csv")["n_patients"].max() <= 4
    assert pd.read_csv("results/doubtful.csv").query("left_out")["sample"].tolist() == [counts.index[-1]]

    assert metgen("run", "study.toml", "--out", "results", "--overwrite", "--keep-doubtful", *QUICK) == 0
    assert not pd.read_csv("results/doubtful.csv")["left_out"].any()
    assert not Path("results/generated.csv").exists()


@pytest.mark.slow
def test_own_columns_and_files_in_the_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cohort = small(resequenced=0.9)
    cohort.obs = cohort.obs.rename(columns={"role": "kind", "cancer_type": "c", "tissue": "t", "patient": "p"})
    cohort.layers["log"], cohort.X = cohort.X, 2**cohort.X
    cohort.write_h5ad("cohort.h5ad")
    Path("model").mkdir()
    for name in ("notes.txt", "model/notes.txt"):
        Path(name).write_text("mine")
    mine = content(tmp_path)
    for name in ("report.html", "paper_aucs.csv", "model/model.pt"):
        Path(name).write_text("old")
    keys = ["--role-key=kind", "--cancer-key=c", "--tissue-key=t", "--patient-key=p", "--batch-key=batch"]
    assert metgen("run", "cohort.h5ad", "--out", ".", "--layer=log", *keys, *QUICK, "--folds=2", "--overwrite") == 0
    assert mine.items() <= content(tmp_path).items()
    assert b"old" not in content(tmp_path).values()
    assert pd.read_csv("trust.csv")[["subtype", "n_patients"]].to_numpy().tolist() == [["BRCA in liver", 5]]
    assert metgen("predict", ".", "cohort.h5ad", "--out", "new.h5ad") == 0
    assert ad.read_h5ad("new.h5ad").n_obs == 6


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("run absent.h5ad --out new", "no file absent.h5ad"),
        ("run text.h5ad --out new", "not an AnnData file"),
        ("run table.tsv --out new", "manifest"),
        ("run text.toml --out new", "TOML"),
        ("run linear.h5ad --out new/deep", "look linear"),
        ("run good.h5ad --out new --tissue-key organ", "error: obs has no column 'organ'"),
        ("run good.h5ad --out new --gene-sets absent.gmt", "absent.gmt"),
        ("run good.h5ad --out new --n-samples 1000000000000", "Ask for fewer"),
        ("run good.h5ad --out table.tsv", "is a file"),
        ("run good.h5ad --out {run}", "--overwrite"),
        ("reproduce --data . --out new", "lacks"),
        ("predict . good.h5ad --out new.h5ad", "model.pt"),
        ("predict {run} good.h5ad --out new.pdf", "--out new.pdf has an unknown format"),
        ("predict {run} table.tsv --out new.h5ad", "--unit"),
        ("predict {run} unlabelled.h5ad --out new.h5ad", "pass --cancer-type one of"),
        ("predict {run} few.h5ad --out new.h5ad", "of the model's 1000 genes"),
        ("predict {run} {run}/cohort.h5ad --tissue brain --out new.h5ad", "'liver', 'lung'"),
        ("predict {run} {run}/cohort.h5ad --out good.h5ad", "--overwrite"),
        ("predict {run} good.h5ad --out good.h5ad --overwrite", "is an input"),
    ],
)
def test_bad_input_is_one_line_before_training(earlier, tmp_path, monkeypatch, capfd, command, cause):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(mg.MetGen, "train", lambda *_, **__: pytest.fail("It trained"))
    cohort = small()
    cohort.write_h5ad("good.h5ad")
    cohort[:, :40].copy().write_h5ad("few.h5ad")
    ad.AnnData(2**cohort.X, cohort.obs).write_h5ad("linear.h5ad")
    ad.AnnData(cohort.X, var=cohort.var).write_h5ad("unlabelled.h5ad")
    for name in ("text.h5ad", "table.tsv", "text.toml"):
        Path(name).write_text("some\ntext")
    before = content(tmp_path)
    capfd.readouterr()
    assert main([word.format(run=earlier) for word in command.split()]) == 1
    out, err = capfd.readouterr()
    assert (out, err.count("\n")) == ("", 1) and cause in err
    assert content(tmp_path) == before


def test_a_wrong_option_is_one_line(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["demo", "--out", "new", "--folds", "1"])
    assert re.fullmatch(r"metgen: error: .*--folds.*from 2 up.*\n", capsys.readouterr().err)


@pytest.mark.parametrize("stop", ["Ctrl-C in training", "terminated in the report", "disk full"])
def test_a_run_that_stops_leaves_earlier_results_whole(earlier, tmp_path, monkeypatch, stop):
    def fail(*_, **__):
        if stop == "disk full":
            raise OSError("No space left on device")
        signal.raise_signal(signal.SIGTERM) if stop.startswith("terminated") else signal.default_int_handler(2, None)

    monkeypatch.setattr(*((TrainingPlan, "training_step") if "training" in stop else (write, "_render")), fail)
    small().write_h5ad(tmp_path / "small.h5ad")
    shutil.copytree(earlier, tmp_path / "out")
    before, handler = content(tmp_path), signal.getsignal(signal.SIGINT)
    status = metgen("run", tmp_path / "small.h5ad", "--out", tmp_path / "out", "--overwrite", *QUICK)
    assert status == {"Ctrl-C in training": 130, "terminated in the report": 143, "disk full": 1}[stop]
    assert content(tmp_path) == before
    assert signal.getsignal(signal.SIGINT) is handler


@pytest.fixture
def kegg_url(xena_server, monkeypatch):
    monkeypatch.setattr(mg.datasets, "kegg", partial(mg.datasets.kegg, url=f"{xena_server.url}/kegg.gmt"))


def test_reproduce_goes_on_without_kegg(kegg_url, xena_folder, xena_server, tmp_path, monkeypatch):
    asked = {}
    monkeypatch.setattr(write, "_render", lambda sections, **options: asked.update(options, net=sections.net))
    assert metgen("reproduce", "--data", xena_folder, "--out", tmp_path / "out", *QUICK) == 0
    assert xena_server.requests == ["kegg.gmt"]
    assert asked["net"]["source"].nunique() == 50 and "without the paper's KEGG" in asked["notes"][-1]


@pytest.mark.slow
def test_reproduce_runs_to_its_end(request, kegg_url, xena_server, tmp_path):
    """On simulated values, under the real labels if there are any."""
    try:
        labels = real_labels(request.getfixturevalue("real_data"))
    except pytest.skip.Exception:
        labels = None
    xena_server.folder, out = write_xena(tmp_path, labels, genes_per_set=5), tmp_path / "out"
    genes = mg.datasets.hallmark().groupby("source")["target"].first()
    (tmp_path / "kegg.gmt").write_text("\t".join(["MADE_UP", "url", *genes]))
    assert metgen("reproduce", "--out", out, *QUICK, "--folds=2") == 0

    assert "could not be made" not in (out / "report.html").read_text("utf-8")
    assert len(list(out.glob("paper_figure_*.png"))) == 8
    aucs = pd.read_csv(out / "paper_aucs.csv")
    assert aucs["published"].tolist() == [0.983, 0.923, 0.999, 0.966, 0.976] * 2 and aucs["auc"].between(0, 1).all()
    assert "MADE_UP" in set(pd.read_csv(out / "paper_muting.csv")["name"])
    cohort = ad.read_h5ad(out / "cohort.h5ad")
    metastases, model = cohort.obs[cohort.obs["role"] == "metastasis"], mg.MetGen.load(out / "model")
    learned = set(model.subtypes.query("status == 'learned'").index)
    assert model.recipe == "paper" and cohort.uns["select_genes"]["min_std"] == 1.5
    assert learned == set(metastases["subtype"][metastases["in_paper"]])
    assert (len(metastases), len(learned)) == ((868, 19) if labels else (168, 28))


@pytest.mark.slow
def test_real_studies_go_to_a_report(real_data, tmp_path):
    shutil.copytree(real_data / "studies", tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    tmp_path.chmod(0o700)
    out = tmp_path / "out"
    assert metgen("run", shutil.copy(ROOT / "tests/data/studies.toml", tmp_path), "--out", out, *QUICK) == 0
    subtypes, page = pd.read_csv(out / "subtypes.csv"), (out / "report.html").read_text("utf-8")
    lonely = subtypes["subtype"][(subtypes["status"] == "learned") & ~subtypes["has_normals"]]
    assert len(lonely) and all(name.startswith("PAAD") and name in page for name in lonely)
    cohort, generated = ad.read_h5ad(out / "cohort.h5ad"), ad.read_h5ad(out / "generated.h5ad")
    for tissue, gene in (("liver", "ALB"), ("lung", "SFTPC")):
        made = generated[generated.obs["tissue"] == tissue, gene]
        assert made.X.mean() > cohort[made.obs["primary_sample"].tolist(), gene].X.mean() + 1
