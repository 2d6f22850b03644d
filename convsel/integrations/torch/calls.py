"""What surrounds the `forward` of a converted model, and of a convolution's subclass in it."""

import inspect
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from convsel.errors import ArgumentError

_VIEWS = (torch.Tensor.view, torch.Tensor.view_as)


class _Call(threading.local):
    """The call of a converted model that this thread is in."""

    active = channels_last = False
    threads: tuple[int, int] | None = None
    """PyTorch's few, and its usual number."""


CALL = _Call()


class _UsualThreads:
    """A thread that starts during another's call inherits that call's few threads from PyTorch.

    So calls that overlap share the number that the first of them found.
    """

    def __init__(self) -> None:
        self._lock, self._calls, self._usual = threading.Lock(), 0, 0

    @contextmanager
    def lent(self, few: int | None) -> Iterator[None]:
        """Let `use_threads` change PyTorch's threads, and give them back at the end."""
        if few is None:
            yield
            return
        with self._lock:
            own = torch.get_num_threads()
            self._usual = max(self._usual, own) if self._calls else own
            self._calls += 1
            CALL.threads = min(few, self._usual), self._usual
        try:
            yield
        finally:
            with self._lock:
                use_threads(all_of_them=True)
                self._calls -= 1
                CALL.threads = None


_THREADS = _UsualThreads()


def use_threads(all_of_them: bool) -> None:
    """After each operator PyTorch's workers spin for milliseconds, on the cores that OpenCL needs.

    So it has few of them from each convolution on, and all from each module with a matrix on.
    """
    if CALL.threads and torch.get_num_threads() != CALL.threads[all_of_them]:
        torch.set_num_threads(CALL.threads[all_of_them])


def is_channels_last(tensor: Any) -> bool:
    """Whether a tensor is in that format, and not also in the plain one."""
    return not tensor.is_contiguous() and tensor.is_contiguous(memory_format=torch.channels_last)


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


class Intercepted(_Forward):
    """A subclass computes in its own way, so its calls of conv1d and conv2d are caught."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        with _Convolutions(self._module._convsel):
            return self.forward(*arguments, **keywords)


class WholeCall(_Forward):
    """One call of the model. Its results are in the format of its arguments."""

    def __init__(self, module: Any, channels_last: bool, threads: int | None) -> None:
        super().__init__(module)
        self._channels_last, self._threads = channels_last, threads

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if CALL.active:
            return self.forward(*arguments, **keywords)
        given = filter(torch.is_tensor, tree_leaves((arguments, keywords)))
        try:
            CALL.active = True
            CALL.channels_last = self._channels_last and not any(map(is_channels_last, given))
            with _THREADS.lent(self._threads):
                return self._in_format(*arguments, **keywords)
        finally:
            CALL.active = CALL.channels_last = False

    def _in_format(self, /, *arguments: Any, **keywords: Any) -> Any:
        if not CALL.channels_last:
            return self.forward(*arguments, **keywords)
        with _PlainViews():
            results = self.forward(*arguments, **keywords)
        if not any(
            torch.is_tensor(each) and is_channels_last(each) for each in tree_leaves(results)
        ):
            return results
        return tree_map_only(torch.Tensor, torch.Tensor.contiguous, results)


class _Convolutions(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, layers: Any) -> None:
        super().__init__()
        self._layers = layers

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in (torch.conv1d, torch.conv2d):
            function = self._layers.convolve
        return function(*args, **(kwargs or {}))


class _PlainViews(TorchFunctionMode):  # type: ignore[misc]
    """Keeps the few operators that see a tensor's format from noticing that it is channels-last."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if (
            function in (torch.as_strided, torch.Tensor.as_strided)
            and args
            and is_channels_last(args[0])
        ):
            raise ArgumentError("this model uses as_strided; convert it with channels_last=False")
        try:
            return function(*args, **(kwargs or {}))
        except RuntimeError:
            if function not in _VIEWS:
                raise
        return function(args[0].contiguous(), *args[1:], **(kwargs or {}))
