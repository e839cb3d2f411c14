"""DCLClassifier."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils._param_validation import StrOptions
from torch import Tensor

from skimbal import _params
from skimbal._base._data import FitArguments, TrainingData
from skimbal._base._ensemble import CONSTRAINTS, Ensemble
from skimbal._base._estimator import NumberedFeaturesMixin
from skimbal._base._inference import Inference
from skimbal._base._novelty import RejectingClassifier
from skimbal._base._reports import ReportsMixin
from skimbal._base._words import WordsMixin
from skimbal._dcl._evidence_maps import at_the_size_of, evidence_mapper
from skimbal._dcl._explanation import explainer
from skimbal._dcl._loss import LossLike, build_loss, loss_with_options
from skimbal._dcl._objective import CurriculumObjective
from skimbal._decisions import ByClass, DecisionRule, Decisions, HeldOut
from skimbal._defaults import defaults
from skimbal._inputs import Bands, ImageReader, labels_of
from skimbal._members import ClassifierNetwork
from skimbal._novelty import Novelty, Reject
from skimbal._params import AUTO, Configured
from skimbal._stack import Stack
from skimbal._typing import Costs, Data, State
from skimbal._validation import Folds
from skimbal.metrics import mean_balanced_accuracy
from skimbal.schedulers import SchedulerLike, get_scheduler


@dataclass(kw_only=True, repr=False, eq=False)
class DCLClassifier(
    ReportsMixin,
    WordsMixin,
    NumberedFeaturesMixin,
    ClassifierMixin,
    TransformerMixin,
    RejectingClassifier,
):
    """A classifier for rare classes in tables, texts and images.

    ``y`` may have two classes or many, and a 2-D ``y`` has a column for each target. Training
    follows a curriculum: it starts with the classes as common as they are in ``y``, and ends with
    them balanced.

    The probabilities are calibrated on held-out rows. ``prior``, ``class_weight``, ``cost_matrix``,
    ``operating_point`` and ``reject`` turn them into decisions, and changing those needs no new
    fit. The other parameters need no tuning.

    Parameters
    ----------
    sampling_scheduler : str, float, callable or None, default="auto"
        The exponent on the class sizes as training goes on, from 1 (natural) to 0 (balanced):
        "convex", "linear", "concave", "composite", a constant or a function of progress. None
        keeps the natural distribution. "auto" is "convex", and None for several targets.
    loss_scheduler : str, float, callable or None, default=None
        The weight of the triplet loss, given in the same way. None leaves the triplets out.
    sampling : {"auto", "draw", "select", "over", "under"}, default="auto"
        How batches reach that distribution. "draw" picks rare rows more often, and "select" is
        the paper's selective loss. "over" and "under" draw, in epochs that show the largest or
        the smallest class once. "auto" is "draw", and "select" for several targets.
    margin : float, default=0.2
        The triplets' margin.
    n_hard : int, default=25
        Anchors, hard positives and hard negatives for each minority class in a batch.
    anchors : {"easy", "all"}, default="easy"
        The most confident correct rows, or every minority row as in CRL.
    embedding_size : int or None, default="auto"
        The width of each target's own layer. "auto" is 64 with triplets and None without.
    loss : str, loss or class, default="balanced_softmax"
        Also "cross_entropy", "focal", "ldam" or "class_balanced"; see :mod:`skimbal.losses`. A
        loss corrects only the imbalance that the curriculum leaves. Any Torch loss of
        ``(logits, target)`` works too, with options such as ``loss__weight``. It is copied, and
        the copy's parameters train.
    n_members : int, default="auto"
        Networks whose logits are averaged. "auto" is 8 for small data and 4 for large, on a table
        or a frozen backbone; 2 for the automatic CNN; otherwise 1.
    calibration : bool or "auto", default="auto"
        Whether to hold rows out, and calibrate on them. "auto" does.
    prior : {"auto", "balanced", "empirical"}, dict, array-like or None, default="auto"
        How common the model takes each class to be. With "auto", ``predict_proba`` assumes the
        training frequencies, and ``predict`` assumes equally common classes unless there is a
        ``cost_matrix``. None leaves the model's output as it was trained, without calibration.
    class_weight : dict, "balanced" or None, default=None
        Multiplies the prior. "balanced" makes the product equal for all classes.
    cost_matrix : array-like or DataFrame of shape (n_classes, n_classes), default=None
        The cost of predicting column ``j`` for a row of class ``i``. With one, ``predict``
        gives the cheapest decision. Several targets share one matrix, or take a list.
    operating_point : dict, default=None
        A goal that sets the threshold from held-out scores, such as ``{"recall": 0.9}``. The goal
        is one of "recall", "precision", "false_positive_rate" and "alert_rate". You may add the
        "confidence" with which it must be met, and the "label" of the class to flag, or a list of
        them. Without a "label", the rare one of two classes is flagged.
    {reject}
    {blend}
    {shared}

    Attributes
    ----------
    classes_ : ndarray or list of ndarray
        The classes, in sorted order. With three or more targets of two classes each, it holds the
        targets' numbers, as in scikit-learn. With any other set of targets, it is
        ``attribute_classes_``.
    attribute_classes_ : list of ndarray
        The classes of each target.
    class_counts_ : ndarray of shape (n_targets, n_classes)
        The total weight of each class in training.
    held_out_proba_ : ndarray or list of ndarray
        What ``predict_proba`` gives each training row, in the order given, from models that never
        saw it, its copies or its group. It is NaN for a row that was not held out.
    {fitted}

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(1000, weights=[0.95], class_sep=2, flip_y=0, random_state=0)
    >>> model = DCLClassifier(random_state=0).fit(X[:700], y[:700])
    >>> model.score(X[700:], y[700:]) > 0.9
    True
    """

    n_members: int | str = "auto"
    blend: str | Sequence[str] | None = "auto"
    sampling_scheduler: SchedulerLike | None = "auto"
    loss_scheduler: SchedulerLike | None = None
    sampling: str = "auto"
    margin: float = 0.2
    n_hard: int = 25
    anchors: str = "easy"
    embedding_size: int | str | None = "auto"
    loss: LossLike = "balanced_softmax"
    calibration: bool | str | None = "auto"
    prior: ByClass | None = "auto"
    class_weight: ByClass | None = None
    cost_matrix: Costs | None = None
    operating_point: Mapping[str, object] | None = None

    _method, _network_class, _multi_attribute = "dcl", ClassifierNetwork, True
    _stored = (*RejectingClassifier._stored, "classes_", "attribute_classes_", "class_counts_")
    _parts: ClassVar[dict[str, Callable[..., object]]] = {
        **RejectingClassifier._parts,
        "sampling_scheduler": lambda name: (
            Configured(name) if name == "auto" else get_scheduler(name)
        ),
        "loss_scheduler": get_scheduler,
        "loss": loss_with_options,
    }
    _parameter_constraints: ClassVar[dict[str, list[object]]] = {
        **RejectingClassifier._parameter_constraints,
        **CONSTRAINTS,
        "sampling_scheduler": [str, Real, callable, Configured, None],
        "loss_scheduler": [str, Real, callable, Configured, None],
        "sampling": [StrOptions({"auto", "draw", "select", "over", "under"})],
        "margin": [_params.NON_NEGATIVE],
        "n_hard": [_params.POSITIVE_COUNT],
        "anchors": [StrOptions({"easy", "all"})],
        "embedding_size": [AUTO, _params.POSITIVE_COUNT, None],
        "loss": [str, callable, Configured],
        "calibration": [AUTO, "boolean", None],
        "prior": [StrOptions({"auto", "balanced", "empirical"}), dict, "array-like", None],
        "class_weight": [StrOptions({"balanced"}), dict, "array-like", None],
        "cost_matrix": ["array-like", None],
        "operating_point": [dict, None],
    }

    def _fit(self, given: FitArguments) -> None:
        data = self._read(given)
        folds = Folds.of(data.sample, given.groups, self.cv)
        training = self._learn_columns(data, folds, given)
        self._learn_classes(training)
        config = defaults(training.summary(), self._request())

        as_read = training.rows
        run = self._start(training, config)
        loss = build_loss(self.loss, training.labels.sizes, run.config.seed)
        ensemble = Ensemble.of(run, cosine_scale=loss.cosine_scale)
        triplets = self.loss_scheduler, self.margin, self.n_hard, self.anchors
        n_classes = max(training.labels.sizes)
        objective = CurriculumObjective(ensemble.all_rows, n_classes, loss, run.config, *triplets)
        objective.attach(ensemble.network)
        self._keep(ensemble.train_networks(objective), run)
        members = ensemble.fit_members(self.net_)
        self._stack, logits = ensemble.fit_stack(members)

        if logits is not None and (rows := ensemble.scored) is not None:
            self._decisions.held_out = HeldOut.of(
                self._rule().calibrated(logits),
                rows.codes,
                rows.weights,
                units=rows.groups,
                places=ensemble.places_among(rows),
                periods=ensemble.periods_of(rows),
            )
        held_out = self._held_out_logits(data.sample.used[folds.index])
        self._fit_novelty(
            as_read, folds, data.sample, lambda i: run.encoded(training.rows[i]), held_out
        )
        self._rule().alerts()  # an operating point may prove to be out of reach

    def _learn_classes(self, data: TrainingData) -> None:
        """Record the classes and their frequencies, and check the parameters that refer to them."""
        labels = data.labels
        self.attribute_classes_ = labels.classes
        self.classes_: NDArray | list[NDArray] = (
            labels.classes if labels.multi else labels.classes[0]
        )
        if set(labels.sizes) == {2} and len(labels.sizes) > 2:  # two would pass for two classes
            self.classes_ = np.arange(len(labels.sizes))
        self.class_counts_ = data.class_counts(data.rows)
        valid_counts = None if data.valid is None else data.class_counts(data.valid)
        self._decisions: Decisions = Decisions.of(
            labels, self.class_counts_, data.folds.real_counts, valid_counts
        )
        DecisionRule(self._decisions, Bands(labels.sizes, None), [], *self._decision_params())
        self._read_reject()
        if self.embedding_size is None and self.loss_scheduler is not None:
            raise ValueError("The triplets of a loss_scheduler need an embedding_size.")

    def _held_out_logits(self, given_rows: NDArray) -> NDArray | None:
        held_out = self._decisions.held_out
        if held_out is None or self._labels.multi:
            return None
        places = held_out.places[given_rows]
        return np.where(places[:, None] < 0, np.nan, held_out.logits[0][places])

    def _surprise(self, output: Tensor, novelty: Callable[..., Novelty]) -> tuple[Tensor, Tensor]:
        balanced = self._rule().calibrated(output.cpu())[0]
        return output, novelty(balanced.to(output.device)).surprise

    def _is_rejected(self, logits: Tensor, surprise: Tensor, reject: Reject) -> Tensor:
        """Leave an operating point's alerts as they are, so that its goal still holds."""
        is_rejected, rule = super()._is_rejected(logits, surprise, reject), self._rule()
        for target, alert in rule.alerts().items():
            is_rejected = is_rejected & torch.tensor(~alert.flagged)[rule.decide(logits)[target]]
        return is_rejected

    def _known_classes(self) -> list[NDArray]:
        return self.attribute_classes_

    def _decision_params(self) -> tuple:
        return self.prior, self.class_weight, self.cost_matrix, self.operating_point

    def _rule(self) -> DecisionRule:
        self._check_fitted()
        bands, calibrations = self._stack.network.bands, self._stack.calibrations
        return DecisionRule(self._decisions, bands, calibrations, *self._decision_params())

    def _inference(self, output: Callable[[Tensor], Tensor] | None = None) -> Inference:
        self._check_fitted()
        stack, with_text = self._stack, len(self._stack.text_average) > 0
        return Inference(
            self.net_.reader, stack.network, output or stack, stack, with_text=with_text
        )

    def _decide(self, logits: Tensor) -> Tensor:
        return torch.stack(self._rule().decide(logits), dim=1)

    def _decide_in_torch(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        rule, width = self._rule(), max(self._labels.sizes)
        codes, proba = rule.decide(logits), rule.probabilities(logits)
        if not self._labels.multi:
            return codes[0], proba[0]
        padded = torch.stack([F.pad(own, (0, width - own.shape[1])) for own in proba], dim=1)
        all_binary = not isinstance(self.classes_, list)
        return torch.stack(codes, dim=1), padded[..., 1] if all_binary else padded

    def _get_state(self) -> State:
        own = {"stack": self._stack.get_state(), "decisions": self._decisions.get_state()}
        return super()._get_state() | own

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._stack = Stack.from_state(state["stack"], self.net_.module_)
        self._decisions = Decisions.from_state(state["decisions"], self._labels)

    @property
    def _n_features_out(self) -> int:
        return self._stack.network.n_features_out + len(self._stack.text_average)

    def decision_function(self, X: Data) -> NDArray | list[NDArray]:
        """Return logits under ``prior``; for two classes, the log odds of the second.

        Returns
        -------
        ndarray of shape (n_rows,), (n_rows, n_classes) or (n_rows, n_targets), or a list
            Three or more targets of two classes each give one array. Any other set of targets gives
            a list, with an array for each.
        """
        scores = [own.numpy() for own in self._rule().scores(self._forward(X))]
        if set(self._labels.sizes) == {2}:
            odds = np.stack([own[:, 1] - own[:, 0] for own in scores], axis=1)
            return odds if self._labels.multi else odds[:, 0]
        return scores if self._labels.multi else scores[0]

    def predict_proba(self, X: Data) -> NDArray | list[NDArray]:
        """Return class probabilities: real frequencies, unless you give a ``prior``.

        Returns
        -------
        ndarray of shape (n_rows, n_classes) or (n_rows, n_targets), or a list
            Three or more targets of two classes each give the probability of their second class.
            Any other set of targets gives a list, with an array for each.
        """
        proba = self._rule().probabilities(self._forward(X))
        return self._as_proba([own.numpy() for own in proba])

    def predict(self, X: Data) -> NDArray:
        """Return a class for each row.

        By default the classes count as equally important, so a rare class may be predicted at a
        probability under a half. ``prior``, ``class_weight``, ``cost_matrix`` and
        ``operating_point`` change that. With ``reject``, a novel row gets its label.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_targets)
        """
        self._check_fitted()
        return self._predict(X, self._labels.decode)

    def explain(
        self,
        X: Data,
        label: Hashable | Sequence[Hashable] = None,
        *,
        output: str = "log_odds",
        return_base: bool = False,
    ) -> NDArray | tuple[NDArray, NDArray]:
        """Return what each column of a table, or each part of an image, says for a class.

        A column gets its Shapley value. Added to the base value, which is the output for an average
        row, those give the row's output. They are exact up to 8 columns, and estimated from random
        orders of more. An image gets a map, which is positive where it speaks for the class.

        Parameters
        ----------
        X : table, texts or images
            The rows.
        label : default=None
            The class to explain. By default it is the second of two classes, and otherwise each
            row's predicted class.
        output : {"log_odds", "probability"}, default="log_odds"
            For a table: whether to explain ``decision_function`` or ``predict_proba``.
        return_base : bool, default=False
            For a table: whether to return the base values too.

        Returns
        -------
        values : ndarray of shape (n_rows, n_columns) or (n_rows, height, width)
            With several targets, there is a last axis for those. The maps of image files have the
            size at which the model reads them.
        base : ndarray of shape (n_rows,) or (n_rows, n_targets)
            Only with ``return_base``.
        """
        rule, plain = self._rule(), self._inference()
        named = self._named(label)
        if isinstance(plain.reader, ImageReader):
            if output != "log_odds" or return_base:
                raise ValueError("output and return_base are for tables. Images get log odds.")
            maps = self._collect(self._inference(evidence_mapper(plain, rule, named)), X)
            values = at_the_size_of(X, maps).numpy()
            return values if self._labels.multi else values[..., 0]
        explain = explainer(plain, self._stack, rule, named, output)
        both = self._collect(self._inference(explain), X).numpy()
        both = both if self._labels.multi else both[..., 0]
        return (both[:, :-1], both[:, -1]) if return_base else both[:, :-1]

    def _named(self, label: Hashable | Sequence[Hashable]) -> NDArray | None:
        if label is None:
            return None
        return self._labels.encode(np.array([label], dtype=object), "label")[0]

    def _class_scores(self, logits: Tensor) -> list[Tensor]:
        return self._rule().scores(logits)

    def transform(self, X: Data) -> NDArray:
        """Return the layer below the logits, with networks and targets side by side.

        The scores of any text columns follow.
        """

        def features(x: Tensor) -> Tensor:
            table = self._stack.without_text(x)
            embedding = self._stack.network.predict(table)[1].flatten(1)
            return (
                embedding if table is x else torch.cat([embedding, x[:, table.shape[1] :]], dim=1)
            )

        return self._as_features(self._collect(self._inference(features), X))

    def score(
        self, X: Data, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the balanced accuracy: the mean recall of the classes, averaged over targets."""
        return mean_balanced_accuracy(labels_of(X, y), self.predict(X), sample_weight=sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        # This tag also promises that predictions are rounded probabilities, which "auto" gives up.
        tags.target_tags.multi_output = not (isinstance(self.prior, str) and self.prior == "auto")
        return tags
