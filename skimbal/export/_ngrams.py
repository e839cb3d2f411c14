"""The scores of a text's n-grams in a graph, which mirrors ``NGrams``."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from skimbal._inputs.columns import NGrams
from skimbal._inputs.columns._ngrams import N_BUCKETS, RUN_LENGTHS
from skimbal._novelty import Vocabulary
from skimbal.export._characters import (
    between_spaces,
    characters,
    find_all,
    flatten,
    join,
    lower,
    members,
)
from skimbal.export._graph import MICROSOFT, ML, Graph


class _Found(NamedTuple):
    """The names of a batch's pieces of text, all in one list, and of the row that each is from."""

    pieces: str
    rows: str


def ngram_scores(graph: Graph, text: str, codes: str | None, ngrams: NGrams) -> str:
    """Add the way from a column's strings, and their categories' codes if any, to its scores."""
    texts = _as_read(graph, text, codes, ngrams)
    zeros = graph.add("Expand", np.zeros(1), graph.add("Shape", text))
    scores = graph.add("Add", zeros, ngrams.intercept.astype(float))
    halves = []
    for half, find in enumerate([_words, _runs]):
        is_own = ngrams.buckets // N_BUCKETS == half
        if is_own.any():
            own = NGrams(
                buckets=ngrams.buckets[is_own] % N_BUCKETS,
                idf=ngrams.idf[is_own],
                coef=ngrams.coef[is_own],
            )
            halves.append(_linear(graph, find(graph, texts), own, zeros))
    if not ngrams.scaled_apart:
        halves = [tuple(graph.add("Sum", *parts) for parts in zip(*halves, strict=True))]
    for sums, squares in halves:
        # No weight is under 1, so only a row with no n-gram has a smaller length.
        length = graph.add("Sqrt", graph.add("Max", squares, np.array(1.0)))
        scores = graph.add("Add", scores, graph.add("Div", sums, length))
    return scores


def unfamiliar_share(
    graph: Graph, text: str, codes: str | None, ngrams: NGrams, vocabulary: Vocabulary
) -> str:
    """Add the share of each text's n-grams that are not in a vocabulary."""
    buckets = vocabulary.buckets
    texts = _as_read(graph, text, codes, ngrams)
    zeros = graph.add("Expand", np.zeros(1), graph.add("Shape", text))
    n_all, n_known = [zeros], [zeros]
    for half, find in enumerate([_words, _runs]):
        found = find(graph, texts)
        for _, rows in found:
            ones = graph.add("Expand", np.ones(1), graph.add("Shape", rows))
            n_all.append(
                _sum_by_row(graph, graph.add("Unsqueeze", ones, np.array([1])), rows, zeros)
            )
        if len(own := buckets[buckets // N_BUCKETS == half] % N_BUCKETS):
            rows, _, counts = _count(graph, found, own)
            n_known.append(
                _sum_by_row(graph, graph.add("Unsqueeze", counts, np.array([1])), rows, zeros)
            )
    total = graph.add("Sum", *n_all)
    n_new = graph.add("Sub", total, graph.add("Sum", *n_known))
    shares = graph.add("Div", n_new, graph.add("Max", total, np.array(1.0)))
    is_empty = graph.add("Less", total, np.array(1.0))
    return graph.add("Where", is_empty, np.array(vocabulary.of_empty), shares)


def _as_read(graph: Graph, text: str, codes: str | None, ngrams: NGrams) -> str:
    if ngrams.only_rest and codes is not None:
        text = graph.add("Where", graph.add("Less", codes, np.array(0)), text, np.array(""))
    texts = between_spaces(graph, flatten(graph, text))
    if ngrams.shared_numbers is not None:
        texts = _without_serial_numbers(graph, texts, ngrams.shared_numbers)
    return lower(graph, texts)


def _without_serial_numbers(graph: Graph, texts: str, shared: list[str]) -> str:
    digits = members(r"\d")
    pieces = find_all(graph, texts, f"[{digits}]+|[^{digits}]+")
    is_number = graph.add("RegexFullMatch", pieces, pattern=f"[{digits}]+")
    is_shared = graph.add("RegexFullMatch", pieces, pattern=f"(?:{'|'.join(shared)})")
    is_serial = graph.add("And", is_number, graph.add("Not", is_shared))
    return join(graph, graph.add("Where", is_serial, np.array("#"), pieces))


def _words(graph: Graph, texts: str) -> list[_Found]:
    """Add the words of two characters or more, and the pairs of those."""
    letters = members(r"\w")
    words = _unpadded(graph, find_all(graph, texts, f"[{letters}]{{2,}}"))
    first, second = _neighbours(graph, words, words, 1)
    opening = graph.add("StringConcat", first.pieces, np.array(" "))
    pairs = _Found(graph.add("StringConcat", opening, second.pieces), first.rows)
    return [words, _only(graph, pairs, graph.add("Equal", first.rows, second.rows))]


def _runs(graph: Graph, texts: str) -> list[_Found]:
    """Add the runs of characters that stay within a word and the spaces around it."""
    runs = singles = _unpadded(graph, characters(graph, texts))
    shortest, longest = RUN_LENGTHS
    found = []
    for length in range(2, longest + 1):
        first, last = _neighbours(graph, runs, singles, length - 1)
        runs = _Found(graph.add("StringConcat", first.pieces, last.pieces), first.rows)
        if length >= shortest:
            is_within = graph.add("RegexFullMatch", runs.pieces, pattern=" ?[^ ]+ ?")
            found.append(_only(graph, runs, is_within))
    return found


def _unpadded(graph: Graph, grid: str) -> _Found:
    is_piece = graph.add("Not", graph.add("Equal", grid, np.array("")))
    places = graph.add("NonZero", is_piece)
    pieces = graph.add("Compress", grid, flatten(graph, is_piece))
    return _Found(pieces, graph.add("Gather", places, np.array(0)))


def _neighbours(graph: Graph, left: _Found, right: _Found, shift: int) -> tuple[_Found, _Found]:
    """Add all but the last of ``left``, and all but the first ``shift`` of ``right``."""

    def part(found: _Found, start: int, stop: int) -> _Found:
        bounds = np.array([start]), np.array([stop])
        return _Found(*(graph.add("Slice", own, *bounds) for own in found))

    return part(left, 0, -1), part(right, shift, np.iinfo(np.int64).max)


def _only(graph: Graph, found: _Found, wanted: str) -> _Found:
    return _Found(*(graph.add("Compress", own, wanted) for own in found))


def _linear(graph: Graph, found: list[_Found], ngrams: NGrams, zeros: str) -> tuple[str, ...]:
    """Add each row's TF-IDF times the weights, and its squared length."""
    rows, places, counts = _count(graph, found, ngrams.buckets)

    def at_places(table: NDArray) -> str:
        return graph.add("Cast", graph.add("Gather", table, places), to=TensorProto.DOUBLE)

    frequencies = graph.add("Add", graph.add("Log", counts), np.array(1.0))
    weights = graph.add("Mul", frequencies, at_places(ngrams.idf))
    weights = graph.add("Unsqueeze", weights, np.array([1]))
    sums = _sum_by_row(graph, graph.add("Mul", weights, at_places(ngrams.coef)), rows, zeros)
    squares = _sum_by_row(graph, graph.add("Mul", weights, weights), rows, zeros)
    return sums, squares


def _count(graph: Graph, found: list[_Found], buckets: NDArray) -> tuple[str, str, str]:
    """Add a sparse matrix: rows, places among the model's hashes, and how often each occurs."""
    pieces, rows = (graph.add("Concat", *own, axis=0) for own in zip(*found, strict=True))
    hashes = graph.add("MurmurHash3", pieces, domain=MICROSOFT, positive=0, seed=0)
    hashes = graph.add("Abs", graph.add("Cast", hashes, to=TensorProto.INT64))
    size = np.array(N_BUCKETS)
    places = graph.add(
        "LabelEncoder",
        graph.add("Mod", hashes, size),
        domain=ML,
        default_int64=-1,
        keys_int64s=buckets.tolist(),
        values_int64s=list(range(len(buckets))),
    )
    cells = graph.add("Add", graph.add("Mul", rows, size), places)
    cells = graph.add("Compress", cells, graph.add("GreaterOrEqual", places, np.array(0)))
    cells = graph.add("Unique", cells, n_outputs=4)
    counts = graph.add("Cast", f"{cells}.3", to=TensorProto.DOUBLE)
    return graph.add("Div", cells, size), graph.add("Mod", cells, size), counts


def _sum_by_row(graph: Graph, terms: str, rows: str, zeros: str) -> str:
    start = graph.add("Expand", zeros, graph.add("Shape", terms, start=1))
    rows = graph.add("Unsqueeze", rows, np.array([1]))
    rows = graph.add("Expand", rows, graph.add("Shape", terms))
    return graph.add("ScatterElements", start, rows, terms, reduction="add")
