"""Shapley values of a table's columns, against its average row."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from skimbal._base._inference import Inference
from skimbal._base._shapley import ShapleyValues, explained_classes
from skimbal._decisions import DecisionRule
from skimbal._inputs import TableReader
from skimbal._params import lookup
from skimbal._stack import Stack

_MOST_COLUMNS = 4096


def explainer(
    inference: Inference, stack: Stack, rule: DecisionRule, named: NDArray | None, output: str
) -> Callable[[Tensor], Tensor]:
    """Return the function from a batch to (rows, columns and then the base, target columns)."""
    reader, sizes = inference.reader, rule.decisions.labels.sizes
    if not isinstance(reader, TableReader) or reader.n_features > _MOST_COLUMNS:
        raise ValueError(f"explain needs images, or a table of at most {_MOST_COLUMNS} columns.")
    sources = np.array([*reader.sources, *(t.column for t in inference.texts for _ in t.places)])
    average = torch.cat([reader.features.average.cpu(), torch.tensor(stack.text_average).float()])

    def leads(logits: Tensor) -> list[Tensor]:
        """Of two classes, each one's score is its lead over the other."""
        return [own - own.flip(1) if own.shape[1] == 2 else own for own in rule.scores(logits)]

    finish = lookup("output", output, {"log_odds": leads, "probability": rule.probabilities})

    def outputs(x: Tensor) -> Tensor:
        return torch.cat(finish(inference.from_features(x).cpu()), dim=1).to(x.device)

    shapley = ShapleyValues(outputs, sources, average, reader.n_features)

    def explain(x: Tensor) -> Tensor:
        predicted = torch.stack(rule.decide(inference.from_features(x).cpu()), dim=1)
        places = explained_classes(predicted, sizes, named) + torch.tensor([0, *sizes[:-1]]).cumsum(
            0
        )
        base = outputs(average[None].to(x.device)).expand(len(x), 1, -1)
        values = torch.cat([shapley(x.float()), base], dim=1).cpu()
        return values.take_along_dim(places[:, None], dim=2)

    return explain
