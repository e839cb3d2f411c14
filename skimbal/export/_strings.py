"""Strings in a graph: categories and numbers, read as Python reads them."""

import re
import unicodedata
from collections import Counter
from functools import cache

import numpy as np
from onnx import TensorProto

from skimbal._inputs.columns import GAP_MARKS, PLAIN_NUMBER, Category, fold
from skimbal.export._graph import ML, Graph

# What Python's strip removes.
_SPACES = r"[\t-\r\x1c-\x1f\x85\p{Z}]*"
# The runtime limits the size of one regular expression.
_PATTERNS_AT_ONCE = 255


def exact_codes(graph: Graph, text: str, category: Category) -> str:
    """Add the way from strings that are spelled as in training to their codes."""
    return graph.add(
        "LabelEncoder",
        text,
        domain=ML,
        default_int64=-1,
        keys_strings=[*category.codes] or [""],
        values_int64s=[*category.codes.values()] or [-1],
    )


def category_codes(graph: Graph, text: str, category: Category) -> str:
    """Add the way from strings to their codes: as written, without spaces, or else folded."""
    folded = {_folded_pattern(name): code for name, code in category.folded_codes.items()}
    n_alike = Counter(map(fold, category.codes))
    apart = {
        _escape(name): code for name, code in category.codes.items() if n_alike[fold(name)] > 1
    }
    codes = exact_codes(graph, text, category)
    for patterns in apart, folded:
        items = list(patterns.items())
        for start in range(0, len(items), _PATTERNS_AT_ONCE):
            matched = _matching_code(graph, text, items[start : start + _PATTERNS_AT_ONCE])
            codes = graph.add("Where", graph.add("Less", codes, np.array(0)), matched, codes)
    return codes


def plain_numbers(graph: Graph, text: str) -> str:
    """Add the way from strings to numbers, with NaN for any word."""
    is_number = _matches(graph, text, PLAIN_NUMBER)
    digits = graph.add("Where", is_number, text, np.array("nan"))
    for character in "<>=":
        digits = _after(graph, digits, character)
    numbers = graph.add("Cast", digits, to=TensorProto.DOUBLE)
    for word, value in ("true", 1.0), ("false", 0.0):
        numbers = graph.add(
            "Where", _matches(graph, text, f"(?i:{word})"), np.array(value), numbers
        )
    return numbers


def is_written(graph: Graph, text: str) -> str:
    """Add which strings are neither gaps nor marks for one, such as "n/a"."""
    marks = "|".join(map(_escape, sorted(GAP_MARKS)))
    return graph.add("Not", _matches(graph, text, f"(?i:{marks})"))


def _after(graph: Graph, text: str, character: str) -> str:
    """Add what follows a character, or the whole string if it has none."""
    has_it = graph.add("RegexFullMatch", text, pattern=f"(?s).*{character}.*")
    marked = graph.add("Where", has_it, text, graph.add("StringConcat", np.array(character), text))
    parts = graph.add("StringSplit", marked, n_outputs=2, delimiter=character, maxsplit=1)
    return graph.add("Gather", parts, np.array(1), axis=2)


def _matches(graph: Graph, text: str, pattern: str) -> str:
    return graph.add("RegexFullMatch", text, pattern=f"{_SPACES}(?:{pattern}){_SPACES}")


def _matching_code(graph: Graph, text: str, items: list[tuple[str, int]]) -> str:
    """Add the code of the pattern that a string matches, or -1.

    Patterns are numbered from 1, and one expression finds each binary digit of that number.
    """
    digits = []
    for bit in range(len(items).bit_length()):
        patterns = [pattern for i, (pattern, _) in enumerate(items, start=1) if i >> bit & 1]
        is_set = graph.add("Cast", _matches(graph, text, "|".join(patterns)), to=TensorProto.INT64)
        digits.append(graph.add("Mul", is_set, np.array(1 << bit)))
    number = digits[0]
    for digit in digits[1:]:
        number = graph.add("Add", number, digit)
    codes = np.full(2 ** len(digits), -1)
    codes[1 : len(items) + 1] = [code for _, code in items]
    return graph.add("Gather", codes, number)


def _folded_pattern(name: str) -> str:
    """Return an expression for the spellings that fold to a name."""
    if re.fullmatch("[0-9]+", name):
        word = {"0": "|(?i:false)", "1": "|(?i:true)"}.get(name, "")
        return rf"0*{name}(?:\.0*)?{word}"
    expansions = _expansions()
    parts = []
    for piece in re.findall("|".join([*expansions, "."]), name, flags=re.DOTALL):
        forms = dict.fromkeys(
            [piece, unicodedata.normalize("NFD", piece), *expansions.get(piece, "")]
        )
        either = "|".join(map(_escape, forms))
        parts.append(f"(?:{either})" if len(forms) > 1 else either)
    return f"(?i:{''.join(parts)})"


@cache
def _expansions() -> dict[str, str]:
    """Return the characters that fold to several, such as "ß" under "ss"; the longest first."""
    found: dict[str, str] = {}
    for character in map(chr, range(0x10000)):
        if len(folded := character.casefold()) > 1:
            found[folded] = found.get(folded, "") + character
    return dict(sorted(found.items(), key=lambda item: -len(item[0])))


def _escape(text: str) -> str:
    return "".join(c if c.isascii() and c.isalnum() else rf"\x{{{ord(c):x}}}" for c in text)
