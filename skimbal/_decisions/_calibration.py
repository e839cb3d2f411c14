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
# Newton's method takes time cubic in the classes. With more than these, logits stay as they are.
_MOST_CLASSES = 2000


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
        n_steps: int = 20,
    ) -> tuple[Self, float]:
        """Calibrate held-out logits, which ``offset`` nearly does; also return their loss."""
        scale, bias, loss = torch.ones(len(counts), 1).double(), torch.zeros_like(offset), 0.0
        # Attributes are padded to the widest. Those of like width are solved together, without it.
        used = (counts > 0) * torch.arange(1, counts.shape[1] + 1)
        widths = (2 ** used.amax(1).clamp_min(2).log2().ceil()).long().clamp_max(counts.shape[1])
        for width in widths.unique().tolist():
            own = widths == width
            held_out = logits[:, own, :width] + offset[own, :width], torch.from_numpy(codes)[:, own]
            scale[own], bias[own, :width], mean = calibrate(
                *held_out, torch.from_numpy(weights), counts[own, :width], n_steps
            )
            loss += mean * float(own.double().mean())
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
    logits: Tensor, codes: Tensor, weights: Tensor, counts: Tensor, n_steps: int = 20
) -> tuple[Tensor, Tensor, float]:
    """Return every attribute's scale and biases, by Newton's method, and their balanced log loss.

    ``logits`` is (rows, attributes, classes), ``codes`` is (rows, attributes) with -1 for no
    label, and ``counts`` is the classes' sizes in training. The fewer rows of the rare classes
    were held out, the nearer the result stays to scale 1 and bias 0.
    """
    n_classes = logits.shape[2]
    z = logits.permute(1, 2, 0).double().contiguous()  # (attributes, classes, rows)
    z = z - z.amax(1, keepdim=True)
    truth, weight, evidence, unknown = balanced_shares(codes, weights, n_classes)
    if n_classes > _MOST_CLASSES:
        loss = -(weight * truth * z.log_softmax(1)).sum((1, 2)).mean()
        return z.new_ones(len(z), 1), z.new_zeros(len(z), n_classes), float(loss)
    precision = _prior_precision(counts.double(), truth.any(2))
    start = torch.zeros(len(z), n_classes + 1, dtype=z.dtype)
    start[:, 0] = 1

    def evaluate(theta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        log_p = torch.addcmul(theta[:, 1:, None] + unknown, theta[:, :1, None], z).log_softmax(1)
        loss = -(weighted_truth * log_p).sum((1, 2))
        away = (theta - start)[..., None]
        return evidence[:, 0] * loss + (away.mT @ precision @ away)[:, 0, 0] / 2, loss, log_p

    weighted_truth = weight * truth
    true_moments = torch.cat([(weighted_truth * z).sum((1, 2))[:, None], weighted_truth.sum(2)], 1)
    theta = start.clone()
    theta[:, 0] = 0.5  # too flat is a safer start for Newton's method than too sharp
    value, loss, log_p = evaluate(theta)
    for _ in range(n_steps):
        moments, hessian = _moments(log_p.exp(), z, weight)
        gradient = evidence * (moments - true_moments)
        gradient += (precision @ (theta - start)[..., None])[..., 0]
        hessian = evidence[..., None] * hessian + precision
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
    return theta[:, :1], theta[:, 1:], float(loss.mean())


def _moments(p: Tensor, z: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return the weighted mean and covariance of (logit, one-hot class) under the model."""
    mean_z = (p * z).sum(1, keepdim=True)
    weighted = p * weight
    cross = weighted * (z - mean_z)
    hessian = p.new_empty(len(p), p.shape[1] + 1, p.shape[1] + 1)
    hessian[:, 0, 0] = (cross * z).sum((1, 2))
    hessian[:, 0, 1:] = hessian[:, 1:, 0] = cross.sum(2)
    hessian[:, 1:, 1:] = torch.diag_embed(weighted.sum(2)) - weighted @ p.mT
    return torch.cat([(mean_z * weight).sum(2), weighted.sum(2)], 1), hessian


def _prior_precision(counts: Tensor, present: Tensor) -> Tensor:
    rarity = torch.where(counts > 0, counts.log(), 0)
    rarity = rarity - (rarity * present).sum(1, keepdim=True) / present.sum(1, True).clamp_min(1)
    n = counts.shape[1] + 1
    covariance = torch.eye(n, dtype=counts.dtype).repeat(len(counts), 1, 1) * _CLASS_DOUBT**2
    covariance[:, 0, 0] = _SCALE_DOUBT**2
    covariance[:, 1:, 1:] += _RARITY_DOUBT**2 * rarity[:, :, None] * rarity[:, None]
    return torch.linalg.inv(covariance)
