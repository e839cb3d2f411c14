"""Training a :class:`ClassifierNetwork`, for DCLClassifier and TripletFeatureExtractor."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skimbal._params import or_auto
from skimbal._training import Rows
from skimbal.backbones import Blueprint, choose_backbone
from skimbal.estimators._job import Job, thin
from skimbal.estimators._network import ClassifierPlan
from skimbal.estimators._neural import NeuralEstimator
from skimbal.estimators._objectives import ClassifierObjective, prior_offset
from skimbal.estimators._recipes import image_recipe, mlp_options, table_recipe

# Held-out rows of each class that judge an epoch, and that calibrate the final network.
_MONITORED, _CALIBRATING = 1000, 20_000
# With many classes there are fewer, so that their logits stay within this number.
_MOST_LOGITS = 2**24


@dataclass(kw_only=True, repr=False, eq=False)
class SupervisedEstimator(NeuralEstimator):
    """A neural estimator whose network is an ensemble of classifiers."""

    n_members: int | str = "auto"

    def _train_classifier(
        self,
        job: Job,
        plan_for: Callable[[Blueprint], ClassifierPlan],
        objective_for: Callable[[Rows, int, int], ClassifierObjective],
        calibrated: bool,
        most_members: int = 8,
    ) -> None:
        """Set ``net_``, and the scale and bias that turn its logits into balanced ones."""
        reader, sizes = job.rows.reader, job.labels.sizes
        blueprint, pretrained, module = choose_backbone(self.backbone, self.pretrained, reader)
        recipe = table_recipe(job.rows.shape, sizes, blueprint.name)
        if job.previous is not None:
            network = copy.deepcopy(job.previous.module_)
        else:
            if blueprint.name == "mlp":
                shape = mlp_options(
                    len(job.rows), sizes, len(blueprint.options.get("continuous", ()))
                )
                blueprint.options = shape | blueprint.options
            automatic = min(recipe.n_members, most_members) if len(reader.shape) == 1 else 1
            blueprint.n_members = or_auto(self.n_members, automatic)
            network = plan_for(blueprint).build(blueprint.build(pretrained, module))
        if len(reader.shape) == 3:
            recipe = image_recipe(job.rows, network.backbone if pretrained else None)

        n_members = network.plan.backbone.n_members
        train, valid = job.split(n_members, self._held_out_fraction(calibrated))
        most = max(1, _MOST_LOGITS // max(sizes) ** 2)
        monitored = valid
        if valid is not None and not self.callbacks and job.given_valid is None:
            monitored = thin(valid, min(most, _MONITORED))
        course = self._course(job, recipe, train, monitored)
        objective = objective_for(train, n_members, course.n_epochs)
        self.net_ = self._net(job, recipe, network, objective).follow(course, job.history)

        self._scale = np.ones((len(job.labels.sizes), 1))
        self._bias = prior_offset(network).numpy()
        if calibrated and valid is not None:
            valid = thin(valid, min(most, _CALIBRATING))
            scale, bias, _ = objective.calibrate(network, self.net_.held_out_logits(valid), valid)
            self._scale, self._bias = scale.numpy(), bias.numpy()

    def _balanced(self, logits: NDArray) -> Any:
        """Turn the members' mean logits into those of equally frequent classes."""
        return logits * self._scale + self._bias
