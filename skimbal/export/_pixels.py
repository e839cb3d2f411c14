"""Images in a graph, brought to the size of the fit."""

import numpy as np
import torch
from onnx import TensorProto
from torch import Tensor

from skimbal._inputs import ImageReader
from skimbal.export._graph import Graph


def add_pixels(graph: Graph, name: str, reader: ImageReader) -> tuple[str, Tensor]:
    """Add an input for images of any size; return their name once resized, and two blank ones."""
    if reader.standardised or reader.black or reader.white > 255:
        raise ValueError(
            f"An exported model takes 8-bit pixels, and this one's {name!r} was fitted on others."
        )
    channels, height, width = reader.shape
    pixels = graph.add_input(name, TensorProto.UINT8, f"{name}.height", f"{name}.width", channels)
    planes = graph.add("Transpose", pixels, perm=[0, 3, 1, 2])
    batch = graph.add("Shape", planes, end=2)
    resized = graph.add(
        "Resize",
        graph.add("Cast", planes, to=TensorProto.FLOAT),
        "",
        "",
        graph.add("Concat", batch, np.array([height, width]), axis=0),
        mode="linear",
        antialias=1,
        exclude_outside=1,
    )
    whole = graph.add("Cast", graph.add("Round", resized), to=TensorProto.UINT8)
    blank = torch.zeros(2, height, width, channels, dtype=torch.uint8)
    return graph.add("Transpose", whole, perm=[0, 2, 3, 1]), blank
