"""Data-parallel training under ``torchrun``.

Every process draws the same batch and runs the network on its share. The outputs are gathered
before the loss, so class counts and triplets are those of the whole batch, as in one process.
"""

import atexit
import os
import time
import warnings
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

# Seconds for which a fit waits for the other processes.
_PATIENCE = 10
_FITS = count()


@dataclass(frozen=True)
class ProcessGroup:
    """This process's place among those that share a fit."""

    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls, device: torch.device) -> "ProcessGroup":
        """Join the processes that ``torchrun`` started, if it did."""
        if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ.get("WORLD_SIZE", "1") == "1":
            return cls()
        if not _everyone_arrives():
            warnings.warn(
                f"Other processes did not join this fit within {_PATIENCE} s, so it runs alone.",
                stacklevel=2,
            )
            return cls()
        if device.type == "cuda":
            torch.cuda.set_device(device)
        if not dist.is_initialized():
            dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
            atexit.register(dist.destroy_process_group)
        return cls(dist.get_rank(), dist.get_world_size())

    def all_gather(self, value: Any) -> list[Any]:
        """Return each process's value, in the order of their ranks."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def forward(self, network: nn.Module, x: Tensor, encoded: bool) -> tuple[Tensor, ...]:
        """Return the network's outputs for the whole batch, with gradients for our share."""
        if self.size == 1 or len(x) < 2 * self.size:
            return network(x, encoded)
        shares = x.tensor_split(self.size)
        before = sum(map(len, shares[: self.rank]))
        outputs = []
        for own in network(shares[self.rank], encoded):
            others = own.new_zeros(len(x), *own.shape[1:])
            others[before : before + len(own)] = own.detach()
            dist.all_reduce(others)
            # Gradients are averaged later, but those of the shares must be added.
            own = own.detach() + (own - own.detach()) * self.size
            outputs.append(torch.cat([others[:before], own, others[before + len(own) :]]))
        return tuple(outputs)

    def average(self, tensors: list[Tensor]) -> None:
        """Replace each tensor with its mean over the processes."""
        if self.size == 1 or not tensors:
            return
        flat = torch.cat([tensor.flatten() for tensor in tensors]) / self.size
        dist.all_reduce(flat)
        for tensor, mean in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(mean.view(tensor.shape))


@cache
def _store() -> dist.Store:
    """Connect to the store that torchrun's agent keeps."""
    store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    return dist.PrefixStore(f"skimbal/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}", store)


def _everyone_arrives() -> bool:
    """Wait for all processes to start a fit. The first verdict binds all, however late they are."""
    store, fit, size = _store(), str(next(_FITS)), int(os.environ["WORLD_SIZE"])
    deadline, n_arrived = time.monotonic() + _PATIENCE, store.add(fit, 1)
    while n_arrived < size and time.monotonic() < deadline:
        time.sleep(0.02)
        n_arrived = store.add(fit, 0)
    return store.compare_set(f"{fit}/shared", "", str(n_arrived >= size)) == b"True"
