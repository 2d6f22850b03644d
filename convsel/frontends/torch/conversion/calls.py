"""What surrounds the `forward` of a converted model, and of a convolution's subclass in it."""

import inspect
import threading
from contextlib import nullcontext
from types import MethodType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from convsel.frontends.torch.conversion.formats import BorrowedFormat
from convsel.frontends.torch.operators.calls import FUNCTIONS, call_of, is_channels_last
from convsel.frontends.torch.running.threads import THREADS


class _Call(threading.local):
    active = False
    """Whether this thread is in a call of a converted model."""


_CALL = _Call()


class _Forward:
    """Stands in for a module's `forward`, and unlike a closure can be copied and pickled."""

    def __init__(self, module: Any) -> None:
        own = vars(module).get("forward")
        self._module = module
        self._patched: Any = own._patched if isinstance(own, _Forward) else own

    @property
    def forward(self) -> Any:
        return self._patched or MethodType(type(self._module).forward, self._module)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.forward)

    @property
    def __code__(self) -> Any:
        """`torch.export` asks for it."""
        return self.forward.__code__

    def _original(self, /, *arguments: Any, **keywords: Any) -> Any:
        if self._patched is not None:
            return self._patched(*arguments, **keywords)
        return type(self._module).forward(self._module, *arguments, **keywords)


class Intercepted(_Forward):
    """A subclass computes in its own way, so its calls of PyTorch's convolutions are caught."""

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        with _Convolutions(self._module._convsel):
            return self._original(*arguments, **keywords)


class WholeCall(_Forward):
    """One call of the model. Whatever traces it or transforms it sees nothing of this."""

    def __init__(self, module: Any, channels_last: bool, threads: int | None) -> None:
        super().__init__(module)
        self._channels_last, self._threads = channels_last, threads

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_compiling() or _CALL.active or _is_transformed():
            return self._original(*arguments, **keywords)
        leaves = tree_leaves((arguments, keywords))
        given = [each for each in leaves if isinstance(each, torch.Tensor | torch.fx.Proxy)]
        borrows = self._channels_last and all(
            type(each) is torch.Tensor and not each.is_nested and not _is_last(each)
            for each in given
        )
        on_host = all(type(each) is torch.Tensor and each.is_cpu for each in given)
        try:
            _CALL.active = True
            with (
                THREADS.lent(self._threads if on_host else None),
                BorrowedFormat() if borrows else nullcontext(),
            ):
                return self._original(*arguments, **keywords)
        finally:
            _CALL.active = False


def _is_last(tensor: Any) -> bool:
    return tensor.layout is torch.strided and is_channels_last(tensor)


def _is_transformed() -> bool:
    """Whether more than autograd follows the tensors, and would miss a change of their memory."""
    return bool(
        torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch.autograd.forward_ad._current_level >= 0
    )


class _Convolutions(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, layers: Any) -> None:
        super().__init__()
        self._layers = layers

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in FUNCTIONS:
            return self._layers.convolve(call_of(FUNCTIONS[function], args, kwargs or {}))
        return function(*args, **(kwargs or {}))
