"""`ProblemBuilder`: drawing the fields of one problem."""

import math
from collections.abc import Sequence
from typing import Any

from hypothesis import strategies as st

from convsel.problem.axis import AXIS_FIELDS
from convsel.problem.data_types import DataType
from convsel.problem.enums import ActivationFunction, Border, DataLayout, Gradient
from convsel.problem.infos import NO_ACTIVATION, ActivationLayerInfo, QuantizationInfo
from convsel.problem.problem import ConvProblem

_STYLES = ("dense", "plain", "plain", "pointwise", "depthwise", "wide", "deep", "large", "signal")
_LONG_DEPTHS = (1_000_000, 300_000, 100_000, 33_000)
"""The lengths of sums in the style "long". They are past where compensated summation starts."""
_SRC_TYPES = ("F32", "F32", "F32", "F16", "F16", "QASYMM8", "QASYMM8_SIGNED")
_WEIGHT_TYPES = (DataType.QASYMM8, DataType.QASYMM8_SIGNED, DataType.QSYMM8_PER_CHANNEL)

_TINY_FLOPS = 1e6
"""Below this budget, as for a simulator, even one output of a large layer is too much."""


class ProblemBuilder:
    """A problem whose fields are drawn in turn, each within what the earlier ones allow."""

    def __init__(
        self, draw: st.DrawFn, fixed: dict[str, Any], max_flops: float, family: bool
    ) -> None:
        self._draw, self._fixed, self._max_flops = draw, fixed, max_flops
        self._family = family
        self._values: dict[str, Any] = {}
        # Long sums of 8-bit products could leave int32.
        affords_long = max_flops >= 100 * max(_LONG_DEPTHS) and not _is_8_bit(
            fixed.get("data_type")
        )
        self._style = draw(st.sampled_from(_STYLES + ("long",) * affords_long))

    def problem(self) -> ConvProblem:
        """Draw all fields, and return the problem."""
        self._form()
        self._window()
        self._channels()
        self._types()
        self._sizes()
        for flag in ("enable_fast_math", "dynamic_weights"):
            self._pick(flag, st.sampled_from((False, False, False, True)))
        return ConvProblem(**self._values)

    def _pick(self, name: str, usual: st.SearchStrategy[Any]) -> Any:
        value = self._fixed.get(name, usual)
        self._values[name] = self._draw(value) if isinstance(value, st.SearchStrategy) else value
        return self._values[name]

    def _pick_rare(
        self, name: str, usual: Any, others: Sequence[Any], possible: bool = True
    ) -> Any:
        """Draw a field that is mostly at its `usual` value, and always so for a plain problem."""
        options = [usual] * 3 * len(others) + [*others] * (self._family and possible)
        return self._pick(name, st.sampled_from(options))

    def _form(self) -> None:
        """Draw the layout, rank and form, among those that the fixed fields allow."""
        fixed, style = self._fixed, self._style
        layouts = st.sampled_from((DataLayout.NCHW, DataLayout.NHWC))
        layout = DataLayout(self._pick("data_layout", layouts))
        if "depth" in fixed:
            volume = fixed["depth"] is not None
        elif not (volume := "D" in layout or not fixed.keys().isdisjoint(AXIS_FIELDS[0])):
            free = self._family and style not in ("long", "signal")
            volume = free and self._draw(st.integers(0, 3)) == 3
        self._axes = AXIS_FIELDS[not volume :]
        floats = not _is_8_bit(fixed.get("data_type"))
        bordered = fixed.get("border", Border.ZEROS) not in (Border.ZEROS, "zeros")
        turned = self._pick_rare("transposed", False, [True], not bordered and style != "long")
        fused = fixed.get("residual") or fixed.get("act_info", NO_ACTIVATION) != NO_ACTIVATION
        gradients = [Gradient.WEIGHT] if bordered or style == "long" else [*Gradient]
        gradient = self._pick_rare("gradient", None, gradients, floats and not fused)
        spreads = turned or (gradient and Gradient(gradient) is Gradient.INPUT)
        self._pick_rare("border", Border.ZEROS, [*Border][1:], not spreads)
        self._pick_rare("residual", False, [True], floats and not gradient)

    def _window(self) -> None:
        style = self._style
        taps = {"pointwise": (1, 1), "large": (15, 15), "signal": (1, 200), "wide": (3, 3)}
        most = (taps | {"deep": (3, 3), "long": (60, 60)}).get(style, (7, 7))
        if self._max_flops < _TINY_FLOPS:
            most = (1, 9) if style == "signal" else (min(most[0], 3), min(most[1], 3))
        free = style in ("dense", "depthwise", "wide") or self._values["transposed"]
        free = free or (style == "large" and self._family)  # for FFT by phases
        limits = dict(zip("hw", most, strict=True))
        if len(self._axes) == 3:
            limits = {
                axis: min(limits.get(axis, most[0]), 7 if style == "large" else 4) for axis in "dhw"
            }
        for axis, limit in limits.items():
            kernel = self._pick(
                f"kernel_{axis}",
                st.sampled_from((1, 2, 3, 3, 3, 4, 5))
                if style == "plain"
                else st.integers(1, limit),
            )
            halved = style == "plain" and self._family and kernel in (3, 4)  # for WINOGRAD's
            strides = (1, 1, 1, 2, 2, 3, 4) if free else (1, 1, 2) if halved else (1,)
            self._pick(f"stride_{axis}", st.sampled_from(strides))
            self._pick(f"dilation_{axis}", st.sampled_from((1, 1, 1, 1, 2, 3)))

    def _channels(self) -> None:
        style = self._style
        some, whole = st.integers(1, 40), st.integers(1, 4).map(lambda n: 16 * n)
        taps = self._taps()
        long = st.sampled_from(_LONG_DEPTHS).map(lambda depth: min(depth // taps + 1, 40_000))
        ins, outs = {
            "long": (long, st.integers(1, 2)),
            "depthwise": (st.just(1), st.sampled_from((1, 1, 1, 2))),
            "wide": (st.sampled_from((3, 16, 32)), st.integers(65, 264)),
            "deep": (
                st.integers(8, 40).map(lambda n: 16 * n) | st.integers(250, 600),
                st.integers(1, 20),
            ),
            "large": (st.integers(1, 6), st.integers(1, 6)),
            "signal": (st.integers(1, 6), st.integers(1, 6)),
        }.get(style, (some | whole, some | whole))
        if self._max_flops < _TINY_FLOPS and style != "depthwise":
            ins = outs = st.integers(1, 9)
        names = ("in_channels", "out_channels")
        given = [self._pick(name, st.nothing()) for name in names if name in self._fixed]
        counts = range(2, 41) if style == "depthwise" else (1, 1, 1, 2, 3)
        fitting = [n for n in counts if all(total % n == 0 for total in given)] or [1]
        groups = self._pick("groups", st.sampled_from(fitting))
        for name, each in zip(names, (ins, outs), strict=True):
            if name not in self._fixed:
                self._values[name] = groups * self._draw(each)

    def _types(self) -> None:
        v = self._values
        types = _SRC_TYPES + ("BF16", "F64") * self._family
        if self._style == "long" or v["gradient"] or v["residual"]:
            types = tuple(each for each in types if not _is_8_bit(each))
        src = DataType(self._pick("data_type", st.sampled_from(types)))
        quantized = src.is_quantized
        weights = self._pick("weights_type", st.sampled_from(_WEIGHT_TYPES if quantized else [src]))
        plain_sums = quantized and "act_info" not in self._fixed
        dst = DataType(self._pick("dst_type", st.sampled_from([src] * 3 + ["S32"] * plain_sums)))
        parameter = st.integers(-12, 24).map(lambda quarters: quarters / 4)
        fused = st.builds(
            ActivationLayerInfo, st.sampled_from(ActivationFunction), parameter, parameter
        )
        bare = dst == "S32" or v["gradient"]
        self._pick("act_info", st.just(NO_ACTIVATION) | (st.nothing() if bare else fused))
        if not quantized:
            return
        depth = v["in_channels"] // v["groups"] * self._taps()
        # Mostly a scale that spreads random sums over the output; sometimes one that saturates it.
        spread = st.sampled_from((1, 1, 0.3, 3, 0.001)).map(lambda f: f * depth**0.5 / 100)
        scale = st.integers(4, 16).map(lambda n: n / 1024)
        self._pick("src_quantization", st.builds(QuantizationInfo, scale, _offsets(src)))
        self._pick("weights_quantization", self._weights_quantization(DataType(weights), scale))
        if dst.is_quantized:
            self._pick("dst_quantization", st.builds(QuantizationInfo, spread, _offsets(dst)))

    def _weights_quantization(
        self, data_type: DataType, scale: st.SearchStrategy[float]
    ) -> st.SearchStrategy[QuantizationInfo]:
        def per_channel(each: st.SearchStrategy[Any]) -> st.SearchStrategy[tuple[Any, ...]]:
            count = self._values["out_channels"]
            return st.lists(each, min_size=1, max_size=5).map(
                lambda few: tuple(few * count)[:count]
            )

        if data_type is DataType.QSYMM8_PER_CHANNEL:
            return st.builds(QuantizationInfo, per_channel(scale))
        offset = _offsets(data_type)
        return st.builds(QuantizationInfo, scale | per_channel(scale), offset | per_channel(offset))

    def _taps(self) -> int:
        return math.prod(self._values[names[1]] for names in self._axes)

    def _sizes(self) -> None:
        v, rank = self._values, len(self._axes)
        batch = self._pick("batch", st.sampled_from((1, 1, 2, 3, 5)))
        depth = v["in_channels"] // v["groups"] * self._taps()
        pixels = self._max_flops / (2 * max(batch, 1) * v["out_channels"] * max(depth, 64))
        # A weight gradient's sums run over the pixels, so they are long on a large image.
        largest = 20 if rank == 3 else 300 if v["gradient"] == Gradient.WEIGHT else 70
        side = max(1, min(largest, int(pixels ** (1 / rank))))
        sides = [side] * rank
        if rank == 2 and v["kernel_h"] == 1 and v["kernel_w"] > 15:
            sides = [min(side, 2), side * side // 2 + 1]
        plain = self._taps() == 1 and self._draw(st.integers(0, 3)) < 3
        for names, most in zip(self._axes, sides, strict=True):
            size, kernel, stride, dilation, *pads, extra = names
            span = v[dilation] * (v[kernel] - 1) + 1
            widest = 0 if plain else min(span + 1, most + 1)
            if v["transposed"]:
                room = (self._pick(size, st.integers(1, most)) - 1) * v[stride] + span - 1
                room += self._pick(extra, st.integers(0, max(v[stride], v[dilation]) - 1))
                for pad in pads:
                    room -= self._pick(pad, st.integers(0, max(0, min(widest, room))))
                continue
            extent = self._pick(size, st.nothing()) if size in self._fixed else span
            before = self._pick(pads[0], st.integers(0, widest))
            least = max(0, span - extent - before)
            padding = before + self._pick(pads[1], st.integers(least, least + widest))
            if size not in self._fixed:
                shortest = max(1, span - padding)
                v[size] = self._draw(st.integers(shortest, shortest + most * v[stride]))


def _is_8_bit(data_type: object) -> bool:
    """Whether a fixed type is an 8-bit one. A strategy counts as one, since it may draw one."""
    if isinstance(data_type, st.SearchStrategy):
        return True
    return isinstance(data_type, str) and DataType(data_type).is_quantized


def _offsets(data_type: DataType) -> st.SearchStrategy[int]:
    return st.integers(0, 255) if data_type is DataType.QASYMM8 else st.integers(-128, 127)
