"""Any Torch loss of ``(logits, target)``, made to follow the curriculum's weights and priors."""

import copy
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from skimbal._device import seeded
from skimbal._inputs import Band
from skimbal.losses import CrossEntropy
from skimbal.losses._torch import is_torch_loss

#: From logits of shape (rows, classes) and class numbers to the two arguments of a loss.
Form = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]

# A loss's prior is measured on this many rows, with at most so many logits in all.
_N_ROWS, _MOST_LOGITS = 2048, 2**22


def _one_hot(logits: Tensor, target: Tensor) -> Tensor:
    classes = torch.arange(logits.shape[-1], device=logits.device)
    return (target[..., None] == classes).to(logits.dtype)


def _as_they_are(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    return logits, target


def _log_odds(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Return one yes-or-no question for two classes, and otherwise one for each class."""
    if logits.shape[-1] == 2:
        return logits[..., 1:] - logits[..., :1], target[..., None].to(logits.dtype)
    return logits, _one_hot(logits, target)


def _signs(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    odds, truth = _log_odds(logits, target)
    return odds, 2 * truth - 1


def _probabilities(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    if logits.shape[-1] == 2:
        odds, truth = _log_odds(logits, target)
        return odds.sigmoid(), truth
    return logits.softmax(-1), _one_hot(logits, target)


def _lists_of_classes(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    return logits, F.pad(target[:, None], (0, logits.shape[1] - 1), value=-1)


# What Torch's losses expect, where that is not logits and class numbers.
_FORMS: dict[type | tuple[type, ...], Form] = {
    nn.NLLLoss: lambda logits, target: (logits.log_softmax(-1), target),
    nn.KLDivLoss: lambda logits, target: (logits.log_softmax(-1), _one_hot(logits, target)),
    (nn.BCEWithLogitsLoss, nn.MultiLabelSoftMarginLoss): _log_odds,
    nn.SoftMarginLoss: _signs,
    nn.MultiLabelMarginLoss: _lists_of_classes,
    (nn.BCELoss, nn.MSELoss, nn.L1Loss, nn.SmoothL1Loss, nn.HuberLoss): _probabilities,
}
_NOT_FOR_CLASSES = (nn.HingeEmbeddingLoss, nn.PoissonNLLLoss)


class TorchLoss(CrossEntropy):
    """Calls a module on the labelled rows of each network and attribute, and adds the results."""

    def __init__(self, module: nn.Module, sizes: list[int]) -> None:
        self.module, self.sizes = module, sizes
        forms = (form for kinds, form in _FORMS.items() if isinstance(module, kinds))
        self.form = next(forms, _as_they_are)
        for attribute, size in enumerate(sizes):
            self._check(self._for_attribute(copy.deepcopy(module).cpu(), attribute), size)

    def _check(self, module: nn.Module, n_classes: int) -> None:
        """Raise unless the loss can be computed, and has a floor."""
        target = torch.arange(5 + (n_classes == 5)) % n_classes
        logits = torch.zeros(len(target), n_classes)
        problem = (
            f"loss={module!r} does not suit logits of shape (n, {n_classes}) and class numbers"
        )
        if isinstance(module, _NOT_FOR_CLASSES):
            raise ValueError(f"{problem}: it is no loss for classification.")
        try:
            even, raised = (self._mean(module, logits + lift, target) for lift in (0, 100))
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            raise ValueError(f"{problem}: {error}") from error
        if raised < even.clamp_max(0) - 10:
            raise ValueError(
                f"{problem}: it falls without end as all logits grow. If it expects "
                "log-probabilities, let it begin with log_softmax."
            )

    def _for_attribute(self, module: nn.Module, attribute: int) -> nn.Module:
        """Give a yes-or-no loss with a weight for each of several attributes that of one."""
        if self.form is not _log_odds or set(self.sizes) != {2} or len(self.sizes) == 1:
            return module
        own = copy.copy(module)
        for name in ("weight", "pos_weight"):
            weight = getattr(module, name, None)
            if weight is not None and weight.numel() == len(self.sizes):
                vars(own)[name] = weight.flatten()[attribute, None]
        return own

    def total(self, logits: Tensor, target: Tensor, weight: Tensor | None, band: Band) -> Tensor:
        """Return the loss of logits of shape (batch, members * attributes, classes)."""
        total = 0 * logits[..., 0].sum()  # which has a gradient even if no row has a label
        attributes = self._attributes(band)
        counted = target >= 0 if weight is None else weight > 0
        for column, (own, rows) in enumerate(zip(logits.unbind(1), counted.T, strict=True)):
            if not len(rows := rows.nonzero()[:, 0]):
                continue
            attribute = attributes[column % len(attributes)]
            module = self._for_attribute(self.module, attribute)
            batch = own[rows, : self.sizes[attribute]], target[rows, column]
            if weight is None:
                total = total + self._mean(module, *batch) * (len(rows) / len(target))
            else:
                weights = weight[rows, column]
                total = total + self._weighted(module, *batch, weights) * weights.sum() / len(
                    target
                )
        return total

    def _attributes(self, band: Band) -> list[int]:
        return np.arange(len(self.sizes))[band.attributes].tolist()

    def _mean(self, module: nn.Module, logits: Tensor, target: Tensor) -> Tensor:
        return module(*self.form(logits, target)).mean()

    def _weighted(
        self, module: nn.Module, logits: Tensor, target: Tensor, weights: Tensor
    ) -> Tensor:
        """Return the loss of a batch in which each row counts as often as its weight says."""
        if is_torch_loss(module) and module.reduction == "mean":
            by_row = copy.copy(module)
            vars(by_row)["reduction"] = "none"
            losses = by_row(*self.form(logits, target)).view(len(target), -1).mean(1)
            sizes = weights
            if isinstance(module, (nn.CrossEntropyLoss, nn.NLLLoss)) and module.weight is not None:
                sizes = weights * module.weight[target]  # their mean is by the classes' weights
            return (losses * weights).sum() / sizes.sum().clamp_min(1e-12)
        # Any other loss may depend on the batch as a whole, so it gets copies of the rows.
        copies = torch.repeat_interleave((weights + torch.rand_like(weights)).long())
        return self._mean(module, logits[copies], target[copies])

    def measure_prior(self, counts: Tensor, band: Band) -> Tensor:
        """Return the class frequencies that logits trained by this loss assume.

        They are the softmax of the best logits for a row about which nothing is known. That follows
        class weights, smoothing, margins and learned offsets, with no formula for each.
        """
        prior, module = torch.zeros_like(counts), copy.deepcopy(self.module).eval()
        with seeded(0, counts.device):
            for place, attribute in enumerate(self._attributes(band)):
                size, own = self.sizes[attribute], self._for_attribute(module, attribute)
                prior[place, :size] = self._prior(own, counts[place, :size])
        return prior

    def _prior(self, module: nn.Module, counts: Tensor) -> Tensor:
        if len(counts) ** 2 > _MOST_LOGITS or not counts.any():
            weight = getattr(module, "weight", None) if is_torch_loss(module) else None
            return counts if weight is None else counts * weight
        n_rows = (counts / counts.sum() * _N_ROWS).ceil()
        target, shares = torch.repeat_interleave(n_rows.long()), (n_rows / n_rows.sum()).float()
        # Rare classes take longer steps, since the loss is flatter in their logits.
        start, reach = shares.clamp_min(1e-9).log(), torch.where(shares > 0, shares.rsqrt(), 0)
        steps = torch.zeros_like(start, requires_grad=True)
        optimizer = torch.optim.LBFGS([steps], max_iter=40, line_search_fn="strong_wolfe")

        def logits() -> Tensor:
            return start + (reach * steps).clamp(-20, 20)

        def loss() -> Tensor:
            value = self._mean(module, logits().repeat(len(target), 1), target)
            (steps.grad,) = torch.autograd.grad(value, steps)
            return value.detach()

        optimizer.step(loss)
        found = logits().detach().double().softmax(0)
        found *= counts / shares.clamp_min(1e-9)  # which undoes the rounding to whole rows
        return torch.where(found.isfinite().all(), found, counts)
