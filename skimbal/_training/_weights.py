"""What a run of training keeps beside the net: a moving average, and the best epoch so far."""

import math
from dataclasses import dataclass

from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn


@dataclass
class TrainingState:
    """How far a run has come. A checkpoint holds all of it."""

    #: An exponential average of the parameters, which stands in for them between epochs.
    average: list[Tensor]
    epoch: int = 0
    n_steps: int = 0
    stopped: bool = False
    best_epoch: int = 0
    best_loss: float = math.inf
    best_weights: dict[str, Tensor] | None = None
    #: The validation loss when it last fell markedly, and the epochs since.
    milestone: float = math.inf
    waited: int = 0

    def update_average(self, parameters: list[nn.Parameter], decay: float) -> None:
        """Take a step's parameters in. At first the average is short, to forget the start."""
        if self.average:
            update = get_ema_multi_avg_fn(min(decay, self.n_steps / (self.n_steps + 4)))
            update(self.average, parameters, None)
        self.n_steps += 1

    def swap_average(self, parameters: list[nn.Parameter]) -> None:
        """Exchange the network's parameters with the ones kept here."""
        for parameter, other in zip(parameters, self.average, strict=False):
            held = parameter.detach().clone()
            parameter.detach().copy_(other)
            other.copy_(held)

    def judge(self, network: nn.Module, loss: float, patience: int) -> None:
        """Keep the weights if their validation loss is the lowest; stop if it no longer falls."""
        self.waited += 1
        if loss < self.milestone - min(1e-3, 0.03 * loss):  # a smaller fall renews no patience
            self.milestone, self.waited = loss, 0
        self.keep(network, loss)
        self.stopped = self.waited >= patience

    def keep(self, network: nn.Module, loss: float) -> None:
        """Remember the weights, if no others had a lower validation loss."""
        if loss <= self.best_loss:
            self.best_loss, self.best_epoch = loss, self.epoch
            self.best_weights = {name: w.clone() for name, w in network.state_dict().items()}
