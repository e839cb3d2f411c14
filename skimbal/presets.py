"""The papers' own recipes, as configured estimators.

Each is the bare method: one member, no rows held out, no calibration and no shift of the prior.
Any parameter can be overridden, nested ones too. Length, batch size and learning rate stay
automatic, because the papers' values suit only their own data; ``DCL_PAPER`` and ``ABN_PAPER``
hold those, as in ``dcl(**DCL_PAPER)``. A DCL preset that is given an ``lr`` keeps it constant.

Examples
--------
>>> model = dcl(max_epochs=30, loss_scheduler__p=0.5)
>>> model.loss_scheduler
Composite(p=0.5)
"""

from collections.abc import Mapping

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from skimbal._dcl import DCLClassifier
from skimbal._svm import CostSensitiveSVC
from skimbal._triplet import TripletFeatureExtractor
from skimbal._zero_shot import ABNZeroShotClassifier
from skimbal.losses import ClassBalanced

__all__ = [
    "ABN_PAPER",
    "DCL_PAPER",
    "abn",
    "cost_sensitive",
    "crl",
    "cross_entropy",
    "dcl",
    "over_sampling",
    "selective_learning",
    "triplet_cssvm",
    "under_sampling",
]

#: The settings with which Wang et al. trained on all of CelebA.
DCL_PAPER = {
    "backbone": "deepid2",
    "embedding_size": 64,
    "max_epochs": 300,
    "batch_size": 512,
    "optimizer": "sgd",
    "lr": 0.003,
    "weight_decay": 5e-4,
    "augment": "flip",
}
#: The network with which Wu and Wang trained on images, with torchvision's original weights.
ABN_PAPER = {"backbone": "resnet50.tv_in1k", "backbone__size": 224}


def _configured[Model: BaseEstimator](
    estimator: Model, recipe: Mapping[str, object], overrides: Mapping[str, object]
) -> Model:
    return estimator.set_params(**{**recipe, **overrides})


def cross_entropy(**overrides: object) -> DCLClassifier:
    """Plain training. Add ``prior="balanced"`` to put the threshold at the class prior."""
    recipe = {
        "sampling_scheduler": None,
        "loss": "cross_entropy",
        "n_members": 1,
        "calibration": False,
        "blend": None,
        "augment": None,
        "lr_scheduler": None if "lr" in overrides else "auto",
        # A cost matrix needs the real frequencies, which "auto" gives it.
        "prior": None if overrides.get("cost_matrix") is None else "auto",
    }
    return _configured(DCLClassifier(), recipe, overrides)


def dcl(**overrides: object) -> DCLClassifier:
    """Dynamic curriculum learning: the selective loss, and triplets with easy anchors."""
    recipe = {"sampling": "select", "sampling_scheduler": "convex", "loss_scheduler": "composite"}
    return cross_entropy(**{**recipe, **overrides})


def selective_learning(**overrides: object) -> DCLClassifier:
    """The selective loss with a balanced target from the start (Hand et al. 2018)."""
    return cross_entropy(**{"sampling": "select", "sampling_scheduler": 0.0, **overrides})


def crl(**overrides: object) -> DCLClassifier:
    """The class rectification loss: triplets on every minority row (Dong et al. 2017)."""
    return cross_entropy(**{"loss_scheduler": 0.1, "anchors": "all", **overrides})


def cost_sensitive(**overrides: object) -> DCLClassifier:
    """Cross-entropy with each class weighted by its inverse frequency."""
    return cross_entropy(**{"loss": ClassBalanced(beta=1.0), **overrides})


def over_sampling(**overrides: object) -> DCLClassifier:
    """Epochs in which every class is repeated up to the size of the largest."""
    return cross_entropy(**{"sampling": "over", "sampling_scheduler": 0.0, **overrides})


def under_sampling(**overrides: object) -> DCLClassifier:
    """Epochs in which every class is cut, afresh, to the size of the smallest."""
    return cross_entropy(**{"sampling": "under", "sampling_scheduler": 0.0, **overrides})


def triplet_cssvm(**overrides: object) -> Pipeline:
    """Softmax training, random triplets with no margin, then the cost-sensitive SVM.

    The steps are "feat" and "svm". An override without either prefix goes to "feat".
    """
    features = TripletFeatureExtractor(
        n_components=512,
        margin=0.0,
        mining="random",
        softmax_weight=0.0,
        class_pull=0.0,
        n_members=1,
        blend=None,
        augment=None,
    )
    pipeline = Pipeline([("feat", features), ("svm", CostSensitiveSVC())])
    own = {*pipeline.get_params(deep=False), "feat", "svm"} - {"verbose"}
    return pipeline.set_params(
        **{k if k.partition("__")[0] in own else f"feat__{k}": v for k, v in overrides.items()}
    )


def abn(**overrides: object) -> ABNZeroShotClassifier:
    """The attribute balancing network: three epochs of Adam on the head, then SGD on all.

    Where no backbone trains, as on a table, SGD takes every step, and may need a higher ``lr``.
    """
    recipe = {
        "solver": "gradient",
        "softmax": "all",
        "centre_attributes": False,
        "attribute_balance": 0.1,
        "gamma": 1.4,
        "n_rehearsals": "auto" if overrides.get("gamma") == "auto" else 0,
        "freeze_epochs": 3,
        "optimizer": "sgd",
        "lr": 0.001,
        "lr_scheduler": "linear",
        "batch_size": 32,
        "weight_decay": 0.005,
        "augment": None,
    }
    return _configured(ABNZeroShotClassifier(), recipe, overrides)
