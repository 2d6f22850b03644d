"""Running a convolution's plan on ranges of larger tensors, or on a source in another layout."""

import struct
from collections.abc import Sequence
from dataclasses import replace

from convsel.plan.places import Place
from convsel.plan.plan import Launch, Plan, Program, View
from convsel.plan.symbolic import derive, guarded
from convsel.problem.problem import ConvProblem

FEW_CHANNELS_KERNEL, FEW_CHANNELS = "direct/few_channels.cl", 4
"""The kernel that can read NCHW and write NHWC, and the most input channels that it is used for."""
PITCHED_KERNELS = frozenset(
    (
        FEW_CHANNELS_KERNEL,
        "direct/dense.cl",
        "direct/depthwise.cl",
        "dots/depthwise.cl",
        "dots/multiply.cl",
        "gemm/cpu_pointwise.cl",
        "gemm/cpu_staged.cl",
        "gemm/gpu.cl",
        "indirect/cpu.cl",
        "indirect/gpu.cl",
        "mobile/direct.cl",
        "mobile/gemm.cl",
        "mobile/im2col.cl",
        "mobile/indirect.cl",
        "mobile/sliding.cl",
        "mobile/winograd_transforms.cl",
        "nvidia/banded.cl",
        "nvidia/halo.cl",
        "nvidia/implicit.cl",
        "nvidia/narrow.cl",
        "nvidia/patches.cl",
        "winograd/cpu.cl",
        "winograd/exact.cl",
        "winograd/gpu_transforms.cl",
    )
)
"""The kernels that step from one NHWC pixel to the next by SRC_X_STEP and DST_X_STEP."""
OFFSET_KERNELS = PITCHED_KERNELS | {
    "direct/grouped.cl",
    "direct/planes.cl",
    "direct/rows.cl",
    "gemm/cpu_planar.cl",
}
"""The kernels whose tensors may start anywhere in their buffers."""
_SCRATCH_KERNELS = frozenset(
    ("mobile/winograd_multiply.cl", "nvidia/winograd_multiply.cl", "winograd/gpu_multiply.cl")
)
"""These are given the tensors, but touch none of them."""

_TENSORS = ("src", "dst", "residual")
_FIELDS = struct.Struct("=6i")
_GPU_ALIGNMENT = 16
"""In elements. A GPU's kernels take it that a tensor's vectors are aligned."""
_PITCH_LIMIT = 2**22
"""As in MULTIPLE_OF."""


def range_arguments(
    src_pitch: int, dst_pitch: int, src_start: int = 0, dst_start: int = 0, residual_start: int = 0
) -> bytes:
    """The bytes that end the `LayerArguments` of a program with RANGES."""
    return _FIELDS.pack(src_pitch, dst_pitch, src_start, dst_start, residual_start, 0)


def src_start_of(launch: Launch) -> int:
    """The elements before a launch's input in its buffer, if it takes its pitches as defines."""
    layer = launch.arguments["layer"]
    assert isinstance(layer, bytes)
    return _FIELDS.unpack(layer[-_FIELDS.size :])[2] if "SRC_PITCH" in launch.program.defines else 0


def takes_counts(program: Program) -> bool:
    """Whether a program takes its channels, and so also its pitches, as arguments."""
    return "ANY_CHANNELS" in program.defines or "ANY_GROUPS" in program.defines


def with_planar_src(plan: Plan) -> Plan | None:
    """Return an NHWC plan for a source in NCHW, or None if its kernel cannot read that."""
    if [launch.program.path for launch in plan.run] != [FEW_CHANNELS_KERNEL]:
        return None
    (launch,) = plan.run
    program = replace(launch.program, defines={**launch.program.defines, "PLANAR_SRC": 1})
    return replace(plan, run=(replace(launch, program=program),))


def on_ranges(plan: Plan, p: ConvProblem, operands: Sequence[Place]) -> Plan | None:
    """Return the plan for its inputs and output at some places, or None if it cannot use them."""
    places = {buffer.name: at for buffer, at in zip(plan.operands, operands, strict=True)}
    if any(at.offset or at.run for name, at in places.items() if name not in _TENSORS):
        return None
    src, dst = places["src"], places["dst"]
    residual = places.get("residual", dst)
    is_pitched = any(each.run for each in (src, dst, residual))
    src_pitch, dst_pitch = src.pitch_of(p.in_channels), dst.pitch_of(p.out_channels)
    if (is_pitched and not p.channels_last) or src_pitch is None or dst_pitch is None:
        return None
    if residual.pitch_of(p.out_channels) != dst_pitch or max(src_pitch, dst_pitch) >= _PITCH_LIMIT:
        return None
    numbers = src_pitch, dst_pitch, src.offset, dst.offset, residual.offset
    is_aligned = not any(n % _GPU_ALIGNMENT for at in places.values() for n in at[:3])
    run = []
    for launch in plan.run:
        program = launch.program
        uses = [_buffer_of(launch, name) == name for name in _TENSORS if name in places]
        if program.path in _SCRATCH_KERNELS:
            run.append(launch)
        elif (
            all(uses)
            and not (src.run and _needs_dense_src(program))
            and program.path in (PITCHED_KERNELS if is_pitched else OFFSET_KERNELS)
            and (is_aligned or program.defines.get("CPU"))
        ):
            run.append(_with_ranges(launch, *numbers))
        else:
            return None
    return replace(plan, run=tuple(run))


def _needs_dense_src(program: Program) -> bool:
    """Whether a program reads planes, or several neighbouring pixels as one run."""
    return "PLANAR_SRC" in program.defines or program.defines.get("RUN_TAPS", 1) != 1


def _buffer_of(launch: Launch, argument: str) -> str | None:
    view = launch.arguments.get(argument)
    return view.buffer if isinstance(view, View) and not view.offset else None


def _with_ranges(launch: Launch, src_pitch: int, dst_pitch: int, *starts: int) -> Launch:
    program, has_fields = launch.program, takes_counts(launch.program)
    layer = derive(_ended, launch.arguments["layer"], has_fields, src_pitch, dst_pitch, *starts)
    if not has_fields:
        pitches = {"SRC_PITCH": guarded(src_pitch), "DST_PITCH": guarded(dst_pitch)}
        program = replace(program, defines={**program.defines, **pitches})
    buffers = {name: View(name) for name in _TENSORS if name in launch.arguments}
    arguments = {**launch.arguments, **buffers, "layer": layer}
    return replace(launch, program=program, arguments=arguments)


def _ended(layer: bytes, has_fields: bool, *numbers: int) -> bytes:
    return (layer[: -_FIELDS.size] if has_fields else layer) + range_arguments(*numbers)
