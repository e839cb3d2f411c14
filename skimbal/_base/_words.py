"""What each word of a text adds to a classifier's score."""

import re
import unicodedata
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from skimbal._base._shapley import coalitions, explained_classes, log_odds
from skimbal._device import safe_threads
from skimbal._inputs import TableReader, TensorSource, series_of, table_of
from skimbal._inputs.columns import NGrams, spelling
from skimbal._typing import Data

_MOST_WORDS = 2000
# Chinese and Japanese characters count as a word each.
_UNSPACED = "\u3040-\u30ff\u4e00-\u9fff"
_TOKEN = re.compile(rf"[{_UNSPACED}]\s*|[^\s{_UNSPACED}]+\s*")


class WordsMixin:
    """Adds ``explain_words`` to a classifier with ``_named``, ``_decide`` and ``_class_scores``."""

    def explain_words(self: Any, X: Data, label: Hashable = None) -> list[pd.Series]:
        """Return what each word of each row's text adds to a class's log odds.

        These are Shapley values: they add up to the difference between the row's log odds and
        those that it would have with no text. They are exact up to 8 different words, and
        estimated from random orders of more. Each row costs about 200 predictions.

        Parameters
        ----------
        X : texts or table
            The rows. The words of all of a table's text columns are explained together.
        label : default=None
            The class to explain. By default it is the second of two classes, and otherwise each
            row's predicted class.

        Returns
        -------
        list of Series
            Each is indexed by the row's words, in their order and without the punctuation around
            them. With several targets, each is a frame with a column for each target.
        """
        inference = self._inference()
        reader, named = inference.reader, self._named(label)
        if not isinstance(reader, TableReader) or not reader.readings(NGrams):
            raise ValueError(
                "explain_words needs a model that reads text. columns_ shows how each column was "
                "read, and column_types can change that."
            )
        source = self._open(inference, X)
        logits = self._forward(source)
        sizes = [own.shape[1] for own in self._class_scores(logits)]
        classes = explained_classes(self._decide(logits), sizes, named)
        series, explained = series_of(table_of(X)), []
        for row in range(len(source)):
            texts = {j: spelling(series[j].iat[row]) for j in reader.readings(NGrams)}
            words, variants, weights = _variants(texts)
            raw = source.take(np.full(len(weights), row)).numpy()
            with safe_threads():
                for j, own in variants.items():
                    reader.rewrite(raw, j, pd.Series(own, name=series[j].name, dtype=object))
            scores = self._class_scores(self._forward(TensorSource(torch.from_numpy(raw))))
            values = weights.T @ log_odds(scores, classes[[row]]).numpy()
            table = pd.DataFrame(values, index=pd.Index(words, name="word", dtype=object))
            explained.append(table if len(sizes) > 1 else table[0].rename("log_odds"))
        return explained


def _variants(texts: dict[int, str]) -> tuple[list[str], dict[int, list[str]], NDArray]:
    """Return the words, each text with only some of them, and the map from scores to values."""
    tokens = {j: [(own, _word(own)) for own in _TOKEN.findall(text)] for j, text in texts.items()}
    words = list(dict.fromkeys(word for own in tokens.values() for _, word in own))
    if len(words) > _MOST_WORDS:
        raise ValueError(
            f"explain_words takes up to {_MOST_WORDS} different words in a row; got {len(words)}."
        )
    masks, weights = coalitions(len(words)) if words else (np.zeros((1, 0), bool),) * 2
    kept = [set(np.array(words, dtype=object)[mask]) for mask in masks]
    variants = {
        j: ["".join(token for token, word in own if word in some).strip() for some in kept]
        for j, own in tokens.items()
    }
    return words, variants, weights


def _word(token: str) -> str:
    token = token.strip()
    return token.strip("".join(c for c in token if unicodedata.category(c)[0] == "P")) or token
