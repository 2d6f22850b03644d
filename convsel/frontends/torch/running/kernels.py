"""`Kernel`: one problem, ready to run on PyTorch's tensors. It keeps no weights."""

import math
from collections.abc import Hashable
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch

from convsel.frontends.acl.cache import cached_layer
from convsel.frontends.acl.convolution_layer import configure
from convsel.frontends.torch.running.settings import Settings, Shape, check_allocated, strides_of
from convsel.frontends.torch.running.sites import maker_of, perform
from convsel.frontends.torch.running.workers import with_workers_asleep
from convsel.plan.plan import Role
from convsel.plan.sizes import round_up
from convsel.problem.enums import Gradient
from convsel.problem.infos import ActivationLayerInfo
from convsel.problem.problem import ConvProblem
from convsel.runtime.device import Device
from convsel.runtime.executors.addressed import ALIGNMENT, AddressedPlan
from convsel.runtime.opencl.device import OpenCLDevice
from convsel.runtime.reports import kernel_fault
from convsel.selection.job import Job
from convsel.selection.result import Selection

_LAYERS_KEPT = 256
"""Each has a copy of some weights. A step of training needs three for each shape."""
_TENSOR_ALIGNMENT = 64


class Task(NamedTuple):
    """What decides a kernel. The shapes are those of the forward input and weights."""

    x: Shape
    w: Shape
    dtype: Any
    place: Any
    settings: Settings
    fast: bool
    frozen: bool = False
    gradient: Gradient | None = None
    activation: ActivationLayerInfo | None = None
    residual: bool = False


class Kernel:
    """`src` and `other` are the input and weights, or what stands for them in a gradient."""

    selection: Selection | None = None
    refusal = ""
    """Why there is no selection."""

    def __init__(self, task: Task) -> None:
        self.task, last = task, task.settings.channels_last
        output = task.settings.output_shape(task.x, task.w)
        self.shape = {None: output, Gradient.INPUT: task.x, Gradient.WEIGHT: task.w}[task.gradient]
        self.forward_shape, self.result_bytes = output, math.prod(self.shape) * task.dtype.itemsize
        self.packing: Hashable = task
        """Kernels that agree in this can share what either `keep`s."""
        self.empty = maker_of(self.shape, strides_of(self.shape, last), task.dtype, task.place)
        self._order = (0, *range(2, len(task.x)), 1) if last else tuple(range(len(task.x)))
        formats = {4: torch.channels_last, 5: torch.channels_last_3d}
        self._format = formats.get(len(task.x)) if last else torch.contiguous_format

    @cached_property
    def seconds(self) -> float:
        """How long a run is expected to take, or 0 if that is not known."""
        return (self.selection.candidates[0].seconds or 0) if self.selection else 0

    def keep(self, weight: Any) -> Any:
        """Weights as `run` can use them again and again."""
        return None

    def run(self, src: Any, other: Any, bias: Any, residual: Any = None, kept: Any = None) -> Any:
        """A new tensor with the result."""
        raise NotImplementedError

    def dense(self, tensor: Any) -> Any:
        """A tensor as kernels read it."""
        check_allocated(tensor)
        if self._format is None:
            tensor = tensor.mT.contiguous().mT
        else:
            tensor = tensor.contiguous(memory_format=self._format)
        return tensor.clone() if tensor.data_ptr() % _TENSOR_ALIGNMENT else tensor


class InPlace(Kernel):
    """Runs on the tensors' own memory."""

    def __init__(self, task: Task, device: Device, selection: Selection, job: Job) -> None:
        super().__init__(task)
        self.device, self.selection, plan = device, selection, job.plan
        self.plan = AddressedPlan(device, plan, partial(kernel_fault, device.facts, job))
        self.prepared, self._prepared_bytes = _laid_out(plan.having(Role.PREPARED))
        self.scratch, self.scratch_bytes = _laid_out(plan.having(Role.SCRATCH))
        self._spare = plan.buffer("bias").size // task.dtype.itemsize - self.forward_shape[1]
        self._bias_end = self.scratch_bytes + round_up(plan.buffer("bias").size, ALIGNMENT)
        self._changing = self.scratch | {n: self._bias_end + at for n, at in self.prepared.items()}
        if list(self.prepared) == ["packed"] and not task.settings.output_padding:
            self.packing = job.packing, self._prepared_bytes, task.settings, task.fast

    def keep(self, weight: Any) -> tuple[object, dict[str, int]]:
        """Their memory, and its addresses."""
        weight = self.dense(weight.detach()).clone()
        block = weight.new_empty(self._prepared_bytes + ALIGNMENT, dtype=torch.uint8)
        start = round_up(block.data_ptr(), ALIGNMENT)
        own = {name: start + at for name, at in self.prepared.items()}
        own["weights"] = weight.data_ptr()

        def work(scratch: int, stream: int) -> None:
            self.plan.start(self.plan.prepare, self.addresses(scratch) | own, stream)

        perform(self.device, self.scratch_bytes, self, (weight, block), work)
        return (weight, block), own

    def padded(self, bias: Any) -> Any:
        """Biases with the room after them that kernels read."""
        return torch.constant_pad_nd(bias, (0, self._spare))

    def addresses(self, scratch: int) -> dict[str, int]:
        """Those of the plan's own buffers, and of a bias of zeros."""
        return self.plan.tables | {name: scratch + at for name, at in self.scratch.items()}

    def run(self, src: Any, other: Any, bias: Any, residual: Any = None, kept: Any = None) -> Any:
        """Unless they are `kept`, the weights are packed into scratch. Biases are copied there."""
        src, dst, plan = self.dense(src), self.empty(), self.plan
        other = self.dense(other) if kept is None else kept
        bias = None if bias is None else bias.contiguous()
        residual = None if residual is None else self.dense(residual)

        def work(scratch: int, stream: int) -> None:
            addresses = {"src": src.data_ptr(), "dst": dst.data_ptr(), **plan.tables}
            for name, at in self._changing.items():
                addresses[name] = scratch + at
            if bias is not None:
                addresses["bias"] = scratch + self.scratch_bytes
                plan.copy(addresses["bias"], bias.data_ptr(), bias.nbytes, stream)
            if residual is not None:
                addresses["residual"] = residual.data_ptr()
            if kept is None:
                addresses["weights"] = other.data_ptr()
                plan.start(plan.prepare, addresses, stream)
            else:
                addresses |= kept[1]
            plan.start(plan.run, addresses, stream)

        size = self._bias_end + (self._prepared_bytes if kept is None else 0)
        perform(self.device, size, self, (src, dst, other, residual), work, self.seconds)
        return dst


class ThroughLayer(Kernel):
    """For any other device, and under CONVSEL_CHECK."""

    def __init__(
        self, task: Task, device: Device, selection: Selection, problem: ConvProblem
    ) -> None:
        super().__init__(task)
        self.selection, self._configure = selection, partial(configure, problem, device=device)
        self._needs_cores = isinstance(device, OpenCLDevice) and device.facts.kind == "cpu"

    def keep(self, weight: Any) -> list[Any]:
        """A layer of their own, and what it has still to read."""
        return [self._configure(), self._arranged(self.dense(weight.detach()).clone())]

    def run(self, src: Any, other: Any, bias: Any, residual: Any = None, kept: Any = None) -> Any:
        """Unless they are `kept`, the weights are copied to a layer that anyone may use."""
        if kept is None:
            layer = cached_layer(self.task, self._configure, ThroughLayer, _LAYERS_KEPT)
            kept = [layer, self._arranged(self.dense(other))]
        if bias is None and not self.task.gradient:
            bias = src.new_zeros(self.shape[1])
        result = self.empty()
        operands = {
            "src": self._arranged(self.dense(src)),
            "biases": None if bias is None else bias.detach(),
            "residual": None if residual is None else self._arranged(self.dense(residual)),
        }
        run = partial(kept[0].run, **operands, weights=kept[1], out=self._arranged(result))
        with_workers_asleep(self.seconds if self._needs_cores else 0, run)
        kept[1] = None
        return result

    def _arranged(self, tensor: Any) -> Any:
        moved = tensor.detach().permute(self._order)
        return moved if moved.dim() > 3 else moved.unsqueeze(2 - self.task.settings.channels_last)


class OnPyTorch(Kernel):
    """For what convsel cannot run. It has no epilogue."""

    def __init__(self, task: Task, refusal: str) -> None:
        super().__init__(task)
        self.refusal = refusal

    def run(self, src: Any, other: Any, bias: Any, residual: Any = None, kept: Any = None) -> Any:
        """PyTorch pads both ends of an axis alike, so the input gets any more that is wanted."""
        task, s, result = self.task, self.task.settings, self.empty()
        if not (src.numel() or (task.gradient is None and result.numel())):
            return result.zero_()
        before, after = s.padding[: len(s.stride)], s.padding[len(s.stride) :]
        more = [n for low, high in zip(before, after, strict=True) for n in (high - low, 0)][::-1]
        extra = s.output_padding or [0] * len(before)
        steps = s.stride, before, s.dilation, bool(s.output_padding), extra, s.groups
        if task.gradient is Gradient.INPUT:
            x, w, dy = result, other, src
        else:
            x, w, dy = src, result if task.gradient else other, other
        x = torch.constant_pad_nd(x, more) if any(more) else x
        if task.gradient is None:
            return result.copy_(torch.convolution(x, w, bias, *steps))
        wanted = [task.gradient is Gradient.INPUT, task.gradient is Gradient.WEIGHT, False]
        dx, dw, _ = torch.ops.aten.convolution_backward(dy, x, w, None, *steps, wanted)
        return result.copy_(dw if wanted[1] else dx[tuple(map(slice, task.x))])


def _laid_out(buffers: list[Any]) -> tuple[dict[str, int], int]:
    """The offset of each in one block, and the size of that."""
    offsets, size = {}, 0
    for buffer in buffers:
        offsets[buffer.name] = size
        size += round_up(buffer.size, ALIGNMENT)
    return offsets, size
