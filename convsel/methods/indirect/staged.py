"""INDIRECT on tensor cores for NCHW or ragged channels, through a rearranged copy of the input."""

import math
from dataclasses import dataclass

from convsel.methods.common import costs
from convsel.methods.multiply.implicit import split_k_options
from convsel.methods.multiply.panels import PIECE_BYTES, Panels, PanelVariant
from convsel.methods.multiply.tensor_cores import (
    TensorTile,
    input_format,
    padding_table,
    supports_async_copy,
)
from convsel.methods.multiply.warpgroups import tensor_tiles
from convsel.plan.plan import Plan
from convsel.plan.sizes import FLOAT_BYTES, Rounds, ceil_div, round_up
from convsel.plan.steps import Product, TraceStep, departure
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
    """Runs cl_kernels/nvidia/staged.cl on as many images at a time as the workspace holds."""

    tile: TensorTile
    parts: int = 1
    """The number of work-groups that share the depth of each block (split-K)."""

    features = EVERY_FEATURE
    method = ConvolutionMethod.INDIRECT
    kind = "gpu"
    is_portable = False

    @property
    def name(self) -> str:
        """The variant's name, such as indirect_staged_nvidia_bf16wg_128x128x64.

        With split-K, it ends in `k` and the number of parts.
        """
        return f"indirect_staged_{self.tile.name}" + f"k{self.parts}" * (self.parts > 1)

    @property
    def family(self) -> object:
        """Each number format counts as a kernel of its own."""
        return StagedMultiply, self.tile.panel_format

    def panels(self, p: ConvProblem) -> Panels:
        """Panels whose channels are padded to 16 bytes, as those of the staged input are."""
        tile = self.tile
        length = PIECE_BYTES // tile.panel_format.input_bytes
        depth = tile.depth * self.parts
        return Panels.of(p, tile.columns, depth, tile.panel_format, channel_multiple=length)

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count the multiply, and the writing and reading of the staged input."""
        tile, panels, units = self.tile, self.panels(p), facts.compute_units
        size, pixels = tile.panel_format.input_bytes, math.prod(p.out_sizes)
        rounds, image_bytes, partial = self._rounds(p, panels, budget)
        held, staged = rounds.capacity * image_bytes, p.batch * image_bytes / units
        rows, slices = Rounds(p.out_pixels, rounds.capacity * pixels), p.groups * self.parts
        depth = ceil_div(panels.channels * p.taps, self.parts)
        blocks = sum(
            times * costs.per_compute_unit(tile.blocks(count, p.group_out_channels, slices), facts)
            for count, times in rows.lengths()
        )
        outputs, planar = p.out_pixels * p.out_channels / units, not p.channels_last
        name = f"staged_{tile.price_group}"
        loads = blocks * tile.rows * depth * size
        work = (
            tile.work_in_rounds(rows, p.group_out_channels, slices, depth, facts)
            + costs.kernel_work(
                name,
                load=loads,
                refetched=loads * costs.shared_misses(held),
                shared_refetched=loads * costs.shared_misses(held) * (self.parts > 1),
                gathered=staged * (not planar),
                **tile.fetch_counts(p, facts, blocks, depth, panels.channels * size),
                staged=staged,
                spilled=staged * costs.shared_misses(held),
                scattered=outputs * planar,
                ragged_store=outputs
                * (not planar and p.group_out_channels * size % PIECE_BYTES > 0),
            )
            + costs.memory_traffic(name, p, facts, panels.size)
        )
        if partial:
            work += costs.kernel_work("parts_gpu", added=p.batch * partial / units)
        launches = (3 if partial else 2) * rounds.number
        return Demand(work, panels.size, held + rounds.capacity * partial, launches)

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan two launches for each round, and a third to add the parts of a split-K."""
        tile, parts, panels = self.tile, self.parts, self.panels(p)
        planner, (rounds, image_bytes, partial) = (
            panels.planner(p, facts),
            self._rounds(p, panels, budget),
        )
        buffers = {
            "padding": planner.constant("padding", padding_table(p)),
            "staged": planner.scratch("staged", rounds.capacity * image_bytes),
            "partial": planner.scratch("partial", rounds.capacity * partial),
        }
        pieces = panels.channels * p.data_type.size // PIECE_BYTES
        run = pieces if p.channels_last else min(pieces, 2)
        defines = {"PACK_CHANNELS": panels.channels, "RUN": run}
        program = tile.program(
            planner, "nvidia/staged.cl", panels.channels * p.taps, parts, **defines
        )
        image_items = image_bytes // (pieces * PIECE_BYTES) * round_up(pieces, run)
        for first, images in rounds.spans():
            arguments = {**buffers, "first": first, "images": images}
            rows = images * math.prod(p.out_sizes)
            blocks = tile.blocks(rows, p.group_out_channels, p.groups * parts)
            planner.run.append(
                planner.launch_per_item(program, "stage_input", images * image_items, **arguments)
            )
            planner.run.append(tile.launch(planner, program, blocks, **arguments))
            if parts > 1:
                vectors = images * partial // (parts * FLOAT_BYTES * int(program.defines["VEC"]))
                planner.run.append(
                    planner.launch_per_item(program, "add_parts", vectors, **arguments)
                )
        return planner.plan()

    def product(self, step: TraceStep) -> Product | None:
        """For a trace: the rearranged images of one round."""
        if step.launch.kernel != "stage_input":
            return super().product(step)
        p, (first, images) = step.operands.problem, step.launch.integers("first", "images")
        rows = (p.depth or 1) * p.height
        shape = (images, p.groups, rows, p.width, -1)
        size = images * p.groups * self.panels(p).channels * rows * p.width
        values = step.read("staged").view(p.data_type.dtype)[:size].reshape(shape)
        pixels = values.transpose(0, 2, 3, 1, 4)
        expected = step.operands.images[first : first + images] + offsets_of(p.src_quantization)
        pixels = pixels.reshape(*expected.shape[:-1], -1)
        found = departure(pixels[..., : p.group_in_channels], expected)
        return Product("staged", "image, group, y, x, channel", values, found)

    def _rounds(self, p: ConvProblem, panels: Panels, budget: int) -> tuple[Rounds, int, int]:
        """The rounds of images, and the bytes of one image's copy and of its partial sums."""
        copy = _image_bytes(p, panels.channels)
        sums = math.prod(p.out_sizes) * p.groups * round_up(p.group_out_channels, 8)
        partial = self.parts * sums * FLOAT_BYTES if self.parts > 1 else 0
        return Rounds.within(min(budget, _MOST_BYTES), p.batch, copy + partial), copy, partial


def _image_bytes(p: ConvProblem, channels: int) -> int:
    return p.groups * channels * math.prod(axis.size for axis in p.axes) * p.data_type.size


def staged_variants(p: ConvProblem, facts: DeviceFacts) -> list[Variant]:
    """The variants that suit, for an input that the tensor cores cannot read in place."""
    format = input_format(p)
    if supports_async_copy(p, format) or p.group_out_channels < _FEWEST_FILTERS:
        return []
    channels = round_up(p.group_in_channels, PIECE_BYTES // p.data_type.size)
    if _image_bytes(p, channels) > _MOST_BYTES:
        return []
    tiles = tensor_tiles(p, facts, format, channels * p.taps)
    shared = [StagedMultiply(*each) for each in split_k_options(p, facts, tiles)]
    return [*map(StagedMultiply, tiles), *shared]
