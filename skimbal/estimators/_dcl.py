"""Dynamic curriculum learning (Wang, Gan, Yang, Wu and Yan, ICCV 2019)."""

from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.base import ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils._param_validation import StrOptions

from skimbal import _params
from skimbal._inputs import class_counts, labels_of
from skimbal._params import AUTO, or_auto
from skimbal._training import Rows
from skimbal.backbones import Blueprint
from skimbal.costs import align_costs, cheapest_decision
from skimbal.estimators._decisions import for_each_attribute, log_prior
from skimbal.estimators._job import Job
from skimbal.estimators._network import ClassifierPlan
from skimbal.estimators._neural import scheduler_part
from skimbal.estimators._objectives import CurriculumObjective
from skimbal.estimators._supervised import SupervisedEstimator
from skimbal.losses import CrossEntropy, easy_anchor_triplet_loss, get_loss
from skimbal.metrics import mean_balanced_accuracy
from skimbal.schedulers import get_scheduler

# How far below the likeliest class a class with no training rows is put.
_NEVER_SEEN = 30.0


@dataclass(kw_only=True, repr=False, eq=False)
class DCLClassifier(
    ClassNamePrefixFeaturesOutMixin, ClassifierMixin, TransformerMixin, SupervisedEstimator
):
    """A classifier for rare classes, trained on a curriculum from natural to balanced.

    It takes binary, multi-class and multi-attribute targets. Rows that the network did not train
    on calibrate its probabilities, and ``prior``, ``class_weight`` and ``cost_matrix`` then turn
    those into decisions; all three change without a refit.

    Parameters
    ----------
    sampling_scheduler : str, float, callable or None, default="auto"
        The exponent on the class sizes as training goes on, from 1 (natural) to 0 (balanced):
        "convex", "linear", "concave", "composite", a constant or a function of progress. None
        keeps the natural distribution. "auto" is 0.5, and None for several attributes.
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
        Networks whose logits are averaged. "auto" is 4 for a table, and 1 for images or a module.
    calibration : bool or "auto", default="auto"
        Whether to hold rows out, and calibrate on them. "auto" does.
    prior : {"auto", "balanced", "empirical"}, dict, array-like or None, default="auto"
        The class frequencies that ``predict_proba`` assumes. "auto" is "empirical" with a
        ``cost_matrix`` and "balanced" without. None leaves the network's output as it is.
    class_weight : dict, "balanced" or None, default=None
        Multiplies the prior. "balanced" makes the product equal for all classes.
    cost_matrix : array-like or DataFrame of shape (n_classes, n_classes), default=None
        The cost of predicting column ``j`` for a row of class ``i``. With one, ``predict``
        gives the cheapest decision. Several attributes share one or take a list.
    {shared}

    Attributes
    ----------
    classes_ : ndarray or list of ndarray
        The classes. For several two-class attributes, their column numbers, as in
        scikit-learn; for several of any other kind, ``attribute_classes_``.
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

    sampling_scheduler: Any = "auto"
    loss_scheduler: Any = None
    sampling: str = "auto"
    margin: float = 0.2
    n_hard: int = 25
    anchors: str = "easy"
    embedding_size: int | str | None = "auto"
    loss: Any = "balanced_softmax"
    calibration: bool | str | None = "auto"
    prior: Any = "auto"
    class_weight: Any = None
    cost_matrix: Any = None

    _multi_attribute: ClassVar[bool] = True
    _parts: ClassVar[dict[str, Any]] = {
        **SupervisedEstimator._parts,
        "sampling_scheduler": scheduler_part("convex"),
        "loss_scheduler": scheduler_part("composite"),
        "loss": get_loss,
    }
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **SupervisedEstimator._parameter_constraints,
        "sampling_scheduler": [str, Real, callable, None],
        "loss_scheduler": [str, Real, callable, None],
        "sampling": [StrOptions({"auto", "draw", "select", "over", "under"})],
        "margin": [_params.NON_NEGATIVE],
        "n_hard": [_params.POSITIVE_COUNT],
        "anchors": [StrOptions({"easy", "all"})],
        "embedding_size": [AUTO, _params.POSITIVE_COUNT, None],
        "loss": [str, CrossEntropy],
        "n_members": [AUTO, _params.POSITIVE_COUNT],
        "calibration": [AUTO, "boolean", None],
        "prior": [StrOptions({"auto", "balanced", "empirical"}), dict, "array-like", None],
        "class_weight": [StrOptions({"balanced"}), dict, "array-like", None],
        "cost_matrix": ["array-like", None],
    }

    def _fit(self, job: Job) -> None:
        labels, n_classes, loss = job.labels, max(job.labels.sizes), get_loss(self.loss)
        self.attribute_classes_ = labels.classes
        self.classes_: Any = labels.classes if labels.multi else labels.classes[0]
        if labels.multi and set(labels.sizes) == {2}:
            self.classes_ = np.arange(len(labels.sizes))
        self.class_counts_ = class_counts(job.rows.codes, job.rows.weights, n_classes)
        self._log_prior(), self._costs()  # bad ones should fail before training, not after

        def plan_for(backbone: Blueprint) -> ClassifierPlan:
            width = or_auto(self.embedding_size, None if self.loss_scheduler is None else 64)
            if width is None and self.loss_scheduler is not None:
                raise ValueError("The triplets of a loss_scheduler need an embedding_size.")
            return ClassifierPlan(backbone, labels.sizes, width, cosine_scale=loss.cosine_scale)

        def objective_for(rows: Rows, n_members: int, n_epochs: int) -> CurriculumObjective:
            curriculum = or_auto(self.sampling_scheduler, None if labels.multi else 0.5)
            return CurriculumObjective(
                rows,
                n_classes,
                n_members,
                loss,
                sampling=or_auto(self.sampling, "select" if labels.multi else "draw"),
                sampling_scheduler=get_scheduler(curriculum),
                loss_scheduler=get_scheduler(self.loss_scheduler, p=0.3, eps=0.1),
                triplets=partial(
                    easy_anchor_triplet_loss,
                    margin=self.margin,
                    n_hard=self.n_hard,
                    anchors=self.anchors,
                ),
            )

        self._train_classifier(job, plan_for, objective_for, calibrated=bool(self.calibration))
        plan = self.net_.module_.plan
        width = len(labels.sizes) * (plan.embedding_size or 0) or self.net_.module_.backbone.n_out
        self._n_features_out = plan.backbone.n_members * width

    def _log_prior(self) -> NDArray:
        prior = or_auto(self.prior, "balanced" if self.cost_matrix is None else "empirical")
        if isinstance(prior, str) and prior not in ("balanced", "empirical"):
            raise ValueError(f'prior must be "auto", "balanced" or "empirical"; got {prior!r}.')
        prior = "balanced" if prior is None else prior
        return log_prior(prior, self.class_weight, self._labels, self.class_counts_)

    def _costs(self) -> list[NDArray] | None:
        if self.cost_matrix is None:
            return None
        matrices = for_each_attribute("cost_matrix", self.cost_matrix, self._labels, ndim=2)
        return list(map(align_costs, matrices, self._labels.classes))

    def _logits(self, X: Any) -> NDArray:
        """Return logits under the prior, of shape (rows, attributes, classes)."""
        logits = self._forward(X, lambda logits, _: logits.mean(1)).astype(np.float64, copy=False)
        if self.prior is not None or isinstance(self.class_weight, str):
            logits = self._balanced(logits)
        logits += self._log_prior()
        seen = self.class_counts_ > 0
        if seen.all():
            return logits
        best = np.where(seen, logits, -np.inf).max(axis=2, keepdims=True)
        spare = np.arange(seen.shape[1]) >= np.array(self._labels.sizes)[:, None]
        return np.where(seen, logits, best - np.where(spare, np.inf, _NEVER_SEEN))

    def _arrange(self, values: NDArray, binary: Any) -> Any:
        """Lay (rows, attributes, classes) out as scikit-learn expects."""
        sizes = self._labels.sizes
        if not self._labels.multi:
            return values[:, 0]
        if set(sizes) == {2}:
            return binary
        return [values[:, j, :size] for j, size in enumerate(sizes)]

    def decision_function(self, X: Any) -> Any:
        """Return logits under ``prior``; for two classes, the log odds of the second.

        Returns
        -------
        ndarray of shape (n_rows,), (n_rows, n_classes) or (n_rows, n_attributes), or a list
            A list holds an array for each attribute, when they are not all binary.
        """
        logits = self._logits(X)
        odds = logits[..., 1] - logits[..., 0]
        return (
            odds[:, 0]
            if self._labels.sizes == [2] and not self._labels.multi
            else self._arrange(logits, odds)
        )

    def predict_proba(self, X: Any) -> Any:
        """Return class probabilities under ``prior``.

        Returns
        -------
        ndarray of shape (n_rows, n_classes) or (n_rows, n_attributes), or a list
            Binary attributes give the probability of their second class, and others a list
            with an array for each attribute.
        """
        proba = softmax(self._logits(X), axis=2)
        return self._arrange(proba, proba[..., 1])

    def predict(self, X: Any) -> NDArray:
        """Return the likeliest class under ``prior``, or with a ``cost_matrix`` the cheapest.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_attributes)
        """
        logits, costs = self._logits(X), self._costs()
        if costs is None:
            return self._labels.decode(logits.argmax(axis=2))
        proba = softmax(logits, axis=2)
        codes = [cheapest_decision(proba[:, j, : len(cost)], cost) for j, cost in enumerate(costs)]
        return self._labels.decode(np.stack(codes, axis=1))

    def transform(self, X: Any) -> NDArray:
        """Return the layer below the logits, with members and attributes side by side."""
        return self._as_features(self._forward(X, lambda _, embedding: embedding.flatten(1)))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return class-balanced accuracy, averaged over the attributes."""
        return mean_balanced_accuracy(labels_of(X, y), self.predict(X), sample_weight=sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.classifier_tags.multi_label = True
        return tags
