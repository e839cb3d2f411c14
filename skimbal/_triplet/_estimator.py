"""TripletFeatureExtractor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike, NDArray
from sklearn.base import TransformerMixin
from sklearn.utils._param_validation import StrOptions
from torch import Tensor

from skimbal import _params
from skimbal._base._data import FitArguments
from skimbal._base._ensemble import CONSTRAINTS, Ensemble
from skimbal._base._estimator import NumberedFeaturesMixin
from skimbal._base._inference import Inference
from skimbal._base._neural import NeuralEstimator
from skimbal._defaults import defaults
from skimbal._inputs import labels_of
from skimbal._members import ClassifierNetwork
from skimbal._params import AUTO
from skimbal._stack import Stack
from skimbal._training import Net, Rows, collect
from skimbal._triplet._cross_fit import as_if_new
from skimbal._triplet._objective import RetrievalObjective, TripletObjective
from skimbal._triplet._retrieval import can_start_solved, some_identities, start_solved
from skimbal._typing import Data, State
from skimbal._validation import Folds

# Most of the pull follows the logits times a large factor. That empties the space between classes,
# so that a later step has no reason to draw its border anywhere else.
_SHARPNESS = 30.0
# The rest follows them times a small one, and so keeps their ranking.
_SOFT_SHARE, _SOFTNESS = 0.3, 0.25
# All rows share a part of this length. A kernel is then nearly linear among them, and keeps it too.
_COMMON = 3.0


@dataclass(kw_only=True, repr=False, eq=False)
class TripletFeatureExtractor(NumberedFeaturesMixin, TransformerMixin, NeuralEstimator):
    """Unit-length features in which rare classes lie apart from common ones.

    A softmax is trained beside the triplets, which keeps them from collapsing. Each output is
    then moved towards the classes' centres by probabilities that were calibrated on held-out
    rows. So a later step, although it is fitted on rows that the network has seen, finds the
    border between classes where it belongs for new rows.

    Parameters
    ----------
    n_components : int, default=64
        The width of the output.
    margin : float, default=0.2
        How much further from an anchor a negative should be than a positive.
    mining : {"random", "semi-hard", "hard"}, default="semi-hard"
        How each anchor's triplet is chosen; see :func:`skimbal.losses.mine_triplets`.
    pretrain_epochs : int, default="auto"
        The first epochs of ``max_epochs``, which train the softmax alone. "auto" is 0, or half
        of them if ``softmax_weight`` is 0.
    softmax_weight : float, default=1.0
        The weight of the softmax loss beside the triplets. 0 is the paper's method.
    class_pull : float, default=0.95
        The share of the output that comes from the classes' centres. 0 gives the bare embedding,
        for retrieval or clustering. If the classes are then many and small, as identities are,
        the embedding starts solved, and training stops when searches among held-out ones no
        longer improve.
    n_members : int, default="auto"
        Networks that share the output's columns. "auto" is 8 for small data and 4 for large, on a
        table or a frozen backbone; 2 for the automatic CNN; otherwise 1.
    {blend}
    {shared}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes.
    centres_ : ndarray of shape (n_classes, n_components)
        The direction of each class's mean embedding.
    {fitted}

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> TripletFeatureExtractor(n_components=8, random_state=0).fit_transform(X, y).shape
    (178, 8)
    """

    n_members: int | str = "auto"
    blend: str | Sequence[str] | None = "auto"
    n_components: int = 64
    margin: float = 0.2
    mining: str = "semi-hard"
    pretrain_epochs: int | str = "auto"
    softmax_weight: float = 1.0
    class_pull: float = 0.95

    _method, _network_class = "triplet", ClassifierNetwork
    _stored = (*NeuralEstimator._stored, "classes_", "centres_")
    _parameter_constraints: ClassVar[dict[str, list[object]]] = {
        **NeuralEstimator._parameter_constraints,
        **CONSTRAINTS,
        "n_components": [_params.POSITIVE_COUNT],
        "margin": [_params.NON_NEGATIVE],
        "mining": [StrOptions({"random", "semi-hard", "hard"})],
        "pretrain_epochs": [AUTO, _params.COUNT],
        "softmax_weight": [_params.NON_NEGATIVE],
        "class_pull": [_params.FRACTION],
    }

    def _fit(self, given: FitArguments) -> tuple[Ensemble, Tensor | None]:
        """Fit, and return the rows that were used with any held-out logits."""
        data = self._read(given)
        folds = Folds.of(data.sample, given.groups, self.cv)
        training = self._learn_columns(data, folds, given)
        config = defaults(training.summary(), self._request())
        if not self._continues:
            self._n_features_out = self.n_components
        self.classes_ = training.labels.classes[0]
        self._pull = self.class_pull if self.softmax_weight else 0.0
        self._sharpness, self._soft_share = _SHARPNESS, _SOFT_SHARE

        run = self._start(training, config)
        own_split = self.cv is None and training.valid is None and not self.callbacks
        by_identity = bool(config.retrieval and own_split and config.patience is not None)
        ensemble = Ensemble.of(run, head_on_embedding=False, by_class=by_identity)
        self._keep(self._train(ensemble, by_identity), run)
        members = ensemble.fit_members(self.net_)
        self._stack, logits = ensemble.fit_stack(members)
        self._fit_centres(training.rows.subsample_per_class(100))
        return ensemble, logits

    def _train(self, ensemble: Ensemble, by_identity: bool) -> Net:
        run, network = ensemble.run, ensemble.network
        if (
            run.config.retrieval
            and run.network is None
            and can_start_solved(network, ensemble.train)
        ):
            start_solved(network, ensemble.train)
        triplets = run.config.pretrain_epochs or 0, self.softmax_weight, self.margin, self.mining
        if not by_identity:
            objective = TripletObjective(ensemble.all_rows, len(self.classes_), *triplets)
            return ensemble.train_networks(objective)
        searches = RetrievalObjective(ensemble.all_rows, len(self.classes_), *triplets)
        searches.gallery = some_identities(ensemble.all_rows)
        net = ensemble.train_networks(searches, ensemble.valid and some_identities(ensemble.valid))
        del searches.gallery
        return net

    def _on_rows(self, function: Callable[[Tensor], Tensor], rows: Rows) -> Tensor:
        place = torch.device(self.config_.device), self.config_.precision
        return collect(function, rows, self.net_.module_.backbone, *place)

    def _fit_centres(self, sample: Rows) -> None:
        network = self._stack.network
        unit = self._on_rows(lambda x: self._embed(network.predict(x, sample.encoded)[1]), sample)
        sums = unit.new_zeros(len(self.classes_), unit.shape[1])
        self.centres_ = _unit(sums.index_add_(0, torch.from_numpy(sample.y), unit)).numpy()
        # A direction that tells little about the classes, and moves little when they do. Its
        # entries must vary, since an SVM's gamma="scale" goes by their variance.
        spread = self.centres_.T @ self.centres_ + 1e-4 * np.eye(unit.shape[1])
        common = np.linalg.solve(spread, np.linspace(-1, 1, len(spread)))
        self._common = common / np.linalg.norm(common) * (len(common) > 1)  # one column has none

    def _embed(self, embedding: Tensor) -> Tensor:
        """Put the networks' unit embeddings side by side."""
        return _unit(F.normalize(embedding.double(), dim=-1).flatten(1)[:, : self._n_features_out])

    def _inference(self, output: Callable[[Tensor], Tensor] | None = None) -> Inference:
        self._check_fitted()
        stack, with_text = self._stack, len(self._stack.text_average) > 0
        output = output or (lambda x: self._pulled(*self._unit_and_logits(x)))
        return Inference(self.net_.reader, stack.network, output, stack, with_text=with_text)

    def _unit_and_logits(self, x: Tensor, encoded: bool = False) -> tuple[Tensor, Tensor]:
        logits, embedding = self._stack.predict(x, encoded)
        return self._embed(embedding), self._stack.calibrated(logits)[:, 0]

    def _pulled(self, unit: Tensor, balanced: Tensor) -> Tensor:
        """Move unit embeddings towards the centres of the classes that their logits point to."""
        if not self._pull:
            return unit
        shares = (
            (self._sharpness * balanced)
            .softmax(1)
            .lerp((_SOFTNESS * balanced).softmax(1), self._soft_share)
        )
        centres, common = (torch.tensor(a).to(unit) for a in (self.centres_, self._common))
        pulled = unit.lerp(shares @ centres, self._pull)
        return _unit(pulled + (_COMMON - pulled @ common)[:, None] * common)

    def _get_state(self) -> State:
        return super()._get_state() | {
            "stack": self._stack.get_state(),
            "pull": self._pull,
            "geometry": [self._sharpness, self._soft_share, self._common],
            "width": self._n_features_out,
        }

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._stack = Stack.from_state(state["stack"], self.net_.module_)
        self._sharpness, self._soft_share, self._common = state["geometry"]
        self._pull, self._n_features_out = state["pull"], state["width"]

    def fit_transform(
        self,
        X: Data,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        X_val: Data | None = None,
        y_val: ArrayLike | None = None,
    ) -> NDArray:
        """Fit, and return features of ``X`` that look as those of new rows will.

        Each row is pulled towards the classes by networks that never saw it. So, as with
        scikit-learn's ``TargetEncoder``, this is not the same as ``fit`` and then ``transform``,
        and it is what a later step should be fitted on.
        """
        with self._fitting():
            given = FitArguments(X, labels_of(X, y), sample_weight, groups, X_val, y_val)
            ensemble, held_out = self._fit(given)
        data, scored = ensemble.run.data, ensemble.scored

        def both(x: Tensor, encoded: bool = False) -> Tensor:
            return torch.cat(self._unit_and_logits(x, encoded), dim=1)

        rows, used = data.rows[data.places], data.places >= 0
        if rows.encoded and used.all():  # a frozen backbone sees each image only once
            outputs = self._on_rows(lambda x: both(x, encoded=True), rows)
        else:
            outputs = self._collect(self._inference(both), X)
        unit, logits = outputs.tensor_split([self._n_features_out], dim=1)
        if held_out is not None and scored is not None:
            labels, places = np.where(used, rows.y, -1), ensemble.places_among(scored)
            balanced = self._stack.calibrated(held_out)[:, 0]
            seen, logits = logits, as_if_new(logits, labels, places, balanced, scored.y)
            # An embedding lies among the centres as its probabilities say, so it moves with them.
            unit = unit + (logits.softmax(1) - seen.softmax(1)) @ torch.tensor(self.centres_)
        return self._as_features(self._pulled(unit, logits))

    def transform(self, X: Data) -> NDArray:
        """Return the features.

        Returns
        -------
        ndarray of shape (n_rows, n_components)
            Each row has length 1.
        """
        return self._as_features(self._forward(X))


def _unit(rows: Tensor) -> Tensor:
    """Scale rows to length 1; a row of zeros points along the diagonal."""
    return F.normalize(torch.where(rows.any(1, keepdim=True), rows, 1.0), dim=1, eps=1e-30)
