"""Copies of a network's weights that training keeps: a moving average, and the best so far."""

import math
from typing import Any

import torch
from torch import Tensor, nn


class MovingAverage:
    """An exponential average of the parameters, which stands in for them between epochs."""

    def __init__(self, network: nn.Module, decay: float) -> None:
        self.decay = decay
        self.live = [parameter.detach() for parameter in network.parameters()] if decay else []
        self.other = [parameter.clone() for parameter in self.live]
        self.n_steps = 0

    def update(self) -> None:
        if self.live:
            # At first the average is short, so that the random start is soon forgotten.
            torch._foreach_lerp_(self.other, self.live, max(1 - self.decay, 4 / (self.n_steps + 4)))
            self.n_steps += 1

    def swap(self) -> None:
        """Exchange the network's parameters with the ones kept here."""
        for live, other in zip(self.live, self.other, strict=True):
            held = live.clone()
            live.copy_(other)
            other.copy_(held)

    def state_dict(self) -> dict[str, Any]:
        return {"other": self.other, "n_steps": self.n_steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.n_steps = state["n_steps"]
        for mine, saved in zip(self.other, state["other"], strict=True):
            mine.copy_(saved)


class BestEpoch:
    """The weights of the epoch with the lowest validation loss, and how long ago it fell."""

    def __init__(self) -> None:
        self.loss = self.milestone = math.inf
        self.waited = 0
        self.weights: dict[str, Tensor] | None = None

    def update(self, network: nn.Module, loss: float) -> None:
        self.waited += 1
        if loss < self.milestone - min(1e-3, 0.03 * loss):  # a smaller fall renews no patience
            self.milestone, self.waited = loss, 0
        if loss <= self.loss:
            self.loss = loss
            self.weights = {name: value.clone() for name, value in network.state_dict().items()}

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
