"""Optimizers by name or class, fused where Torch can."""

import inspect
from typing import Any

import torch
from torch import nn

from skimbal._params import lookup, unpack

_add_group = inspect.unwrap(torch.optim.Optimizer.add_param_group)


class Adam(torch.optim.Adam):
    """Torch's Adam, without a guard that imports Torch's compiler, which takes over a second."""

    add_param_group = _add_group


class AdamW(torch.optim.AdamW):
    """Torch's AdamW, likewise."""

    add_param_group = _add_group


_NAMES = {"adam": Adam, "adamw": AdamW, "sgd": torch.optim.SGD}
_OPTIONS: dict[str, dict[str, Any]] = {"adamw": {"betas": (0.9, 0.95)}, "sgd": {"momentum": 0.9}}
_MOMENTS = ("exp_avg", "exp_avg_sq")


def build_optimizer(
    optimizer: Any, network: nn.Module, lr: float, weight_decay: float
) -> torch.optim.Optimizer:
    """Build an optimizer in which only weight matrices and filters decay."""
    factory, options = unpack(optimizer)
    if isinstance(factory, str):
        options = {**_OPTIONS.get(factory, {}), **options}
        factory = lookup("optimizer", factory, _NAMES)
    accepted = inspect.signature(factory).parameters
    if "fused" in accepted and next(network.parameters()).device.type != "meta":
        options.setdefault("fused", not options.get("foreach"))
    weight_decay = options.pop("weight_decay", weight_decay)

    groups: dict[float, list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        decays = parameter.ndim > 1 and name.endswith("weight")
        groups.setdefault(weight_decay if decays else 0.0, []).append(parameter)
    built = factory(
        [{"params": members, "weight_decay": decay} for decay, members in groups.items()],
        **{"lr": lr, **options},
    )
    for group in built.param_groups:
        group["initial_lr"] = group["lr"]
    return built


class Stepper:
    """Steps an optimizer. For Adam it calls Torch's fused kernel directly.

    The optimizer's own ``step`` sorts its tensors anew each time, which takes longer than the
    arithmetic of a small network.
    """

    def __init__(self, optimizer: Any) -> None:
        self.optimizer = optimizer
        self.parameters = [p for group in optimizer.param_groups for p in group["params"]]
        adam = type(optimizer) in (Adam, AdamW, torch.optim.Adam, torch.optim.AdamW)
        self.direct = adam and all(g["fused"] and not g["amsgrad"] for g in optimizer.param_groups)
        self.idle: list[bool] | None = None

    def __call__(self) -> None:
        """Update the parameters, and clear their gradients."""
        if self.direct:
            idle = [parameter.grad is None for parameter in self.parameters]
            if idle != self.idle:
                self.idle = idle
                self._gather()
            self._step_directly()
        else:
            self.optimizer.step()
        for parameter in self.parameters:
            parameter.grad = None

    def _gather(self) -> None:
        """List the tensors of the parameters that have gradients, as the kernel takes them."""
        self.optimizer._opt_called = True  # or Torch's schedulers would warn that it never stepped
        state = self.optimizer.state
        active = [p for p in self.parameters if p.grad is not None]
        for p in active:
            if not state[p]:
                state[p]["step"] = p.new_zeros((), dtype=torch.float32)
                state[p].update({key: torch.zeros_like(p) for key in _MOMENTS})
        self.counts = torch.stack([state[p]["step"] for p in active])
        self.ones = torch.ones_like(self.counts)
        for parameter, count in zip(active, self.counts, strict=True):
            state[parameter]["step"] = count
        self.groups: list[Any] = []
        for group in self.optimizer.param_groups:
            if members := [p for p in group["params"] if p.grad is not None]:
                kept = ([state[p][key] for p in members] for key in (*_MOMENTS, "step"))
                self.groups.append((group, members, [p.detach() for p in members], *kept))

    def _step_directly(self) -> None:
        self.counts.add_(self.ones)
        for group, members, values, means, squares, counts in self.groups:
            kernel = torch._fused_adamw_ if group["decoupled_weight_decay"] else torch._fused_adam_
            kernel(
                values,
                [parameter.grad for parameter in members],
                means,
                squares,
                [],
                counts,
                lr=group["lr"],
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                weight_decay=group["weight_decay"],
                eps=group["eps"],
                amsgrad=False,
                maximize=group["maximize"],
            )
