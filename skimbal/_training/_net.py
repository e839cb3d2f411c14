"""The one skorch net, which every estimator owns."""

import copy
import json
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from skorch import NeuralNet
from skorch.callbacks import EpochTimer
from skorch.history import History
from torch import Tensor, nn

from skimbal._device import CPU, keep_freed_memory
from skimbal._files import replacing
from skimbal._inputs import open_data
from skimbal._progress import progress_bar
from skimbal._training._batches import Rows, iterate
from skimbal._training._callbacks import history_as_json
from skimbal._training._course import Course, Objective
from skimbal._training._inference import for_inference, prediction_batch_size
from skimbal._training._loop import TrainingLoop
from skimbal._training._optimizers import build_optimizer


class Net(NeuralNet):
    """A ``NeuralNet`` whose batches are slices of data that stays on the device.

    It reads the estimator's kinds of input. Its own ``predict`` and ``predict_proba`` give class
    numbers and the uncalibrated softmax, which is what scoring callbacks see.
    """

    device: Any

    def __init__(
        self,
        module: nn.Module,
        criterion: Any = Objective,
        *,
        reader: Any = None,
        bfloat16: bool = False,
        weight_decay: float = 0.0,
        optimizer: Any = "adamw",
        verbose: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(module, criterion, optimizer=optimizer, verbose=verbose, **kwargs)
        self.reader = reader
        self.bfloat16 = bfloat16
        self.weight_decay = weight_decay
        keep_freed_memory()

    def get_default_callbacks(self) -> list[tuple[str, Any]]:
        return [("epoch_timer", EpochTimer())]

    def initialize_optimizer(self, triggered_directly: None = None) -> "Net":
        self.optimizer_ = build_optimizer(self.optimizer, self.module_, self.lr, self.weight_decay)
        return self

    def for_prediction(self) -> "Net":
        """Initialise everything but the optimizer."""
        self._initialize_virtual_params()._initialize_callbacks()._initialize_module()
        self._initialize_criterion().initialized_ = True
        return self

    def follow(self, course: Course, history: list[dict[str, Any]] | None = None) -> "Net":
        """Train, adding to ``history``, and then let go of all that prediction does not need."""
        self.initialize()
        self.history = History(copy.deepcopy(list(history or ())))
        TrainingLoop(self, course).run()
        self.optimizer_.state.clear()
        return self

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None, **fit_params: Any) -> "Net":
        raise TypeError("This net is trained by its estimator: use warm_start=True and its fit.")

    def fit(self, X: Any, y: Any = None, **fit_params: Any) -> "Net":
        return self.partial_fit(X, y)

    def autocast(self) -> torch.autocast:
        """Return the context in which the network runs."""
        kind = "cuda" if torch.device(self.device).type == "cuda" else "cpu"
        return torch.autocast(kind, torch.bfloat16, enabled=self.bfloat16)

    def move(self, device: torch.device, bfloat16: bool) -> None:
        """Predict on ``device`` from now on."""
        self.bfloat16 = bfloat16
        if torch.device(self.device) != device:
            self.module_.to(device)
            self.device = device

    def get_dataset(self, X: Any, y: Any = None) -> Rows:
        return X if isinstance(X, Rows) else Rows.unlabelled(self.reader, open_data(self.reader, X))

    def forward_iter(
        self, X: Any, training: bool = False, device: Any = "cpu"
    ) -> Iterator[tuple[Tensor, ...]]:
        for outputs in self._outputs(self.get_dataset(X)):
            yield tuple(output.to(device) for output in outputs)

    def _outputs(self, rows: Rows, exact: bool = True) -> Iterator[tuple[Tensor, ...]]:
        device = torch.device(self.device)
        network = for_inference(self.module_, len(rows))
        for (x,) in iterate(rows, prediction_batch_size(rows.shape[1:], device), device):
            with torch.no_grad(), self.autocast():
                outputs = network(x.double() if exact and network.exact else x)
            yield outputs

    def collect(
        self,
        rows: Rows,
        pick: Callable[[Tensor, Tensor], Tensor],
        verbose: bool | int | str = False,
        exact: bool = True,
    ) -> Tensor:
        """Return ``pick(logits, embedding)`` for all rows, on the CPU.

        Unless ``exact``, a table's results may vary in float32's last digits with their batch.
        """
        result, start = torch.empty(0), 0
        batches: Any = self._outputs(rows, exact)
        if verbose:
            total = -(
                -len(rows) // prediction_batch_size(rows.shape[1:], torch.device(self.device))
            )
            batches = progress_bar(verbose, batches, total=total, desc="features", leave=False)
        for outputs in batches:
            part = pick(*(o.float() if o.dtype == torch.bfloat16 else o for o in outputs))
            if not start:
                result = torch.empty(len(rows), *part.shape[1:], dtype=part.dtype)
            result[start : start + len(part)] = part
            start += len(part)
        if not np.isfinite(result.numpy()).all():
            raise ValueError(
                "The network's output is not finite: training diverged, or X is far outside the "
                "training data. Lower lr, or check the backbone."
            )
        return result

    def held_out_logits(self, rows: Rows) -> Tensor:
        """Return each row's logits from the member that left it out, or else their mean."""
        logits = self.collect(rows, lambda logits, _: logits, exact=False)
        if (rows.folds < 0).any():
            return logits.mean(1)
        return logits[np.arange(len(rows)), rows.folds]

    def predict_proba(self, X: Any) -> NDArray:
        logits = torch.cat([outputs[0].mean(1) for outputs in self.forward_iter(X)])
        return logits.float().softmax(-1).squeeze(1).numpy(force=True)

    def predict(self, X: Any) -> NDArray:
        return self.predict_proba(X).argmax(-1)

    @property
    def classes_(self) -> NDArray:
        return np.arange(self.module_.n_classes)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier"
        return tags

    def save_params(self, **kwargs: Any) -> None:
        """Save as skorch does, but atomically.

        skorch's ``Checkpoint`` swallows errors, so the training loop finds them in ``unsaved``.
        """
        try:
            with ExitStack() as stack:
                for name, target in kwargs.items():
                    if isinstance(target, (str, os.PathLike)):
                        kwargs[name] = str(stack.enter_context(replacing(target)))
                super().save_params(**kwargs)
        except (OSError, RuntimeError) as error:
            self.unsaved = OSError(f"Cannot write the checkpoint: {error}")
            raise

    def __getstate__(self) -> dict[str, Any]:
        """Keep one copy of the weights, on the CPU, and nothing that only training needs."""
        module = self.module_
        if torch.device(self.device) != CPU:
            module = copy.deepcopy(module).to(CPU)
        history = history_as_json(self.history)
        return {"module": module, "reader": self.reader, "history": history}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Net.__init__(self, state["module"], reader=state["reader"], device=CPU)
        self.for_prediction().history = History(json.loads(state["history"]))
