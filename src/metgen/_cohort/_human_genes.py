"""The table of human genes that ships with metgen; see `human_genes.LICENSE`."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pandas as pd


@dataclass(frozen=True)
class HumanGenes:
    """Each gene's current symbol, under the other names that it has."""

    by_ensembl: dict[str, str]
    by_entrez: dict[str, str]
    by_symbol: dict[str, str]  # current, earlier and later ones, in capitals
    on_y: frozenset[str]  # without those that the X chromosome also has
    lengths: pd.Series  # of the exons together, in bases, by symbol


@cache
def human_genes() -> HumanGenes:
    """Read the table, once."""
    table = pd.read_csv(Path(__file__).with_name("human_genes.tsv.xz"), sep="\t", dtype=object, na_filter=False)
    symbols = table["symbol"].tolist()
    by_symbol = {symbol.upper(): symbol for symbol in symbols}
    for symbol, others in zip(symbols, table["earlier"] + " " + table["later"], strict=True):
        for name in others.upper().split():
            by_symbol[name] = symbol
    return HumanGenes(
        by_ensembl={id_: symbol for id_, symbol in zip(table["ensembl"], symbols, strict=True) if id_},
        by_entrez=dict(zip(table["entrez"], symbols, strict=True)),
        by_symbol=by_symbol,
        on_y=frozenset(table["symbol"][table["chromosome"] == "Y"]),
        lengths=table[table["length"] != ""].set_index("symbol")["length"].astype(float),
    )
