"""What each kernel leaves behind, beside what the method's NumPy version has at that stage."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from convsel.inspection import layouts
from convsel.inspection.layouts import Array, Defines
from convsel.methods.plan import Launch, Plan
from convsel.reference.quantization import offsets_of
from convsel.reference.stages import Axes, Stages
from convsel.reference.toom_cook import transforms

_TOLERANCE = 2e-3
"""Of a buffer's largest value. TF32 weights are rounded by a quarter of this."""


@dataclass(frozen=True)
class Product:
    """A shaped buffer, and how it departs from NumPy's, if it does."""

    name: str
    axes: str
    values: Array
    departure: str | None = None


class Products:
    """Reads the products of one plan's launches."""

    def __init__(self, plan: Plan, stages: Stages, read: Callable[[str], Array]) -> None:
        self._plan, self._stages, self._p, self._read = plan, stages, stages.p, read
        self._span: tuple[Any, ...] = ()
        self._transforms: Defines = {}

    def of(self, launch: Launch) -> Product | None:
        """The intermediate that a launch has just written. One that writes only `dst` has none."""
        folder, defines = launch.program.path.partition("/")[0], launch.program.defines
        numbers = [each for each in launch.arguments if isinstance(each, int)]
        match folder, launch.kernel:
            case "common", "pack_weights":
                return self._panels(defines)
            case "winograd", "pack_weights":
                self._transforms = defines
                return self._winograd_filters(defines)
            case "fft", "pack_weights":
                return self._filter_spectra(defines)
            case _, "im2col":
                return self._lowered(*numbers)
            case _, "stage_input":
                return self._staged(defines, *numbers)
            case _, "transform_inputs":
                self._span = tuple(numbers)
                return self._winograd_matrix("inputs")
            case _, "multiply" if "products" in launch.arguments:
                return self._winograd_matrix("products")
            case _, "multiply" if "partial" in self._plan.scratch:
                parts = layouts.partial_sums(self._read("partial"), defines, self._p)
                departure = _departure(parts.sum(axis=1), self._stages.sums())
                return Product("partial", "group, part, pixel, filter", parts, departure)
            case "fft", "forward":
                self._span = tuple(numbers)
                return self._spectra("inputs", defines)
            case "fft", "mix_channels":
                return self._spectra("products", defines)
            case "winograd", "convolve":
                # The fused kernel overwrites these block by block, so NumPy has no counterpart.
                blocks = self._read("blocks").view(np.float32)
                return Product(
                    "blocks",
                    "work-item, vector, lane",
                    blocks.reshape(-1, numbers[0], int(defines["VEC"])),
                )
        return None

    def _panels(self, defines: Defines) -> Product:
        p, filters = self._p, self._stages.filters
        if defines["FORMAT"] == "BYTE_FRAGMENTS":
            offsets = np.broadcast_to(offsets_of(p.weights_quantization), p.out_channels)
            filters = filters + offsets.reshape(p.groups, -1, 1, 1, 1)
        filters = np.pad(filters, [(0, 0)] * 4 + [(0, defines["PACK_CHANNELS"] - filters.shape[4])])
        if defines["PACK_BY_COLUMN"]:
            filters = filters.swapaxes(2, 4)
        slices = p.out_channels // defines["PACK_FILTERS"]
        expected = filters.reshape(slices, defines["PACK_FILTERS"], -1).swapaxes(1, 2)
        return self._packed("group, panel, depth, filter", defines, expected)

    def _winograd_filters(self, defines: Defines) -> Product:
        expected = self._stages.winograd_filters(self._axes())
        return self._packed("group, point, panel, channel, filter", defines, expected)

    def _packed(self, axes: str, defines: Defines, expected: Array) -> Product:
        """`expected` is (..., depth, filter), and the panels pad both with zeros."""
        *outer, depth, filters = expected.shape
        values = layouts.panels(self._read("packed"), defines, self._p)
        values = values.reshape(*outer, -1, *values.shape[1:])
        joined = values.swapaxes(-3, -2).reshape(*outer, values.shape[-2], -1)
        padded = np.zeros(joined.shape)
        padded[..., :depth, :filters] = expected
        return Product("packed", axes, values, _departure(joined, padded))

    def _lowered(self, first: int, count: int, capacity: int) -> Product:
        p = self._p
        values = layouts.matrix(self._read("lowered"), p, p.groups, capacity)
        values = values[:, :count, : p.filter_size]
        departure = _departure(values, self._stages.lowered(first, count))
        return Product("lowered", "group, pixel, depth", values, departure)

    def _staged(self, defines: Defines, first: int, images: int) -> Product:
        p, dtype = self._p, self._p.data_type.dtype
        shape = (images, p.groups, -1, p.height, p.width, 16 // dtype.itemsize)
        size = images * p.groups * defines["PACK_CHANNELS"] * p.height * p.width
        values = self._read("staged").view(dtype)[:size].reshape(shape)
        pixels = values.transpose(0, 3, 4, 1, 2, 5).reshape(images, p.height, p.width, p.groups, -1)
        expected = self._stages.images[first : first + images] + offsets_of(p.src_quantization)
        departure = _departure(pixels[..., : p.group_in_channels], expected)
        return Product("staged", "image, group, piece, y, x, channel", values, departure)

    def _axes(self) -> Axes:
        points, p = self._transforms, self._p
        return transforms(points["POINTS_H"], p.kernel_h), transforms(
            points["POINTS_W"], p.kernel_w
        )

    def _winograd_matrix(self, name: str) -> Product:
        first, count, capacity = self._span
        expected = self._stages.winograd_inputs(self._axes(), first, count)
        if name == "products":
            expected = expected @ self._stages.winograd_filters(self._axes())
        groups, points, _, channels = expected.shape
        values = layouts.matrix(self._read(name), self._p, groups * points, capacity)
        values = values[:, :count, :channels].reshape(expected.shape)
        return Product(name, "group, point, tile, channel", values, _departure(values, expected))

    def _filter_spectra(self, defines: Defines) -> Product:
        expected = self._stages.filter_spectra(_plane_size(defines))
        return self._compared_spectra("packed", "group, filter, channel", defines, expected)

    def _spectra(self, name: str, defines: Defines) -> Product:
        step_h, step_w, first, pairs = self._span
        size = _plane_size(defines)
        expected = self._stages.input_spectra(size, (step_h, step_w), first, pairs)
        if name == "products":
            gains = self._stages.filter_spectra(size).conj()
            expected = np.einsum("pgcf,gocf->pgof", expected, gains)
        return self._compared_spectra(name, "pair, group, channel", defines, expected)

    def _compared_spectra(self, name: str, axes: str, defines: Defines, expected: Array) -> Product:
        """The kernels never sort their frequencies, so each part is compared in order of value."""
        count = expected.size // expected.shape[-1]
        values = layouts.spectra(self._read(name), defines, count).reshape(expected.shape)
        whole = np.isfinite(expected).all(axis=-1, keepdims=True)
        own, other = (np.sort([z.real, z.imag]) for z in (values, expected))
        departure = _departure(own, np.where(whole, other, np.nan), located=False)
        return Product(name, f"{axes}, frequency", values, departure)


def _plane_size(defines: Defines) -> tuple[int, int]:
    height, width = defines["FFT_H"], defines["FFT_W"]
    return (1, height * width) if defines["FOLDED"] else (height, width)


def _departure(values: Array, expected: Array, located: bool = True) -> str | None:
    finite = np.isfinite(expected)
    allowed = _TOLERANCE * np.max(np.abs(expected), where=finite, initial=0)
    wrong = finite & ~(np.abs(values - expected) <= allowed)
    if not wrong.any():
        return None
    first = tuple(map(int, np.argwhere(wrong)[0]))
    place = f"the first, at {first}," if located else "one"
    return (
        f"{wrong.sum()} of {wrong.size} values differ; {place} is {values[first]:.6g} and should be"
        f" {expected[first]:.6g}"
    )
