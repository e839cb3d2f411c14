"""Descriptions in words: turning them into attributes, as the rows' own texts are read."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skimbal._device import Placement
from skimbal._inputs import Reader, TableReader
from skimbal._inputs.columns import NGrams, Sentences
from skimbal._inputs.columns._values import Values
from skimbal._typing import State
from skimbal._zero_shot._topics import Topics
from skimbal.backbones import SentenceEncoder


@dataclass
class WordReader:
    """Turns descriptions into attributes.

    Where the rows have texts, a description gets the features that it would have in each such
    column, so that it points at its class by itself. Otherwise it gets the encoder's vector.
    """

    encoder: SentenceEncoder
    reader: Reader

    @classmethod
    def load(cls, name: str | None, reader: Reader) -> Self:
        """Load an encoder, and give it to every column of several words, however few."""
        if name is None:
            raise ValueError(
                "class_attributes describes the classes in words, which needs a sentence encoder. "
                'Set text_encoder to "auto", a model\'s name or a folder, or give numbers.'
            )
        if isinstance(reader, TableReader):
            for j, ngrams in reader.readings(NGrams).items():
                if not ngrams.only_rest and j not in reader.readings(Sentences):
                    reader.rules[j].readings.append(Sentences(as_features=True, name=name))
        return cls.for_fit(SentenceEncoder.load(name), reader)

    @classmethod
    def for_fit(cls, encoder: SentenceEncoder, reader: Reader) -> Self:
        """Share the encoder with the columns, and have their n-grams learn topics, not labels."""
        if isinstance(reader, TableReader):
            for sentences in reader.readings(Sentences).values():
                sentences.encoder = encoder
            for j, ngrams in reader.readings(NGrams).items():
                readings = reader.rules[j].readings
                readings[:] = [Topics(**vars(r)) if r is ngrams else r for r in readings]
        return cls(encoder, reader)

    def attributes(self, texts: NDArray, placement: Placement) -> NDArray:
        """Return a row of attributes for each text."""
        vectors = self.encoder.encode(texts.tolist(), *placement).astype(float)
        values, parts = Values.of(pd.Series(texts)), []
        for ngrams, _ in self._columns():
            topics = ngrams.score(values, np.ones(len(values), dtype=bool))
            parts += [topics[values.inverse], vectors]
        return np.hstack(parts) if parts else vectors

    def shared_features(self) -> NDArray | None:
        """Return which of a row's features each attribute is, if the rows have texts."""
        if not isinstance(self.reader, TableReader) or not self._columns():
            return None
        places: list[int] = []
        for ngrams, sentences in self._columns():
            places += self.reader.score_places(ngrams) + self.reader.score_places(sentences)
        return np.searchsorted(self.reader.features.numeric.numpy(force=True), places)

    def _columns(self) -> list[tuple[NGrams, Sentences]]:
        if not isinstance(self.reader, TableReader):
            return []
        ngrams = self.reader.readings(NGrams)
        return [(ngrams[j], sentences) for j, sentences in self.reader.readings(Sentences).items()]

    def get_state(self) -> State:
        """Return the encoder as plain data, unless a column of the reader holds it."""
        return {"encoder": None if self._columns() else self.encoder.get_state()}

    @classmethod
    def from_state(cls, state: State, reader: Reader) -> Self:
        """Undo ``get_state``."""
        if state["encoder"] is not None:
            return cls(SentenceEncoder.from_state(state["encoder"]), reader)
        assert isinstance(reader, TableReader)
        first, *others = reader.readings(Sentences).values()
        assert isinstance(first.encoder, SentenceEncoder)
        for sentences in others:
            sentences.encoder = first.encoder
        return cls(first.encoder, reader)
