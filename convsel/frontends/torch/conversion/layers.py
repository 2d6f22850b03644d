"""`Layers`: how the convolutions of one converted module are run, and how its last one was."""

from typing import Any

import torch
from torch.overrides import handle_torch_function, has_torch_function_variadic

from convsel.frontends.torch.conversion.shortcut import Shortcut, can_repeat, signature_of
from convsel.frontends.torch.operators.calls import Call, convolve, on_pytorch, refusal
from convsel.frontends.torch.operators.transforms import unrecorded
from convsel.frontends.torch.running.choice import LATEST
from convsel.frontends.torch.running.frozen import run_forward
from convsel.frontends.torch.running.kernels import Kernel
from convsel.frontends.torch.running.sites import name_for
from convsel.frontends.torch.running.threads import use_threads
from convsel.runtime.device import Device


class Layers:
    """Unless it is `trainable`, a parameter that needs no gradient is packed once."""

    def __init__(
        self, device: Device | str | None, enable_fast_math: bool, trainable: bool = False
    ) -> None:
        self._device = name_for(device) if isinstance(device, Device) else device or ""
        self._math, self._trainable = "fast" if enable_fast_math else "conv", trainable
        self.latest: Kernel | str | None = None
        """What ran the last call outside a compiler, or why that stayed on PyTorch."""
        self._shortcut: Shortcut | None = None

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self._device, self._math == "fast", self._trainable)

    def convolve(self, call: Call, channels_last: bool = False) -> Any:
        """What PyTorch's function gives."""
        if torch.compiler.is_compiling() or (own := signature_of(call)) is None:
            return self._dispatched(call, channels_last)
        signature, known = (own, channels_last), self._shortcut
        if known is not None and known.signature == signature:
            use_threads(all_of_them=False)
            self.latest = known.kernel
            return run_forward(known.kernel, *call[1:4])
        LATEST.kernel = None
        y = self._dispatched(call, channels_last)
        if LATEST.kernel is not None and can_repeat(call):
            self._shortcut = Shortcut(signature, LATEST.kernel)
        return y

    def _dispatched(self, call: Call, channels_last: bool) -> Any:
        x, w = call.input, call.weight
        options: dict[str, Any] = {"math": self._math, "device": self._device}
        if any(isinstance(each, torch.fx.Proxy) for each in (x, w)):
            return convolve(*call, **options)
        eager = not torch.compiler.is_compiling()
        # As one function, this is spared a mode's look at each of its steps.
        if eager and has_torch_function_variadic(x) and type(x) is torch.Tensor:
            return handle_torch_function(Layers.convolve, (x,), self, call)
        if (not eager or torch.jit.is_tracing()) and torch.onnx.is_in_onnx_export():
            return on_pytorch(call)
        if reason := refusal(x, w):
            if eager:
                self.latest = reason
            return on_pytorch(call)
        if not eager:
            return convolve(*call, **options)
        frozen = not self._trainable and type(w) is torch.nn.Parameter and not w.requires_grad
        use_threads(all_of_them=False)
        with unrecorded():
            y = convolve(*call, channels_last=channels_last, frozen=frozen, **options)
        self.latest = LATEST.kernel
        return y
