"""The wrapper of `forward` behind `convert`'s `torch_threads`."""

import inspect
from types import MethodType
from typing import Any

import torch

from convsel.frontends.torch.conversion.public_names import public
from convsel.frontends.torch.running.threads import call_with_threads


@public
class ThreadLimit:
    """A module's `forward`, during which PyTorch has fewer threads in the calling thread.

    Unlike a closure it can be copied and pickled.

    Parameters
    ----------
    module : torch.nn.Module
        The module whose `forward` this is to replace.
    threads : int
        The most threads that PyTorch's operators may use.

    Examples
    --------
    >>> import torch, convsel.torch
    >>> model = convsel.torch.convert(torch.nn.Conv2d(2, 4, 3), torch_threads=1)
    >>> model.forward.threads
    1
    """

    def __init__(self, module: Any, threads: int) -> None:
        self.module, self.threads = module, threads
        self.replaced = vars(module).get("forward")
        """The `forward` that the instance had, if it had one of its own."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            if self.replaced is None:
                return type(self.module).forward(self.module, *args, **kwargs)
            return self.replaced(*args, **kwargs)
        return call_with_threads(self.threads, self._forward, *args, **kwargs)

    @property
    def _forward(self) -> Any:
        return self.replaced or MethodType(type(self.module).forward, self.module)

    def __getattr__(self, name: str) -> Any:
        """Look like the original to `inspect.signature` and `torch.export`."""
        if name == "__signature__":
            return inspect.signature(self._forward)
        if name == "__code__":
            return self._forward.__code__
        raise AttributeError(name)


def restore_forward(module: Any, replaced: Any) -> None:
    """Take a wrapper off a module's `forward`. `replaced` is the instance's own one, or None."""
    del module.forward
    if replaced is not None:
        module.forward = replaced
