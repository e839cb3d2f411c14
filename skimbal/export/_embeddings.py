"""Sentences and photographs in a graph, which mirrors ``Embedding``."""

from typing import NamedTuple

import numpy as np
import torch
from onnx import TensorProto
from torch import Tensor, nn

from skimbal._base._inference import Call
from skimbal._inputs._photos import PhotoEncoder
from skimbal._inputs.columns import Embedding, Photographs, Sentences
from skimbal._novelty import exposure
from skimbal.backbones import SentenceEncoder
from skimbal.export._graph import MOST_BYTES, Graph
from skimbal.export._pixels import add_pixels
from skimbal.export._strings import is_written
from skimbal.export._trace import trace

_SENTENCES = "sentences"


class Vectors(NamedTuple):
    """The names of a column's vectors, and of which rows have any."""

    values: str
    is_present: str
    #: That of a photograph's exposure, if novelty is to read it.
    exposure: str | None = None


def sentence_vectors(graph: Graph, name: str, text: str, sentences: Sentences) -> Vectors:
    """Add inputs for a column's tokens, and the way from those to its vectors."""
    encoder = sentences.encoder
    assert isinstance(encoder, SentenceEncoder)
    if _SENTENCES not in graph.networks:  # all columns have the same encoder
        if 4 * sum(w.size for w in encoder.get_state()["weights"].values()) > MOST_BYTES:
            raise ValueError(
                f"The text encoder {sentences.name!r} of column {name!r} cannot be exported, since "
                "an ONNX file holds at most 2 GB. Fit with a smaller text_encoder."
            )
        ids, mask = torch.ones(2, 2, 7, dtype=torch.int64)
        traced = trace(encoder.traceable(), ids.clone(), mask.clone(), n_free_axes=2)
        graph.add_network(_SENTENCES, traced)
        graph.metadata["tokenizer"] = encoder.tokenizer_json
    tokens = [
        graph.add_input(f"{name}.{part}", TensorProto.INT64, f"{name}.tokens")
        for part in ("input_ids", "attention_mask")
    ]
    return Vectors(graph.call(_SENTENCES, *tokens), is_written(graph, text))


def photograph_vectors(
    graph: Graph, name: str, photographs: Photographs, is_viewed: bool
) -> Vectors:
    """Add inputs for a column's pixels and for which rows have any, and the way to its vectors."""
    encoder = photographs.encoder
    assert isinstance(encoder, PhotoEncoder)
    pixels, example = add_pixels(graph, name, encoder.reader)
    is_present = graph.add_input(f"{name}.present", TensorProto.BOOL, 1)
    network = f"photographs_{len(graph.networks)}"
    graph.add_network(network, trace(_PhotoNetwork(encoder), example))
    vectors = Vectors(graph.call(network, pixels), is_present)
    if not is_viewed:
        return vectors
    module = Call(lambda raw: exposure(encoder.reader.transform(raw.permute(0, 3, 1, 2))))
    graph.add_network(f"{network}_exposure", trace(module, example))
    return vectors._replace(exposure=graph.call(f"{network}_exposure", pixels))


def vector_scores(graph: Graph, vectors: Vectors, embedding: Embedding | None) -> str:
    """Add a reading's scores; with None, the vectors themselves. A gap gets zeros."""
    scores = graph.add("Cast", vectors.values, to=TensorProto.DOUBLE)
    if embedding is not None and not embedding.as_features:
        scores = graph.add("MatMul", scores, embedding.coef.astype(float))
        scores = graph.add("Add", scores, embedding.intercept.astype(float))
    return graph.add("Where", vectors.is_present, scores, np.array(0.0))


class _PhotoNetwork(nn.Module):
    """Maps 8-bit pixels, with the channels last, to vectors."""

    def __init__(self, encoder: PhotoEncoder) -> None:
        super().__init__()
        self.encoder, self.backbone = encoder, encoder.backbone

    def forward(self, pixels: Tensor) -> Tensor:
        return self.encoder.embed(self.encoder.reader.transform(pixels.permute(0, 3, 1, 2)))
