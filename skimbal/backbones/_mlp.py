"""Several independent MLPs, packed into batched matrix products."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class PackedLinear(nn.Module):
    """``n_members`` linear layers, from (members, batch, in) to (members, batch, out).

    A single member has no axis for members, which saves a small step a tenth of its time. The
    layer computes in float64 when its input is float64.
    """

    def __init__(self, n_members: int, n_in: int, n_out: int) -> None:
        super().__init__()
        bound = 1 / math.sqrt(max(n_in, 1))
        members = (n_members,) if n_members > 1 else ()
        self.weight = nn.Parameter(torch.empty(*members, n_in, n_out).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(*members, 1, n_out).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        weight: Tensor = self.weight
        bias: Tensor = self.bias
        if x.dtype == torch.float64:
            weight, bias = weight.double(), bias.double()
        return torch.addmm(bias, x, weight) if weight.ndim == 2 else torch.baddbmm(bias, x, weight)


class PackedMLP(nn.Module):
    """MLPs that share their input, from (batch, n_in) to (members, batch, features).

    A single one gives (batch, features).

    Parameters
    ----------
    n_in : int
        The width of a row.
    n_members : int, default=1
        How many independent MLPs there are.
    continuous : sequence of int, default=()
        The columns that also get learned periodic features, which let a small network find
        thresholds and narrow ranges in one column, as trees do.
    hidden : sequence of int, default=(128, 128)
        The layers' widths.
    n_frequencies : int, default=4
        Periodic features for each continuous column.
    max_frequency : float, default=3.5
        Their frequencies start spread from 0.5 to about this.
    dropout : float, default=0.0
        The share of hidden units that training drops.
    """

    continuous: Tensor

    def __init__(
        self,
        n_in: int,
        n_members: int = 1,
        continuous: Sequence[int] = (),
        hidden: Sequence[int] = (128, 128),
        n_frequencies: int = 4,
        max_frequency: float = 3.5,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.n_members = n_members
        self.dropout = dropout
        self.register_buffer("continuous", torch.tensor(continuous, dtype=torch.int64))
        shape = (n_members, 1, n_frequencies, len(continuous))
        ladder = torch.logspace(math.log10(0.5), math.log10(max_frequency), n_frequencies)
        self.frequency = nn.Parameter(ladder[:, None] * (0.4 * torch.randn(shape)).exp())
        self.phase = nn.Parameter(torch.rand(shape) * 2 * math.pi)
        widths = [n_in + n_frequencies * len(continuous), *hidden]
        self.layers = nn.ModuleList(
            PackedLinear(n_members, *widths[i : i + 2]) for i in range(len(hidden))
        )

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(1)
        x = rows.expand(self.n_members, -1, -1)
        if self.phase.numel():
            columns = rows.index_select(1, self.continuous).float()[:, None]
            waves = torch.addcmul(self.phase, columns, self.frequency).sin().mul_(0.5)
            x = torch.cat([x, waves.flatten(2).to(x.dtype)], dim=2)
        x = x.squeeze(0)
        for layer in self.layers:
            x = layer(x).relu_()
            if self.dropout and self.training:  # the members share one mask, which is cheaper
                x = x * F.dropout(x.new_ones(x.shape[-2:]), self.dropout)
        return x
