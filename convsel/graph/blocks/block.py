"""`Block`: an operator that runs a chain of stages by cl_kernels/block/block.cl."""

import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from convsel.graph.blocks.chain import Chain
from convsel.graph.blocks.parameters import packed_parameters, parameter_starts
from convsel.graph.blocks.stages import Stage, packed_activation
from convsel.graph.blocks.tiling import MEMORY_BYTES, Layers, Schedule
from convsel.graph.blocks.verification import Verifier
from convsel.graph.builder import FLOAT
from convsel.graph.operators.base import LayoutChoice, Member, Operator, OperatorPlan
from convsel.graph.operators.convolution import Convolution
from convsel.graph.operators.launching import pack_struct
from convsel.graph.target import Target
from convsel.graph.values import Order, Value
from convsel.methods.common.arguments import type_defines
from convsel.methods.common.work_stealing import FINEST_PIECES, claims_buffer
from convsel.plan.compose import SLICE_SECONDS, sliced
from convsel.plan.places import Place
from convsel.plan.plan import Argument, Buffer, Launch, Plan, Program, Role, View
from convsel.plan.sizes import FLOAT_BYTES
from convsel.plan.symbolic import derive, example_values, guarded, smallest, value_in
from convsel.problem.axis import Axis
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod, DataLayout
from convsel.problem.infos import ActivationLayerInfo
from convsel.selection.result import Selection

VARIANT, KERNEL = "block_cpu", "run_block"
_TILE_ROWS = {16: (8, 6, 4), 32: (8, 8, 8)}
"""For each number of registers, the pixels of a register tile of one, two and three vectors."""
_WINDOW_KINDS = {"depthwise": 1, "average": 1, "maximum": 2, "grouped": 3}
_SLOW_CYCLE_SECONDS = 1e-9
_IMAGES = ("src", "residual", "dst")
_TERMS = ("centre", "scale", "shift")
TENSORS = ("src", *_TERMS, "residual", "sums", "dst", "weights")
"""The kernel's buffers, in its order."""


@dataclass(eq=False, kw_only=True)
class Block(Operator):
    """If the chain sums its channels, the side output has the sums over each tile."""

    chain: Chain
    src: Value
    summed_tiles: int = 0
    """If `src` has channel sums, the number of tiles in each image."""

    @property
    def _inputs(self) -> dict[str, Value]:
        named = {"src": self.src, **dict(zip(_TERMS, self.chain.prologue.terms, strict=True))}
        named["residual"] = self.chain.stages[-1].residual
        return {name: value for name, value in named.items() if value}

    @property
    def _outputs(self) -> dict[str, Value]:
        return {**dict(zip(["sums"], self.side_outputs, strict=False)), "dst": self.output}

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The source, the terms of the prologue, and the residual."""
        return tuple(self._inputs.values())

    def layout_choices(self, orders: tuple[Order, ...], target: Target) -> list[LayoutChoice]:
        """Return channels last. A stem also reads planes."""
        inputs = [each.channels_last for each in self.inputs]
        if self.chain.stem and orders[0] == self.src.planar:
            inputs[0] = orders[0]
        return [LayoutChoice(tuple(inputs), self.output.channels_last)]

    def plan(self, layout: LayoutChoice, target: Target) -> OperatorPlan:
        """Return one launch."""
        chain, facts = self.chain, target.usable_facts(self.chain.data_type)
        is_planar = layout.inputs[0] != self.src.channels_last
        placed, operands = partial(self._placed, facts, is_planar), self._inputs | self._outputs
        planned = OperatorPlan.for_any_places(placed, len(operands), self._summary())
        pack = partial(packed_parameters, chain.weighted, chain.layers(facts))
        tiles = self.summed_tiles, chain.tiles_of_image(facts) if chain.sums_channels else 0
        return replace(
            planned,
            parameters={each.name: pack for each in planned.plan.having(Role.PARAMETER)},
            seconds=derive(_seconds, chain.schedule(facts)),
            is_portable=not chain.dot(facts),
            members=tuple(self._members()),
            verify=Verifier(chain, is_planar, tiles, partial(value_in, example_values())).violation,
        )

    def _placed(self, facts: DeviceFacts, is_planar: bool, places: Sequence[Place]) -> Plan | None:
        """Return the plan for images that may be ranges of the channels of wider ones."""
        addressing, operands = dict.fromkeys(_IMAGES, (0, 0, 0)), self._inputs | self._outputs
        for (name, value), place in zip(operands.items(), places, strict=True):
            if name in _IMAGES and not (name == "src" and (self.chain.stem or self.summed_tiles)):
                channels = value.shape[1]
                if (pitch := place.pitch_of(channels)) is None:
                    return None
                end = place.offset + (value.size // channels - 1) * pitch + channels
                addressing[name] = place.offset, pitch, end
            elif place.offset or place.run:
                return None
        layers, schedule = self.chain.layers(facts), self.chain.schedule(facts)
        starts, vectors = parameter_starts(self.chain.weighted, layers)
        size = vectors * layers.lanes * FLOAT_BYTES
        cores = smallest(facts.compute_units, derive(_items, schedule))
        buffers = (
            *(Buffer(name, value.nbytes, Role.INPUT) for name, value in self._inputs.items()),
            *(Buffer(name, value.nbytes, Role.OUTPUT) for name, value in self._outputs.items()),
            *([Buffer("weights", size, Role.PARAMETER)] if size else []),
            claims_buffer("claims", cores),
        )
        views = {each.name: View(each.name) for each in buffers}
        sizes = pack_struct([*self._sizes(is_planar), *sum(addressing.values(), ())], [])
        arguments: dict[str, Argument] = {
            **{name: views.get(name) for name in TENSORS},
            "block": derive(_packed_block, self._packed_stages(layers, starts), sizes, schedule),
            "claims": views["claims"],
            **FINEST_PIECES.arguments,
        }
        launch = Launch(_program(self.chain, facts), KERNEL, arguments, (cores,), shares=True)
        return sliced(Plan(buffers, (), (launch,)), 0, guarded(derive(_sliced_seconds, schedule)))

    def _members(self) -> Iterator[Member]:
        for stage in self.chain.stages:
            if isinstance(conv := stage.operator, Convolution) and conv.nodes:
                method = ConvolutionMethod.DIRECT if stage.axes else ConvolutionMethod.GEMM
                reason = f"a {self._summary()} is estimated to be faster than separate launches"
                selection = Selection(method, VARIANT, "heuristic", reason, (), ())
                yield Member(conv.nodes[0], conv.nominal_problem(DataLayout.NHWC), selection)

    def _summary(self) -> str:
        stages = [*map(str, self.chain.stages), *["channel sums"] * self.chain.sums_channels]
        return f"block in cache ({', '.join(stages)})"

    def _packed_stages(self, layers: Layers, starts: list[int]) -> bytes:
        chain = self.chain
        integers = [layers.in_channels, layers.wide_channels, layers.out_channels]
        integers += layers.chunk_slabs, *chain.term_pitches
        terms = enumerate(chain.prologue.terms)
        integers += sum(1 << n for n, term in terms if term and term.dtype == FLOAT), *starts
        integers += _WINDOW_KINDS[chain.window.kind] if chain.window else 0, layers.group_channels
        for down, across in (layers.axes, layers.stem or (Axis(0, 0),) * 2):
            integers += down.kernel, across.kernel, down.stride, across.stride
            integers += down.dilation, across.dilation
        last = chain.stages[-1]
        activations = [
            each.activation if each and each is not last else ActivationLayerInfo()
            for each in (chain.load, chain.expand, chain.window)
        ]
        packed = map(packed_activation, (*activations, last.activation))
        return struct.pack(f"={len(integers)}i", *integers) + b"".join(packed)

    def _sizes(self, is_planar: bool) -> list[int]:
        chain, (batch, height, width) = self.chain, self.chain.extent
        pixels = math.prod(chain.stages[0].src.shape[2:])
        sizes = [batch, height, width, *_sizes_and_pads(chain.window, (height, width))]
        return [*sizes, self.summed_tiles, pixels, *_sizes_and_pads(chain.stem, (0, 0)), is_planar]


def _program(chain: Chain, facts: DeviceFacts) -> Program:
    defines: dict[str, int | str] = {
        **type_defines(*[chain.data_type] * 3),
        "CPU": 1,
        "DOUBLES": 0,
        "VEC": facts.vector_width,
        "ACTIVATION": "AT_RUN_TIME",
        "MEMORY_VECTORS": MEMORY_BYTES // (facts.vector_width * FLOAT_BYTES),
    }
    for vectors, rows in enumerate(_TILE_ROWS[facts.vector_registers], 1):
        defines[f"ROWS_{vectors}"] = rows
    if dot := chain.dot(facts):
        defines |= dot.defines
    return Program("block/block.cl", defines)


def _sizes_and_pads(stage: Stage | None, otherwise: tuple[int, int]) -> tuple[int, ...]:
    if not (stage and stage.axes):
        return *otherwise, 0, 0
    down, across = stage.axes
    return down.size, across.size, down.pad_before, across.pad_before


def _items(schedule: Schedule) -> int:
    return schedule.items


def _packed_block(stages: bytes, sizes: bytes, schedule: Schedule) -> bytes:
    """The `Block` of cl_kernels/block/arguments.h."""
    tiling = *schedule.tiling, min(round(schedule.cycles), 2**30)
    return stages + sizes + struct.pack(f"={len(tiling)}i", *tiling)


def _seconds(schedule: Schedule) -> float:
    return schedule.cycles * _SLOW_CYCLE_SECONDS


def _sliced_seconds(schedule: Schedule) -> float:
    """The longest time that is cut into as many slices, so that few sizes fail a guard on it."""
    power = math.ceil(math.log(_seconds(schedule) / SLICE_SECONDS, 4))
    return float(SLICE_SECONDS * 4 ** max(0, power))
