"""The graph: inputs, Torch's trace of the inference modules, and labels."""

import copy
import os

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from skimbal._base._estimator import Estimator
from skimbal._files import replacing
from skimbal._inputs import ArrayReader, ImageReader, Reader, TableReader
from skimbal._members import Forest
from skimbal._novelty import TableViews


def export_onnx(model: BaseEstimator, path: str | os.PathLike) -> None:
    """Write a fitted model, with its preprocessing and decision, as one ONNX file.

    ONNX Runtime runs the file, with no Torch and no skimbal. Each input holds n rows, and
    ``session.get_inputs()`` lists them.

    - An array is the input "X", of doubles.
    - Images are "X" too: 8-bit pixels of shape (n, height, width, channels), of any size.
    - Token IDs and sequences for your own module are "X", as int64 or float32 of the fit's shape.
    - A frame has an input of shape (n, 1) for each column, under its name. Numbers are doubles,
      and so are times, in seconds since 1970. Categories and texts are strings. A missing value is
      NaN among doubles, and "" among strings. A single list of texts is such a column, named "X".
    - A text that the model reads by its meaning also needs "<name>.input_ids" and
      "<name>.attention_mask". The ``tokenizers`` package makes them from the stripped text, with
      the JSON that the file's metadata holds under "tokenizer".
    - A column of photographs takes pixels as images do, and booleans of shape (n, 1) as
      "<name>.present". Where that is False, the row has no photograph and its pixels do not count.

    The outputs are "label" and "probabilities". An SVM without calibration has "scores" in place
    of probabilities, and a transformer has only "features". With ``reject``, "label" can be its
    label, and there is a third output, "novelty". What cannot be exported is a
    ValueError that names it, and nothing is written.

    Parameters
    ----------
    model : estimator or Pipeline
        A pipeline may hold skimbal's estimators, ``StandardScaler`` and samplers.
    path : path
        The file to write.
    """
    try:
        import onnx
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise ImportError('Export needs onnx and onnxscript: install the extra "onnx".') from error
    from skimbal.export._graph import Graph
    from skimbal.export._inputs import add_inputs
    from skimbal.export._trace import trace

    check_is_fitted(model)
    steps = copy.deepcopy(_steps(getattr(model, "best_estimator_", model)))  # on the CPU
    reader, last = _reader(steps[0]), steps[-1]
    graph = Graph()
    chain = _Chain(steps).eval()
    views = next((part for part in chain.modules() if isinstance(part, TableViews)), None)
    example = add_inputs(graph, steps[0], reader, views if len(steps) == 1 else None)
    with torch.no_grad():
        outputs = chain(example)  # which also settles any threshold, before it is traced
    traced = trace(chain, example)
    forests = [part for part in chain.modules() if isinstance(part, Forest)]
    graph.add_trace(traced, forests)
    graph.add_outputs(last, [output.name for output in traced.graph.output], outputs)
    result = graph.to_model(traced)
    onnx.checker.check_model(result)
    with replacing(path) as partial:
        partial.write_bytes(result.SerializeToString())


def _steps(model: BaseEstimator) -> list[BaseEstimator]:
    if isinstance(model, Pipeline):
        parts = (part for _, part in model.steps if part not in (None, "passthrough"))
        return [
            s for part in parts if not hasattr(part, "sampling_strategy_") for s in _steps(part)
        ]
    if not isinstance(model, (Estimator, StandardScaler)):
        raise ValueError(f"export_onnx cannot export a {type(model).__name__}.")
    return [model]


def _reader(step: BaseEstimator) -> Reader | None:
    return step._input_reader() if isinstance(step, Estimator) else None


class _Chain(nn.Module):
    """The steps' inference modules, one after another."""

    def __init__(self, steps: list[BaseEstimator]) -> None:
        super().__init__()
        for step in steps[:-1]:
            if hasattr(step, "predict"):
                raise ValueError(f"A {type(step).__name__} is exported only as the last step.")
        for step in steps[1:]:
            reader = _reader(step)
            if isinstance(reader, (ImageReader, ArrayReader)) or (
                isinstance(reader, TableReader) and reader.rules
            ):
                raise ValueError(
                    f"A {type(step).__name__} that reads images or a frame must be the first step."
                )
        self.steps = steps
        self.parts = nn.ModuleList(
            nn.Identity() if isinstance(step, StandardScaler) else step._exported()
            for step in steps
        )

    def forward(self, raw: Tensor) -> tuple[Tensor, ...]:
        x = raw.permute(0, 3, 1, 2) if isinstance(_reader(self.steps[0]), ImageReader) else raw
        for step, part in zip(self.steps, self.parts, strict=True):
            if isinstance(step, StandardScaler):
                mean, scale = (
                    step.mean_ if step.with_mean else 0.0,
                    step.scale_ if step.with_std else 1.0,
                )
                x = (x - torch.tensor(np.asarray(mean))) / torch.tensor(np.asarray(scale))
            x = part(x if isinstance(_reader(step), (ImageReader, ArrayReader)) else x.double())
        last = self.steps[-1]
        if isinstance(x, tuple):  # a model that rejects also gives the surprise and its verdict
            return *last._decide_in_torch(x[0]), *x[1:]
        return last._decide_in_torch(x) if hasattr(last, "predict") else (x,)
