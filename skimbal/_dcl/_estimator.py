"""DCLClassifier."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils._param_validation import StrOptions
from torch import Tensor

from skimbal import _params
from skimbal._base._classifier import ClassifierNetwork
from skimbal._base._data import TrainingData
from skimbal._base._estimator import NumberedFeaturesMixin
from skimbal._base._supervised import SupervisedEstimator
from skimbal._dcl._explanation import ShapleyValues
from skimbal._dcl._objective import CurriculumObjective
from skimbal._decisions import DecisionRule
from skimbal._device import seeded
from skimbal._inputs import TableReader, class_counts, group_by_width, labels_of
from skimbal._params import AUTO, Configured, or_auto, unpack
from skimbal.losses import CrossEntropy, get_loss
from skimbal.metrics import mean_balanced_accuracy
from skimbal.schedulers import SchedulerLike, get_scheduler

_MOST_EXPLAINED = 4096


@dataclass(kw_only=True, repr=False, eq=False)
class DCLClassifier(NumberedFeaturesMixin, ClassifierMixin, TransformerMixin, SupervisedEstimator):
    """A classifier for rare classes, trained on a curriculum from natural to balanced.

    It takes binary, multi-class and multi-attribute targets. Rows that the network did not train
    on calibrate its probabilities, and ``prior``, ``class_weight``, ``cost_matrix`` and
    ``operating_point`` then turn those into decisions; all four change without a refit.

    Parameters
    ----------
    sampling_scheduler : str, float, callable or None, default="auto"
        The exponent on the class sizes as training goes on, from 1 (natural) to 0 (balanced):
        "convex", "linear", "concave", "composite", a constant or a function of progress. None
        keeps the natural distribution. "auto" is "convex", and None for several attributes.
    loss_scheduler : str, float, callable or None, default=None
        The weight of the triplet loss, given in the same way. None leaves the triplets out.
    sampling : {"auto", "draw", "select", "over", "under"}, default="auto"
        How batches reach that distribution. "draw" picks rare rows more often, and "select" is
        the paper's selective loss. "over" and "under" draw, in epochs that show the largest or
        the smallest class once. "auto" is "draw", and "select" for several attributes.
    margin : float, default=0.2
        The triplets' margin.
    n_hard : int, default=25
        Anchors, hard positives and hard negatives for each minority class in a batch.
    anchors : {"easy", "all"}, default="easy"
        The most confident correct rows, or every minority row as in CRL.
    embedding_size : int or None, default="auto"
        The width of each attribute's own layer. "auto" is 64 with triplets and None without.
    loss : str or loss, default="balanced_softmax"
        Also "cross_entropy", "focal", "ldam" or "class_balanced"; see :mod:`skimbal.losses`. A
        loss corrects only the imbalance that the curriculum leaves.
    n_members : int, default="auto"
        Networks whose logits are averaged. "auto" is 8 for small data and 4 for large, on a table
        or a frozen backbone; 2 for the automatic CNN; otherwise 1.
    calibration : bool or "auto", default="auto"
        Whether to hold rows out, and calibrate on them. "auto" does.
    prior : {"auto", "balanced", "empirical"}, dict, array-like or None, default="auto"
        The class frequencies to assume. With "auto", ``predict_proba`` gives real frequencies, and
        decisions are balanced unless there is a ``cost_matrix``. None leaves the network's
        output as it is.
    class_weight : dict, "balanced" or None, default=None
        Multiplies the prior. "balanced" makes the product equal for all classes.
    cost_matrix : array-like or DataFrame of shape (n_classes, n_classes), default=None
        The cost of predicting column ``j`` for a row of class ``i``. With one, ``predict``
        gives the cheapest decision. Several attributes share one or take a list.
    operating_point : dict, default=None
        Sets the threshold of a binary target, or of each binary attribute, from held-out scores:
        one of "recall", "precision", "false_positive_rate" and "alert_rate", and optionally the
        "confidence" with which it must hold.
    {blend}
    {shared}

    Attributes
    ----------
    classes_ : ndarray or list of ndarray
        The classes. For three or more two-class attributes, their column numbers, as in
        scikit-learn; for any other attributes, ``attribute_classes_``.
    attribute_classes_ : list of ndarray
        The classes of each attribute.
    class_counts_ : ndarray of shape (n_attributes, n_classes)
        The total weight of each class in training.
    {fitted}

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(1000, weights=[0.95], class_sep=2, flip_y=0, random_state=0)
    >>> model = DCLClassifier(random_state=0).fit(X[:700], y[:700])
    >>> model.score(X[700:], y[700:]) > 0.9
    True
    """

    sampling_scheduler: SchedulerLike | None = "auto"
    loss_scheduler: SchedulerLike | None = None
    sampling: str = "auto"
    margin: float = 0.2
    n_hard: int = 25
    anchors: str = "easy"
    embedding_size: int | str | None = "auto"
    loss: str | CrossEntropy = "balanced_softmax"
    calibration: bool | str | None = "auto"
    prior: Any = "auto"
    class_weight: Any = None
    cost_matrix: Any = None
    operating_point: dict[str, float] | None = None

    _multi_attribute = True
    _stored = (*SupervisedEstimator._stored, "attribute_classes_", "class_counts_")
    _parts: ClassVar[dict[str, Any]] = {
        **SupervisedEstimator._parts,
        "sampling_scheduler": lambda name: (
            Configured(name) if name == "auto" else get_scheduler(name)
        ),
        "loss_scheduler": get_scheduler,
        "loss": get_loss,
    }
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **SupervisedEstimator._parameter_constraints,
        "sampling_scheduler": [str, Real, callable, Configured, None],
        "loss_scheduler": [str, Real, callable, None],
        "sampling": [StrOptions({"auto", "draw", "select", "over", "under"})],
        "margin": [_params.NON_NEGATIVE],
        "n_hard": [_params.POSITIVE_COUNT],
        "anchors": [StrOptions({"easy", "all"})],
        "embedding_size": [AUTO, _params.POSITIVE_COUNT, None],
        "loss": [str, CrossEntropy],
        "calibration": [AUTO, "boolean", None],
        "prior": [StrOptions({"auto", "balanced", "empirical"}), dict, "array-like", None],
        "class_weight": [StrOptions({"balanced"}), dict, "array-like", None],
        "cost_matrix": ["array-like", None],
        "operating_point": [dict, None],
    }

    def _fit(self, data: TrainingData) -> None:
        labels, n_classes, loss = data.labels, max(data.labels.sizes), get_loss(self.loss)
        self.attribute_classes_ = labels.classes
        self.classes_: Any = labels.classes if labels.multi else labels.classes[0]
        if set(labels.sizes) == {2} and len(labels.sizes) > 2:  # two would pass for two classes
            self.classes_ = np.arange(len(labels.sizes))
        self.class_counts_ = class_counts(data.rows.codes, data.rows.weights, n_classes)
        self._curves = None  # type: ignore[assignment]
        self._rule()  # a bad prior or cost should fail before training, not after
        width = or_auto(self.embedding_size, None if self.loss_scheduler is None else 64)
        if width is None and self.loss_scheduler is not None:
            raise ValueError("The triplets of a loss_scheduler need an embedding_size.")

        with seeded(self.config_.seed):
            backbone, defaults = self._choose(data)
            head: dict[str, Any] = {
                "cosine_scale": loss.cosine_scale,
                "groups": group_by_width(labels.sizes),
            }
            network = ClassifierNetwork(backbone, labels.sizes, defaults.n_members, width, **head)
        config = self._configure(
            defaults,
            sampling=or_auto(self.sampling, "select" if labels.multi else "draw"),
            sampling_scheduler=self._curriculum(automatic=None if labels.multi else "convex"),
            embedding_size=width,
            calibration=bool(self.calibration),
            blend=or_auto(self.blend, defaults.blend if self.calibration else None),
        )
        self._encode_if_frozen(data, backbone)
        train, valid = self._split(data, wanted=bool(self.calibration))
        self._screen(data, train, backbone)
        triplets = self.loss_scheduler, self.margin, self.n_hard, self.anchors
        objective = CurriculumObjective(
            data.whole(config.n_members), n_classes, loss, config, *triplets
        )
        net = self.net_ = self._new_net(data, network, objective)
        untrained = net.module if self.cv is None else copy.deepcopy(net.module)
        net.fit_loop(train, valid=self._monitored(data, valid), checkpoint=self._checkpoint)
        self._calibrate(data, train, valid if self.calibration else None)
        self._refit(data, train, untrained)
        self._rule()  # an operating point may prove to be out of reach

    def _curriculum(self, automatic: SchedulerLike | None) -> SchedulerLike | None:
        name, options = unpack(self.sampling_scheduler)
        chosen = or_auto(name, automatic)
        return (
            get_scheduler(1.0 if chosen is None else chosen).set_params(**options)
            if options
            else chosen
        )

    @property
    def _n_features_out(self) -> int:
        return math.prod(self.net_.module_.embedding_shape)

    def _finish(self, logits: Tensor, embedding: Tensor) -> Tensor:
        return self.net_.module_.padded(self._logits(logits, embedding))

    def _logits(self, logits: Tensor, embedding: Tensor) -> Tensor:
        as_trained = self.prior is None and not isinstance(self.class_weight, str)
        return logits.mean(1).double() if as_trained else self._calibrated(logits.mean(1))

    def _rule(self) -> DecisionRule:
        settings = (
            self.prior,
            self.class_weight,
            self.cost_matrix,
            self.operating_point,
            self._curves,
        )
        return DecisionRule(self._labels, self.class_counts_, *settings)

    def _decide_in_torch(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        rule = self._rule()
        codes, proba = rule.decide(logits), rule.probabilities(logits)
        if not self._labels.multi:
            return codes[:, 0], proba[:, 0]
        return codes, proba if isinstance(self.classes_, list) else proba[..., 1]

    def _by_attribute(
        self, step: Callable[[DecisionRule, Tensor], Tensor], X: Any
    ) -> list[NDArray]:
        """Return what a step of the decision rule makes of each attribute's logits."""
        logits, rule, network = self._forward(X, self._logits), self._rule(), self.net_.module_
        parts = [step(rule.of(band), own) for band, _, own in network.parts(logits)]
        return [own.numpy() for own in network.bands.by_attribute(parts)]

    def decision_function(self, X: Any) -> Any:
        """Return logits under ``prior``; for two classes, the log odds of the second.

        Returns
        -------
        ndarray of shape (n_rows,), (n_rows, n_classes) or (n_rows, n_attributes), or a list
            A list holds an array for each attribute, when they are not all binary.
        """
        scores = self._by_attribute(DecisionRule.scores, X)
        if set(self._labels.sizes) == {2}:
            odds = np.stack([own[:, 1] - own[:, 0] for own in scores], axis=1)
            return odds if self._labels.multi else odds[:, 0]
        return scores if self._labels.multi else scores[0]

    def predict_proba(self, X: Any) -> Any:
        """Return class probabilities: real frequencies, unless you give a ``prior``.

        Returns
        -------
        ndarray of shape (n_rows, n_classes) or (n_rows, n_attributes), or a list
            Three or more binary attributes give the probability of their second class. Others
            give a list with an array for each attribute.
        """
        proba = self._by_attribute(DecisionRule.probabilities, X)
        if not self._labels.multi:
            return proba[0]
        return proba if isinstance(self.classes_, list) else np.stack(proba, axis=1)[..., 1]

    def predict(self, X: Any) -> NDArray:
        """Return the likeliest class under ``prior``, or with a ``cost_matrix`` the cheapest.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_attributes)
        """
        codes = self._by_attribute(DecisionRule.decide, X)
        return self._labels.decode(np.stack(codes, axis=1))

    def explain(self, X: Any, label: Any = None) -> NDArray:
        """Return each column's Shapley value: what it adds to ``decision_function``, in log odds.

        Added to the score of an average row, which is one constant, they give the row's score.
        They are exact up to 8 columns, and estimated from random orders of more.

        Parameters
        ----------
        X : table
            The rows.
        label : default=None
            With more than two classes, one to explain in place of each row's predicted class.

        Returns
        -------
        ndarray of shape (n_rows, n_columns)
            For several attributes, there is a last axis for those.
        """
        inference = self._inference()
        rule = self._rule()
        reader, sizes = inference.reader, self._labels.sizes
        if not isinstance(reader, TableReader) or reader.n_features > _MOST_EXPLAINED:
            raise ValueError(f"explain needs a table of at most {_MOST_EXPLAINED} columns.")

        def scores(x: Tensor) -> Tensor:
            return rule.scores(inference.from_features(x).cpu()).nan_to_num(neginf=0).to(x.device)

        shapley = ShapleyValues(scores, reader.sources, reader.features.average, reader.n_features)

        def chosen(x: Tensor) -> Tensor:
            values = shapley(x).unflatten(2, (len(sizes), -1)).cpu()
            codes = rule.decide(inference.from_features(x).cpu())
            if label is not None:
                codes[:] = torch.from_numpy(
                    self._labels.encode([label] if len(sizes) == 1 else [list(label)], "label")
                )
            own = values.take_along_dim(codes[:, None, :, None], dim=3)[..., 0]
            return torch.where(torch.tensor(sizes) == 2, values[..., 1] - values[..., 0], own)

        values = self._collect(inference, chosen, X).numpy()
        return values if self._labels.multi else values[..., 0]

    def transform(self, X: Any) -> NDArray:
        """Return the layer below the logits, with members and attributes side by side."""
        return self._as_features(self._forward(X, lambda _, embedding: embedding.flatten(1)))

    def score(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Return class-balanced accuracy, averaged over the attributes."""
        return mean_balanced_accuracy(labels_of(X, y), self.predict(X), sample_weight=sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        # This tag also promises that predictions are rounded probabilities, which "auto" gives up.
        tags.target_tags.multi_output = not (isinstance(self.prior, str) and self.prior == "auto")
        return tags
