"""A list of the kernels that some Torch code ran, which can be run again on the same memory.

That is what a CUDA graph does, for a CPU: running it skips modules, autograd, views and allocation.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_CONSTANTS = {"ones_like": 1, "new_ones": 1, "zeros": 0, "zeros_like": 0, "new_zeros": 0}


class Recording(TorchDispatchMode):
    """Records the code in its ``with`` block, which also runs as usual.

    It gives up when the tensors that it has to keep exceed ``most_bytes``.
    """

    def __init__(self, most_bytes: float) -> None:
        super().__init__()
        self.room = most_bytes
        self.calls: list[Callable[[], Any]] = []
        self.repeatable = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Torch's guard against its compiler takes over a second to import

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = op(*args, **kwargs)
        # Code that reads values, or brings in a tensor that Python filled, may differ next time.
        varies = _READS_VALUES.intersection(op.tags) or op is torch.ops.aten.lift_fresh.default
        if varies or self.room < 0:
            self.repeatable, self.calls = False, []
        elif self.repeatable and not op.is_view and torch.Tag.inplace_view not in op.tags:
            self._add(op, _aliases(args), {k: _aliases(v) for k, v in kwargs.items()}, result)
        return result

    def _add(self, op: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        outputs: list[Any] = [
            t.detach() if isinstance(t, Tensor) else None for t in _listed(result)
        ]
        inputs = {t.data_ptr() for t in (*args, *kwargs.values()) if isinstance(t, Tensor)}
        if all(output is None or output.data_ptr() in inputs for output in outputs):
            if op._schema.is_mutable:
                self.calls.append(partial(op._op, *args, **kwargs))
            return
        self.room -= sum(output.nbytes for output in outputs if output is not None)
        writer, names = _writing_form(op)
        if op.overloadpacket.__name__ in _CONSTANTS:
            self.calls.append(partial(outputs[0].fill_, _CONSTANTS[op.overloadpacket.__name__]))
        elif len(names) == len(outputs) and all(output is not None for output in outputs):
            places = dict(zip(names, outputs, strict=True))
            self.calls.append(partial(writer._op, *args, **kwargs, **places))
        else:
            self.calls.append(partial(_copy_result, partial(op._op, *args, **kwargs), outputs))

    def replay(self) -> None:
        """Run the kernels again. Each reads and writes the tensors that it did when recorded."""
        with torch.inference_mode():
            for call in self.calls:
                call()


@cache
def _writing_form(op: Any) -> tuple[Any, list[str]]:
    """Return the overload of an operator that takes ``out=``, and the names of those arguments."""

    def inputs(form: Any) -> list[tuple[str, str]]:
        return [(a.name, str(a.type)) for a in form._schema.arguments if not a.is_out]

    for name in op.overloadpacket.overloads():
        form = getattr(op.overloadpacket, name)
        outs = [a for a in form._schema.arguments if a.is_out]
        if outs and inputs(form) == inputs(op) and all(str(a.type) == "Tensor" for a in outs):
            return form, [a.name for a in outs]
    return None, []


def _listed(result: Any) -> Any:
    return result if isinstance(result, (list, tuple)) else [result]


def _aliases(value: Any) -> Any:
    """Replace tensors with aliases, which keep their shapes whatever happens to the originals."""
    if isinstance(value, (list, tuple)):
        return [_aliases(item) for item in value]
    return value.detach() if isinstance(value, Tensor) else value


def _copy_result(call: Callable[[], Any], outputs: list[Tensor | None]) -> None:
    for output, value in zip(outputs, _listed(call()), strict=True):
        if output is not None:
            output.copy_(value)
