"""Novelty and rejection, as both neural classifiers have them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from torch import Tensor, nn

from skimbal._base._inference import Inference
from skimbal._base._neural import NeuralEstimator
from skimbal._inputs import Source
from skimbal._novelty import Novelty, NoveltyModel, Reject
from skimbal._training import Rows
from skimbal._typing import Data, State
from skimbal._validation import Folds, Sample

# Novelty learns from about a fifth of the rows, within these bounds, so that it costs little.
_SHARE, _FEWEST_ROWS, _MOST_ROWS = 0.2, 2000, 8000


class NoveltyInference(Inference):
    """Gives ``finish`` of a model's output and a way to the novelty. A backbone runs only once."""

    def __init__(self, plain: Inference, novelty: NoveltyModel, finish: Callable) -> None:
        super().__init__(plain.reader, plain.network, plain.output, plain, novelty)
        self.plain, self.novelty, self.finish = plain, novelty, finish

    def open(self, X: Data, estimator: BaseEstimator) -> Source:
        return self.novelty.open(X, estimator)

    def forward(self, raw: Tensor) -> Tensor:
        x = self.plain.features(self.novelty.without_extras(raw))
        if not self.novelty.needs_features:
            return self.finish(self.plain.from_features(x), partial(self.novelty, raw, None))
        features = self.network.backbone(x).float()
        output = self.output(features, encoded=True)
        return self.finish(output, partial(self.novelty, raw, features))


@dataclass(kw_only=True, repr=False, eq=False)
class RejectingClassifier(NeuralEstimator):
    """A classifier that can tell rows of none of its classes. Subclasses call ``_fit_novelty``."""

    reject: Mapping[str, object] | None = None

    _parameter_constraints: ClassVar[dict[str, list[object]]] = {
        **NeuralEstimator._parameter_constraints,
        "reject": [dict, None],
    }

    def _known_classes(self) -> list[NDArray]:
        """Return the classes of each target column."""
        raise NotImplementedError

    def _decide(self, logits: Tensor) -> Tensor:
        """Return the predicted classes' numbers, as (rows, target columns)."""
        raise NotImplementedError

    def _logits_inference(self) -> Inference:
        """Return the way to what ``_surprise`` takes."""
        return self._inference()

    def _surprise(self, output: Tensor, novelty: Callable[..., Novelty]) -> tuple[Tensor, Tensor]:
        """Return the logits and the surprise. ``novelty`` may be given calibrated logits."""
        raise NotImplementedError

    def _fit_novelty(
        self,
        rows: Rows,
        folds: Folds,
        sample: Sample,
        encoded: Callable[[NDArray], Rows],
        logits: NDArray | None = None,
    ) -> None:
        """Learn from the fit's rows as they were read; ``encoded`` gives some as features."""
        frozen = self.net_.module_.backbone, lambda chosen: encoded(chosen).features()
        n_rows = int(min(max(_SHARE * len(rows), _FEWEST_ROWS), _MOST_ROWS))
        self._novelty: NoveltyModel | None = NoveltyModel.fit(
            rows,
            folds,
            sample,
            frozen if self.config_.frozen else None,
            n_rows,
            self.config_.seed,
            logits,
        )

    def _read_reject(self) -> Reject | None:
        return None if self.reject is None else Reject.read(self.reject, self._known_classes())

    def _with_novelty(self, finish: Callable[[Tensor, Tensor], object]) -> NoveltyInference:
        """Return the way to ``finish`` of the logits and the surprise."""
        plain = self._logits_inference()
        if self._novelty is None:
            raise ValueError(
                "This model cannot tell novel rows. That needs a fit by skimbal 0.3 or later; "
                "images, texts or some column that is not a time; and a class with several rows, "
                "in different groups if you give any."
            )
        return NoveltyInference(plain, self._novelty, lambda *both: finish(*self._surprise(*both)))

    def _exported(self) -> nn.Module:
        reject = self._read_reject()
        if reject is None:
            return self._inference()

        def with_verdict(logits: Tensor, surprise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            return logits, surprise, self._is_rejected(logits, surprise, reject)

        return self._with_novelty(with_verdict)

    def _is_rejected(self, logits: Tensor, surprise: Tensor, reject: Reject) -> Tensor:
        return surprise > reject.threshold

    def novelty(self, X: Data) -> NDArray:
        """Return for each row the share of known rows that look more ordinary, from 0 to 1.

        A row like the training rows may get any value from 0 to 1. A novel row gets nearly 1.
        ``reject`` with a "rate" of 0.05 rejects the rows above 0.95, unless an
        ``operating_point`` flags them.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        surprise = self._collect(self._with_novelty(lambda _, surprise: surprise), X)
        return -torch.expm1(-surprise).numpy()

    def _predict(self, X: Data, decode: Callable[[NDArray], NDArray]) -> NDArray:
        """Return ``decode`` of the predicted classes' numbers, or the label of ``reject``."""
        reject = self._read_reject()
        if reject is None:
            return decode(self._decide(self._forward(X)).numpy())

        def codes_and_verdict(logits: Tensor, surprise: Tensor) -> Tensor:
            is_rejected = self._is_rejected(logits.cpu(), surprise.cpu(), reject)
            return torch.cat([self._decide(logits.cpu()), is_rejected[:, None]], dim=1)

        both = self._collect(self._with_novelty(codes_and_verdict), X).numpy().astype(int)
        return reject.apply(decode(both[:, :-1]), both[:, -1] > 0)

    def _fitted_modules(self) -> nn.Module:
        return nn.ModuleList([self._inference(), *filter(None, [self._novelty])])

    def _get_state(self) -> State:
        return super()._get_state() | {"novelty": self._novelty and self._novelty.get_state()}

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        novelty = state["novelty"]
        self._novelty = novelty and NoveltyModel.from_state(novelty, self.net_.reader)
