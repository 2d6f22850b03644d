"""PyTorch's six convolution modules on convsel, and giving a module one of their classes."""

# mypy: disable-error-code="misc"

from collections.abc import Callable
from functools import cache
from typing import Any, NoReturn

import torch
from torch import nn
from torch.nn.utils import parametrize

from convsel.frontends.torch.conversion.dispatcher import Dispatcher
from convsel.frontends.torch.conversion.public_names import public
from convsel.frontends.torch.errors import TorchArgumentError
from convsel.frontends.torch.operators.calls import Call


class ConvertedModule:
    """The base of every module that `convert` has replaced."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._convsel = Dispatcher()

    def __prepare_scriptable__(self) -> NoReturn:
        raise TorchArgumentError(
            "a converted model cannot be scripted; use torch.export, torch.compile or"
            " torch.jit.trace, or script the original"
        )


class _Convolution(ConvertedModule):
    """Overrides the one method through which PyTorch's convolution modules compute."""

    def _conv_forward(self: Any, input: Any, weight: Any, bias: Any) -> Any:
        if self._convsel.repeats_pytorch_call(input):
            return super()._conv_forward(input, weight, bias)
        padding = self.padding
        if self.padding_mode != "zeros":
            pads = self._reversed_padding_repeated_twice
            input, padding = nn.functional.pad(input, pads, self.padding_mode), 0
        geometry = self.stride, padding, self.dilation, self.groups
        return self._convsel.convolve(Call(self._spatial_rank, input, weight, bias, *geometry))


class _TransposedConvolution(ConvertedModule):
    def forward(self: Any, input: Any, output_size: Any = None) -> Any:
        """Return the transposed convolution of `input`, whose size `output_size` may choose."""
        if self._convsel.repeats_pytorch_call(input):
            return super().forward(input, output_size)
        if self.padding_mode != "zeros":
            raise TorchArgumentError(
                f"a transposed convolution has no {self.padding_mode!r} padding"
            )
        rank, stride, padding, dilation = (
            self._spatial_rank,
            self.stride,
            self.padding,
            self.dilation,
        )
        output_padding = self._output_padding(
            input, output_size, stride, padding, self.kernel_size, rank, dilation
        )
        geometry = stride, padding, dilation, self.groups, output_padding
        return self._convsel.convolve(Call(rank, input, self.weight, self.bias, *geometry))


@public
class Conv1d(_Convolution, nn.Conv1d):
    """`torch.nn.Conv1d` on convsel.

    Parameters
    ----------
    *args, **kwargs
        Those of `torch.nn.Conv1d`.

    Examples
    --------
    >>> import torch, convsel.torch
    >>> convsel.torch.nn.Conv1d(2, 4, 3)(torch.ones(1, 2, 8)).shape
    torch.Size([1, 4, 6])
    """

    _spatial_rank = 1


@public
class Conv2d(_Convolution, nn.Conv2d):
    """`torch.nn.Conv2d` on convsel.

    Parameters
    ----------
    *args, **kwargs
        Those of `torch.nn.Conv2d`.

    Examples
    --------
    >>> import torch, convsel.torch
    >>> convsel.torch.nn.Conv2d(2, 4, 3)(torch.ones(1, 2, 8, 8)).shape
    torch.Size([1, 4, 6, 6])
    """

    _spatial_rank = 2


@public
class Conv3d(_Convolution, nn.Conv3d):
    """`torch.nn.Conv3d` on convsel.

    Parameters
    ----------
    *args, **kwargs
        Those of `torch.nn.Conv3d`.

    Examples
    --------
    >>> import torch, convsel.torch
    >>> convsel.torch.nn.Conv3d(2, 4, 3)(torch.ones(1, 2, 8, 8, 8)).shape
    torch.Size([1, 4, 6, 6, 6])
    """

    _spatial_rank = 3


@public
class ConvTranspose1d(_TransposedConvolution, nn.ConvTranspose1d):
    """`torch.nn.ConvTranspose1d` on convsel.

    Parameters
    ----------
    *args, **kwargs
        Those of `torch.nn.ConvTranspose1d`.

    Examples
    --------
    >>> import torch, convsel.torch
    >>> convsel.torch.nn.ConvTranspose1d(2, 4, 3)(torch.ones(1, 2, 8)).shape
    torch.Size([1, 4, 10])
    """

    _spatial_rank = 1


@public
class ConvTranspose2d(_TransposedConvolution, nn.ConvTranspose2d):
    """`torch.nn.ConvTranspose2d` on convsel.

    Parameters
    ----------
    *args, **kwargs
        Those of `torch.nn.ConvTranspose2d`.

    Examples
    --------
    >>> import torch, convsel.torch
    >>> convsel.torch.nn.ConvTranspose2d(2, 4, 3)(torch.ones(1, 2, 8, 8)).shape
    torch.Size([1, 4, 10, 10])
    """

    _spatial_rank = 2


@public
class ConvTranspose3d(_TransposedConvolution, nn.ConvTranspose3d):
    """`torch.nn.ConvTranspose3d` on convsel.

    Parameters
    ----------
    *args, **kwargs
        Those of `torch.nn.ConvTranspose3d`.

    Examples
    --------
    >>> import torch, convsel.torch
    >>> convsel.torch.nn.ConvTranspose3d(2, 4, 3)(torch.ones(1, 2, 8, 8, 8)).shape
    torch.Size([1, 4, 10, 10, 10])
    """

    _spatial_rank = 3


_REPLACEMENTS: dict[type, type] = {
    nn.Conv1d: Conv1d,
    nn.Conv2d: Conv2d,
    nn.Conv3d: Conv3d,
    nn.ConvTranspose1d: ConvTranspose1d,
    nn.ConvTranspose2d: ConvTranspose2d,
    nn.ConvTranspose3d: ConvTranspose3d,
}


def is_convertible(module: object) -> bool:
    """Return whether a module is one of PyTorch's six convolutions, or of a subclass."""
    return isinstance(module, tuple(_REPLACEMENTS))


def is_converted(module: object) -> bool:
    """Return whether a module has one of convsel's classes."""
    return isinstance(module, ConvertedModule)


def has_own_computation(module: Any) -> bool:
    """Return whether a converted module overrides a method that would lead to convsel."""
    base = next(each for each in _REPLACEMENTS.values() if isinstance(module, each))
    return any(
        name in vars(module) or getattr(type(module), name) is not getattr(base, name)
        for name in ("forward", "_conv_forward")
    )


def replace_class(module: Any) -> None:
    """Give a copied module its class on convsel, if it is a convolution.

    PyTorch keeps a module's parametrizations in a class that it makes for that one module, and
    `deepcopy` shares the class. So any parametrized copy gets a new one.
    """
    original = parametrize.type_before_parametrizations(module)
    replacement = _replacement_for(original) if is_convertible(module) else original
    if not parametrize.is_parametrized(module):
        if replacement is not original:
            module.__class__ = replacement
        return
    parametrizations = module.parametrizations
    del module.parametrizations
    module.__class__ = replacement
    for name in parametrizations:
        module.register_buffer(name, torch.empty(0))
        parametrize.register_parametrization(module, name, nn.Identity(), unsafe=True)
    module.parametrizations = parametrizations


@public
def restore_subclass(original: type) -> Any:
    """Return an empty converted module of a convolution's subclass, for `pickle` to fill.

    Parameters
    ----------
    original : type
        The class that the module had before it was converted.

    Returns
    -------
    torch.nn.Module
        An instance of `original` that has no state yet.

    Examples
    --------
    >>> import torch, convsel.torch
    >>> class Stem(torch.nn.Conv2d):
    ...     pass
    >>> isinstance(convsel.torch.nn.restore_subclass(Stem), convsel.torch.nn.Conv2d)
    True
    """
    return object.__new__(_replacement_for(original))


@cache
def _replacement_for(original: type) -> type:
    """A subclass keeps its own methods, and inherits convsel's in place of PyTorch's."""
    if issubclass(original, ConvertedModule):
        return original
    if original in _REPLACEMENTS:
        return _REPLACEMENTS[original]
    base = next(ours for theirs, ours in _REPLACEMENTS.items() if issubclass(original, theirs))

    def reduce(module: Any, protocol: int) -> tuple[Callable[[type], Any], tuple[type], Any]:
        return restore_subclass, (original,), module.__getstate__()

    members = {"__reduce_ex__": reduce, "__module__": original.__module__}
    return type(original.__name__, (original, base), members)
