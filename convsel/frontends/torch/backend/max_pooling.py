"""Maximum pooling in training, where windows overlap or lie in a volume.

Inductor's gradient of those takes several times as long as moving its tensors does. That of plain
2x2 windows is quick, and is fused with its neighbours, so it stays with Inductor.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional

from convsel import engine
from convsel.frontends.torch.backend.examples import example_value, has_gpu_kernels
from convsel.frontends.torch.backend.resampling import can_replace
from convsel.frontends.torch.operators.library import define_operator
from convsel.frontends.torch.running.devices import device_of
from convsel.frontends.torch.running.launch import launch
from convsel.frontends.torch.running.settings import TYPES
from convsel.frontends.torch.running.tensors import dense, in_format, strides_of
from convsel.graph.operators.launching import element_type, pack_struct
from convsel.graph.operators.sweep import vector_of
from convsel.graph.pooling import window_count
from convsel.plan.plan import Argument, Buffer, Launch, Plan, Program, Role, View
from convsel.plan.sizes import ceil_div
from convsel.problem.axis import Axis

_RANKS = {functional.max_pool2d: 2, functional.max_pool3d: 3}
_ARGUMENTS = "input", "kernel_size", "stride", "padding", "dilation", "ceil_mode", "return_indices"
_MOST_TAPS = 27
"""The kernels unroll them."""
_GROUP_SIZE = 128


def route_max_pools(graph: Any) -> None:
    """Replace such pools of a training graph with `max_pool`."""
    for node in [each for each in graph.nodes if each.target in _RANKS]:
        given = dict(zip(_ARGUMENTS, node.args, strict=False)) | node.kwargs
        x, rank, kernel = given["input"], _RANKS[node.target], given["kernel_size"]
        settings = kernel, given.get("stride") or kernel, given.get("padding", 0)
        columns = [_per_axis(each, rank) for each in (*settings, given.get("dilation", 1))]
        kernel, stride, padding, dilation = columns
        if node.all_input_nodes != [x] or given.get("return_indices") or set(dilation) != {1}:
            continue
        is_slow = rank == 3 or any(size > step for size, step in zip(kernel, stride, strict=True))
        fits = has_gpu_kernels(example_value(x)) and example_value(x).dim() == rank + 2
        if is_slow and fits and math.prod(kernel) <= _MOST_TAPS and can_replace(node, x):
            node.target, node.kwargs = max_pool, {}
            node.args = x, [*kernel, *stride, *padding], given.get("ceil_mode", False)


def max_pool(x: Any, window: list[int], ceil_mode: bool) -> Any:
    """Pool to a channels-last result. `window` has the kernel's sizes, the strides and the pads."""
    return _MaxPool.apply(in_format(x, True), window, ceil_mode)


class _MaxPool(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, x: Any, window: list[int], ceil_mode: bool) -> Any:
        y, taps = torch.ops.convsel.max_pool(x, window, ceil_mode)
        ctx.window, ctx.shape = window, x.shape
        ctx.save_for_backward(taps)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Any) -> tuple[Any, ...]:
        operands = in_format(dy, True), *ctx.saved_tensors, ctx.window, ctx.shape
        return torch.ops.convsel.max_pool_gradient(*operands), None, None


def _per_axis(value: Any, rank: int) -> list[Any]:
    values = list(value) if isinstance(value, tuple | list) else [value]
    return values * (rank // len(values))


def _by_setting(window: Sequence[int]) -> list[Sequence[int]]:
    rank = len(window) // 3
    return [window[start : start + rank] for start in range(0, len(window), rank)]


def _empty_results(x: Any, window: list[int], ceil_mode: bool) -> tuple[Any, Any]:
    axes = zip(x.shape[2:], *_by_setting(window), strict=True)
    sizes = (window_count(Axis(n, k, step, 1, pad, pad), ceil_mode) for n, k, step, pad in axes)
    shape = (*x.shape[:2], *sizes)
    y = x.new_empty_strided(shape, strides_of(shape, True))
    return y, torch.empty_like(y, dtype=torch.uint8)


def _empty_gradient(dy: Any, taps: Any, window: list[int], shape: list[int]) -> Any:
    return dy.new_empty_strided(shape, strides_of(shape, True))


def _pool(x: Any, window: list[int], ceil_mode: bool) -> tuple[Any, Any]:
    y, taps = _empty_results(x, window, ceil_mode)
    _run("find_maxima", {"src": dense(x, True)}, {"dst": y, "taps": taps}, x, y, window)
    return y, taps


def _gradient(dy: Any, taps: Any, window: list[int], shape: list[int]) -> Any:
    dx = _empty_gradient(dy, taps, window, shape)
    _run("return_gradients", {"dy": dense(dy, True), "taps": taps}, {"dx": dx}, dx, dy, window)
    return dx


def _run(
    kernel: str, inputs: dict[str, Any], outputs: dict[str, Any], x: Any, y: Any, window: list[int]
) -> None:
    """Run a kernel of cl_kernels/network/max_pool.cl. `x` and `y` have the pool's two shapes."""

    def compile_kernel() -> engine.BoundExecutable:
        vector, flat = vector_of(x.shape[1], x.dtype.itemsize), 5 - x.dim()
        defines: dict[str, int | str] = {"CPU": 0, "VEC": vector}
        defines["TYPE"] = element_type(TYPES[x.dtype].dtype)
        names = {"KERNEL_SIZES": 1, "STRIDES": 1, "PADDING": 0}
        for (name, unit), values in zip(names.items(), _by_setting(window), strict=True):
            defines[name] = ", ".join(map(str, [*[unit] * flat, *values]))
        items = next(iter(outputs.values())).numel() // vector
        sizes = [size for each in (x, y) for size in (*[1] * flat, *each.shape[2:])]
        buffers = [Buffer(name, each.nbytes, Role.INPUT) for name, each in inputs.items()]
        buffers += (Buffer(name, each.nbytes, Role.OUTPUT) for name, each in outputs.items())
        arguments: dict[str, Argument] = {each.name: View(each.name) for each in buffers}
        arguments["pool"] = pack_struct([items, x.shape[1], *sizes], [])
        program, groups = Program("network/max_pool.cl", defines), ceil_div(items, _GROUP_SIZE)
        run = Launch(program, kernel, arguments, (groups,), _GROUP_SIZE, items)
        return engine.compile_plan(Plan(tuple(buffers), (), (run,)), device_of(x.device, ""))

    key = kernel, x.shape, y.shape, x.dtype, x.device, *window
    launch(engine.cached(key, compile_kernel), [*inputs.values()], [*outputs.values()], 0)


define_operator(
    "max_pool(Tensor input, int[] window, bool ceil_mode) -> (Tensor, Tensor)",
    _pool,
    _empty_results,
)
define_operator(
    "max_pool_gradient(Tensor dy, Tensor taps, int[] window, SymInt[] size) -> Tensor",
    _gradient,
    _empty_gradient,
)
