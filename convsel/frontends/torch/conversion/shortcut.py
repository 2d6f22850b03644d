"""A call on the host that repeats the last one goes straight to its kernel.

Between two layers the interpreter's code leaves the caches, and the way through the dispatcher then
takes as long as a light convolution does.
"""

import operator
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad
from torch.overrides import has_torch_function_variadic

from convsel.frontends.torch.operators.calls import Call
from convsel.frontends.torch.running.kernels import Kernel

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_keys_of, _thread_keys = torch._C._dispatch_keys, torch._C._dispatch_tls_local_include_set


def _bits(*names: str) -> int:
    keys = [torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, name)) for name in names]
    return int(reduce(operator.or_, keys).raw_repr())


_UNUSUAL_IN_TENSOR = ~_bits("CPU", "ADInplaceOrView", "AutogradCPU", "AutocastCPU")
_UNUSUAL_IN_THREAD = ~_bits("BackendSelect", "ADInplaceOrView")


class Shortcut(NamedTuple):
    """The kernel that the operator found for the calls of one `signature_of`."""

    signature: object
    kernel: Kernel


def signature_of(call: Call) -> object:
    """All that the operator reads of a call. None if any part of PyTorch would act on the way."""
    x, w, bias = call[1:4]
    if (
        has_torch_function_variadic(x, w, bias)
        or _thread_keys().raw_repr() & _UNUSUAL_IN_THREAD
        or torch.is_autocast_enabled("cpu")
        or forward_ad._current_level >= 0
        or torch._C._autograd._profiler_enabled()
    ):
        return None
    signature, recording = [call.rank, call[4:]], torch.is_grad_enabled()
    for tensor in (x, w) if bias is None else (x, w, bias):
        if type(tensor) not in _PLAIN_TYPES or not tensor.is_cpu:
            return None
        keys, wants_gradient = _keys_of(tensor).raw_repr(), tensor.requires_grad
        if keys & _UNUSUAL_IN_TENSOR or (recording and wants_gradient):
            return None
        signature += type(tensor), keys, wants_gradient, tensor.dtype, tensor.shape, tensor.stride()
    return signature


def can_repeat(call: Call) -> bool:
    """Whether its input is the kernel's as it is, and its settings cannot change in place."""
    return call.input.dim() == call.rank + 2 and _is_fixed(call[4:])


def _is_fixed(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_fixed, value))
    return value is None or type(value) in (int, str)
