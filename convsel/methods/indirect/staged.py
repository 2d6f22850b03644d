"""INDIRECT on tensor cores for NCHW or ragged channels, through a rearranged copy of the input."""

import math
from dataclasses import dataclass

from convsel.methods.common import costs
from convsel.methods.multiply.group_tile import GroupTile
from convsel.methods.multiply.panels import Panels, PanelVariant
from convsel.methods.multiply.tensor_cores import (
    PIECE_BYTES,
    input_format,
    is_copyable,
    padding_table,
    tensor_tiles,
)
from convsel.plan.plan import Plan
from convsel.plan.sizes import Rounds, round_up
from convsel.plan.steps import Product, Step, departure
from convsel.plan.variant import EVERY_FEATURE, Demand, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem
from convsel.problem.quantization import offsets_of

_MOST_BYTES = 2**30 * PIECE_BYTES
"""The kernel numbers the pieces of a round with 32-bit integers."""
_FEWEST_FILTERS = 8
"""With fewer, most of even the narrowest tile is idle, and the copy cannot pay for itself."""


@dataclass(frozen=True)
class StagedMultiply(PanelVariant):
    """cl_kernels/nvidia/staged.cl, on as many whole images at a time as the workspace holds."""

    tile: GroupTile

    features = EVERY_FEATURE
    method = ConvolutionMethod.INDIRECT
    kind = "gpu"
    is_portable = False

    @property
    def name(self) -> str:
        """The kernel's and the tile's."""
        return f"indirect_staged_{self.tile.name}"

    @property
    def family(self) -> object:
        """Each number format is a kernel of its own."""
        return StagedMultiply, self.tile.panel_format

    def panels(self, p: ConvProblem) -> Panels:
        """The channels are padded to whole pieces, as the input's are."""
        tile = self.tile
        length = PIECE_BYTES // tile.panel_format.input_bytes
        return Panels.of(p, tile.columns, tile.depth, tile.panel_format, channel_multiple=length)

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """The multiply, and the copy's way to memory and back."""
        tile, panels, units = self.tile, self.panels(p), facts.compute_units
        size, pixels = tile.panel_format.input_bytes, math.prod(p.out_sizes)
        rounds, image_bytes = self._rounds(p, panels, budget)
        held, staged = rounds.capacity * image_bytes, p.batch * image_bytes / units
        rows, depth = Rounds(p.out_pixels, rounds.capacity * pixels), panels.channels * p.taps
        blocks = sum(
            times * costs.per_unit(tile.blocks(count, p.group_out_channels, p.groups), facts)
            for count, times in rows.lengths()
        )
        outputs, planar = p.out_pixels * p.out_channels / units, not p.channels_last
        work = (
            tile.work_in_rounds(rows, p.group_out_channels, p.groups, depth, facts)
            + costs.family(
                "staged_nvidia",
                load=blocks * tile.rows * depth * size,
                staged=staged,
                spilled=staged * costs.shared_misses(held),
                scattered=outputs * planar,
                ragged_store=outputs
                * (not planar and p.group_out_channels * size % PIECE_BYTES > 0),
            )
            + costs.streaming("staged_nvidia", p, facts, panels.size)
        )
        return Demand(work, panels.size, held, 2 * rounds.number)

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Two launches a round."""
        tile, panels = self.tile, self.panels(p)
        planner, (rounds, image_bytes) = panels.planner(p, facts), self._rounds(p, panels, budget)
        padding = planner.constant("padding", padding_table(p))
        staged = planner.scratch("staged", rounds.capacity * image_bytes)
        depth = panels.channels * p.taps
        program = tile.program(planner, "nvidia/staged.cl", depth, PACK_CHANNELS=panels.channels)
        for first, images in rounds.spans():
            own = {"padding": padding, "staged": staged, "first": first, "images": images}
            pieces, rows = images * image_bytes // PIECE_BYTES, images * math.prod(p.out_sizes)
            blocks = tile.blocks(rows, p.group_out_channels, p.groups)
            planner.run.append(planner.each(program, "stage_input", pieces, **own))
            planner.run.append(tile.launch(planner, program, blocks, **own))
        return planner.plan()

    def product(self, step: Step) -> Product | None:
        """A round's rearranged images."""
        if step.launch.kernel != "stage_input":
            return super().product(step)
        p, (first, images) = step.operands.problem, step.launch.integers("first", "images")
        rows = (p.depth or 1) * p.height
        shape = (images, p.groups, -1, rows, p.width, PIECE_BYTES // p.data_type.size)
        size = images * p.groups * self.panels(p).channels * rows * p.width
        values = step.read("staged").view(p.data_type.dtype)[:size].reshape(shape)
        pixels = values.transpose(0, 3, 4, 1, 2, 5)
        expected = step.operands.images[first : first + images] + offsets_of(p.src_quantization)
        pixels = pixels.reshape(*expected.shape[:-1], -1)
        found = departure(pixels[..., : p.group_in_channels], expected)
        return Product("staged", "image, group, piece, y, x, channel", values, found)

    def _rounds(self, p: ConvProblem, panels: Panels, budget: int) -> tuple[Rounds, int]:
        image_bytes = _image_bytes(p, panels.channels)
        return Rounds.within(min(budget, _MOST_BYTES), p.batch, image_bytes), image_bytes


def _image_bytes(p: ConvProblem, channels: int) -> int:
    return p.groups * channels * math.prod(axis.size for axis in p.axes) * p.data_type.size


def staged_variants(p: ConvProblem, facts: DeviceFacts) -> list[Variant]:
    """Each tile that suits an input which the tensor cores cannot copy from."""
    format = input_format(p)
    if is_copyable(p, format) or p.group_out_channels < _FEWEST_FILTERS:
        return []
    if (
        _image_bytes(p, round_up(p.group_in_channels, PIECE_BYTES // p.data_type.size))
        > _MOST_BYTES
    ):
        return []
    return [StagedMultiply(tile) for tile in tensor_tiles(p, facts, format)]
