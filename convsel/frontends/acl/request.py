"""`Request`: the arguments of `configure` and of the queries, checked and in one form."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeAlias, TypedDict

from convsel.engine import Device, DeviceLike, Operand, as_operands, choose
from convsel.errors import ArgumentError
from convsel.problem.arguments import describe_problem
from convsel.problem.describe import argument_errors, stated_info
from convsel.problem.enums import Border, DataLayout, Gradient, TuningMode
from convsel.problem.geometry import PerAxis, merge_infos
from convsel.problem.infos import (
    PLAIN_WEIGHTS,
    ActivationLayerInfo,
    Conv2dInfo,
    QuantizationInfo,
    Size2D,
    TensorInfo,
    WeightsInfo,
)
from convsel.problem.problem import ConvProblem
from convsel.problem.volume_infos import Conv3dInfo, Size3D
from convsel.problem.weight_format import WeightFormat
from convsel.selection.constraints import Constraints, MethodLike, constraints_of
from convsel.selection.selector import Choice

TensorLike: TypeAlias = Operand | TensorInfo | tuple[int, ...]


class Options(TypedDict, total=False):
    """The keyword-only arguments of `configure`."""

    data_layout: DataLayout | str | None
    dst_quantization: QuantizationInfo | None
    transposed: bool
    output_padding: PerAxis | Size2D | Size3D
    padding_mode: Border | str
    residual: TensorLike | None
    method: MethodLike
    variant: str | None
    max_workspace: int | None
    tune: bool | TuningMode | str
    device: DeviceLike


class Keywords(Options, total=False):
    """Every argument of `configure` but `src`, `weights` and `conv_info`."""

    biases: TensorLike | None
    dst: TensorLike | None
    weights_info: WeightsInfo
    dilation: Size2D | int
    act_info: ActivationLayerInfo
    enable_fast_math: bool
    num_groups: int


_PROBLEM_DEFAULTS = {
    name: parameter.default
    for name, parameter in inspect.signature(describe_problem).parameters.items()
    if name not in ("src", "weights")
}
_CONV_MEMBERS = (
    "conv_info",
    "weights_info",
    "dilation",
    "act_info",
    "enable_fast_math",
    "num_groups",
)


@dataclass(frozen=True)
class Request:
    """A problem, the limits on how to run it, and the tensors as the caller gave them."""

    problem: ConvProblem
    constraints: Constraints
    tensors: Mapping[str, object]
    leading_axes: tuple[int, ...]
    weights_info: WeightsInfo
    device: DeviceLike
    tune: TuningMode | None
    channels_last: bool = False
    """Whether bare arrays have the shapes of NCHW, and are viewed as NHWC."""
    rank: int = 2
    """The spatial axes of the caller's tensors. Those of a 1-D problem lack its height."""

    @classmethod
    def of(cls, src: object, weights: object, arguments: Mapping[str, Any]) -> Self:
        """Check `configure`'s arguments. Those left out have their defaults."""
        if unknown := arguments.keys() - _PROBLEM_DEFAULTS.keys() - Options.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        settings = {
            name: arguments.get(name, default) for name, default in _PROBLEM_DEFAULTS.items()
        }
        tensors = {
            "src": src,
            "weights": weights,
            **{n: settings[n] for n in ("biases", "dst", "residual")},
        }
        tensors, channels_last = as_operands(tensors, settings["data_layout"])
        src, weights = tensors["src"], tensors["weights"]
        settings |= {name: tensors[name] for name in tensors if name in settings}
        if channels_last:
            settings["data_layout"] = DataLayout.NHWC
        limits = arguments.get("method"), arguments.get("variant"), arguments.get("max_workspace")
        leading: tuple[int, ...]
        if isinstance(src, ConvProblem):
            _check_alone(weights, settings)
            problem, tensors = src, dict.fromkeys(tensors)
            leading, weights_info, rank = (problem.batch,), PLAIN_WEIGHTS, len(problem.axes)
            constraints = constraints_of(*limits)
        else:
            info = conv2d_info_of(settings)
            if not isinstance(settings["conv_info"], Conv3dInfo):  # so that it is not merged again
                settings = {n: v for n, v in settings.items() if n not in _CONV_MEMBERS} | {
                    "conv_info": info
                }
            with argument_errors():
                fields, leading, rank = describe_problem(src, weights, **settings)
                problem = ConvProblem(**fields)
            pads, weights_info = info.conv_info, info.weights_info
            packed = WeightFormat.of(weights_info)
            stated = (pads.pad_left, pads.pad_right, pads.pad_top, pads.pad_bottom)
            constraints = constraints_of(*limits, packed.packing if packed else None, stated)
        device, tune = arguments.get("device"), arguments.get("tune") or None
        if tune:
            tune = TuningMode(tune) if isinstance(tune, str) else TuningMode.NORMAL
        return cls(
            problem, constraints, tensors, leading, weights_info, device, tune, channels_last, rank
        )

    def choose(self, device: Device) -> Choice:
        """What the engine would compile on a device, once any tuning is done."""
        return choose(self.problem, device, self.constraints, self.tune)

    def infos(self) -> dict[str, TensorInfo]:
        """The description of each of the tensors."""
        p, layout = self.problem, self.problem.data_layout
        x, w, y = (layout.flattened(s) if self.rank == 1 else s for s in p.forward_shapes)
        x, y = self.leading_axes + x[1:], self.leading_axes + y[1:]
        shapes = {None: (x, w, y), Gradient.INPUT: (y, w, x), Gradient.WEIGHT: (x, y, w)}
        src, weights, dst = shapes[p.gradient]
        constant = not (p.dynamic_weights or p.gradient is Gradient.WEIGHT)
        output = TensorInfo(
            dst, p.dst_type, layout, p.dst_quantization if p.dst_type.is_quantized else None
        )
        return {
            "src": TensorInfo(src, p.data_type, layout, p.src_quantization),
            "weights": TensorInfo(
                weights, p.weights_type, layout, p.weights_quantization, constant
            ),
            "biases": stated_info(self.tensors["biases"]) or TensorInfo(p.bias_shape, p.bias_type),
            "dst": output,
            "residual": output,
        }


def conv2d_info_of(arguments: Mapping[str, Any]) -> Conv2dInfo:
    """The `Conv2dInfo` among `configure`'s arguments, or the one that they amount to."""
    return merge_infos(**{name: arguments[name] for name in _CONV_MEMBERS if name in arguments})


def _check_alone(weights: object, arguments: Mapping[str, Any]) -> None:
    given = ["weights"] * (weights is not None) + [
        name
        for name, default in _PROBLEM_DEFAULTS.items()
        if arguments[name] is not default and (default is None or arguments[name] != default)
    ]
    if given:
        raise ArgumentError(
            f"a ConvProblem stands alone, but {given[0]} was given too; pass data to run()"
        )
