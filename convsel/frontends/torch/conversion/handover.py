"""Whether a layer gains more on convsel than it costs to hand it over from PyTorch.

The answer comes from estimates alone. So it does not vary between runs, and nor do the results.
"""

import math
from collections.abc import Container

import torch

from convsel import engine
from convsel.frontends.torch.private_api import uses_onednn
from convsel.frontends.torch.running.task import Task

_HANDOVER_SECONDS = 400e-6
"""What Python, whose code has left the caches, and waking the threads add to a model's layer."""
_CUDA_CALL_SECONDS = 150e-6
"""The host's time for a call of the operator. A GPU waits for the host after a shorter layer."""
_MARGIN = 0.75
"""convsel's estimate must be under this share of PyTorch's, as both are rough."""
_FAST_METHODS = ("WINOGRAD", "FFT")
"""These multiply less than a direct sum does. The other methods are about as fast as oneDNN."""
_PRODUCTS_PER_SECOND = 4e10
"""Of one of PyTorch's threads."""
_SLOW_KERNEL_FACTOR = 10
"""How many times slower PyTorch's fallback kernels are, at least."""
_BYTES_PER_SECOND = 5e9
"""Of reordering weights, and of copying tensors to or from a GPU."""


@engine.memoize
def reason_to_stay(task: Task, torch_threads: int | None) -> str:
    """Return why PyTorch is expected to be faster, or an empty string if convsel is.

    Raises `ArgumentError` if convsel cannot run the task at all.
    """
    device = task.device()
    kind = device.facts.kind
    if kind == "numpy" or engine.is_checking(device):  # neither is chosen for speed
        return ""
    if not task.input_shape[0]:
        return "the batch is empty"
    if task.place.type == "cuda":
        gains = _estimate(task) > _CUDA_CALL_SECONDS
    elif _rough_pytorch_seconds(task, torch_threads) * _MARGIN < _HANDOVER_SECONDS:
        gains = False
    elif kind != "cpu":
        gains = _gains_on_gpu(task, torch_threads)
    elif torch_threads or _has_slow_kernel(task):
        gains = True
    elif task.dtype.itemsize == 2:
        return f"PyTorch has faster {task.dtype} kernels for this CPU"
    else:
        gains = _gains_on_cpu(task)
    return "" if gains else "handing it over to convsel would cost more than it gains"


def _gains_on_cpu(task: Task) -> bool:
    """Estimate PyTorch as our fastest variant that also sums directly and packs at each call."""
    if not task.frozen and math.prod(task.weight_shape[2:]) == 1:
        return False
    direct_sum = _estimate(task._replace(frozen=False), without=_FAST_METHODS)
    return _estimate(task) + _HANDOVER_SECONDS < _MARGIN * direct_sum


def _gains_on_gpu(task: Task, torch_threads: int | None) -> bool:
    """The tensors are on the host, so they are copied both ways."""
    shapes = [task.input_shape, task.output_shape(), *[task.weight_shape] * (not task.frozen)]
    copying = sum(map(math.prod, shapes)) * task.dtype.itemsize / _BYTES_PER_SECOND
    ours = _estimate(task) + copying + _HANDOVER_SECONDS
    return bool(ours < _MARGIN * _rough_pytorch_seconds(task, torch_threads))


def _has_slow_kernel(task: Task) -> bool:
    """Without oneDNN, PyTorch has no fast multiply for 16-bit types, and loops over groups."""
    return not uses_onednn(task.dtype) and (task.dtype.itemsize == 2 or task.settings.groups > 1)


def _rough_pytorch_seconds(task: Task, torch_threads: int | None) -> float:
    """This spares the many light layers a selection, which takes milliseconds."""
    is_transposed = bool(task.settings.output_padding)
    positions = task.input_shape if is_transposed else task.output_shape()
    weights = math.prod(task.weight_shape)
    products = weights * task.input_shape[0] * math.prod(positions[2:])
    rate = _PRODUCTS_PER_SECOND * (torch_threads or torch.get_num_threads())
    if _has_slow_kernel(task):
        rate /= _SLOW_KERNEL_FACTOR
    return float(products / rate + weights * task.dtype.itemsize / _BYTES_PER_SECOND)


def _estimate(task: Task, without: Container[str] = ()) -> float:
    """Return the estimated seconds of convsel's first choice, among all but some methods."""
    candidates = engine.choose(task.problem(), task.device()).selection.candidates
    estimates = (each.estimated_seconds for each in candidates if each.method not in without)
    return next(filter(None, estimates), math.inf)
