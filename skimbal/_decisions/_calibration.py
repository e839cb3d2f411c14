"""Fit a scale and class biases to held-out logits, as if the classes were equally frequent."""

from dataclasses import dataclass
from typing import Self

import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

# Standard deviations of the prior belief that the logits are calibrated already: for the scale,
# for a bias in proportion to the log of a class's size, and for each class's own bias.
_SCALE_DOUBT, _RARITY_DOUBT, _CLASS_DOUBT = 1.0, 0.3, 0.4
# However badly the held-out rows were ranked, the logits keep their order and some of their size.
_SMALLEST_SCALE = 0.05
# Newton's method takes time cubic in its unknowns, so more classes than these get no own biases.
_MOST_CLASSES, _MOST_IF_ROUGH = 2000, 128


@dataclass
class Calibration:
    """``scale * logits + bias`` is calibrated for equally frequent classes."""

    scale: NDArray  # (attributes, 1)
    bias: NDArray  # (attributes, classes)

    @classmethod
    def fit(
        cls,
        logits: Tensor,
        codes: NDArray,
        weights: NDArray,
        counts: Tensor,
        offset: Tensor,
        rough: bool = False,
    ) -> tuple[Self, float]:
        """Calibrate held-out logits, which ``offset`` nearly does; also return their loss."""
        held_out = logits + offset, torch.from_numpy(codes), torch.from_numpy(weights)
        scale, bias, loss = calibrate(*held_out, counts, rough)
        return cls(scale.numpy(), (bias + scale * offset).numpy()), loss

    def __call__(self, logits: Tensor) -> Tensor:
        scale, bias = (torch.tensor(a, device=logits.device) for a in (self.scale, self.bias))
        return logits.double() * scale + bias


def balanced_shares(codes: ArrayLike, weights: ArrayLike, n_classes: int) -> tuple[Tensor, ...]:
    """Return what a class-balanced loss of held-out rows needs, with the attributes' axis first.

    That is one-hot classes, rows' weights that add up to 1, how many rows those are worth, and a
    logit that leaves a class with no rows out of the softmax, where it would be driven down.
    """
    codes, weights = torch.as_tensor(codes), torch.as_tensor(weights).double()
    truth = (codes.T[:, None] == torch.arange(n_classes)[:, None]).double()
    held, mass = truth.sum(2), truth @ weights
    n_present = (held > 0).sum(1, keepdim=True)
    share = torch.where(held > 0, 1 / (mass * n_present), 0)
    scarcity = torch.where(held > 0, 1 / held, 0).sum(1, keepdim=True).clamp_min(1e-9)
    absent = torch.where((held > 0) | (n_present == 0), 0.0, -1e4)[..., None]
    return (
        truth,
        (share[:, None] @ truth) * weights,
        n_present**2 / scarcity * (n_present > 1),
        absent,
    )


def calibrate(
    logits: Tensor, codes: Tensor, weights: Tensor, counts: Tensor, rough: bool = False
) -> tuple[Tensor, Tensor, float]:
    """Return every attribute's scale and biases, by Newton's method, and their balanced log loss.

    ``logits`` is (rows, attributes, classes), ``codes`` is (rows, attributes) with -1 for no
    label, and ``counts`` is the classes' sizes in training. The fewer rows of the rare classes
    were held out, the nearer the result stays to scale 1 and bias 0. A ``rough`` result is good
    enough to compare epochs by.
    """
    n_classes = logits.shape[2]
    z = logits.permute(1, 2, 0).double().contiguous()  # (attributes, classes, rows)
    z = z - z.amax(1, keepdim=True)
    truth, weight, evidence, unknown = balanced_shares(codes, weights, n_classes)
    # The unknowns are the scale, and factors on these biases that are 0 give or take 1.
    basis = _bias_basis(counts.double(), truth.any(2), _MOST_IF_ROUGH if rough else _MOST_CLASSES)
    start = torch.zeros(len(z), 1 + basis.shape[2], dtype=z.dtype)
    start[:, 0] = 1
    precision = 1 + start * (_SCALE_DOUBT**-2 - 1)

    def evaluate(theta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        bias = basis @ theta[:, 1:, None] + unknown
        log_p = torch.addcmul(bias, theta[:, :1, None], z).log_softmax(1)
        loss = -(weighted_truth * log_p).sum((1, 2))
        return evidence[:, 0] * loss + (precision * (theta - start) ** 2).sum(1) / 2, loss, log_p

    weighted_truth = weight * truth
    true_moments = torch.cat(
        [(weighted_truth * z).sum((1, 2))[:, None], (weighted_truth.sum(2)[:, None] @ basis)[:, 0]],
        1,
    )
    theta = start.clone()
    theta[:, 0] = 0.5  # too flat is a safer start for Newton's method than too sharp
    value, loss, log_p = evaluate(theta)
    for _ in range(5 if rough else 20):
        moments, hessian = _moments(log_p.exp(), z, weight, basis)
        gradient = evidence * (moments - true_moments) + precision * (theta - start)
        hessian = evidence[..., None] * hessian + precision.diag_embed()
        step = torch.linalg.solve(hessian, gradient)
        if (excess := (step[:, :1] - theta[:, :1] + _SMALLEST_SCALE).clamp_min(0)).any():
            along = torch.linalg.solve(hessian, start)  # the best step that stops at the bound
            step = step - along * excess / along[:, :1]
        if (step * gradient).sum(1).max() < 1e-6:
            break
        for _ in range(12):
            trial = evaluate(theta - step)
            worse = trial[0] > value + 1e-9
            if not worse.any():
                break
            step = torch.where(worse[:, None], step / 3, step)
        theta, (value, loss, log_p) = theta - step, trial
    return theta[:, :1], (basis @ theta[:, 1:, None])[..., 0], float(loss.mean())


def _moments(p: Tensor, z: Tensor, weight: Tensor, basis: Tensor) -> tuple[Tensor, Tensor]:
    """Return the weighted mean and covariance of a class's (logit, basis) under the model."""
    pz = p * z
    means = torch.cat([pz.sum(1, keepdim=True), basis.mT @ p], 1)  # of each row
    squares = means.new_empty(len(p), means.shape[1], means.shape[1])
    squares[:, :1, :1] = (pz * z).sum(1, keepdim=True) @ weight.mT
    squares[:, 0, 1:] = squares[:, 1:, 0] = (basis.mT @ (pz @ weight.mT))[..., 0]
    squares[:, 1:, 1:] = basis.mT @ (basis * (p @ weight.mT))
    return (means * weight).sum(2), squares - (means * weight) @ means.mT


def _bias_basis(counts: Tensor, present: Tensor, most: int) -> Tensor:
    """Return (attributes, classes, biases): one by the classes' sizes, and one for each class."""
    rarity = torch.where(counts > 0, counts.log(), 0)
    rarity = rarity - (rarity * present).sum(1, keepdim=True) / present.sum(1, True).clamp_min(1)
    n = counts.shape[1]
    own = torch.eye(n, n * (n <= most), dtype=counts.dtype).expand(len(counts), -1, -1)
    return torch.cat([_RARITY_DOUBT * rarity[..., None], _CLASS_DOUBT * own], 2)
