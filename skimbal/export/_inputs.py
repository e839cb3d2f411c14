"""The way from a graph's inputs to raw rows, which mirrors the readers."""

from typing import NamedTuple

import numpy as np
import torch
from onnx import TensorProto
from sklearn.base import BaseEstimator
from torch import Tensor

from skimbal._inputs import ArrayReader, ImageReader, Reader, TableReader
from skimbal._inputs.columns import (
    CALENDAR_DAYS,
    DAY,
    PERIODS,
    Category,
    Column,
    Embedding,
    NGrams,
    Number,
    Photographs,
    Sentences,
    Time,
    Vector,
    calendar,
    utc_offsets,
)
from skimbal._inputs.columns._reading import LearnedReading
from skimbal._novelty import TableViews
from skimbal.export._embeddings import Vectors, photograph_vectors, sentence_vectors, vector_scores
from skimbal.export._graph import RAW, Graph
from skimbal.export._ngrams import ngram_scores, unfamiliar_share
from skimbal.export._pixels import add_pixels
from skimbal.export._strings import category_codes, exact_codes, plain_numbers

_OUTPUTS = ("label", "probabilities", "scores", "features")


class _Added(NamedTuple):
    """The names of a column's values and scores, and of what those were made from."""

    values: list[str]
    scores: list[str]
    text: str | None = None
    codes: str | None = None
    vectors: Vectors | None = None


def add_inputs(
    graph: Graph, step: BaseEstimator, reader: Reader | None, views: TableViews | None
) -> Tensor:
    """Add the way to raw rows, with any ``views``' extras; return two blank rows like those."""
    if isinstance(reader, ImageReader):
        pixels, example = add_pixels(graph, "X", reader)
        graph.add("Identity", pixels, output=RAW)
        return example
    if isinstance(reader, ArrayReader):
        kind = TensorProto.INT64 if reader.dtype == "int64" else TensorProto.FLOAT
        graph.add("Identity", graph.add_input("X", kind, *reader.shape), output=RAW)
        return torch.ones(2, *reader.shape, dtype=getattr(torch, reader.dtype))
    width = step.n_features_in_
    rules = reader.rules if isinstance(reader, TableReader) else {}
    if isinstance(reader, TableReader) and reader.folded is not None:
        raise ValueError(f"A model of a sparse matrix with {width} columns cannot be exported.")
    unnamed = ["X"] if width == 1 else map(str, range(width))
    names = list(getattr(step, "feature_names_in_", unnamed if rules else ()))
    first = [] if names else [graph.add_input("X", TensorProto.DOUBLE, width)]
    further, scores, columns = [], [], []
    for j, name in enumerate(names):
        if name in _OUTPUTS:
            raise ValueError(f"Column {name!r} has the name of an output. Rename it and refit.")
        is_viewed = views is not None and j in (*views.vocabularies, *views.encoded)
        columns.append(_add_column(graph, name, rules.get(j, Column([Number()], True)), is_viewed))
        first.append(columns[j].values[0])
        further += columns[j].values[1:]
        scores += columns[j].scores
    extras = [] if views is None else _add_extras(graph, views, columns)
    graph.add("Concat", *first, *further, *scores, *extras, axis=1, output=RAW)
    width += 0 if views is None else views.n_extras
    for column in rules.values():
        width += column.n_values - 1 + sum(reading.n_scores for reading in column.learned)
    return torch.zeros(2, width, dtype=torch.float64)


def _add_extras(graph: Graph, views: TableViews, columns: list[_Added]) -> list[str]:
    """Mirror ``TableViews.extras``."""
    extras = []
    for vectors in filter(None, (columns[j].vectors for j in views.encoded)):
        for values in filter(None, (vectors.values, vectors.exposure)):
            extras.append(vector_scores(graph, vectors._replace(values=values), None))
    for j, vocabulary in views.vocabularies.items():
        text, ngrams = columns[j].text, views.reader.readings(NGrams)[j]
        assert text is not None
        extras.append(unfamiliar_share(graph, text, columns[j].codes, ngrams, vocabulary))
    return extras


def _add_column(graph: Graph, name: str, column: Column, is_viewed: bool) -> _Added:
    """Add a column's inputs, values and scores. If it ``is_viewed``, novelty reads it too."""
    photographs = column.find(Photographs)
    if photographs is not None and photographs.is_live:
        own = photograph_vectors(graph, name, photographs, is_viewed)
        return _Added([_zeros(graph, name)], [vector_scores(graph, own, photographs)], vectors=own)
    values, text = _add_amounts(graph, name, column, is_viewed)
    codes = vectors = None
    if (sentences := column.find(Sentences)) and sentences.is_live and text:
        vectors = sentence_vectors(graph, name, text, sentences)
    if category := column.find(Category):
        if text is None:
            codes = _whole_number_codes(graph, values[0], category)
        else:
            codes = category_codes(graph, text, category)
        values.append(graph.add("Cast", codes, to=TensorProto.DOUBLE))
    if column.find(NGrams) or not values:  # in place of a hash, which is no feature
        values.append(_zeros(graph, name))
    learned = [reading for reading in column.learned if reading.n_scores]
    scores = [_add_scores(graph, name, text, codes, vectors, reading) for reading in learned]
    return _Added(values, scores, text, codes, vectors)


def _add_scores(
    graph: Graph,
    name: str,
    text: str | None,
    codes: str | None,
    vectors: Vectors | None,
    reading: LearnedReading,
) -> str:
    """Add the scores of one reading, from the column's strings and its categories' codes."""
    match reading:
        case Category(effects=np.ndarray() as effects) if codes:
            return graph.add("Flatten", graph.add("Gather", effects.astype(float), codes))
        case NGrams(is_live=True) if text:
            return ngram_scores(graph, text, codes, reading)
        case NGrams(is_live=False):
            return graph.add("Add", _zeros(graph, name), reading.intercept.astype(float))
        case Sentences(is_live=True) if vectors:
            return vector_scores(graph, vectors, reading)
        case Embedding(is_live=False):
            return graph.add("Add", _zeros(graph, name), np.zeros(reading.n_scores))
    raise ValueError(f"Column {name!r} cannot be exported, with its {reading.describe()}.")


def _zeros(graph: Graph, name: str) -> str:
    """Add a column of zeros, with as many rows as an input has."""
    shape = graph.add("Concat", graph.add("Shape", name, end=1), np.array([1]), axis=0)
    return graph.add("Expand", np.zeros(1), shape)


def _add_amounts(
    graph: Graph, name: str, column: Column, is_viewed: bool
) -> tuple[list[str], str | None]:
    """Add a column's inputs; return the names of its amounts, and of its strings if it has any."""
    first = column.readings[0] if column.readings else None
    ngrams = column.find(NGrams)
    reads_words = column.find(Category) is not None or (ngrams is not None and ngrams.is_live)
    has_words = (reads_words or is_viewed) and not column.numeric
    if isinstance(first, Vector):
        entries = graph.add_input(name, TensorProto.DOUBLE, first.length)
        head = graph.add("Gather", entries, np.array([0]), axis=1)
        return [head, graph.add("Gather", entries, np.arange(1, first.length), axis=1)], None
    if first is None and column.numeric:
        graph.add_input(name, TensorProto.DOUBLE, 1)
        return [], None
    if first is None or not first.gives_amounts:
        return [], graph.add_input(name, TensorProto.STRING, 1)
    if has_words and first == Number():
        text = graph.add_input(name, TensorProto.STRING, 1)
        return [plain_numbers(graph, text)], text
    values = [graph.add_input(name, TensorProto.DOUBLE, 1)]
    if isinstance(first, Time):
        values += _add_cycles(graph, name, first)
    return values, graph.add_input(f"{name}.text", TensorProto.STRING, 1) if has_words else None


def _whole_number_codes(graph: Graph, numbers: str, category: Category) -> str:
    is_whole = graph.add("Equal", numbers, graph.add("Floor", numbers))
    integers = graph.add("Where", is_whole, numbers, np.array(0.0))
    digits = graph.add(
        "Cast", graph.add("Cast", integers, to=TensorProto.INT64), to=TensorProto.STRING
    )
    other = graph.add("Where", graph.add("IsNaN", numbers), np.array(""), np.array("?"))
    return exact_codes(graph, graph.add("Where", is_whole, digits, other), category)


def _add_cycles(graph: Graph, seconds: str, time: Time) -> list[str]:
    local = seconds
    if time.zone == "own":
        offsets = graph.add_input(f"{seconds}.utc_offset", TensorProto.DOUBLE, 1)
        local = graph.add("Add", seconds, offsets)
    elif time.zone is not None:
        local = graph.add("Add", seconds, _add_offsets(graph, seconds, time.zone))
    phases = []
    for cycle in time.cycles:
        if cycle in PERIODS:
            phases.append(_modulo(graph, local, PERIODS[cycle]))
            continue
        is_gap = graph.add("IsNaN", local)
        known = graph.add("Where", is_gap, np.array(0.0), local)
        days = graph.add("Floor", graph.add("Div", known, np.array(float(DAY))))
        place = graph.add("Cast", _modulo(graph, days, CALENDAR_DAYS), to=TensorProto.INT64)
        phase = graph.add(
            "Cast", graph.add("Gather", calendar(cycle), place), to=TensorProto.DOUBLE
        )
        phases.append(graph.add("Where", is_gap, local, phase))
    return phases


def _add_offsets(graph: Graph, seconds: str, zone: str) -> str:
    """Add a zone's offset from UTC, as the sum of the changes of its clock up to an instant."""
    days = np.arange(0.0, 131 * 365 * DAY, DAY)
    changing = days[:-1][np.diff(utc_offsets(days, zone)) != 0]
    minutes = np.unique(np.r_[0.0, (changing[:, None] + np.arange(0, DAY + 1, 60)).ravel()])
    offsets = utc_offsets(minutes, zone)
    steps = np.diff(offsets, prepend=0.0)
    kept = np.r_[True, steps[1:] != 0]
    starts = np.r_[-np.inf, minutes[kept][1:]]
    passed = graph.add("Cast", graph.add("GreaterOrEqual", seconds, starts), to=TensorProto.DOUBLE)
    return graph.add("MatMul", passed, steps[kept][:, None])


def _modulo(graph: Graph, value: str, period: float) -> str:
    length = np.array(float(period))
    n_whole = graph.add("Floor", graph.add("Div", value, length))
    return graph.add("Sub", value, graph.add("Mul", n_whole, length))
