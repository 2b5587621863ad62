"""Gene names: the one way in which symbols, earlier symbols, Ensembl ids and Entrez ids are matched."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ._dates import restore_dates
from ._human_genes import human_genes

SYMBOL_COLUMNS = ("symbol", "genesymbol", "hugosymbol", "hgncsymbol", "genename", "externalgenename", "gene")
LENGTH_COLUMNS = ("length", "genelength", "exoniclength", "exonlength", "effectivelength", "efflength")

# With its version. ENSGR and _PAR_Y mark the Y chromosome's copy of a gene, and _at a microarray's probe set.
_ENSEMBL = re.compile(r"(ENS[A-Z]*G)[R\d](\d{10})(?:\.\d+(?:_\d+(?![^\W_]))?)?(?:_PAR_Y|_at)?")
_ENTREZ = re.compile(r"(\d+)(?:\.0|_at)?")
_SYMBOL_AND_ENTREZ = re.compile(r"(?P<symbol>[^|( ]+)(?:\|| ?\()(?P<id>\d+)\)?")  # TP53|7157 and TP53 (7157)
_ENTREZ_AND_SYMBOL = re.compile(r"(?P<id>\d+)[|:](?P<symbol>.+)")
_JOINERS = " _|:;,/()-."
_STEM = 3  # letters that a renamed symbol usually keeps
_MIN_KNOWN_ENTREZ = 0.8  # of numbers that are ids; row numbers and probe numbers hit far fewer


def mostly_ensembl(names: Iterable[str]) -> bool:
    """Tell whether more than half of the names hold an Ensembl gene id."""
    hits = [_ENSEMBL.search(name) is not None for name in names]
    return 2 * sum(hits) > len(hits)


def split_name(name: str) -> tuple[str | None, str | None]:
    """Return the id and the symbol in a name. An Ensembl id loses its version."""
    if found := _ENSEMBL.search(name):
        beside = (name[: found.start()] or name[found.end() :]).strip(_JOINERS)
        return f"{found[1]}0{found[2]}", beside.partition("|")[0] or None
    if found := _ENTREZ.fullmatch(name):
        return found[1], None
    if found := _SYMBOL_AND_ENTREZ.fullmatch(name) or _ENTREZ_AND_SYMBOL.fullmatch(name):
        return found["id"], None if found["symbol"] == "?" else found["symbol"]
    return None, name


def current_symbol(symbol: str) -> str:
    """Return the symbol that a gene has today, or an unknown one as it is."""
    known = human_genes().by_symbol
    is_other_species = symbol[:1].isupper() and symbol[1:].islower() and "orf" not in symbol  # as the mouse's Actb
    return symbol if is_other_species else known.get(symbol.upper(), symbol)


def identify_genes(
    names: Iterable[str], symbols: Mapping[str, str] | None = None, *, apart: bool = True
) -> pd.DataFrame:
    """Work out which gene each of one table's names stands for.

    `symbols` are the user's own for some ids, and come before the shipped table's. Two symbols in one table are two
    genes, so unless `apart` is off, an earlier symbol does not join another of its gene. The result is indexed by name:

    `id`
        The name's id or, with none, its symbol.
    `symbol`
        The symbol that the user's data give it, if any.
    `gene`
        What it is matched by: its current symbol, or else what it has. Missing for a date that is no one gene.
    `is_date`
        Whether a spreadsheet had made it a date.
    """
    names = list(names)
    parts, has_entrez = _split_names(names)
    symbols = symbols or {}
    ids = [id_ or symbol or name for name, (id_, symbol) in zip(names, parts, strict=True)]
    typed = [
        symbol if own_id and symbol else symbols.get(id_, symbol)
        for id_, (own_id, symbol) in zip(ids, parts, strict=True)
    ]
    dates = restore_dates(filter(None, typed))
    written = [dates.get(symbol, symbol) if symbol else None for symbol in typed]

    by_id = human_genes().by_ensembl | (human_genes().by_entrez if has_entrez else {})
    of_bare_ids = {id_: by_id.get(id_, id_) for id_, symbol in zip(ids, typed, strict=True) if not symbol}
    synonyms = _synonyms({id_: symbol for id_, symbol in parts if id_ and symbol} | dict(symbols))
    of_symbols = {symbol: synonyms.get(symbol) or current_symbol(symbol) for symbol in set(written) if symbol}
    if apart:
        of_symbols = _kept_apart(of_symbols, of_bare_ids.values())
    genes = [of_symbols[symbol] if symbol else of_bare_ids.get(id_) for id_, symbol in zip(ids, written, strict=True)]
    table = pd.DataFrame({"id": ids, "symbol": written, "gene": genes}, index=names, dtype=object)
    return table.assign(is_date=[symbol in dates for symbol in typed])


def find_genes(wanted: Iterable[str], names: pd.Index, *, apart: bool = True) -> NDArray[np.intp]:
    """Find genes among unique `names`, as they are spelled or else under another symbol or id; -1 where absent."""
    asked = pd.Index(wanted, dtype=object)
    found = names.get_indexer(asked)
    if (found >= 0).all():
        return found
    places = _places_by_gene(tuple(names.astype(str)))
    genes = identify_genes(asked.astype(str), apart=apart)["gene"]
    renamed = np.array([places.get(gene, -1) if gene else -1 for gene in genes], dtype=np.intp)
    if apart:
        renamed[np.isin(renamed, found)] = -1
    return np.where(found >= 0, found, renamed)


@lru_cache(maxsize=1)  # one cohort's genes are searched again and again
def _places_by_gene(names: tuple[str, ...]) -> Mapping[str, int]:
    offered = identify_genes(names)["gene"].to_numpy()
    places: dict[str, int] = {}
    for place in np.argsort([len(name) for name in names], kind="stable"):  # a gene comes before its _PAR_Y copy
        places.setdefault(offered[place], place)
    return places


def on_genes(net: pd.DataFrame, genes: pd.Index) -> pd.DataFrame:
    """Return gene sets with each member that is among `genes` spelled as it is there."""
    member, targets = pd.factorize(net["target"].astype(str))
    found = find_genes(targets, genes, apart=False)  # sets of different ages may be mixed
    spellings = np.where(found >= 0, genes.to_numpy(dtype=object)[found], targets)
    return net.assign(target=spellings[member])


def _kept_apart(gene_of: dict[str, str], other_genes: Iterable[str]) -> dict[str, str]:
    """Where several names lead to one gene, leave it to the nearest: SEPTIN4 to itself, else to SEPT4, not C17orf47."""
    spellings = defaultdict(list)
    for gene in other_genes:
        spellings[gene].append(gene)
    for symbol, gene in gene_of.items():
        spellings[gene].append(symbol)

    def is_heir(symbol: str, gene: str) -> bool:
        if len(spellings[gene]) == 1 or symbol.upper() == gene.upper():
            return True
        return [name for name in spellings[gene] if name[:_STEM].upper() == gene[:_STEM].upper()] == [symbol]

    return {symbol: gene if is_heir(symbol, gene) else symbol for symbol, gene in gene_of.items()}


def _split_names(names: list[str]) -> tuple[list[tuple[str | None, str | None]], bool]:
    """Return each name's id and symbol, and whether bare numbers are Entrez ids."""
    parts = [split_name(name) for name in names]
    numbers = {
        name: id_ for name, (id_, symbol) in zip(names, parts, strict=True) if id_ and id_.isdecimal() and not symbol
    }
    if 2 * len(numbers) > len(names):
        return parts, _are_entrez(list(numbers.values()))
    # A few bare numbers among symbols may be dates
    return [(None, name) if name.isdecimal() else part for name, part in zip(names, parts, strict=True)], True


def _are_entrez(numbers: list[str]) -> bool:
    values = sorted(map(int, numbers))
    are_row_numbers = len(values) > 1 and values[0] <= 1 and values[-1] - values[0] == len(values) - 1
    known = np.mean([number in human_genes().by_entrez for number in numbers])
    return not are_row_numbers and bool(known >= _MIN_KNOWN_ENTREZ)


def _synonyms(symbols: Mapping[str, str]) -> dict[str, str]:
    """Link each symbol that the shipped table lacks, such as a newer one, to its gene there through its one id."""
    table = human_genes()
    n_ids = Counter(symbols.values())
    return {
        symbol: gene
        for id_, symbol in symbols.items()
        if (gene := table.by_ensembl.get(id_) or table.by_entrez.get(id_))
        and n_ids[symbol] == 1
        and symbol.upper() not in table.by_symbol
    }
