"""Joining the launches of neighbouring blocks into one.

A launch takes about 10 µs, which is a quarter of a small network's time. Within a sequence, the
cores pass from one block to the next by a counter; see cl_kernels/block/block.cl.
"""

import platform
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace

from convsel.graph.blocks.block import KERNEL, TENSORS
from convsel.methods.common.work_stealing import FINEST_PIECES, claims_buffer
from convsel.plan.plan import Argument, Buffer, Launch, Plan, Role, View, buffers_given
from convsel.plan.symbolic import derive, largest
from convsel.problem.device_facts import DeviceFacts

_MOST_BUFFERS = 24
"""As in the kernel."""
_MOST_BLOCKS = 12
"""A longer sequence would delay Ctrl-C, and lose more when one of its threads has given up."""


def joins_blocks(facts: DeviceFacts) -> bool:
    """Whether a device is an x86 CPU, whose cores see each other's stores in order.

    Wide vectors alone do not show that, as Arm's SVE and RISC-V have them too.
    """
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return facts.kind == "cpu" and facts.vector_width >= 8 and is_x86


def join_sequences(plan: Plan, facts: DeviceFacts) -> Plan:
    """Return the plan with fewer launches, if the device allows that."""
    if not joins_blocks(facts):
        return plan
    buffers, run = list(plan.buffers), list[Launch]()
    for launches in _sequences(plan.run):
        if len(launches) == 1:
            run += launches
        else:
            launch, tables = _joined(launches)
            run.append(launch)
            buffers += tables
    given = buffers_given((*plan.prepare, *run))
    kept = (each for each in buffers if each.role is not Role.COUNTERS or each.name in given)
    return replace(plan, buffers=tuple(kept), run=tuple(run))


def _sequences(launches: Sequence[Launch]) -> Iterator[list[Launch]]:
    """Divide launches into runs that can be joined. Any other launch is a run of its own."""
    run: list[Launch] = []
    for launch in launches:
        if run and not (
            _is_whole_block(run[-1])
            and _is_whole_block(launch)
            and launch.program == run[-1].program
            and len(run) < _MOST_BLOCKS
            and len(_tensors([*run, launch])) <= _MOST_BUFFERS
        ):
            yield run
            run = []
        run.append(launch)
    if run:
        yield run


def _is_whole_block(launch: Launch) -> bool:
    return launch.kernel == KERNEL and launch.slices == 1


def _tensors(launches: Sequence[Launch]) -> list[str]:
    views = (launch.arguments[name] for launch in launches for name in TENSORS)
    return list({each.buffer: None for each in views if isinstance(each, View)})


def _joined(launches: Sequence[Launch]) -> tuple[Launch, tuple[Buffer, Buffer]]:
    """Return the launch of a sequence, and the table and the counters that it needs."""
    first, tensors, pieces = launches[0], _tensors(launches), list[Argument]()
    for launch in launches:
        views = (launch.arguments[name] for name in TENSORS)
        numbers = [tensors.index(v.buffer) + 1 if isinstance(v, View) else 0 for v in views]
        pieces += struct.pack(f"={len(numbers)}i", *numbers), launch.arguments["block"]
    table, cores = derive(_concatenated, *pieces), largest(*(each.groups[0] for each in launches))
    steps = Buffer(f"{first.part}.steps", derive(len, table), Role.CONSTANT, table)
    claims = claims_buffer(f"{first.part}.claims of steps", len(launches) * (cores + 1))
    arguments: dict[str, Argument] = {
        f"buffer{n + 1}": View(tensors[n]) if n < len(tensors) else None
        for n in range(_MOST_BUFFERS)
    }
    arguments |= {"steps": View(steps.name), "count": len(launches), "claims": View(claims.name)}
    arguments |= FINEST_PIECES.arguments
    launch = replace(first, kernel="run_sequence", arguments=arguments, groups=(cores,))
    return launch, (steps, claims)


def _concatenated(*pieces: bytes) -> bytes:
    return b"".join(pieces)
