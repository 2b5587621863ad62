"""Times every public function and command at three sizes, and the peers in the same run.

    python tests/benchmarks/speed.py [--only GROUP ...]

It needs the `bench` extra, 12 GB of memory and 10 GB of scratch disk. All inputs are simulated.
"""

import argparse
import logging
import multiprocessing
import os
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import pandas as pd
import peers
from meter import Meter, cohort
from survey import survey

SIZES = ["small", "paper", "10x"]
PEERS = ["imports", "default", "default_10x", "default_20k", "purify", "gsva"]
PEERS += ["write_big_table", "reading", "many_files"]
GROUPS = {name: getattr(peers, name) for name in PEERS} | {size: partial(survey, size=size) for size in SIZES}


def run(name, folder):
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    meter = Meter(name)
    GROUPS[name](meter, folder)
    return meter.rows


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    args = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ |= {"NUMBA_CACHE_DIR": str(folder / "numba"), "MPLBACKEND": "Agg"}  # so that a first call compiles
        for size in (*SIZES, "20k"):
            cohort(size).write_h5ad(folder / f"{size}.h5ad")
        for name in args.only:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                rows += pool.submit(run, name, folder).result()
    table = pd.DataFrame(rows)
    print(peers.ratios(table).astype(float).round(2).to_string())
    sizes = table[table["group"].isin(SIZES)].pivot_table(["seconds", "added"], "name", "group", sort=False)
    print(sizes.round(2).to_string())


if __name__ == "__main__":
    main()
