"""PyTorch's six convolution modules, on convsel."""

# mypy: disable-error-code="misc"

from typing import Any, NoReturn

from torch import nn

from convsel.errors import ArgumentError
from convsel.frontends.torch.operators.calls import Call


class OnConvsel:
    """What the six have in common."""

    def __prepare_scriptable__(self) -> NoReturn:
        raise ArgumentError(
            "a converted model cannot be scripted; use torch.export, torch.compile or"
            " torch.jit.trace, or script the original"
        )


class _Plain(OnConvsel):
    """Takes the place of the one method through which PyTorch's convolutions compute."""

    def _conv_forward(self: Any, x: Any, weight: Any, bias: Any) -> Any:
        padding = self.padding
        if self.padding_mode != "zeros":
            x = nn.functional.pad(x, self._reversed_padding_repeated_twice, self.padding_mode)
            padding = 0
        steps = self.stride, padding, self.dilation, self.groups
        return self._convsel.convolve(Call(self._rank, x, weight, bias, *steps))


class _Transposed(OnConvsel):
    def forward(self: Any, input: Any, output_size: Any = None) -> Any:
        if self.padding_mode != "zeros":
            raise ArgumentError(f"a transposed convolution has no {self.padding_mode!r} padding")
        stride, padding, dilation = self.stride, self.padding, self.dilation
        extra = self._output_padding(
            input, output_size, stride, padding, self.kernel_size, self._rank, dilation
        )
        steps = stride, padding, dilation, self.groups, extra
        return self._convsel.convolve(Call(self._rank, input, self.weight, self.bias, *steps))


class ConvselConv1d(_Plain, nn.Conv1d):
    """`torch.nn.Conv1d` on convsel."""

    _rank = 1


class ConvselConv2d(_Plain, nn.Conv2d):
    """`torch.nn.Conv2d` on convsel."""

    _rank = 2


class ConvselConv3d(_Plain, nn.Conv3d):
    """`torch.nn.Conv3d` on convsel."""

    _rank = 3


class ConvselConvTranspose1d(_Transposed, nn.ConvTranspose1d):
    """`torch.nn.ConvTranspose1d` on convsel."""

    _rank = 1


class ConvselConvTranspose2d(_Transposed, nn.ConvTranspose2d):
    """`torch.nn.ConvTranspose2d` on convsel."""

    _rank = 2


class ConvselConvTranspose3d(_Transposed, nn.ConvTranspose3d):
    """`torch.nn.ConvTranspose3d` on convsel."""

    _rank = 3


CLASSES = {
    nn.Conv1d: ConvselConv1d,
    nn.Conv2d: ConvselConv2d,
    nn.Conv3d: ConvselConv3d,
    nn.ConvTranspose1d: ConvselConvTranspose1d,
    nn.ConvTranspose2d: ConvselConvTranspose2d,
    nn.ConvTranspose3d: ConvselConvTranspose3d,
}


def is_convertible(module: object) -> bool:
    """Whether it is one of the six, or of a subclass."""
    return isinstance(module, tuple(CLASSES))
