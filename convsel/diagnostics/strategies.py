"""Hypothesis strategies for problems and their data."""

import math
import random
from dataclasses import fields
from typing import Any, TypeVar

from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from convsel.errors import ArgumentError
from convsel.problem.data_types import DataType
from convsel.problem.enums import ActivationFunction, DataLayout
from convsel.problem.infos import NO_ACTIVATION, ActivationLayerInfo, QuantizationInfo
from convsel.problem.problem import ConvProblem
from convsel.reference.hard_data import KINDS, Array, hard_data

_STYLES = ("dense", "plain", "plain", "pointwise", "depthwise", "wide", "deep", "large", "signal")
_LONG_DEPTHS = (1_000_000, 300_000, 100_000, 33_000)
"""The products in a sum of the style "long": past where the kernels carry their rounding over."""
_LONG_TYPES = (None, "F32", "F16")
"""Such sums of 8-bit products could leave int32."""
_SRC_TYPES = ("F32", "F32", "F32", "F16", "F16", "QASYMM8", "QASYMM8_SIGNED")
_WEIGHT_TYPES = (DataType.QASYMM8, DataType.QASYMM8_SIGNED, DataType.QSYMM8_PER_CHANNEL)

_TINY_FLOPS = 1e6
"""Below this budget, as for a simulator, even one output of a large layer is too much."""

_Value = TypeVar("_Value")


def drawn(strategy: st.SearchStrategy[_Value], rng: random.Random) -> _Value:
    """One example. Hypothesis starts with the simplest of all, so this is its second."""
    examples: list[_Value] = []

    @seed(rng.getrandbits(64))
    @settings(
        max_examples=2,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy)
    def keep(example: _Value) -> None:
        examples.append(example)

    keep()
    return examples[-1]


def tensors(problem: ConvProblem) -> st.SearchStrategy[tuple[Array, ...]]:
    """See `convsel.testing.tensors`."""
    recipes = st.tuples(st.sampled_from(KINDS), st.integers(0, 2**32 - 1))
    return recipes.map(lambda recipe: hard_data(problem, *recipe))


def problems(max_flops: float, fixed: dict[str, Any]) -> st.SearchStrategy[ConvProblem]:
    """See `convsel.testing.problems`."""
    if unknown := fixed.keys() - {field.name for field in fields(ConvProblem)}:
        raise ArgumentError(f"a ConvProblem has no field {min(unknown)!r}")
    return st.composite(lambda draw: _Draft(draw, fixed, max_flops).problem())()


class _Draft:
    """A problem whose fields are drawn in turn, each within what the earlier ones allow."""

    def __init__(self, draw: st.DrawFn, fixed: dict[str, Any], max_flops: float) -> None:
        self._draw, self._fixed, self._max_flops = draw, fixed, max_flops
        self._values: dict[str, Any] = {}
        affords_long = (
            max_flops >= 100 * max(_LONG_DEPTHS) and fixed.get("data_type") in _LONG_TYPES
        )
        self._style = draw(st.sampled_from(_STYLES + ("long",) * affords_long))

    def problem(self) -> ConvProblem:
        self._window()
        self._channels()
        self._types()
        self._sizes()
        self._pick("data_layout", st.sampled_from([DataLayout.NCHW, DataLayout.NHWC]))
        for flag in ("enable_fast_math", "dynamic_weights"):
            self._pick(flag, st.sampled_from((False, False, False, True)))
        return ConvProblem(**self._values)

    def _pick(self, name: str, usual: st.SearchStrategy[Any]) -> Any:
        value = self._fixed.get(name, usual)
        self._values[name] = self._draw(value) if isinstance(value, st.SearchStrategy) else value
        return self._values[name]

    def _window(self) -> None:
        style = self._style
        taps = {"pointwise": (1, 1), "large": (15, 15), "signal": (1, 200), "wide": (3, 3)}
        most = (taps | {"deep": (3, 3), "long": (60, 60)}).get(style, (7, 7))
        if self._max_flops < _TINY_FLOPS:
            most = (1, 9) if style == "signal" else (min(most[0], 3), min(most[1], 3))
        free = style in ("dense", "depthwise", "wide")
        for axis, limit in zip("hw", most, strict=True):
            self._pick(
                f"kernel_{axis}",
                st.sampled_from((1, 2, 3, 3, 3, 4, 5))
                if style == "plain"
                else st.integers(1, limit),
            )
            self._pick(f"stride_{axis}", st.sampled_from((1, 1, 1, 2, 2, 3, 4) if free else (1,)))
            self._pick(f"dilation_{axis}", st.sampled_from((1, 1, 1, 1, 2, 3)))

    def _channels(self) -> None:
        style = self._style
        some, whole = st.integers(1, 40), st.integers(1, 4).map(lambda n: 16 * n)
        taps = self._values["kernel_h"] * self._values["kernel_w"]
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
        types = _LONG_TYPES[1:] if self._style == "long" else _SRC_TYPES
        src = DataType(self._pick("data_type", st.sampled_from(types)))
        quantized = src.is_quantized
        weights = self._pick("weights_type", st.sampled_from(_WEIGHT_TYPES if quantized else [src]))
        plain_sums = quantized and "act_info" not in self._fixed
        dst = DataType(self._pick("dst_type", st.sampled_from([src] * 3 + ["S32"] * plain_sums)))
        parameter = st.integers(-12, 24).map(lambda quarters: quarters / 4)
        fused = st.builds(
            ActivationLayerInfo, st.sampled_from(ActivationFunction), parameter, parameter
        )
        self._pick("act_info", st.just(NO_ACTIVATION) | (st.nothing() if dst == "S32" else fused))
        if not quantized:
            return
        v = self._values
        depth = v["in_channels"] // v["groups"] * v["kernel_h"] * v["kernel_w"]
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

    def _sizes(self) -> None:
        v = self._values
        batch = self._pick("batch", st.sampled_from((1, 1, 2, 3, 5)))
        depth = v["in_channels"] // v["groups"] * v["kernel_h"] * v["kernel_w"]
        pixels = self._max_flops / (2 * max(batch, 1) * v["out_channels"] * max(depth, 64))
        side = max(1, min(70, math.isqrt(int(pixels))))
        row = v["kernel_h"] == 1 and v["kernel_w"] > 15
        plain = v["kernel_h"] == v["kernel_w"] == 1 and self._draw(st.integers(0, 3)) < 3
        for axis, size, pads, most in (
            ("h", "height", ("pad_top", "pad_bottom"), min(side, 2) if row else side),
            ("w", "width", ("pad_left", "pad_right"), side * side // 2 + 1 if row else side),
        ):
            span = v[f"dilation_{axis}"] * (v[f"kernel_{axis}"] - 1) + 1
            extent = self._pick(size, st.nothing()) if size in self._fixed else span
            widest = 0 if plain else min(span + 1, most + 1)
            before = self._pick(pads[0], st.integers(0, widest))
            least = max(0, span - extent - before)
            padding = before + self._pick(pads[1], st.integers(least, least + widest))
            if size not in self._fixed:
                shortest = max(1, span - padding)
                v[size] = self._draw(st.integers(shortest, shortest + most * v[f"stride_{axis}"]))


def _offsets(data_type: DataType) -> st.SearchStrategy[int]:
    return st.integers(0, 255) if data_type is DataType.QASYMM8 else st.integers(-128, 127)
