"""`convert`: a copy of a model whose convolution modules are replaced."""

from typing import Any

import torch

from convsel.engine import DeviceLike
from convsel.frontends.torch.conversion.copying import copy_model
from convsel.frontends.torch.conversion.dispatcher import Dispatcher
from convsel.frontends.torch.conversion.modules import is_convertible, replace_class
from convsel.frontends.torch.conversion.thread_limit import ThreadLimit, restore_forward
from convsel.frontends.torch.errors import TorchArgumentError, TorchArgumentTypeError
from convsel.frontends.torch.private_api import is_inductor_freezing
from convsel.frontends.torch.running.devices import name_for

_CHANNELS_LAST = {2: torch.channels_last, 3: torch.channels_last_3d}


def convert(
    model: Any,
    *,
    device: DeviceLike = None,
    enable_fast_math: bool = False,
    trainable: bool = False,
    freezing: bool | None = None,
    channels_last: bool = False,
    torch_threads: int | None = None,
    all_layers: bool = False,
) -> Any:
    """Return a copy of a model whose convolution modules run on convsel.

    The copy has the same `state_dict`, and the original is left as it is. A layer that PyTorch is
    expected to finish sooner stays on PyTorch, which `report` shows.

    Parameters
    ----------
    model : torch.nn.Module
        The model to copy.
    device : str or Device, optional
        Where host tensors are convolved. CUDA tensors are convolved on their own GPU.
    enable_fast_math : bool, default False
        Allow faster methods that are less accurate, as in `convsel.configure`.
    trainable : bool, default False
        Keep each parameter's `requires_grad`. Otherwise it is switched off.
    freezing : bool, optional
        Take the weights as constants, so that those on the host are packed only once. Otherwise
        each call reads their present values. The default is False, unless
        `torch._inductor.config.freezing` is set and the copy is not `trainable`.
    channels_last : bool, default False
        Store the convolutions' weights channels-last, which makes their outputs channels-last
        too. That is faster, but a model that calls `view` on an image may fail.
    torch_threads : int, optional
        The most threads that PyTorch's operators use during a call of the copy.
    all_layers : bool, default False
        Run every layer that convsel supports on convsel, even where PyTorch would be faster.

    Returns
    -------
    torch.nn.Module
        The converted copy.

    Raises
    ------
    ArgumentError
        If an option is invalid, or `copy.deepcopy` cannot make an independent copy of the model.
        It is a `RuntimeError` too.

    Examples
    --------
    >>> import torch, convsel.torch
    >>> model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU())
    >>> converted = convsel.torch.convert(model)
    >>> x = torch.randn(1, 3, 16, 16)
    >>> torch.allclose(converted(x), model(x), atol=1e-5)
    True
    """
    if not isinstance(model, torch.nn.Module):
        raise TorchArgumentTypeError(f"convert takes a torch.nn.Module, not {type(model).__name__}")
    if torch_threads is not None and (not isinstance(torch_threads, int) or torch_threads < 1):
        raise TorchArgumentError(
            f"torch_threads must be a positive integer or None, not {torch_threads!r}"
        )
    if freezing and trainable:
        raise TorchArgumentError(
            "freezing=True makes the weights constants, so it cannot be trainable"
        )
    if freezing is None:
        freezing = is_inductor_freezing() and not trainable
    device_name = name_for(device)

    converted = copy_model(model)
    if not trainable:
        converted.requires_grad_(False)
    for module in list(converted.modules()):
        replace_class(module)
        if isinstance(limit := vars(module).get("forward"), ThreadLimit):
            restore_forward(module, limit.replaced)
        if is_convertible(module):
            module._convsel = Dispatcher(
                device_name, enable_fast_math, freezing, all_layers, torch_threads
            )
            if channels_last:
                _store_channels_last(module)
    if torch_threads is not None:
        converted.forward = ThreadLimit(converted, torch_threads)
    return converted


def _store_channels_last(module: Any) -> None:
    if memory_format := _CHANNELS_LAST.get(len(module.kernel_size)):
        module.to(memory_format=memory_format)
