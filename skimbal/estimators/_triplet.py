"""Features from a triplet loss (Tan, Zhu, Chen and Chang, 2018)."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils._param_validation import StrOptions
from torch import Tensor

from skimbal import _params
from skimbal._params import AUTO, or_auto
from skimbal._training import Rows
from skimbal.backbones import Blueprint
from skimbal.estimators._job import Job, thin
from skimbal.estimators._network import ClassifierPlan
from skimbal.estimators._objectives import TripletObjective
from skimbal.estimators._supervised import SupervisedEstimator
from skimbal.losses import BalancedSoftmax, CrossEntropy

# Members share the output's columns, and each needs at least this many.
_NARROWEST_MEMBER = 4
# A factor on the logits behind the pull. It empties the space between classes, so that a later
# step has no reason to draw its border anywhere else.
_SHARPNESS = 8.0


@dataclass(kw_only=True, repr=False, eq=False)
class TripletFeatureExtractor(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, SupervisedEstimator
):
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
        and holds out no rows.
    n_members : int, default="auto"
        Networks that share the output's columns. "auto" is 4 for a table, and 1 for images or a
        module.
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

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **SupervisedEstimator._parameter_constraints,
        "n_components": [_params.POSITIVE_COUNT],
        "margin": [_params.NON_NEGATIVE],
        "mining": [StrOptions({"random", "semi-hard", "hard"})],
        "pretrain_epochs": [AUTO, _params.COUNT],
        "softmax_weight": [_params.NON_NEGATIVE],
        "class_pull": [_params.FRACTION],
        "n_members": [AUTO, _params.POSITIVE_COUNT],
    }

    def _fit(self, job: Job) -> None:
        self.classes_ = job.labels.classes[0]
        if job.previous is None:
            self._n_features_out = self.n_components
        with_softmax = self.softmax_weight > 0

        def plan_for(backbone: Blueprint) -> ClassifierPlan:
            width = -(-self.n_components // backbone.n_members)
            return ClassifierPlan(backbone, job.labels.sizes, width, head_on_embedding=False)

        def objective_for(rows: Rows, n_members: int, n_epochs: int) -> TripletObjective:
            n_pretraining = or_auto(self.pretrain_epochs, 0 if with_softmax else n_epochs // 2)
            return TripletObjective(
                rows,
                len(self.classes_),
                n_members,
                BalancedSoftmax() if with_softmax else CrossEntropy(),
                n_pretraining=n_pretraining,
                exponent=0.5 if with_softmax else 0.0,
                softmax_weight=self.softmax_weight,
                margin=self.margin,
                mining=self.mining,
            )

        self._pull = self.class_pull if with_softmax else 0.0
        most_members = max(1, self.n_components // _NARROWEST_MEMBER)
        self._train_classifier(job, plan_for, objective_for, self._pull > 0, most_members)

        sample = thin(job.rows, 100)
        unit = self.net_.collect(sample, lambda _, embedding: self._join(embedding)).double()
        sums = unit.new_zeros(len(self.classes_), unit.shape[1])
        sums.index_add_(0, torch.from_numpy(sample.codes[:, 0]), unit)
        self.centres_ = _unit(sums).numpy()

    def _join(self, embedding: Tensor) -> Tensor:
        """Put the members' unit embeddings side by side."""
        return _unit(F.normalize(embedding, dim=-1).flatten(1)[:, : self._n_features_out])

    def transform(self, X: Any) -> NDArray:
        """Return the features.

        Returns
        -------
        ndarray of shape (n_rows, n_components)
            Each row has length 1.
        """

        def features(logits: Tensor, embedding: Tensor) -> Tensor:
            unit = self._join(embedding).cpu().double()
            if not self._pull:
                return unit
            balanced = self._balanced(logits.mean(1).numpy(force=True))[:, 0]
            centre = torch.from_numpy(_SHARPNESS * balanced).softmax(1) @ torch.tensor(
                self.centres_
            )
            return _unit(unit.lerp(centre, self._pull))

        return self._as_features(self._forward(X, features))


def _unit(rows: Tensor) -> Tensor:
    """Scale rows to length 1; a row of zeros points along the diagonal."""
    return F.normalize(torch.where(rows.any(1, keepdim=True), rows, 1.0), dim=1, eps=1e-30)
