"""Sentences and photographs, as a frozen, pretrained network sees them."""

import os
from abc import abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skimbal._cache import from_disk, from_memory, has_cache, network_name
from skimbal._device import CPU, Placement
from skimbal._inputs._images import ImageReader
from skimbal._inputs._photos import PhotoEncoder
from skimbal._inputs._teacher import Teacher
from skimbal._inputs.columns._reading import LearnedReading
from skimbal._inputs.columns._values import Values
from skimbal._typing import State
from skimbal.backbones import SentenceEncoder


@dataclass
class Embedding(LearnedReading):
    """Scores for the labels, from a linear model of each value's vector; or that vector itself.

    A gap has zeros, which speak for no class.
    """

    encoder_class: ClassVar[type[SentenceEncoder] | type[PhotoEncoder]]
    #: Where the encoder runs. The estimator says so before each use.
    placement = Placement(CPU, "float32", False)

    #: Whether the vectors are features for the networks, in place of scores.
    as_features: bool = False
    coef: NDArray = field(default_factory=lambda: np.zeros((0, 0), dtype=np.float32))
    intercept: NDArray = field(default_factory=lambda: np.zeros(0))
    encoder: SentenceEncoder | PhotoEncoder | None = field(default=None, repr=False)

    @abstractmethod
    def load(self, training_values: NDArray) -> SentenceEncoder | PhotoEncoder:
        """Return the encoder for values like these."""

    @abstractmethod
    def embed(self, distinct: NDArray) -> NDArray:
        """Return a vector for each value, none of which is a gap."""

    @property
    def needs_teacher(self) -> bool:
        return True

    @property
    def n_scores(self) -> int:
        return self.encoder.width if self.as_features and self.encoder else self.coef.shape[1]

    @property
    def is_live(self) -> bool:
        """Whether the scores depend on the values."""
        return self.encoder is not None

    @property
    def is_forgotten(self) -> bool:
        """Whether the column has been dropped, having earned no weight."""
        return self.n_scores > 0 and not self.is_live

    @property
    def width(self) -> int:
        """The length of a vector."""
        assert self.encoder is not None
        return self.encoder.width

    def learn(self, values: Values, is_rest: NDArray, teacher: Teacher) -> NDArray:
        wanted = values.written[values.inverse] & (self.as_features or teacher.sample)
        used, places = np.unique(values.inverse[wanted], return_inverse=True)
        if not len(used):
            raise ValueError(f"Column {values.name!r} has only missing values.")
        self.encoder = self.encoder or self.load(values.stripped[used])
        vectors = self._embed_once(values.stripped[used])[places]
        if self.as_features:
            return _among_zeros(vectors, wanted)
        self.coef, self.intercept, held_out = teacher.dense_scores(vectors, wanted)
        return held_out

    def score(self, values: Values, is_rest: NDArray) -> NDArray:
        if self.encoder is None or not self.n_scores or not values.written.any():
            return np.zeros((len(values), self.n_scores))
        if self.as_features:
            return self.vectors(values)
        scores = self._embed_once(values.stripped[values.written]) @ self.coef + self.intercept
        return _among_zeros(scores, values.written)

    def vectors(self, values: Values) -> NDArray:
        """Return the vector of each distinct value. An encoder is loaded if there is none yet."""
        written = values.stripped[values.written]
        self.encoder = self.encoder or self.load(written)
        vectors = self._embed_once(written) if len(written) else np.empty((0, self.encoder.width))
        return _among_zeros(vectors, values.written)

    def _embed_once(self, written: NDArray) -> NDArray:
        places, distinct = pd.factorize(written)
        keys = [(id(self.encoder), value) for value in distinct]
        return from_memory(keys, lambda rows: self.embed(distinct[rows]))[places]

    def forget(self) -> None:
        """Drop the encoder of a column that has earned no weight, so that it costs nothing."""
        self.encoder, self.coef = None, self.coef[:0]

    def get_state(self) -> State:
        return super().get_state() | {"encoder": self.encoder and self.encoder.get_state()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        encoder = state["encoder"] and cls.encoder_class.from_state(state["encoder"])
        return super().from_state(state | {"encoder": encoder})


def _among_zeros(rows: NDArray, where: NDArray) -> NDArray:
    result = np.zeros((len(where), rows.shape[1]))
    result[where] = rows
    return result


@dataclass
class Sentences(Embedding):
    """Prose, by its meaning. It stands beside the column's n-grams."""

    kind = "sentences"
    encoder_class = SentenceEncoder

    #: The encoder's name or folder.
    name: str = ""

    @property
    def n_values(self) -> int:
        return 0

    def read(self, values: Values) -> NDArray:
        return np.empty((len(values), 0))

    def describe(self) -> str:
        return "their meaning" + (", which earned no weight" if self.is_forgotten else "")

    def load(self, training_values: NDArray) -> SentenceEncoder:
        return SentenceEncoder.load(self.name)

    def embed(self, distinct: NDArray) -> NDArray:
        assert isinstance(self.encoder, SentenceEncoder)
        encoder, placement = self.encoder, self.placement
        if not has_cache():
            return encoder.encode(distinct.tolist(), *placement)
        state = encoder.get_state()
        weights = [*state["weights"].values(), state["tokenizer"]]
        name = network_name(weights, self.name, state["windows"], placement.precision)
        texts = [text.encode(errors="surrogatepass") for text in distinct]
        return from_disk(
            name,
            texts,
            lambda rows: encoder.encode(distinct[rows].tolist(), *placement),
            np.float32,
        )


@dataclass
class Photographs(Embedding):
    """Paths of image files."""

    kind = "image"
    encoder_class = PhotoEncoder

    #: Whether to download the network's weights; or their timm tag; or a local file.
    pretrained: bool | str = True

    def read(self, values: Values) -> NDArray:
        """Return a hash, which tells rows apart and is no feature."""
        if not self.is_forgotten:
            for path in values.stripped[values.written]:
                if not os.path.isfile(path):
                    raise FileNotFoundError(
                        f"Column {values.name!r} names the image {path!r}, which does not exist. "
                        "Leave the cell empty for a row with no image; or, if these are no files, "
                        f"fit with column_types={{{values.name!r}: 'text'}}, or 'ignore'."
                    )
        return values.hashes[:, None]

    def describe(self) -> str:
        return "image files" + (", which earned no weight" if self.is_forgotten else "")

    def load(self, training_values: NDArray) -> PhotoEncoder:
        paths = sorted(training_values)
        reader = ImageReader.for_data(paths, None, shrink=True)
        encoder = PhotoEncoder.load(reader, self.placement, pretrained=self.pretrained)
        return encoder.learn(reader.open(paths), self.placement)

    def embed(self, distinct: NDArray) -> NDArray:
        assert isinstance(self.encoder, PhotoEncoder)
        return self.encoder.encode(self.encoder.reader.open(distinct.tolist()), self.placement)
