"""The private PyTorch APIs that convsel needs. No other file of the package may use one.

Each has a test in tests/frontends/pytorch/test_private_api.py, so that a new PyTorch release which
changes one fails there first.
"""

import ctypes
import os
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

# Autograd and the dispatcher. The guards are written in C++, so Ctrl-C cannot leave one half set.

SingleLevelFunction: Any = _SingleLevelFunction
"""An autograd function that records one level of derivatives, as PyTorch's own operators do."""

below_autograd = torch._C._AutoDispatchBelowAutograd
"""A context in which operators skip autograd."""

without_autocast = torch._C._DisableAutocast
"""A context in which operators skip autocast."""

is_forward_grad_enabled = forward_ad._is_fwd_grad_enabled
set_forward_grad_enabled = forward_ad._set_fwd_grad_enabled


def apply_single_level(function: Any, *arguments: Any) -> Any:
    """Apply a `SingleLevelFunction`, which `torch.func` refuses unless it is told to allow it."""
    allow = torch._C._functorch.set_single_level_autograd_function_allowed
    previous = torch._C._functorch.get_single_level_autograd_function_allowed()
    try:
        allow(True)
        return function.apply(*arguments)
    finally:
        allow(previous)


def is_in_dual_level() -> bool:
    """Return whether forward-mode differentiation is in progress."""
    return bool(forward_ad._current_level >= 0)


def is_tracer_tensor_type(kind: type) -> bool:
    """Return whether a class is a tensor subclass that PyTorch's compilers trace with."""
    return kind.__module__.startswith("torch._subclasses")


def version_of(tensor: Any) -> int | None:
    """Return a tensor's count of in-place edits. One made in inference mode has none."""
    return None if tensor.is_inference() else int(tensor._version)


def convolution_memory_format(x: Any, weight: Any, *geometry: Sequence[int] | bool | int) -> Any:
    """Return the memory format of `torch.convolution(x, weight, None, *geometry)`.

    It depends on the kernel that PyTorch would choose, and so on the type, device and sizes.
    """
    backend = torch._C._select_conv_backend(x, weight, None, *geometry)
    return torch._C._conv_determine_backend_memory_format(x, weight, backend)


def uses_onednn(dtype: Any) -> bool:
    """Return whether PyTorch has oneDNN's convolutions for a type on this CPU."""
    if not (torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled):
        return False
    if dtype is torch.bfloat16:
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    if dtype is torch.float16:
        return bool(torch.ops.mkldnn._is_mkldnn_fp16_supported())
    return dtype is torch.float32


# Modules


def hook_tables(module: Any) -> list[dict[int, Any]]:
    """Return the dictionaries that hold a module's forward and backward hooks."""
    return [
        module._forward_pre_hooks,
        module._forward_hooks,
        module._backward_pre_hooks,
        module._backward_hooks,
    ]


def is_inductor_freezing() -> bool:
    """Return `torch._inductor.config.freezing`, without the slow import of Inductor."""
    if config := sys.modules.get("torch._inductor.config"):
        return bool(config.freezing)
    return os.environ.get("TORCHINDUCTOR_FREEZING") == "1"


# OpenMP


@cache
def openmp() -> Any:
    """Return the OpenMP library that PyTorch is linked to, or None if it cannot be reached."""
    library = ctypes.CDLL(torch._C.__file__)
    return library if hasattr(library, "omp_set_num_threads") else None


# CUDA. The public ways to a stream and to the allocator make objects, which takes as long as a
# launch does.


def current_cuda_stream(ordinal: int) -> int:
    """Return the handle of a GPU's current stream, which is 0 for the default stream."""
    return int(torch._C._cuda_getCurrentRawStream(ordinal))


def cuda_allocate(size: int, stream: int) -> int:
    """Return the address of some bytes from the caching allocator, for use on a stream."""
    return int(torch._C._cuda_cudaCachingAllocator_raw_alloc(size, stream))


def cuda_free(address: int) -> None:
    """Give memory back to the caching allocator. Work already on its stream may still use it."""
    torch._C._cuda_cudaCachingAllocator_raw_delete(address)


def cuda_allocator(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any, device: Any
) -> Callable[[], Any]:
    """Return a quicker `torch.empty_strided` for one kind of CUDA tensor."""
    empty, current = torch._C._dynamo.guards._empty_strided_cuda, torch._C._cuda_getDevice
    ordinal = device.index

    def allocate() -> Any:
        if current() == ordinal:  # Inductor's allocator serves only the current GPU
            return empty(shape, strides, dtype)
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)

    return allocate
