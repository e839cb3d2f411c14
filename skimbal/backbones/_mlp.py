"""Several independent MLPs, packed into batched matrix products."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import FunctionCtx

# With fewer outputs than this, products are several times faster if the inputs' axis is innermost.
_NARROW = 16


class PackedLinear(nn.Module):
    """``n_members`` linear layers, from (members, batch, in) to (members, batch, out).

    A single member has no axis for members, which saves a small step a tenth of its time. The
    layer computes in float64 when its input is float64.
    """

    def __init__(self, n_members: int, n_in: int, n_out: int) -> None:
        super().__init__()
        bound = 1 / math.sqrt(max(n_in, 1))
        members = (n_members,) if n_members > 1 else ()
        weight = torch.empty(*members, n_in, n_out).uniform_(-bound, bound)
        self.weight = nn.Parameter(weight.mT.contiguous().mT if n_out < _NARROW else weight)
        self.bias = nn.Parameter(torch.empty(*members, 1, n_out).uniform_(-bound, bound))

    def forward(
        self, x: Tensor, waves: Tensor | None = None, gates: Tensor | None = None
    ) -> Tensor:
        """Return the layer's output. Half of ``waves`` counts as further columns of ``x``."""
        weight: Tensor = self.weight if gates is None else self.weight * gates
        bias: Tensor = self.bias
        if x.dtype == torch.float64:
            weight, bias = weight.double(), bias.double()
        affine = torch.addmm if weight.ndim == 2 else torch.baddbmm
        if waves is not None:  # two products cost less than joining the columns
            weight, rest = weight.split([x.shape[-1], waves.shape[-1]], dim=-2)
            return affine(affine(bias, x, weight), waves.to(x.dtype), rest, alpha=0.5)
        if weight.ndim == 3 and weight.shape[2] < _NARROW and x.requires_grad:
            return _NarrowAffine.apply(bias, x, weight.to(x.dtype))
        return affine(bias, x, weight)


class _NarrowAffine(torch.autograd.Function):
    """``baddbmm``, whose own backward pass ignores the layout of the weights."""

    @staticmethod
    def forward(ctx: FunctionCtx, bias: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return torch.baddbmm(bias, x, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        x, weight = ctx.saved_tensors
        gradient = gradient.to(x.dtype).contiguous()
        return gradient.sum(1, keepdim=True), gradient.bmm(weight.mT), gradient.mT.bmm(x).mT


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
    gated : bool, default=False
        Whether each member has a fixed factor on each column, which :meth:`set_gates` gives it.
    """

    continuous: Tensor
    gates: Tensor | None

    def __init__(
        self,
        n_in: int,
        n_members: int = 1,
        continuous: Sequence[int] = (),
        hidden: Sequence[int] = (128, 128),
        n_frequencies: int = 4,
        max_frequency: float = 3.5,
        dropout: float = 0.0,
        gated: bool = False,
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
        gates = torch.ones(n_members, widths[0], 1).squeeze(0)
        self.register_buffer("gates", gates if gated else None)

    def set_gates(self, factors: Tensor) -> None:
        """Scale the columns, and their periodic features, by factors of shape (members, n_in)."""
        assert self.gates is not None
        factors = factors.to(self.gates)
        periodic = factors[:, self.continuous].repeat(1, self.phase.shape[2])
        self.gates[..., 0] = torch.cat([factors, periodic], dim=1)

    def forward(self, x: Tensor) -> Tensor:
        rows, waves = x.flatten(1), None
        x = rows.expand(self.n_members, -1, -1) if self.n_members > 1 else rows
        if self.phase.numel():
            columns = rows.index_select(1, self.continuous).float()[:, None]
            waves = torch.addcmul(self.phase, columns, self.frequency).sin().flatten(2)
            waves = waves if self.n_members > 1 else waves[0]
        if not self.layers:
            return x if waves is None else torch.cat([x, waves * 0.5], dim=-1)
        for i, layer in enumerate(self.layers):
            x = (layer(x) if i else layer(x, waves, self.gates)).relu_()
            if self.dropout and self.training:  # the members share one mask, which is cheaper
                x = x * F.dropout(x.new_ones(x.shape[-2:]), self.dropout)
        return x
