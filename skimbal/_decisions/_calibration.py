"""Fit models' weights and class biases to held-out logits, as if classes were equally frequent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from skimbal._inputs import ABSENT

# Standard deviations of the prior belief that the logits are calibrated already: for their common
# scale, for a bias in proportion to the log of a class's size, and for each class's own bias.
_SCALE_DOUBT, _RARITY_DOUBT, _CLASS_DOUBT = 1.0, 0.3, 0.4
# However badly the held-out rows were ranked, a model keeps this share of its prior weight. So
# the logits keep their order, and none enters upside down.
_SMALLEST_SCALE = 0.05
# Newton's method takes time cubic in its unknowns, so more classes than these get no own biases.
_MOST_CLASSES, _MOST_IF_ROUGH = 2000, 128
_N_PARTS = 5


@dataclass
class Calibration:
    """``scale * logits + bias`` is calibrated for equally frequent classes."""

    scale: NDArray  # (attributes, 1)
    bias: NDArray  # (attributes, classes)

    def __call__(self, logits: Tensor) -> Tensor:
        scale, bias = (torch.tensor(a, device=logits.device) for a in (self.scale, self.bias))
        return logits.double() * scale + bias


class Weights(NamedTuple):
    """The weighted sum of some models' logits, plus the biases, has this balanced log loss."""

    models: Tensor  # (attributes, models)
    biases: Tensor  # (attributes, classes)
    loss: float
    #: Related rows are in one of a few parts. These are each row's part, and the models' weights
    #: had a part been left out, as (parts, attributes, models).
    parts: Tensor | None = None
    without_part: Tensor | None = None

    def cross_fitted(self, logits: Tensor, kept: Tensor) -> Tensor:
        """Return the mean of the ``kept`` models' logits, by weights that did not see each row.

        Only the models' shares are exchanged. All rows keep one scale and one centre, since they
        are to be ranked together.
        """
        assert self.parts is not None and self.without_part is not None
        weights = torch.cat([self.models[None], self.without_part]) * kept
        shares = weights / weights.sum(2, keepdim=True)
        centre = logits.mean(1, keepdim=True)
        changes = torch.einsum("ram,mrac->rac", shares[1:][self.parts], logits - centre)
        return changes + torch.einsum("am,mrac->rac", shares[0], centre)


def fit_weights(
    logits: Tensor,
    codes: NDArray,
    weights: NDArray,
    counts: Tensor,
    prior: Sequence[float] = (1.0,),
    covariance: ArrayLike = 0.0,
    rough: bool = False,
    groups: NDArray | None = None,
) -> Weights:
    """Weigh models by their held-out logits, with Newton's method for each attribute.

    ``logits`` is (models, rows, attributes, classes), ``codes`` is (rows, attributes) with -1 for
    no label, and ``counts`` is the classes' sizes in training. Apart from a common scale, the
    weights are believed to be near ``prior``, with this ``covariance``; the fewer rows of the rare
    classes were held out, the more that counts. A ``rough`` result serves to compare epochs by.
    With the rows' ``groups``, the result can be ``cross_fitted``.
    """
    z = logits.permute(2, 0, 3, 1).double().contiguous()  # (attributes, models, classes, rows)
    z = z - z.amax(2, keepdim=True)
    n_attributes, n_models, n_classes, _ = z.shape
    truth, weight, evidence, left_out = _balanced_shares(codes, weights, n_classes)
    # The unknowns are the models' weights, and factors on these biases that are 0 give or take 1.
    basis = _bias_basis(counts.double(), truth.any(2), _MOST_IF_ROUGH if rough else _MOST_CLASSES)
    believed, precision = _belief(prior, covariance, basis.shape[2])
    lowest = _SMALLEST_SCALE * believed
    lowest[n_models:] = -torch.inf
    weighted_truth = weight * truth

    def evaluate(theta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mixed = (theta[:, None, :n_models] @ z.flatten(2)).view_as(truth)
        log_p = (mixed + (basis @ theta[:, n_models:, None] + left_out)).log_softmax(1)
        loss = -(weighted_truth * log_p).sum((1, 2))
        penalty = ((theta - believed) @ precision * (theta - believed)).sum(1) / 2
        return evidence[:, 0] * loss + penalty, loss, log_p

    true_logits = (z.flatten(2) @ weighted_truth.view(n_attributes, -1, 1))[..., 0]
    true_moments = torch.cat([true_logits, (weighted_truth.sum(2)[:, None] @ basis)[:, 0]], 1)
    theta = believed.repeat(n_attributes, 1) / 2  # too flat is a safer start than too sharp
    value, loss, log_p = evaluate(theta)
    for _ in range(5 if rough else 30):
        moments, covariance = _moments(log_p.exp(), z, weight, basis)
        gradient = evidence * (moments - true_moments) + (theta - believed) @ precision
        hessian = evidence[..., None] * covariance + precision
        step = _bounded_step(hessian, gradient, room=theta - lowest)
        if (step * gradient).sum(1).max() < 1e-6:
            break
        for _ in range(12):
            trial = evaluate(theta - step)
            worse = trial[0] > value + 1e-9
            if not worse.any():
                break
            step = torch.where(worse[:, None], step / 3, step)
        theta, (value, loss, log_p) = theta - step, trial
    biases = (basis @ theta[:, n_models:, None])[..., 0]
    found = Weights(theta[:, :n_models].clamp_min(0), biases, float(loss.mean()))
    if groups is None:
        return found

    # Without a part of the rows, the best weights are about one Newton step from these.
    parts = torch.from_numpy(np.unique(groups, return_inverse=True)[1] % _N_PARTS)
    by_row = evidence[..., None] * weight * _means(log_p.exp() - truth, z, basis)
    hessian = (hessian - precision) * (1 - 1 / _N_PARTS) + precision
    steps = []
    for part in range(_N_PARTS):
        gradient = by_row @ (parts != part).double() + (theta - believed) @ precision
        steps.append(_bounded_step(hessian, gradient, room=theta - lowest))
    return found._replace(parts=parts, without_part=(theta - torch.stack(steps))[..., :n_models])


def _belief(prior: Sequence[float], covariance: ArrayLike, n_biases: int) -> tuple[Tensor, Tensor]:
    """Return the mean and the precision of the unknowns, before any held-out row is seen."""
    mean = torch.tensor([*prior, *[0] * n_biases], dtype=torch.float64)
    of_weights = np.asarray(covariance) + _SCALE_DOUBT**2 * np.outer(prior, prior)
    precision = torch.eye(len(mean), dtype=torch.float64)
    precision[: len(prior), : len(prior)] = torch.from_numpy(np.linalg.inv(of_weights))
    return mean, precision


def _bounded_step(hessian: Tensor, gradient: Tensor, room: Tensor) -> Tensor:
    """Return Newton's step downwards, given that no unknown may fall by more than its ``room``."""
    step, stopped = torch.linalg.solve(hessian, gradient), torch.zeros_like(room, dtype=torch.bool)
    identity = torch.eye(room.shape[1], dtype=room.dtype)
    for _ in range(8):
        pushes = gradient > (hessian @ step[..., None])[..., 0]
        wanted = torch.where(stopped, pushes, step > room)
        if torch.equal(wanted, stopped):
            break
        stopped = wanted
        system = torch.where(stopped[..., None], identity, hessian)
        step = torch.linalg.solve(system, torch.where(stopped, room, gradient))
    return step.minimum(room)


def _balanced_shares(codes: NDArray, weights: NDArray, n_classes: int) -> tuple[Tensor, ...]:
    """Return what a class-balanced loss of held-out rows needs, with the attributes' axis first.

    That is one-hot classes, rows' weights that add up to 1, how many rows those are worth, and a
    logit that leaves a class with no rows out of the softmax, where it would be driven down.
    """
    truth = (torch.from_numpy(codes).T[:, None] == torch.arange(n_classes)[:, None]).double()
    truth, row_weights = truth.contiguous(), torch.from_numpy(weights).double()
    held, mass = truth.sum(2), truth @ row_weights
    n_present = (held > 0).sum(1, keepdim=True)
    share = torch.where(held > 0, 1 / (mass * n_present), 0)
    scarcity = torch.where(held > 0, 1 / held, 0).sum(1, keepdim=True).clamp_min(1e-9)
    evidence = n_present**2 / scarcity * (n_present > 1)
    left_out = torch.where((held > 0) | (n_present == 0), 0.0, ABSENT)[..., None]
    return truth, (share[:, None] @ truth) * row_weights, evidence, left_out


def _means(p: Tensor, z: Tensor, basis: Tensor) -> Tensor:
    """Return each row's mean of a class's logits and basis, under ``p``."""
    return torch.cat([(p[:, None] * z).sum(2), basis.mT @ p], 1)


def _moments(p: Tensor, z: Tensor, weight: Tensor, basis: Tensor) -> tuple[Tensor, Tensor]:
    """Return the weighted mean and covariance of a class's logits and basis, under ``p``."""
    means, n_models = _means(p, z, basis), z.shape[1]
    weighted = (p * weight)[:, None] * z
    squares = means.new_empty(len(p), means.shape[1], means.shape[1])
    squares[:, :n_models, :n_models] = weighted.flatten(2) @ z.flatten(2).mT
    squares[:, :n_models, n_models:] = weighted.sum(3) @ basis
    squares[:, n_models:, :n_models] = squares[:, :n_models, n_models:].mT
    squares[:, n_models:, n_models:] = basis.mT @ (basis * (p @ weight.mT))
    return (means * weight).sum(2), squares - (means * weight) @ means.mT


def _bias_basis(counts: Tensor, present: Tensor, most: int) -> Tensor:
    """Return (attributes, classes, biases): one by the classes' sizes, and one for each class."""
    rarity = torch.where(counts > 0, counts.log(), 0)
    rarity = rarity - (rarity * present).sum(1, keepdim=True) / present.sum(1, True).clamp_min(1)
    n = counts.shape[1]
    own = torch.eye(n, n * (n <= most), dtype=counts.dtype).expand(len(counts), -1, -1)
    return torch.cat([_RARITY_DOUBT * rarity[..., None], _CLASS_DOUBT * own], 2)
