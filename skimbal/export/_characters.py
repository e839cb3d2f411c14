"""Strings in a graph, cut up, joined and put in lower case as Python does it.

ONNX Runtime's own tables of Unicode differ from Python's, so the graph carries Python's.
"""

import re
import sys
import unicodedata
from collections.abc import Iterable
from functools import cache
from itertools import groupby

import numpy as np
import onnx.parser
from onnx import TensorProto

from skimbal.export._graph import MICROSOFT, ML, Graph

# One round of a loop, which joins each row's strings in pairs until one is left.
_JOIN_PAIRS = """
join_pairs (int64 round, bool going, string[n, m] pieces) => (bool more, string[n, k] joined)
<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] last = {-1},
 int64[1] end = {9223372036854775807}, string blank = {""}>
{
    n_rows = Shape <end = 1> (pieces)
    column = Concat <axis = 0> (n_rows, one)
    blanks = Expand (blank, column)
    padded = Concat <axis = 1> (pieces, blanks)
    left = Slice (padded, zero, last, one, two)
    right = Slice (padded, one, end, one, two)
    joined = StringConcat (left, right)
    width = Shape <start = 1> (joined)
    several = Greater (width, one)
    more = Squeeze (several)
}
"""


def find_all(graph: Graph, texts: str, pattern: str) -> str:
    """Add the matches in each of n strings, as n rows that are padded with ""."""
    return _tokenize(graph, texts, tokenexp=pattern)


def characters(graph: Graph, texts: str) -> str:
    """Add the characters of n strings, as n rows that are padded with ""."""
    return _tokenize(graph, texts, separators=[""])


def join(graph: Graph, pieces: str) -> str:
    """Add the way from n rows of strings, at least one wide, to n strings."""
    body = onnx.compose.add_prefix_graph(onnx.parser.parse_graph(_JOIN_PAIRS), f"{pieces}.")
    return flatten(graph, graph.add("Loop", "", np.array(True), pieces, body=body))


def flatten(graph: Graph, values: str) -> str:
    """Add the same values with one axis."""
    return graph.add("Reshape", values, np.array([-1]))


def between_spaces(graph: Graph, texts: str) -> str:
    """Add strings with a space at each end."""
    space = np.array(" ")
    return graph.add("StringConcat", graph.add("StringConcat", space, texts), space)


def lower(graph: Graph, texts: str) -> str:
    """Add strings that begin with a space in lower case, with " " for every kind of space."""
    grid = characters(graph, texts)
    own, changes = flatten(graph, grid), _lower_cases()
    changed = graph.add(
        "LabelEncoder",
        own,
        domain=ML,
        default_string="",
        keys_strings=[*changes],
        values_strings=[*changes.values()],
    )
    lowered = graph.add("Where", graph.add("Equal", changed, np.array("")), own, changed)
    lowered = graph.add("Where", _is_final_sigma(graph, own), np.array("ς"), lowered)
    return join(graph, graph.add("Reshape", lowered, graph.add("Shape", grid)))


@cache
def members(python_class: str) -> str:
    """Return what a class of Python's expressions holds, to put between brackets in a graph's."""
    return _ranges(re.findall(python_class, _assigned()))


def _tokenize(graph: Graph, texts: str, **rule: str | list[str]) -> str:
    options: dict = {"mark": 0, "mincharnum": 1, "pad_value": "", **rule}
    return graph.add("Tokenizer", texts, domain=MICROSOFT, **options)


def _is_final_sigma(graph: Graph, stream: str) -> str:
    """Add which characters are a "Σ" with a cased letter before it and none after, marks aside."""
    cased, skipped = _sigma_neighbours()
    counts = graph.add("RegexFullMatch", stream, pattern=f"[^{skipped}]?")
    is_cased = graph.add("RegexFullMatch", stream, pattern=f"[{cased}]")
    is_cased = graph.add("Compress", is_cased, counts)
    is_cased = graph.add("Concat", is_cased, np.array([False]), axis=0)
    following = graph.add("CumSum", graph.add("Cast", counts, to=TensorProto.INT64), np.array(0))
    before = graph.add("Gather", is_cased, graph.add("Sub", following, np.array(2)))
    after = graph.add("Gather", is_cased, following)
    ends_word = graph.add("And", before, graph.add("Not", after))
    return graph.add("And", graph.add("Equal", stream, np.array("Σ")), ends_word)


@cache
def _assigned() -> str:
    """Return every character that Unicode gives a meaning."""
    every = map(chr, range(sys.maxunicode + 1))
    return "".join(c for c in every if unicodedata.category(c) not in ("Cn", "Co", "Cs"))


@cache
def _lower_cases() -> dict[str, str]:
    spaces = {c: " " for c in _assigned() if c.isspace()}
    return spaces | {c: c.lower() for c in _assigned() if c.lower() != c}


@cache
def _sigma_neighbours() -> tuple[str, str]:
    """Return the cased letters, and the marks that Python skips when it looks for one."""
    cased = {c for c in _assigned() if f"{c}Σ".lower().endswith("ς")}
    either = {c for c in _assigned() if f"a{c}Σ".lower().endswith("ς")}
    return _ranges(cased), _ranges(either - cased)


def _ranges(some: Iterable[str]) -> str:
    numbered = enumerate(sorted(map(ord, some)))
    runs = ([code for _, code in run] for _, run in groupby(numbered, lambda p: p[1] - p[0]))
    return "".join(rf"\x{{{run[0]:x}}}-\x{{{run[-1]:x}}}" for run in runs)
