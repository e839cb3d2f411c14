"""The approximate SVM solver: hinge loss on Nystroem features, trained by the engine."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from skimbal._device import multiplies_in_full
from skimbal._inputs import TensorSource, draw_rows
from skimbal._svm._kernels import Points
from skimbal._svm._pairs import Machines
from skimbal._svm._problem import Problem
from skimbal._training import Net, Objective, Rows, TrainConfig

_BATCH_SIZE = 512
_FEWEST_STEPS, _N_PASSES, _N_EPOCHS = 2000, 5, 10


class NystroemMachines(nn.Module):
    """Linear SVMs on Nystroem features, for batches of row numbers.

    The features are never formed: whitening the weights once a step gives the same decisions as
    whitening every row, at a fraction of the work.
    """

    def __init__(self, points: Points, landmarks: Points, basis: Tensor, n_pairs: int) -> None:
        super().__init__()
        self.points, self.basis = points, basis
        self.operand = landmarks.operand()
        self.centre = torch.zeros(len(landmarks), 1, dtype=basis.dtype, device=basis.device)
        self.direction = nn.Parameter(basis.new_zeros(basis.shape[1], n_pairs))
        self.offset = nn.Parameter(basis.new_zeros(n_pairs))

    def forward(self, rows: Tensor, encoded: bool) -> tuple[Tensor, Tensor]:
        kernel = self.points.take(rows[:, 0]).values(self.operand).sub_(self.centre)
        decisions = torch.addmm(self.offset, kernel.T, self.basis @ self.direction)
        return decisions, decisions


class HingeObjective(Objective):
    """Every pair's SVM objective, estimated from rows that are drawn by their penalties."""

    def __init__(self, problem: Problem, shares: NDArray, norms: Tensor) -> None:
        super().__init__()
        self.norms = norms
        i, j = np.triu_indices(len(problem.penalties), 1)
        signs = np.zeros((len(problem.penalties), len(i)))
        signs[i, np.arange(len(i))], signs[j, np.arange(len(i))] = 1, -1
        penalties = np.where(signs > 0, problem.penalties[i, j], problem.penalties[j, i])
        # A drawn row stands for this much penalty, so the objective is a mean over the batch.
        drawn = np.bincount(problem.codes, shares) / np.bincount(problem.codes, problem.weights)
        self.signs, self.factors = (
            torch.from_numpy(table).to(norms)
            for table in (signs, penalties * np.abs(signs) / drawn[:, None])
        )
        self.total = float(shares.sum())

    def forward(
        self, network: NystroemMachines, logits: Tensor, embedding: Tensor, target: Tensor
    ) -> tuple[Tensor, ...]:
        codes = target[:, 0]
        hinge = ((1 - self.signs[codes] * logits).relu() * self.factors[codes]).sum() / len(codes)
        return (hinge + (network.direction.square() * self.norms).sum() / (2 * self.total),)


def fit_with_sgd(problem: Problem, n_landmarks: int, device: torch.device, seed: int) -> Machines:
    """Fit every pair at once, in time and memory that are linear in the rows.

    The result's ``coef`` has a row for each pair, since every pair uses every landmark.
    """
    rng, n_rows = np.random.default_rng(seed), len(problem.codes)
    off_diagonal = ~np.eye(len(problem.penalties), dtype=bool)
    shares = problem.weights * (problem.penalties * off_diagonal).max(axis=1)[problem.codes]
    # Landmarks are drawn by penalty, so that rare classes get their part of them.
    chosen = np.sort(np.argsort(rng.exponential(size=n_rows) / shares)[:n_landmarks])
    exact = problem.points(chosen, torch.float64, device)
    sample = problem.points(
        np.unique(draw_rows(shares, 4 * n_landmarks, rng)), torch.float64, device
    )
    centre, basis, norms = _precondition(exact, sample, float(shares.sum()))

    dtype = (
        torch.float32
        if exact.largest_term() < 100 and multiplies_in_full(device)
        else torch.float64
    )
    points = problem.points(slice(None), dtype, device)
    network = NystroemMachines(points, points[chosen], basis.to(dtype), len(problem.pairs()))
    network.centre.copy_(centre)
    rows = Rows.of(None, TensorSource(torch.arange(n_rows)[:, None]), problem.codes[:, None])
    rows.weights = shares
    n_draws = max(_N_PASSES * n_rows, min(_FEWEST_STEPS * _BATCH_SIZE, 400 * n_rows))
    config = TrainConfig(
        max_epochs=_N_EPOCHS,
        epoch_size=n_draws // _N_EPOCHS,
        batch_size=min(_BATCH_SIZE, n_rows),
        lr=0.1,
        device=str(device),
        seed=seed,
    )
    objective = HingeObjective(problem, shares, norms.to(dtype))
    net = Net(network, objective, config=config, verbose="auto").fit_loop(rows)
    coef = (basis @ network.direction.detach().double()).T
    intercept = network.offset.detach() - (coef @ centre)[:, 0]
    all_rows = np.zeros((len(coef), n_rows))
    all_rows[:, chosen] = coef.numpy(force=True)
    n_steps = np.full(len(coef), sum(net.history[:, "train_batch_count"]))
    return Machines(all_rows, intercept.numpy(force=True), n_steps, single_precision=False)


def _precondition(landmarks: Points, sample: Points, total: float) -> tuple[Tensor, Tensor, Tensor]:
    """Choose coordinates in which every direction is about equally easy to learn.

    Returns the mean kernel values, the map from coordinates to landmarks' coefficients, and the
    squared norm in the kernel's space of each coordinate.
    """
    operand = landmarks.operand()
    values, vectors = torch.linalg.eigh(landmarks.values(operand))
    kept = values > values[-1].abs() * 1e-6
    whiten = vectors[:, kept] / values[kept].sqrt()
    kernel = sample.values(operand)
    centre = kernel.mean(1, keepdim=True)
    features = whiten.T @ (kernel - centre)
    variances, rotation = torch.linalg.eigh(features @ features.T / len(sample))
    norms = 1 / (variances.clamp_min(0) + 30 / total)
    return centre, whiten @ rotation * norms.sqrt(), norms[:, None]
