"""Images that are channels-last for only as long as the model cannot tell."""

import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from convsel.frontends.torch.conversion.layers import Layers
from convsel.frontends.torch.operators.blind import FEWEST_FILTERS, is_blind
from convsel.frontends.torch.operators.calls import is_channels_last

_QUESTIONS = {
    *(getattr(torch.Tensor, name) for name in ("dim", "size", "numel", "__len__")),
    *(
        getattr(torch.Tensor, name).__get__
        for name in ("shape", "dtype", "device", "ndim", "requires_grad", "is_cuda", "is_nested")
    ),
}


class BorrowedFormat(TorchFunctionMode):  # type: ignore[misc]
    """Lets convolutions give channels-last results where PyTorch's would be plain.

    Before any function that could tell sees such a tensor, or when the mode ends, the same tensor
    gets plain memory. So no view of the borrowed memory is ever made.
    """

    def __init__(self) -> None:
        super().__init__()
        self._borrowed: dict[int, weakref.ref[Any]] = {}

    def __exit__(self, *failure: object) -> None:
        super().__exit__(*failure)
        for reference in [*self._borrowed.values()]:
            if (tensor := reference()) is not None:
                self._restore(tensor)

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in _QUESTIONS:
            return function(*args, **kwargs)
        if function is Layers.convolve:
            return self._convolve(*args)
        tensors = [*_tensors_in(args), *_tensors_in(kwargs.values())]
        if not (borrowed := [each for each in tensors if self._has(each)]):
            return function(*args, **kwargs)
        if is_blind(function, args, kwargs) and all(map(self._is_plain_to_model, tensors)):
            result = function(*args, **kwargs)
            for each in _tensors_in((result,)):
                if not any(each is given for given in tensors):
                    self._note(each)
            return result
        for each in borrowed:
            self._restore(each)
        return function(*args, **kwargs)

    def _convolve(self, layers: Layers, call: Any) -> Any:
        x, w = call.input, call.weight
        if self._has(w):
            self._restore(w)
        if call.rank > 1 and x.dim() == w.dim() and not is_channels_last(w):
            wanted = self._has(x) or len(w) >= FEWEST_FILTERS
            if wanted and self._is_plain_to_model(x):
                self._note(result := layers.convolve(call, channels_last=True))
                return result
        return layers.convolve(call)

    def _has(self, tensor: Any) -> bool:
        reference = self._borrowed.get(id(tensor))
        return reference is not None and reference() is tensor

    def _is_plain_to_model(self, tensor: Any) -> bool:
        return self._has(tensor) or (type(tensor) in _PLAIN_TYPES and tensor.is_contiguous())

    def _note(self, tensor: Any) -> None:
        if not tensor.is_contiguous() or is_channels_last(tensor):
            self._borrowed[id(tensor)] = weakref.ref(tensor)

    def _restore(self, tensor: Any) -> None:
        if self._borrowed.pop(id(tensor), None):
            tensor.data = tensor.detach().clone(memory_format=torch.contiguous_format)


_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def _tensors_in(values: Any) -> Iterator[Any]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, tuple | list):
            yield from _tensors_in(value)
