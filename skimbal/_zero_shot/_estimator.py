"""ABNZeroShotClassifier."""

import copy
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.base import ClassifierMixin, TransformerMixin
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import _check_feature_names_in
from torch import Tensor, nn

from skimbal import _params
from skimbal._base._data import TrainingData
from skimbal._base._defaults import head_defaults, image_defaults, table_defaults
from skimbal._base._estimator import State
from skimbal._base._neural import NeuralEstimator
from skimbal._device import seeded
from skimbal._inputs import labels_of
from skimbal._params import AUTO, Configured, or_auto, unpack
from skimbal._training import TrainConfig
from skimbal._zero_shot._descriptions import Descriptions, scale_descriptions
from skimbal._zero_shot._heads import HIDDEN
from skimbal._zero_shot._network import AttributeNetwork, AttributeObjective
from skimbal._zero_shot._rehearsal import choose_gamma
from skimbal._zero_shot._trainer import AttributeTrainer
from skimbal.backbones import PHOTO_BACKBONE, choose_backbone
from skimbal.metrics import generalized_accuracy, mean_balanced_accuracy

# How far below the best candidate the other classes are put: their probability is exactly 0.
_EXCLUDED = 1e4


@dataclass(kw_only=True, repr=False, eq=False)
class ABNZeroShotClassifier(ClassifierMixin, TransformerMixin, NeuralEstimator):
    """A classifier that also names classes it has no examples of, from their descriptions.

    It maps a row to attribute scores, and compares those with each class's attributes. Left
    alone it would favour the classes it has seen, so ``gamma`` lifts the others; it is chosen by
    rehearsing the fit with some seen classes held out. ``gamma`` and ``candidates`` change without
    a refit.

    Parameters
    ----------
    class_attributes : DataFrame, dict or array-like, default=None
        A row of numbers for every class, seen or not: a DataFrame indexed by class, a dict, or
        an array whose row ``i`` describes label ``i``. None gives an ordinary classifier.
    attribute_balance : float, default=0.1
        The weight of the paper's penalty, ``mean((W A_seen) ** 2)``, in gradient steps.
    gamma : float or "auto", default="auto"
        A seen class wins only if its probability is over ``gamma`` times the best unseen one's.
    candidates : {"all", "seen", "unseen"} or list, default="all"
        The classes that may be predicted.
    solver : {"ridge", "gradient"}, default="ridge"
        "ridge" starts from a closed form, which predicts each class's centre from its
        description, and trains on class-balanced rows. "gradient" is the paper's linear map,
        trained from a random start.
    hidden : {"auto", "linear", "magnitude", "rbf"}, default="auto"
        What the closed form reads: the features, the pattern of their distances from the median,
        or nearness to some centres. "auto" takes the one that tells held-out classes apart best.
    softmax : {"seen", "all"}, default="seen"
        The classes in the training softmax.
    centre_attributes : bool, default=True
        Whether the mean seen description is taken off before descriptions get unit length.
    n_rehearsals : int, default="auto"
        Fits with classes held out, to choose ``gamma``. "auto" is 5, or 1 if the backbone trains.
    {shared}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        Every class in the table.
    seen_classes_, unseen_classes_ : ndarray
        Those that ``y`` had, and the rest.
    descriptions_ : ndarray of shape (n_classes, n_attributes)
        The classes' attributes, as they were scaled.
    gamma_ : float
        The value that "auto" stands for; 1 if there were too few classes to rehearse.
    hidden_ : str or None
        The hidden layer in use.
    {fitted}

    Examples
    --------
    >>> import numpy as np
    >>> corners = {"a": [0, 0], "b": [0, 1], "c": [1, 0], "d": [1, 1]}
    >>> y = np.repeat(["a", "b", "c"], 50)
    >>> X = [corners[label] for label in y] + np.random.default_rng(0).normal(0, 0.1, (150, 2))
    >>> model = ABNZeroShotClassifier(class_attributes=corners, random_state=0).fit(X, y)
    >>> model.predict([[0, 1], [1, 1]]).tolist()
    ['b', 'd']
    """

    class_attributes: Any = None
    attribute_balance: float = 0.1
    gamma: float | str = "auto"
    candidates: Any = "all"
    solver: str = "ridge"
    hidden: str = "auto"
    softmax: str = "seen"
    centre_attributes: bool = True
    n_rehearsals: int | str = "auto"

    _network_class = AttributeNetwork
    _stored = (*NeuralEstimator._stored, "gamma_", "hidden_")
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **NeuralEstimator._parameter_constraints,
        "class_attributes": [dict, "array-like", None],
        "attribute_balance": [_params.NON_NEGATIVE],
        "gamma": [AUTO, _params.POSITIVE],
        "candidates": [StrOptions({"all", "seen", "unseen"}), "array-like", set],
        "solver": [StrOptions({"ridge", "gradient"})],
        "hidden": [StrOptions({"auto", *HIDDEN})],
        "softmax": [StrOptions({"seen", "all"})],
        "centre_attributes": ["boolean"],
        "n_rehearsals": [AUTO, _params.COUNT],
    }

    def _fit(self, data: TrainingData) -> None:
        classes, ridge = data.labels.classes[0], self.solver == "ridge"
        trained = np.bincount(data.rows.y, minlength=len(classes)) > 0
        for rows in filter(None, (data.rows, data.valid)):  # a class with no weight is unseen
            rows.codes = np.where(trained, np.cumsum(trained) - 1, -1)[rows.codes]
        table = Descriptions.read(self.class_attributes, classes, trained)
        self._centred = self.centre_attributes
        self._adopt(table)
        backbone, config = self._choose(data)
        trainer = AttributeTrainer(
            config=config,
            backbone=backbone,
            rows=data.rows,
            splitter=data.splitter,
            table=table,
            described=self.class_attributes is not None,
            ridge=ridge,
            centred=self.centre_attributes,
            softmax=self.softmax,
            hidden=self.hidden,
            verbose=self.verbose,
            checkpoint=self._checkpoint,
        )
        train, valid = self._split(data, wanted=False)
        seen = np.ones(trainer.n_seen, dtype=bool)
        if (previous := self._previous()) is None:
            network = trainer.new_network(train, seen)
        else:
            network, now = previous.module_, trainer.describe(seen)[: len(seen)].float()
            if not torch.equal(network.descriptions[: len(seen)].cpu(), now):
                raise ValueError(
                    "warm_start needs the seen classes' descriptions of the first fit."
                )
            if network.feature_map is not None:
                trainer.layer = network.feature_map.hidden, network.feature_map.per_column
        objective = AttributeObjective(trainer.n_seen, self.attribute_balance, ridge)
        self.net_ = self._new_net(data, network, objective)
        trainer.train(self.net_, train, valid)
        self.hidden_ = trainer.layer and trainer.layer[0]

        # The default steps hardly move a solved head, so rehearsals do without them.
        by_default = (self.max_epochs, self.lr, self.optimizer) == ("auto", "auto", "adamw")
        rehearsals = trainer.rehearse(self.net_, polish=trainer.moves or not (ridge and by_default))
        log_gamma, self._scale = choose_gamma(rehearsals) if rehearsals else (0.0, 1.0)
        self.gamma_ = float(np.exp(log_gamma))

    def _choose(self, data: TrainingData) -> tuple[nn.Module, TrainConfig]:
        """Return the backbone and the settings. "auto" lets columns pass, and freezes weights."""
        shape, (name, options), backbone = data.reader.shape, unpack(self.backbone), self.backbone
        if isinstance(name, str) and name == "auto" and len(shape) == 1:
            backbone = Configured("mlp" if options else "linear", **options)
        elif name == "auto" and shape[0] == 3 and min(shape[1:]) >= 32 and self.pretrained:
            backbone = Configured(PHOTO_BACKBONE, **{"size": max(160, min(shape[1:])), **options})
        name, options, pretrained = choose_backbone(backbone, self.pretrained, data.reader)
        with seeded(self.config_.seed):
            backbone = self._build_backbone(shape, name, options, pretrained, 1)
        learns = any(parameter.requires_grad for parameter in backbone.parameters())
        n_frozen = or_auto(self.freeze_epochs, np.inf if pretrained else 0) if learns else np.inf
        moves = n_frozen < or_auto(self.max_epochs, np.inf)
        if not moves:
            defaults = head_defaults(data.rows, self.solver == "ridge")
        elif len(shape) == 1:
            defaults = table_defaults(data.rows.shape, data.labels.sizes, "module")
        else:
            defaults = image_defaults(data.rows, backbone if pretrained else None)
            if pretrained:  # knowledge of unseen classes must survive
                defaults = replace(defaults, lr=defaults.lr / 5)
        n_epochs = or_auto(self.max_epochs, defaults.max_epochs + (n_frozen if moves else 0))
        return backbone, self._configure(
            replace(defaults, backbone=name, backbone_options=options, pretrained=pretrained),
            max_epochs=n_epochs,
            freeze_epochs=min(n_frozen, n_epochs),
            n_rehearsals=or_auto(self.n_rehearsals, 1 if moves else 5),
        )

    def _get_state(self) -> State:
        own = {"table": vars(self._table), "centred": self._centred, "scale": self._scale}
        return super()._get_state() | own

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._centred, self._scale = state["centred"], state["scale"]
        self._adopt(Descriptions(**state["table"]))

    def _scaling(self) -> str:
        # Without a network in between, the closed form chooses its own scaling.
        name, options = unpack(self.backbone)
        passes_through = isinstance(name, str) and name in ("auto", "linear") and not options
        return "centre" if passes_through and self.solver == "ridge" else super()._scaling()

    def _adopt(self, table: Descriptions) -> None:
        self._table, self.classes_ = table, table.classes
        self.seen_classes_, self.unseen_classes_ = (
            table.classes[table.seen],
            table.classes[~table.seen],
        )
        self.descriptions_ = scale_descriptions(table.values, table.seen, self._centred)

    def with_classes(self, table: Any) -> Self:
        """Return a fitted copy that also knows the classes in ``table``, with no training.

        Parameters
        ----------
        table : DataFrame, dict or array-like
            Descriptions in the form of ``class_attributes``. It may repeat known classes.
        """
        self._check_fitted()
        if self.class_attributes is None:
            raise ValueError("with_classes needs a model that was fitted with class_attributes.")
        twin = copy.copy(self)
        twin._adopt(self._table.extended(table))
        twin.class_attributes = twin._table.as_dict()
        return twin

    def _finish(self, logits: Tensor, embedding: Tensor) -> Tensor:
        return embedding.double() * self._scale

    def _attribute_scores(self, X: Any) -> NDArray:
        return self._forward(X).numpy()

    def _offsets(self) -> NDArray:
        with torch.no_grad():
            return self.net_.module_.offsets(torch.tensor(self.descriptions_)).numpy() * self._scale

    def _log_gamma(self) -> float:
        gamma = self.gamma_ if self.gamma == "auto" else self.gamma
        if isinstance(gamma, str) or not gamma > 0:
            raise ValueError(f'gamma must be "auto" or positive; got {gamma!r}.')
        return float(np.log(gamma))

    def _class_scores(self, scores: NDArray) -> NDArray:
        bias = self._log_gamma() * ~self._table.seen - (self._offsets() * self.descriptions_).sum(1)
        return scores @ self.descriptions_.T + bias

    def class_scores(self, X: Any) -> NDArray:
        """Return the logits of all ``classes_``, with ``gamma`` applied and ``candidates`` not.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
        """
        return self._class_scores(self._attribute_scores(X))

    def _allowed(self) -> NDArray:
        seen = self._table.seen
        if isinstance(self.candidates, str):
            groups = {
                "all": seen | (self.class_attributes is not None),
                "seen": seen,
                "unseen": ~seen,
            }
            allowed = _params.lookup("candidates", self.candidates, groups)
        else:
            unknown = set(self.candidates) - set(self.classes_.tolist())
            if unknown:
                raise ValueError(f"The candidates {sorted(unknown)} are not in class_attributes.")
            allowed = np.isin(self.classes_, list(self.candidates))
        if not allowed.any():
            raise ValueError(f"candidates={self.candidates!r} leaves no class to predict.")
        return allowed

    def _among_candidates(self, logits: NDArray) -> NDArray:
        allowed = self._allowed()
        return np.where(allowed, logits, logits[:, allowed].min(axis=1, keepdims=True) - _EXCLUDED)

    def decision_function(self, X: Any) -> NDArray:
        """Return the logits, far lower outside ``candidates``; for two classes, the log odds.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes)
        """
        logits = self._among_candidates(self.class_scores(X))
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def predict_proba(self, X: Any) -> NDArray:
        """Return the probability of each of ``classes_``, which is 0 outside ``candidates``."""
        return softmax(self._among_candidates(self.class_scores(X)), axis=1)

    def predict(self, X: Any) -> NDArray:
        """Return the likeliest of the ``candidates``."""
        best = self._among_candidates(self.class_scores(X)).argmax(axis=1)
        return self.classes_[best]

    def transform(self, X: Any) -> NDArray:
        """Return the evidence for each attribute; 0 is what an average seen class shows.

        Returns
        -------
        ndarray of shape (n_rows, n_attributes)
            ``get_feature_names_out`` names the columns.
        """
        return self._as_features(self._forward(X))

    def explain(self, X: Any, label: Any = None) -> NDArray:
        """Return how much each attribute adds to the logit of the predicted class.

        An attribute counts for a class when the row shows it and the class has it, and also when
        the row lacks it and so does the class.

        Parameters
        ----------
        X : table or images
            The rows.
        label : default=None
            A class to explain for every row, in place of the predicted one.

        Returns
        -------
        ndarray of shape (n_rows, n_attributes)
            A row adds up to the class's logit before ``gamma``.
        """
        scores = self._attribute_scores(X)
        chosen = self._among_candidates(self._class_scores(scores)).argmax(axis=1)
        if label is not None:
            numbers = {name: i for i, name in enumerate(self.classes_.tolist())}
            chosen[:] = _params.lookup("label", label, numbers)
        return (scores - self._offsets()[chosen]) * self.descriptions_[chosen]

    def get_feature_names_out(self, input_features: Any = None) -> NDArray:
        """Return the attributes' names, or "attribute0", "attribute1", ... if they have none."""
        self._check_fitted()
        _check_feature_names_in(self, input_features, generate_names=False)
        numbered = [f"attribute{i}" for i in range(self._table.values.shape[1])]
        return np.array(self._table.names or numbered, dtype=object)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return class-balanced accuracy; if ``y`` has both kinds of class, the harmonic mean."""
        y, predicted = labels_of(X, y), self.predict(X)
        unseen = np.isin(y, self.unseen_classes_)
        if unseen.all() or not unseen.any():
            return mean_balanced_accuracy(y, predicted, sample_weight=sample_weight)
        return generalized_accuracy(
            y, predicted, unseen_classes=self.unseen_classes_, sample_weight=sample_weight
        ).harmonic_mean
