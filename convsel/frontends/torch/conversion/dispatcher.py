"""`Dispatcher`: sends each call of one converted module to convsel or to PyTorch."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.jit import is_tracing

from convsel.errors import ArgumentError
from convsel.frontends.torch.conversion.handover import reason_to_stay
from convsel.frontends.torch.conversion.public_names import public
from convsel.frontends.torch.operators.calls import (
    Call,
    convolve,
    on_pytorch,
    refusal,
    settings_of,
)
from convsel.frontends.torch.operators.transforms import autocast_dtype
from convsel.frontends.torch.running.devices import is_fast
from convsel.frontends.torch.running.task import Task

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


@public
class Dispatcher:
    """The options of one converted module, which decide where each of its calls runs.

    Parameters
    ----------
    device : str, default ""
        The name of the device for host tensors, or an empty string for the default one.
    enable_fast_math, freezing, all_layers : bool, default False
        As in `convsel.torch.convert`.
    torch_threads : int, optional
        The limit on PyTorch's threads under which the module is called, if there is one.

    Examples
    --------
    >>> import convsel.torch
    >>> convsel.torch.nn.Dispatcher(freezing=True).freezing
    True
    """

    def __init__(
        self,
        device: str = "",
        enable_fast_math: bool = False,
        freezing: bool = False,
        all_layers: bool = False,
        torch_threads: int | None = None,
    ) -> None:
        self.device, self.enable_fast_math, self.freezing = device, enable_fast_math, freezing
        self.all_layers, self.torch_threads = all_layers, torch_threads
        self._math = "fast" if enable_fast_math else "conv"
        self._latest: tuple[object, Task | str | None] = None, None
        self._left_to_pytorch: object = None

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        options = self.enable_fast_math, self.freezing, self.all_layers, self.torch_threads
        return type(self), (self.device, *options)

    @property
    def latest(self) -> Task | str | None:
        """What convsel ran for the last call outside a tracer, or why that stayed on PyTorch."""
        return self._latest[1]

    def repeats_pytorch_call(self, x: Any) -> bool:
        """Return whether the last call stayed on PyTorch, and had an input like this one.

        Between two layers Python's code leaves the CPU's caches. So this looks at as little as it
        can, or a model of light layers would be several percent slower than the original.

        Parameters
        ----------
        x : torch.Tensor
            The module's input.

        Returns
        -------
        bool
            Whether to run PyTorch's own code again, which is right for any call.
        """
        return (
            not is_compiling()
            and type(x) is Tensor
            and not is_tracing()
            and (x.shape, x.dtype, x.is_cpu) == self._left_to_pytorch
        )

    def convolve(self, call: Call) -> Any:
        """Return what PyTorch's function gives for the same arguments.

        Parameters
        ----------
        call : Call
            The arguments of one of the six functions.

        Returns
        -------
        torch.Tensor
            The result of the convolution.
        """
        x, w = call.input, call.weight
        if (
            is_compiling()
            or type(x) not in _PLAIN_TYPES
            or type(w) not in _PLAIN_TYPES
            or is_tracing()
        ):
            return self._convolve_traced(call)
        # A computed weight, as under a parametrization, is a new tensor at each call.
        frozen = self.freezing and type(w) is torch.nn.Parameter and not w.requires_grad
        # Either route is right for any call. This holds what makes one faster, or impossible.
        signature: tuple[object, ...] = (
            x.shape,
            x.stride(),
            x.device,
            x.layout,
            w.layout,
            autocast_dtype(x),
            frozen,
        )
        signature += w.shape, call[4:], is_fast(self._math, x)
        known, route = self._latest
        if signature != known:
            route = self._choose_route(call, frozen)
            self._latest = signature, route
        self._left_to_pytorch = None
        if isinstance(route, str):
            self._left_to_pytorch = x.shape, x.dtype, x.is_cpu
            return on_pytorch(call)
        return convolve(*call, math=self._math, device=self.device, frozen=frozen)

    def _choose_route(self, call: Call, frozen: bool) -> Task | str:
        x, w = call.input, call.weight
        if reason := refusal(x, w):
            return reason
        if x.dim() == call.rank + 1:
            call = call._replace(input=x.unsqueeze(0))
        settings, dtype = settings_of(call, False, self._math, self.device), autocast_dtype(x)
        fast_math = self.enable_fast_math or (dtype is x.dtype and is_fast(self._math, x))
        frozen = frozen and w.is_cpu and w.dtype is dtype
        operands = call.input.shape, w.shape, dtype, x.device
        task = Task(*operands, settings, fast_math, call.bias is not None, frozen)
        task.output_shape()  # bad arguments are an error on either route
        try:
            return task if self.all_layers else reason_to_stay(task, self.torch_threads) or task
        except ArgumentError as error:
            return str(error)

    def _convolve_traced(self, call: Call) -> Any:
        """A captured graph may meet other sizes, so it has convsel's operator for every layer."""
        operands = call.input, call.weight
        if not any(isinstance(each, torch.fx.Proxy) for each in operands):
            if not is_compiling() and not is_tracing():
                unusual = next(type(each) for each in operands if type(each) not in _PLAIN_TYPES)
                self._latest = None, f"a {unusual.__name__} may compute in its own way"
                return on_pytorch(call)
            if torch.onnx.is_in_onnx_export() or refusal(*operands):
                return on_pytorch(call)
        return convolve(*call, math=self._math, device=self.device)
