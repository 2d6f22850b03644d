"""Weights packed into the words of a CPU's dot-product instructions, by cl_kernels/dots/pack.cl."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from convsel.methods.common.planner import Planner
from convsel.methods.multiply.cpu import RegisterTile, register_tiles, tiles_among
from convsel.methods.multiply.cpu_packing import (
    Indices,
    WeightPlaces,
    packing_launch,
    packing_program,
)
from convsel.methods.multiply.panels import signed_offsets
from convsel.plan.sizes import ceil_div, round_up
from convsel.plan.steps import Product, TraceStep, departure
from convsel.plan.variant import EVERY_FEATURE, Variant
from convsel.problem.data_types import DataType
from convsel.problem.device_facts import DeviceFacts, Dot
from convsel.problem.problem import ConvProblem

NAMES = {"BYTES": "dot4", "PAIRS": "dot2", "BFLOATS": "dotbf16"}
NAMES |= {"SIGNED_BYTES": "dot4s", "UNSIGNED_BYTES": "dot4u"}
_INTEGERS = {"BYTES": "i1", "PAIRS": "i2", "SIGNED_BYTES": "i1", "UNSIGNED_BYTES": "u1"}
_EXTRA_ROWS = 2
CROSSED_NAME, CROSSED_LANES = "dot2x", 8
_CROSSED_SHAPES = (4, 2), (8, 1)
"""Two words of each operand, and their two sums, must fit in 16 registers beside the tile."""


def dots_for(p: ConvProblem, facts: DeviceFacts) -> list[Dot]:
    """The device's dot-product instructions for the problem's type, the widest first.

    Among those of one width, any that leaves the weights no offset comes first.
    """
    if not (p.data_type.is_quantized or p.data_type is DataType.BF16):
        return []
    found = [dot for dot in facts.dots if (dot.kind == "BFLOATS") != p.data_type.is_quantized]
    return sorted(found, key=lambda dot: (-dot.per_word, bool(kept_offsets(p, dot).any())))


def price_name(dot: Dot) -> str:
    """The name of an instruction's price. Arm's take that of x86's for bytes."""
    return NAMES["BYTES" if dot.per_word == 4 else dot.kind]


def fast_bfloat_dot(facts: DeviceFacts) -> Dot | None:
    """Return vdpbf16ps if it beats two multiply-adds, as on AMD's cores and not on Intel's."""
    return next((dot for dot in facts.dots if dot.kind == "BFLOATS" and "AMD" in facts.name), None)


def dot_tiles(p: ConvProblem, facts: DeviceFacts, dot: Dot) -> list[RegisterTile]:
    """The register tiles for an instruction. They leave pmaddwd a register for its products."""
    tiles = register_tiles(facts, p.group_out_channels)
    if dot.kind != "PAIRS":
        return tiles
    free = facts.vector_registers - 2
    return [each._replace(rows=min(each.rows, free // each.vectors - 1)) for each in tiles]


def pair_tiles(p: ConvProblem, facts: DeviceFacts) -> list[tuple[Dot, RegisterTile]]:
    """The tiles for pmaddwd, even where the device has a better instruction for bytes."""
    pairs = (dot for dot in dots_for(p, facts) if dot.kind == "PAIRS")
    return [(dot, tile) for dot in pairs for tile in dot_tiles(p, facts, dot)]


def crossed_tiles(p: ConvProblem, facts: DeviceFacts) -> list[tuple[Dot, RegisterTile]]:
    """The tiles of cl_kernels/dots/crossed.h, if 256-bit pmaddwd is the best instruction."""
    dots = dots_for(p, facts)
    if not dots or dots[0].kind != "PAIRS" or facts.vector_width != CROSSED_LANES:
        return []
    needed = ceil_div(p.group_out_channels, CROSSED_LANES)
    return [(dots[0], tile) for tile in tiles_among(_CROSSED_SHAPES, CROSSED_LANES, needed)]


def kept_offsets(p: ConvProblem, dot: Dot) -> Indices:
    """The offset that each filter still has in its words, or one for all."""
    offsets = signed_offsets(p) + 128 * (dot.kind == "UNSIGNED_BYTES")
    return np.asarray(offsets * (dot.per_word == 4), np.int64)


class WordPanels(NamedTuple):
    """Panels of `width` filters by `words`, for each slice of `filters`."""

    filters: int
    width: int
    words: int
    order: str
    """A name for the order that `DotVariant.places` gives."""

    @property
    def rows(self) -> int:
        """The rows of a panel, with those for the filters' sums and offsets."""
        return self.words + _EXTRA_ROWS

    def size(self, p: ConvProblem) -> int:
        """The size of all the panels, in bytes."""
        return p.out_channels // self.filters * round_up(self.filters, self.width) * self.rows * 4


class DotVariant(Variant):
    """A variant that reads its weights from `WordPanels`."""

    dot: Dot

    features = EVERY_FEATURE
    kind = "cpu"
    is_portable = False
    crossed: ClassVar[bool] = False
    """Whether it multiplies as cl_kernels/dots/crossed.h does."""

    @property
    def product_name(self) -> str:
        """The name of its way to multiply, such as `dot4`, as in its own name and its packing's."""
        return CROSSED_NAME if self.crossed else NAMES[self.dot.kind]

    @property
    def dot_defines(self) -> dict[str, int | str]:
        """The defines that select that way to multiply."""
        return self.dot.defines | {"CROSSED": int(self.crossed)}

    @abstractmethod
    def panels(self, p: ConvProblem) -> WordPanels:
        """The layout of the packed weights."""

    @abstractmethod
    def places(self, p: ConvProblem) -> Indices:
        """The element of a panel's depth that each weight of a filter is, by tap and channel."""

    def packing(self, p: ConvProblem, facts: DeviceFacts) -> str:
        """The name of the weights' layout, from the element type, the sizes and the order."""
        layout = self.panels(p)
        sizes = f"{layout.width}x{layout.words}_of_{layout.filters}"
        return f"words_{self.product_name}_{sizes}_{layout.order}"

    def planner(self, p: ConvProblem, facts: DeviceFacts) -> Planner:
        """A planner that already has the launch which packs the weights."""
        layout, (starts, sources) = self.panels(p), WeightPlaces.of(p)
        planner, order = Planner(p, facts, layout.size(p)), np.argsort(sources, axis=None)
        rows = np.column_stack([sources.ravel()[order], self.places(p)[order]])
        program = packing_program(p, facts.vector_width, "dots/pack.cl", self.dot_defines)
        sizes = {
            "filters": layout.filters,
            "width": layout.width,
            "depth": len(rows),
            "block": len(rows),
        }
        launch = packing_launch(planner, program, starts, rows, **sizes, words=layout.words)
        planner.prepare.append(launch)
        return planner

    def product(self, step: TraceStep) -> Product | None:
        """For a trace: the packed weights, after the launch that packs them."""
        if step.launch.kernel != "pack_weights":
            return None
        p = step.operands.problem
        layout, per_word = self.panels(p), self.dot.per_word
        dtype = np.dtype(_INTEGERS.get(self.dot.kind) or DataType.BF16.dtype)
        elements = step.read("packed")[: layout.size(p)].view(dtype)
        panels = elements.reshape(-1, layout.rows, layout.width, per_word).swapaxes(1, 2)
        slices = panels.reshape(p.out_channels // layout.filters, -1, layout.rows * per_word)
        values = (
            slices[:, : layout.filters, self.places(p)].reshape(p.out_channels, -1).astype(float)
        )
        expected = step.operands.filters.reshape(values.shape) + kept_offsets(p, self.dot)[:, None]
        return Product("packed", "filter, depth", values, departure(values, expected))
