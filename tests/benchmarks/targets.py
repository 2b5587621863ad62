"""Times the slowest work at the paper's size beside another checkout, and checks memory and a busy machine.

    python tests/benchmarks/targets.py OTHER_CHECKOUT

Run it on a quiet machine. It takes about a quarter of an hour on two cores, 6 GB of memory and 2 GB of scratch disk.
A shared machine's speed drifts by a third within minutes, so the checkouts take turns, and a ratio is of medians.
At ten times the samples, folds run one after another and only the first two are fitted; ALL_FOLDS=1 fits all five.
"""

import argparse
import json
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import warnings
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import anndata as ad
import joblib
from meter import Meter, cohort

import metgen as mg

THIS_CHECKOUT = Path(__file__).parents[2]
SPEED_UPS = {"metgen run": 2, "cross_validate": 3, "classifier_tests": 3}
MAX_ADDED = 2.5  # GB
MAX_SLOWDOWN = 4


def trained(adata):
    model = mg.MetGen(adata)
    model.train(rng=0, enable_progress_bar=False)
    return model


def at_the_papers_size(meter, folder):
    mg.tl.score_pathways(cohort("small"))  # compiles, so that the command finds its cache
    command = [
        sys.executable,
        "-m",
        "metgen",
        "run",
        folder / "paper.h5ad",
        "--out",
        folder / meter.group,
        "--overwrite",
    ]
    meter("metgen run", lambda: subprocess.run(command, check=True, capture_output=True))
    adata = ad.read_h5ad(folder / "paper.h5ad")
    mg.MetGen.setup_anndata(adata)
    model = trained(adata)
    meter("cross_validate", lambda: mg.tl.cross_validate(adata, progress=False))
    meter("classifier_tests", lambda: mg.tl.classifier_tests(model, progress=False))
    if meter.group == "this":
        meter("train", lambda: trained(adata))
        with ExitStack() as stack:
            for _ in range(joblib.cpu_count()):
                load = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
                stack.callback(load.kill)
            meter("train, every core busy", lambda: trained(adata))


def at_ten_times(meter, folder):
    from metgen.tl import cross_validate
    from metgen.tl.evaluation import Experiment

    adata = cohort("10x")
    folds = Experiment.folds
    n_fitted = None if os.environ.get("ALL_FOLDS") else 2
    with mock.patch.object(Experiment, "folds", lambda *arguments: folds(*arguments)[:n_fitted]):
        meter("cross_validate, 10x", lambda: cross_validate(adata, progress=False))


def measure(work, group, folder):
    """Do some work in this process, and leave its figures in `folder`."""
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    meter = Meter(group)
    globals()[work](meter, Path(folder))
    Path(folder, "rows.json").write_text(json.dumps(meter.rows))


def figures(work, group, checkout, folder):
    """Do some work in a new process, with a checkout's code and with no limit on threads."""
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    environment["PYTHONPATH"] = os.pathsep.join(map(str, [checkout.resolve() / "src", Path(__file__).parent]))
    call = ["-c", "import sys, targets; targets.measure(*sys.argv[1:])", work.__name__, group, folder]
    subprocess.run([sys.executable, *call], env=environment, check=True)
    return {row["name"]: row for row in json.loads((folder / "rows.json").read_text())}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", type=Path, help="the checkout to compare with")
    parser.add_argument("--rounds", type=int, default=3, help="of both checkouts")
    args = parser.parse_args()
    if not (args.other / "src" / "metgen").is_dir():
        parser.error(f"{args.other} has no src/metgen.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        cohort("paper").write_h5ad(folder / "paper.h5ad")
        rounds = {"this": [], "other": []}
        for _ in range(args.rounds):
            for group, checkout in {"this": THIS_CHECKOUT, "other": args.other}.items():
                rounds[group].append(figures(at_the_papers_size, group, checkout, folder))
        large = figures(at_ten_times, "this", THIS_CHECKOUT, folder)["cross_validate, 10x"]

    def seconds(group, name):
        return statistics.median(own[name]["seconds"] for own in rounds[group])

    print()
    for name, target in SPEED_UPS.items():
        print(f"{name}: {seconds('other', name) / seconds('this', name):.1f} times as fast (target: {target})")
    print(f"cross_validate, 10x: adds {large['added']:.1f} GB (target: under {MAX_ADDED})")
    slowdown = seconds("this", "train, every core busy") / seconds("this", "train")
    print(f"train, every core busy: {slowdown:.1f} times as slow (target: at most {MAX_SLOWDOWN})")


if __name__ == "__main__":
    main()
