"""`Planner`: builds the plan of kernels whose arguments start with cl_kernels/common/conv.h's."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convsel.methods.common.arguments import (
    clamp_bounds,
    layer_arguments,
    problem_defines,
    run_time_activation,
)
from convsel.methods.common.output_stage import OutputStage
from convsel.methods.common.ranges import range_arguments, takes_counts
from convsel.methods.common.work_stealing import FINEST_PIECES, Pieces, claims_buffer
from convsel.plan.plan import Argument, Buffer, Defines, Launch, Plan, Program, Role, View
from convsel.plan.sizes import ceil_div
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import Gradient
from convsel.problem.problem import ConvProblem
from convsel.problem.quantization import offsets_of
from convsel.problem.stand_ins import Stacked

CHANNEL_PADDING = 16
"""Spare entries after a per-channel array, so that the widest vector can read past its end."""

PACKING_DEFINES: dict[str, int | str] = {
    "CPU": 0,
    "VEC": 1,
    "BORDER": "ZEROS",
    "RESIDUAL": 0,
    "ACTIVATION": "IDENTITY",
    "LEFT_SHIFT": 0,
    "HAS_TABLE": 0,
    "HAS_WEIGHT_OFFSETS": 0,
}
"""Defines for programs that only pack. Layers that differ in their epilogue then share them."""

_WIDE_CHANNELS, _LONG_DEPTH = 64, 32768
"""As in cl_kernels/common/conv.h and sums.h."""
_TENSORS = ("src", "dst", "weights", "packed", "bias")
_GROUP_SIZES = (128, 64, 32, 16, 8, 4, 2, 1)


def has_plain_channels(p: ConvProblem) -> bool:
    """Whether the channel counts can be arguments: one group of reals, and no very long sum."""
    if p.groups > 1 or p.data_type.is_quantized or isinstance(p, Stacked):
        return False
    return max(p.filter_size, p.out_channels) <= _LONG_DEPTH


def has_wide_channels(p: ConvProblem) -> bool:
    """Whether the channel counts are large multiples of 64, which gain nothing by being defines."""
    even = p.in_channels % _WIDE_CHANNELS == p.out_channels % _WIDE_CHANNELS == 0
    return even and has_plain_channels(p)


def has_whole_vectors_of_groups(p: ConvProblem, lanes: int) -> bool:
    """Whether the number of groups of a depthwise problem can be an argument."""
    if p.data_type.is_quantized or isinstance(p, Stacked):
        return False
    return p.groups % lanes == 0 and p.groups <= _LONG_DEPTH


def tensor_buffers(p: ConvProblem, packed_bytes: int) -> list[Buffer]:
    """The buffers that every convolution's plan has. The biases start as zeros."""
    p = p.whole if isinstance(p, Stacked) else p
    channels = p.in_channels if p.gradient else p.out_channels
    sizes, bias = p.tensor_bytes, (channels + CHANNEL_PADDING) * p.bias_type.size
    weights_role = Role.INPUT if p.gradient is Gradient.WEIGHT else Role.PARAMETER
    return [
        Buffer("src", sizes["src"], Role.INPUT),
        Buffer("dst", sizes["dst"], Role.OUTPUT),
        Buffer("weights", sizes["weights"], weights_role),
        Buffer("packed", packed_bytes, Role.PREPARED),
        Buffer("bias", bias, Role.PARAMETER, bytes(bias)),
    ] + [Buffer("residual", sizes["dst"], Role.INPUT)] * p.residual


class Planner:
    """Gives each program the problem's defines, and each launch the arguments that all start with.

    A method adds its buffers, appends to `prepare` and `run`, and takes the `plan`.
    """

    def __init__(self, problem: ConvProblem, facts: DeviceFacts, packed_bytes: int = 0) -> None:
        self.problem, self.facts = problem, facts
        self.prepare: list[Launch] = []
        self.run: list[Launch] = []
        self.buffers = tensor_buffers(problem, packed_bytes)
        self._stage = OutputStage.of(problem) if problem.dst_type.is_quantized else None
        self._defines = problem_defines(problem, self._stage)
        self._common: dict[str, Argument] = {name: View(name) for name in _TENSORS}
        # A driver spends time on every buffer of every launch.
        quantized = problem.data_type.is_quantized
        self._common["terms"] = self.constant("terms", self._terms()) if quantized else None
        self._common["layer"] = layer_arguments(problem, self._stage)

    def scratch(self, name: str, size: int) -> View | None:
        """Add a scratch buffer and return its view, or None for a null pointer if it is empty."""
        if not size:
            return None
        self.buffers.append(Buffer(name, size, Role.SCRATCH))
        return View(name)

    def constant(self, name: str, values: NDArray[Any] | None) -> View | None:
        """Add a constant buffer and return its view, or None (a null pointer) without values."""
        if values is None:
            return None
        self.buffers.append(Buffer(name, values.nbytes, Role.CONSTANT, values.tobytes()))
        return View(name)

    def program(self, path: str, defines: Defines) -> Program:
        """The program of a file, with the problem's defines and these."""
        return Program(path, {**self._defines, **defines})

    def program_for_any_clamp(self, path: str, defines: Defines) -> Program:
        """Like `program`, but one serves the identity, ReLU and both bounded ReLUs."""
        clamp = {"ACTIVATION": "LU_BOUNDED_RELU"} if clamp_bounds(self.problem) else {}
        return self.program(path, {**defines, **clamp})

    def program_for_any_channels(
        self, path: str, defines: Defines, factor: int = _WIDE_CHANNELS
    ) -> Program:
        """Like `program_for_any_clamp`, for any channel counts that are multiples of `factor`."""
        program = self.program_for_any_clamp(path, {**defines, "ANY_CHANNELS": factor})
        return _without(program, "CIN", "COUT")

    def program_for_any_groups(self, path: str, defines: Defines, factor: int) -> Program:
        """Like `program_for_any_clamp`, for any multiple of `factor` groups of one channel."""
        program = self.program_for_any_clamp(path, {**defines, "ANY_GROUPS": factor})
        return _without(program, "GROUPS")

    def with_any_activation(self, program: Program) -> Program:
        """Let the usual activations share a program for any channels or groups.

        Only a kernel that finishes many sums at once, by `finish_all`, keeps its speed.
        """
        if not run_time_activation(self.problem):
            return program
        return Program(program.path, {**program.defines, "ACTIVATION": "AT_RUN_TIME"})

    def launch_groups(
        self, program: Program, kernel: str, count: int, size: int, /, **arguments: Argument
    ) -> Launch:
        """A launch of `count` work-groups of `size`, each with a fixed part of the work."""
        return Launch(program, kernel, self._arguments(program, arguments), (count,), size)

    def launch_persistent(
        self,
        program: Program,
        kernel: str,
        grid: tuple[int, ...],
        size: int = 1,
        /,
        **arguments: Argument,
    ) -> Launch:
        """A launch whose work-groups divide all of the work, however many of them there are."""
        return Launch(program, kernel, self._arguments(program, arguments), grid, size, shares=True)

    def launch_work_stealing(
        self,
        program: Program,
        kernel: str,
        grid: tuple[int, ...],
        pieces: Pieces,
        /,
        **arguments: Argument,
    ) -> Launch:
        """A persistent launch on a CPU, in which a finished work-item steals work from others."""
        items = math.prod(grid)
        claims = claims_buffer(f"claims_of_{items}", items)
        if claims not in self.buffers:
            self.buffers.append(claims)
        arguments |= {"claims": View(claims.name), **pieces.arguments}
        return self.launch_persistent(program, kernel, grid, **arguments)

    def launch_per_item(
        self, program: Program, kernel: str, items: int, /, **arguments: Argument
    ) -> Launch:
        """A launch with one work-item for each of `items`, rounded up to whole work-groups."""
        size = next(size for size in _GROUP_SIZES if size <= self.facts.max_group_size)
        groups = (ceil_div(items, size),)
        return Launch(program, kernel, self._arguments(program, arguments), groups, size, items)

    def launch_spread(
        self, program: Program, kernel: str, items: int, /, **arguments: Argument
    ) -> Launch:
        """A launch with a work-item for each item on a GPU, and for each core on a CPU."""
        if self.facts.kind != "cpu":
            return self.launch_per_item(program, kernel, items, **arguments)
        return self.launch_persistent(
            program, kernel, (min(items, self.facts.compute_units),), **arguments
        )

    def launch_tiles(
        self, program: Program, kernel: str, items: int, /, **arguments: Argument
    ) -> Launch:
        """Like `launch_spread`, for a kernel that steals work on a CPU."""
        if self.facts.kind != "cpu":
            return self.launch_per_item(program, kernel, items, **arguments)
        return self.launch_work_stealing(
            program, kernel, (min(items, self.facts.compute_units),), FINEST_PIECES, **arguments
        )

    def plan(self) -> Plan:
        """The finished plan. Packing launches get null pointers for all that a run may pass."""
        late = dict.fromkeys(("src", "dst", "residual", "bias"))
        prepare = (
            replace(launch, arguments={n: late.get(n, v) for n, v in launch.arguments.items()})
            for launch in self.prepare
        )
        return Plan(tuple(self.buffers), tuple(prepare), tuple(self.run))

    def _arguments(self, program: Program, extra: dict[str, Argument]) -> dict[str, Argument]:
        residual = {"residual": View("residual")} if program.defines.get("RESIDUAL") else {}
        arguments = {**self._common, **residual, **extra}
        if takes_counts(program) and isinstance(layer := arguments["layer"], bytes):
            p = self.problem
            more = p.in_channels, p.out_channels, run_time_activation(p), 0
            whole_tensors = range_arguments(p.in_channels, p.out_channels)
            arguments["layer"] = layer + np.array(more, np.int32).tobytes() + whole_tensors
        return arguments

    def _terms(self) -> NDArray[np.int32]:
        """Multipliers, shifts and weight offsets per channel, then the activation's table."""
        channels, stage = self.problem.out_channels, self._stage
        rows = np.zeros((3, channels + CHANNEL_PADDING), np.int32)
        rows[2, :channels] = offsets_of(self.problem.weights_quantization)
        if stage is None:
            return rows.ravel()
        rows[:2, :channels] = stage.multipliers, stage.shifts
        return np.append(rows, [] if stage.table is None else stage.table).astype(np.int32)


def _without(program: Program, *names: str) -> Program:
    return Program(program.path, {k: v for k, v in program.defines.items() if k not in names})
