"""How much each of several models counts, by its held-out logits."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from torch import Tensor

from skimbal._decisions import balanced_shares
from skimbal._device import thread_limit


def blend_weights(
    logits: list[Tensor], codes: NDArray, weights: NDArray, prior: NDArray, doubt: float
) -> NDArray:
    """Return the factors under which the sum of these logits has the lowest balanced log loss.

    Their logs are believed to lie within about ``doubt`` of those of ``prior``, but for one scale.
    """
    z = (
        torch.stack(logits).float().permute(0, 2, 3, 1).contiguous()
    )  # (models, attributes, classes, rows)
    truth, share, evidence, absent = balanced_shares(codes, weights, z.shape[2])
    mass = (share * evidence[..., None]).float()
    truth, total = truth.float() * mass, max(float(mass.sum()), 1.0)

    def objective(theta: NDArray) -> tuple[float, NDArray]:
        away, bias = theta[: len(z)], theta[len(z) :]
        factors = prior * np.exp(away)
        shift = torch.from_numpy(bias).view(*z.shape[1:3], 1) + absent
        log_p = (
            torch.tensordot(torch.from_numpy(factors).float(), z, 1) + shift.float()
        ).log_softmax(1)
        error = log_p.exp() * mass - truth
        pull = np.r_[(away - away.mean()) / doubt**2 + away.mean() / (4 * len(z)), bias]
        slopes = np.r_[(z.flatten(1) @ error.flatten()).numpy() * factors, error.sum(2).flatten()]
        return (theta @ pull / 2 - float((truth * log_p).sum())) / total, (slopes + pull) / total

    start = np.zeros(len(z) + z.shape[1] * z.shape[2])
    bounds = [(-7, 4)] * len(z) + [(None, None)] * (len(start) - len(z))
    with thread_limit(1):  # Torch's threads would wait for SciPy's, which spin between calls
        found = minimize(objective, start, jac=True, bounds=bounds, options={"maxiter": 25})
    return prior * np.exp(found.x[: len(z)])
