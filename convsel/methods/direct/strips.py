"""DIRECT's GPU kernel for NHWC with small filters of one, two or four channels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from convsel.methods.common import costs
from convsel.methods.direct.tiles import DirectVariant
from convsel.methods.multiply.panels import Panels
from convsel.plan.plan import Plan
from convsel.plan.sizes import ceil_div, even_piece
from convsel.plan.variant import Demand, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem

# Channels, columns, and turns fetched ahead. More of each save instructions or waiting, and cost
# registers.
_SHAPES = ((2, 4, 2), (2, 2, 2), (2, 7, 1), (4, 2, 1), (4, 1, 2), (1, 7, 2), (1, 4, 1))
_ROWS = (4, 8, 16, 64)
"""Strip heights. Tall strips reread fewer rows, and short ones fill the device better."""
_MOST_VALUES, _MOST_VALUES_ELSEWHERE = 150, 48
"""The most values that stay in a work-item's registers, on NVIDIA's GPUs and on others."""
_THREADS, _UNIT_REGISTERS, _OTHER_REGISTERS = 128, 64 * 1024, 40
_BYTES_HIDDEN = 20
"""The bytes that a compute unit loads from memory during one multiply-add of a work-group."""


@dataclass(frozen=True)
class DirectStrips(DirectVariant):
    """Runs cl_kernels/direct/strips.cl, on up to `rows` by `columns` pixels of `lanes` channels."""

    rows: int
    lanes: int
    columns: int
    ahead: int
    grouped: bool = False
    """Whether the lanes are one filter's channels, and not each a group of its own."""

    @property
    def name(self) -> str:
        """The variant's name, such as direct_depthwise_strips_gpu_64x4x1."""
        form = "grouped" if self.grouped else "depthwise"
        return f"direct_{form}_strips_gpu_{self.rows}x{self.columns}x{self.lanes}"

    def values(self, p: ConvProblem) -> int:
        """The registers that a work-item needs for its filters, sums and prefetched pixels."""
        sums = ceil_div(p.kernel_h, p.stride_h) * self.columns
        coming = self.ahead * ceil_div(self.lanes * p.data_type.size, 4)
        return (p.taps + sums) * self.lanes + self._turn_pixels(p) * (self.lanes + coming)

    def panels(self, p: ConvProblem) -> Panels:
        """A single panel, so that neighbouring work-items read neighbouring weights."""
        return Panels.of(p, p.out_channels, across_groups=True)

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count the instructions, and the latency that too few work-items leave exposed."""
        rows, lanes, groups = (
            even_piece(p.out_height, self.rows),
            self.lanes,
            self._items(p) / _THREADS,
        )
        unit_groups = costs.per_compute_unit(math.ceil(groups), facts)
        waves = ceil_div(
            unit_groups, _UNIT_REGISTERS // (_THREADS * (self.values(p) + _OTHER_REGISTERS))
        )
        turns = rows + (ceil_div(p.kernel_h, p.stride_h) - 1) * (1 - rows / p.out_height)
        chain, stores = turns * self.columns * p.taps * lanes, unit_groups * rows * self.columns
        loads, size = unit_groups * turns * self._turn_pixels(p), lanes * p.data_type.size
        stream = costs.streamed_misses(p.tensor_bytes["src"] + p.tensor_bytes["dst"])
        # With few channels a warp has several strips, and each access touches the lines of all.
        pixel, shape = p.in_channels * p.data_type.size, f"{self.columns}x{lanes}"
        lines = costs.WARP * size / max(pixel, costs.LINE_BYTES / (self.columns * p.stride_w))
        exposed = costs.exposed_bytes(
            p, facts, groups / facts.compute_units * chain * _BYTES_HIDDEN
        )
        work = costs.kernel_work(
            "direct_strips_gpu",
            loaded=loads * size,
            converted=loads * lanes * (p.data_type.size < 4),
            byte_pairs=loads * (lanes == 2 and p.data_type.is_quantized),
            load_lines=loads * lines,
            off_sector=loads * size * bool(pixel % costs.SECTOR_BYTES),
            far_off_line=loads * size * stream * bool(pixel % costs.LINE_BYTES),
            store=stores,
            store_lines=stores * lines,
            filter=unit_groups * p.taps * lanes,
            strip=unit_groups,
            wave=waves,
            wait=waves * turns,
            far_wait=waves * turns * stream / self.ahead,
            far_rows=unit_groups * turns * self.columns * size * stream * math.log2(rows),
            far_long=exposed * stream * (rows > _ROWS[0]),
            latency=waves * chain,
            exposed=exposed,
            **{
                f"fma_{shape}": unit_groups * chain,
                f"load_{shape}": loads,
                f"bytes_{shape}": loads * p.data_type.is_quantized,
                f"requantized_{lanes}": stores * p.data_type.is_quantized,
            },
        )
        return Demand(
            work + costs.memory_traffic("direct_strips_gpu", p, facts), self.panels(p).size
        )

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan one launch, whose strips are as equal in height as possible."""
        planner = self.panels(p).planner(p, facts)
        defines = {"CPU": 0, "VEC": self.lanes, "TILE_W": self.columns, "AHEAD": self.ahead}
        program = planner.program("direct/strips.cl", defines)
        rows = even_piece(p.out_height, self.rows)
        planner.run.append(planner.launch_per_item(program, "convolve", self._items(p), rows=rows))
        return planner.plan()

    def _turn_pixels(self, p: ConvProblem) -> int:
        return min(p.stride_h, p.kernel_h) * ((self.columns - 1) * p.stride_w + p.span_w)

    def _items(self, p: ConvProblem) -> int:
        tile_count = ceil_div(p.out_height, self.rows) * ceil_div(p.out_width, self.columns)
        return p.batch * tile_count * p.out_channels // (1 if self.grouped else self.lanes)


def strip_variants(p: ConvProblem, facts: DeviceFacts) -> Iterator[Variant]:
    """The variants that fit in the registers, at each height that divides the image differently."""
    if not (p.groups > 1 and facts.kind == "gpu" and p.channels_last):
        return
    if facts.mali_target or (p.dilation_h > 1 and p.kernel_h > 1):
        return
    most = _MOST_VALUES if facts.tensor_cores else _MOST_VALUES_ELSEWHERE
    lengths = {ceil_div(p.out_height, rows): rows for rows in reversed(_ROWS)}.values()
    grouped = p.groups < max(p.in_channels, p.out_channels)
    for shape in _SHAPES:
        suits = p.group_in_channels == shape[0] if grouped else p.groups % shape[0] == 0
        if suits and DirectStrips(False, 1, *shape).values(p) <= most:
            yield from (DirectStrips(False, rows, *shape, grouped) for rows in lengths)
