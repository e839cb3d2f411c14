"""TripletFeatureExtractor."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from sklearn.base import TransformerMixin
from sklearn.utils._param_validation import StrOptions
from torch import Tensor

from skimbal import _params
from skimbal._base._classifier import ClassifierNetwork
from skimbal._base._data import TrainingData
from skimbal._base._estimator import NumberedFeaturesMixin, State
from skimbal._base._supervised import SupervisedEstimator
from skimbal._device import seeded
from skimbal._params import AUTO, or_auto
from skimbal._training import Rows, TrainConfig, collect
from skimbal._triplet._objective import RetrievalObjective, TripletObjective
from skimbal._triplet._retrieval import (
    are_identities,
    can_start_solved,
    retrieval_mlp,
    some_identities,
    start_solved,
)

# Members share the output's columns, and each needs at least this many.
_NARROWEST_MEMBER = 4
# Most of the pull follows the logits times a large factor. That empties the space between classes,
# so that a later step has no reason to draw its border anywhere else.
_SHARPNESS = 30.0
# The rest follows them times a small one, and so keeps their ranking.
_SOFT_SHARE, _SOFTNESS = 0.3, 0.25
# All rows share a part of this length. A kernel is then nearly linear among them, and keeps it too.
_COMMON = 3.0


@dataclass(kw_only=True, repr=False, eq=False)
class TripletFeatureExtractor(NumberedFeaturesMixin, TransformerMixin, SupervisedEstimator):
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

    n_components: int = 64
    margin: float = 0.2
    mining: str = "semi-hard"
    pretrain_epochs: int | str = "auto"
    softmax_weight: float = 1.0
    class_pull: float = 0.95

    _stored = (*SupervisedEstimator._stored, "centres_")
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **SupervisedEstimator._parameter_constraints,
        "n_components": [_params.POSITIVE_COUNT],
        "margin": [_params.NON_NEGATIVE],
        "mining": [StrOptions({"random", "semi-hard", "hard"})],
        "pretrain_epochs": [AUTO, _params.COUNT],
        "softmax_weight": [_params.NON_NEGATIVE],
        "class_pull": [_params.FRACTION],
    }

    def _fit(self, data: TrainingData) -> None:
        self.classes_ = data.labels.classes[0]
        if self._previous() is None:
            self._n_features_out = self.n_components
        self._pull = self.class_pull if self.softmax_weight else 0.0
        self._sharpness, self._soft_share = _SHARPNESS, _SOFT_SHARE
        staged = or_auto(self.pretrain_epochs, not self.softmax_weight)
        retrieval = not self.class_pull and not staged and are_identities(data.rows)

        with seeded(self.config_.seed):
            network, defaults = self._build(data, retrieval)
        half = or_auto(self.max_epochs, defaults.max_epochs) // 2
        n_softmax = or_auto(self.pretrain_epochs, 0 if self.softmax_weight else half)
        blend = or_auto(self.blend, defaults.blend) if self._pull else None
        config = self._configure(defaults, pretrain_epochs=n_softmax, blend=blend)
        self._encode_if_frozen(data, network.backbone)
        own_split = self.cv is None and data.valid is None and not self.callbacks
        by_identity = retrieval and own_split and config.patience is not None
        if by_identity:
            data.splitter = data.splitter.by_class()
        train, valid = self._split(data, wanted=self._pull > 0 or by_identity)
        self._screen(data, train, network.backbone)
        judged = valid and some_identities(valid) if by_identity else self._monitored(data, valid)
        if retrieval and can_start_solved(network, train):
            start_solved(network, train)
        triplets = n_softmax, self.softmax_weight, self.margin, self.mining
        kind = RetrievalObjective if by_identity else TripletObjective
        objective = kind(data.whole(config.n_members), len(self.classes_), *triplets)
        net = self.net_ = self._new_net(data, network, objective)
        untrained = net.module if self.cv is None else copy.deepcopy(net.module)
        net.fit_loop(train, valid=judged, checkpoint=self._checkpoint)
        if isinstance(objective, RetrievalObjective):
            del objective.gallery  # a fitted model holds no rows
        self._calibrate(data, train, valid if self._pull else None)
        self._refit(data, train, untrained)
        self._fit_centres(data.rows.subsample_per_class(100))

    def _build(self, data: TrainingData, retrieval: bool) -> tuple[ClassifierNetwork, TrainConfig]:
        if retrieval:
            backbone, defaults = self._choose(data, 1, retrieval_mlp(self.n_components))
            if defaults.augment == "swap":  # which would change a row's identity
                defaults = replace(defaults, augment=None)
        else:
            backbone, defaults = self._choose(data, max(1, self.n_components // _NARROWEST_MEMBER))
        width = -(-self.n_components // defaults.n_members)
        network = ClassifierNetwork(backbone, data.labels.sizes, defaults.n_members, width, False)
        return network, replace(defaults, embedding_size=width)

    def _on_rows(self, function: Callable[[Tensor], Tensor], rows: Rows) -> Tensor:
        place = torch.device(self.config_.device), self.config_.precision
        return collect(function, rows, self.net_.module_.backbone, *place)

    def _fit_centres(self, sample: Rows) -> None:
        unit = self._on_rows(lambda x: self._embed(*self.net_.module_(x, sample.encoded)), sample)
        sums = unit.new_zeros(len(self.classes_), unit.shape[1])
        self.centres_ = _unit(sums.index_add_(0, torch.from_numpy(sample.y), unit)).numpy()
        # A direction that tells little about the classes, and moves little when they do. Its
        # entries must vary, since an SVM's gamma="scale" goes by their variance.
        spread = self.centres_.T @ self.centres_ + 1e-4 * np.eye(unit.shape[1])
        common = np.linalg.solve(spread, np.linspace(-1, 1, len(spread)))
        self._common = common / np.linalg.norm(common) * (len(common) > 1)  # one column has none

    def _embed(self, logits: Tensor, embedding: Tensor) -> Tensor:
        """Put the members' unit embeddings side by side."""
        return _unit(F.normalize(embedding.double(), dim=-1).flatten(1)[:, : self._n_features_out])

    def _finish(self, logits: Tensor, embedding: Tensor) -> Tensor:
        unit = self._embed(logits, embedding)
        if not self._pull:
            return unit
        balanced = self._calibrated(logits.mean(1))[:, 0]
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
            "pull": self._pull,
            "geometry": [self._sharpness, self._soft_share, self._common],
            "width": self._n_features_out,
        }

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._sharpness, self._soft_share, self._common = state["geometry"]
        self._pull, self._n_features_out = state["pull"], state["width"]

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> NDArray:
        """Fit, and return the features of ``X``. A frozen backbone sees each image only once."""
        with self._fitting_to(X, y, **fit_params) as data:
            self._fit(data)
            if data.rows.encoded and data.places is not None and not self.config_.views:
                network, rows = self.net_.module_, data.rows[data.places]
                features = self._on_rows(lambda x: self._finish(*network.predict(x, True)), rows)
                return self._as_features(features)
        return self.transform(X)

    def transform(self, X: Any) -> NDArray:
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
