"""The convsel layers behind one PyTorch convolution."""

import threading
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from convsel.errors import ArgumentError, StateError
from convsel.integrations.torch.calls import CALL, is_channels_last, use_threads
from convsel.layer.cache import cached_layer
from convsel.layer.convolution_layer import ConvolutionLayer, configure
from convsel.problem.data_types import DataType
from convsel.problem.enums import DataLayout
from convsel.runtime.devices.device import Device
from convsel.workloads.onnx.attributes import problem_of

_SIZES_KEPT = 4
_FEWEST_SAMPLED = 32
_FEWEST_FILTERS_FOR_NHWC = 16
_TYPES = {torch.float32: DataType.F32, torch.float16: DataType.F16}


class Layers:
    """A module's layers for its latest input sizes, each with the weights that it last read."""

    def __init__(self, device: Device | str | None, enable_fast_math: bool) -> None:
        self._device, self._fast_math = device, enable_fast_math
        self._loaded: WeakKeyDictionary[ConvolutionLayer, object] = WeakKeyDictionary()
        self._lock = threading.Lock()
        self._address, self._moves, self._sample = 0, 0, np.empty(0)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (getattr(self._device, "name", self._device), self._fast_math)

    # As one operator, this is spared the function mode's look at each of its steps.
    @torch.overrides.wrap_torch_function(lambda self, input, *rest, **named: (input,))  # type: ignore[untyped-decorator]
    def convolve(
        self,
        input: Any,
        weight: Any,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Any:
        """What `torch.nn.functional.conv1d` or `conv2d` gives."""
        use_threads(all_of_them=False)
        for name, tensor in (("the input", input), ("the weight", weight), ("the bias", bias)):
            if tensor is not None:
                _check(name, tensor, input.dtype)
        shape, batched = weight.shape, input.dim() != weight.dim() - 1
        x = input if batched else input[None]
        wanted = CALL.channels_last and x.dim() == 4 and shape[0] >= _FEWEST_FILTERS_FOR_NHWC
        if last := wanted or is_channels_last(x):
            x = x.contiguous(memory_format=torch.channels_last)
        key: Any = (
            x.shape,
            shape,
            x.dtype,
            last,
            *map(_hashable, (stride, padding, dilation)),
            groups,
        )
        src = _as_4d(x.numpy(force=True), last)
        with self._lock:
            layer = cached_layer(key, lambda: self._configure(*key), self, _SIZES_KEPT)
            loaded = self._loaded.pop(layer, None)
            if (stamp := self._stamp(weight, bias)) == loaded and not weight.is_inference():
                y = layer.run(src)
            else:
                w = _as_4d(weight.numpy(force=True), last)
                b = np.zeros(len(w), w.dtype) if bias is None else bias.numpy(force=True)
                y = layer.run(src, weights=w, biases=b)
            self._loaded[layer] = stamp
        y = y.transpose(0, 3, 1, 2) if last else y if len(shape) == 4 else y[:, :, 0]
        return torch.from_numpy(y if batched else y[0])

    def _stamp(self, weight: Any, bias: Any) -> object:
        """Changes with the weights. An edit through `.data` leaves a tensor's version alone, so
        a value of every filter is compared too.
        """
        if weight.data_ptr() != self._address:
            # The view also holds the weight, which keeps its address from passing to another.
            values = weight.numpy(force=True).ravel("K")
            self._sample = values[:: max(1, values.size // max(len(weight), _FEWEST_SAMPLED) - 1)]
            self._address, self._moves = weight.data_ptr(), self._moves + 1
        version = None if weight.is_inference() else weight._version
        biases = None if bias is None else bias.numpy(force=True).tobytes()
        return self._moves, version, self._sample.tobytes(), biases

    def _configure(
        self, x: Sequence[int], w: Sequence[int], dtype: Any, last: bool, *settings: Any
    ) -> ConvolutionLayer:
        stride, padding, dilation, groups = settings

        def per_axis(value: Any) -> list[int]:
            values = np.ravel(value).tolist()
            return list(values * (len(w) - 2) if len(values) == 1 else values)

        attributes = {"strides": per_axis(stride), "dilations": per_axis(dilation), "group": groups}
        if isinstance(padding, str):
            attributes["auto_pad"] = {"same": "SAME_UPPER", "valid": "VALID"}.get(padding, padding)
        else:
            attributes["pads"] = 2 * per_axis(padding)
        problem = problem_of(
            x,
            w,
            attributes,
            data_layout=DataLayout.NHWC if last else DataLayout.NCHW,
            data_type=_TYPES[dtype],
            enable_fast_math=self._fast_math,
        )
        return configure(problem, device=self._device)


def _as_4d(values: Any, channels_last: bool) -> Any:
    if values.ndim == 3:
        return values[:, :, None]
    return values.transpose(0, 2, 3, 1) if channels_last else values


def _hashable(setting: Any) -> Any:
    return tuple(setting) if isinstance(setting, list) else setting


def _check(name: str, tensor: Any, dtype: Any) -> None:
    if tensor.requires_grad and torch.is_grad_enabled():
        raise StateError(
            f"{name} requires gradients, but convsel is for inference and computes none;"
            " call the model under torch.no_grad(), or train the original"
        )
    if not tensor.is_cpu:
        raise ArgumentError(f"{name} is on {tensor.device}, but must be a CPU tensor")
    if tensor.dtype != dtype or dtype not in _TYPES:
        raise ArgumentError(f"{name} is {tensor.dtype}, but all must be float32 or all float16")
