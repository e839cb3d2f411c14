"""A pretend CUDA card: real values in the CPU's memory, under Torch's rules for devices.

A tensor is on the card when its storage has a mark. As on a real card,

- tensors of two devices do not mix, and NumPy cannot read the card;
- a copy to the CPU with ``non_blocking=True`` lands only when the host next waits for the card;
- a forked process cannot use the card;
- a CUDA graph repeats its kernels without Python, and its capture allows no transfer.

The rules hold in the thread that plugged the card in. It says nothing about speed, memory, TF32,
CUDA's own kernels and random numbers, streams or NCCL.
"""

import os
from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from skimbal import _device

CARD, CPU = torch.device("cuda", 0), torch.device("cpu")
# These need no rule: they compute nothing, or may take tensors of two devices.
_UNRULED = {
    *("__set__", "__reduce_ex__", "_has_compatible_shallow_copy_type", "_parse_to"),
    *("backward", "copy_", "device", "is_same_size", "untyped_storage"),
}
# These read only the shape of their second tensor.
_SHAPED_LIKE = {"expand_as", "reshape_as", "view_as"}
# These make the host wait until the card has done all its work.
_READS = {"__bool__", "__float__", "__index__", "__int__", "item", "tolist"}
# CUDA has no kernels of these for whole numbers.
_PRODUCTS = {"__matmul__", "addmm", "baddbmm", "bmm", "dot", "matmul", "mm", "mv"}


def tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, dict):
        return tensors_in(list(value.values()))
    if isinstance(value, (list, tuple)):
        return [tensor for part in value for tensor in tensors_in(part)]
    return []


def _is_on_card(tensor):
    return tensor.layout == torch.strided and hasattr(tensor.untyped_storage(), "is_on_card")


def _put_on_card(value):
    for tensor in tensors_in(value):
        tensor.untyped_storage().is_on_card = True
    return value


def _names_card(device):
    return isinstance(device, int) or torch.device(device).type == "cuda"


def _refuse_two_devices(name):
    raise RuntimeError(f"Expected all tensors to be on the same device, but {name} got two.")


def _refuse_in_capture():
    raise RuntimeError("CUDA error: operation not permitted when stream is capturing")


class PretendGraph(TorchDispatchMode):
    """Notes each kernel with its very arguments, and can run them all again."""

    def __init__(self):
        super().__init__()
        self.kernels, self.earlier_values = [], {}

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if kernel.namespace == "profiler":
            return kernel(*args, **kwargs)
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(kernel.tags):
            _refuse_in_capture()
        for storage in (tensor.untyped_storage() for tensor in tensors_in((args, kwargs))):
            if storage not in self.earlier_values:
                self.earlier_values[storage] = storage.clone()
        result = kernel(*args, **kwargs)
        if not kernel.is_view:
            self.kernels.append((kernel, args, kwargs, tensors_in(result)))
        return result

    @contextmanager
    def capture(self):
        """A capture runs nothing, so whatever the kernels changed is put back."""
        with torch.random.fork_rng(devices=[]), self:
            yield
        for storage, values in self.earlier_values.items():
            storage.copy_(values)

    def replay(self):
        with torch.no_grad(), torch._C.DisableTorchFunction():
            for kernel, args, kwargs, outputs in self.kernels:
                results = tensors_in(kernel(*args, **kwargs))
                for output, result in zip(outputs, results, strict=True):
                    output.untyped_storage().copy_(result.untyped_storage())

    def reset(self):
        self.kernels = None


class PretendCard(TorchFunctionMode):
    """Sees every call to Torch while it is plugged in, and applies a card's rules."""

    is_real = False

    def __init__(self):
        super().__init__()
        self._process, self._patches = os.getpid(), ExitStack()
        self._copies_under_way, self._is_capturing = [], False

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name in _UNRULED:
            return function(*args, **kwargs)
        if name == "__get__":
            return self._attribute(function, *args)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._move(*args[:1], **self._destination(name, *args, **kwargs))
        if name == "pin_memory":
            return self._pin(*args)
        if kwargs.get("device") is not None:
            return self._create(function, args, kwargs)
        tensors = tensors_in((args[:1] if name in _SHAPED_LIKE else args, kwargs))
        if name == "__deepcopy__":
            tensors = tensors[:1]
        if not any(map(_is_on_card, tensors)):
            return function(*args, **kwargs)
        self._check_process()
        if name in ("numpy", "__array__"):
            return self._to_numpy(args[0], kwargs.get("force"))
        if name in ("__getitem__", "__setitem__"):
            return self._index(function, *args)
        if name in _READS:
            self.synchronize()
        self._check_operands(name, tensors, kwargs)
        return _put_on_card(function(*args, **kwargs))

    def _check_process(self):
        if os.getpid() != self._process:
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")

    def _check_operands(self, name, tensors, kwargs):
        """A scalar on the CPU may join tensors on the card, unless it is written to."""
        in_place = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
        if any(t.ndim and not _is_on_card(t) for t in tensors):
            _refuse_two_devices(name)
        if in_place and not _is_on_card(tensors[0]):
            _refuse_two_devices(name)
        if kwargs.get("generator") is not None:
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'.")
        if name == "to_mkldnn" or (name in _PRODUCTS and not tensors[0].is_floating_point()):
            raise NotImplementedError(f"{name} is not implemented on CUDA for {tensors[0].dtype}.")

    def _attribute(self, getter, tensor):
        value = getter(tensor)
        if not _is_on_card(tensor):
            return value
        on_card = {"device": CARD, "is_cuda": True, "is_cpu": False}
        return on_card.get(getter.__self__.__name__, _put_on_card(value))

    def _destination(self, name, tensor, *args, **options):
        """Read the many signatures of ``to`` and its relatives."""
        to_card = {"cpu": False, "cuda": True}.get(name, _is_on_card(tensor))
        for value in [options.pop("device", None), *args]:
            if isinstance(value, Tensor):
                to_card, options["dtype"] = _is_on_card(value), value.dtype
            elif isinstance(value, torch.dtype):
                options["dtype"] = value
            elif isinstance(value, bool):
                options["non_blocking"] = value
            elif value is not None:
                to_card = _names_card(value)
        return {"to_card": to_card, **options}

    def _move(self, tensor, to_card, non_blocking=False, copy=False, **options):
        from_card = _is_on_card(tensor)
        if self._is_capturing and to_card != from_card:
            _refuse_in_capture()
        moved = tensor.to(CPU, copy=copy or to_card != from_card, **options)
        if to_card or from_card:
            self._check_process()
        if to_card:
            return _put_on_card(moved)
        if from_card and non_blocking:
            buffer = torch.zeros_like(moved)
            self._copies_under_way.append((buffer, moved))
            return buffer
        if from_card:
            self.synchronize()
        return moved

    def synchronize(self, device=None):
        """Let the copies to the CPU land."""
        if self._is_capturing:
            _refuse_in_capture()
        while self._copies_under_way:
            buffer, values = self._copies_under_way.pop()
            buffer.copy_(values)

    @contextmanager
    def _capture(self, graph, **options):
        with mock.patch.object(self, "_is_capturing", True), graph.capture():
            yield

    def _pin(self, tensor):
        if _is_on_card(tensor):
            raise RuntimeError("Only dense CPU tensors can be pinned.")
        self._check_process()
        return tensor.clone()

    def _create(self, function, args, kwargs):
        if not _names_card(kwargs["device"]):
            created = function(*args, **kwargs)
            return created.clone() if _is_on_card(created) else created
        self._check_process()
        self._check_operands("a new tensor", [], kwargs)
        if self._is_capturing and function is torch.tensor:
            _refuse_in_capture()
        created = function(*args, **kwargs | {"device": CPU})
        may_share_memory = function in (torch.as_tensor, torch.asarray)
        return _put_on_card(created.clone() if may_share_memory else created)

    def _to_numpy(self, tensor, force):
        if not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy.")
        return self._move(tensor.detach(), to_card=False).numpy()

    def _index(self, function, tensor, index, *values):
        """Indices may be on the CPU. A plain slice is assigned by a copy, from any device."""
        parts = index if isinstance(index, tuple) else (index,)
        arrays = [part for part in parts if isinstance(part, list) or getattr(part, "ndim", 0)]
        on_card = _is_on_card(tensor)
        if not on_card and any(map(_is_on_card, tensors_in(arrays))):
            raise RuntimeError("indices should be either on cpu or on the indexed tensor's device.")
        if arrays and any(t.ndim and _is_on_card(t) != on_card for t in tensors_in(values)):
            _refuse_two_devices("index_put")
        if self._is_capturing and not all(isinstance(a, Tensor) and _is_on_card(a) for a in arrays):
            _refuse_in_capture()
        result = function(tensor, index, *values)
        return _put_on_card(result) if on_card else result

    def plug_in(self):
        """Make Torch report one card, with 16 GB free and no fast bfloat16."""
        begin_autocast, is_autocast_enabled = torch.autocast.__init__, torch.is_autocast_enabled
        generator, export = torch.Generator(), torch.onnx.export
        group = torch.optim.Optimizer._group_tensors_by_device_and_dtype

        def export_without_rules(module, examples, **options):
            assert not any(t.is_cuda for t in [*module.parameters(), *module.buffers(), *examples])
            with self.unplugged():  # the tracer has pretend tensors of its own
                return export(module, examples, **options)

        def group_by_device(lists, **options):
            device = lists[0][0].device  # Torch's own grouping sees where the values really are
            return {(device, key[1]): own for key, own in group(lists, **options).items()}

        replacements = {
            "torch.cuda.is_available": lambda: True,
            "torch.cuda.device_count": lambda: 1,
            "torch.cuda.current_device": lambda: 0,
            "torch.cuda.get_device_capability": lambda device=None: (7, 0),
            "torch.cuda.mem_get_info": lambda device=None: (2**34, 2**34),
            "torch.cuda.synchronize": self.synchronize,
            "torch.cuda.is_current_stream_capturing": lambda: False,
            "torch.cuda.CUDAGraph": PretendGraph,
            "torch.cuda.graph": self._capture,
            "torch.cuda.device": nullcontext,
            "torch.cuda.stream": nullcontext,
            "torch.cuda.Stream": mock.Mock(),
            "torch.cuda.current_stream": mock.Mock(),
            "torch.cuda.default_generators": (generator,),
            "torch.cuda.get_rng_state": lambda device: generator.get_state(),
            "torch.cuda.set_rng_state": lambda state, device: generator.set_state(state),
            "torch.accelerator.current_accelerator": lambda check_available=False: None,
            "torch.autocast.__init__": lambda own, _, *a, **k: begin_autocast(own, "cpu", *a, **k),
            "torch.is_autocast_enabled": lambda kind="cpu": is_autocast_enabled("cpu"),
            "torch.optim.Optimizer._group_tensors_by_device_and_dtype": group_by_device,
            "torch.onnx.export": export_without_rules,
        }
        for target, replacement in replacements.items():
            self._patches.enter_context(mock.patch(target, replacement))
        self._patches.enter_context(self)
        _forget_hardware()

    def unplug(self):
        """Leave Torch as it was."""
        self._patches.close()
        _forget_hardware()

    @contextmanager
    def unplugged(self):
        self.unplug()
        try:
            yield
        finally:
            self.plug_in()


def _forget_hardware():
    _device._cuda_works.cache_clear()
    _device.has_fast_bfloat16.cache_clear()
