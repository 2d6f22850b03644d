"""Operations on plans: joining several, passing weights as inputs, and slicing long launches."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from convsel.plan.plan import Argument, Buffer, Launch, Plan, Role, View, buffers_given
from convsel.plan.symbolic import largest

SLICE_SECONDS = 0.25
"""The target for a launch. Ctrl-C waits for two, and an estimate can be several times too low."""


@dataclass(frozen=True)
class Part:
    """A plan to be joined. `links` maps some of its buffers to views of the common buffers."""

    name: str
    plan: Plan
    links: Mapping[str, View] = field(default_factory=dict)


def join(parts: Iterable[Part], common: Iterable[Buffer] = ()) -> Plan:
    """Join plans so that they run in order, and pass data through the `common` buffers.

    A buffer that is not linked is renamed `part.buffer`. All the parts share their scratch.
    """
    buffers, scratch, paced = list(common), dict[str, int](), False
    prepare: list[Launch] = []
    run: list[Launch] = []
    for part in parts:
        if unknown := part.links.keys() - {buffer.name for buffer in part.plan.buffers}:
            raise ValueError(f"{part.name} has no buffer {min(unknown)!r} to link")
        places, slot = {}, 0
        for buffer in part.plan.buffers:
            if buffer.name in part.links:
                place = part.links[buffer.name]
            elif buffer.role is Role.SCRATCH:
                place, slot = View(f"scratch {slot}"), slot + 1
                scratch[place.buffer] = largest(scratch.get(place.buffer, 0), buffer.size)
            else:
                place = View(f"{part.name}.{buffer.name}")
                buffers.append(replace(buffer, name=place.buffer))
            places[buffer.name] = replace(place, size=buffer.size)
        prepare += [_moved(launch, part.name, places) for launch in part.plan.prepare]
        run += [_moved(launch, part.name, places) for launch in part.plan.run]
        paced |= part.plan.paced
    buffers += [Buffer(name, size, Role.SCRATCH) for name, size in scratch.items()]
    return Plan(tuple(buffers), tuple(prepare), tuple(run), paced)


def _moved(launch: Launch, part: str, places: Mapping[str, View]) -> Launch:
    def moved(value: Argument) -> Argument:
        if not isinstance(value, View):
            return value
        place = places[value.buffer]
        size = value.size or (place.size or 0) - value.offset
        return View(place.buffer, place.offset + value.offset, size)

    arguments = {name: moved(value) for name, value in launch.arguments.items()}
    return replace(launch, arguments=arguments, part=f"{part}.{launch.part}".rstrip("."))


def with_inputs(plan: Plan, sizes: Mapping[str, int]) -> Plan:
    """Turn some parameters into the plan's last inputs. `sizes` gives the bytes passed for each.

    If a `prepare` launch reads one of them, every run then prepares again, into scratch.
    """
    prepares = not sizes.keys().isdisjoint(buffers_given(plan.prepare))
    buffers = [
        replace(each, role=Role.SCRATCH) if prepares and each.role is Role.PREPARED else each
        for each in plan.buffers
        if each.name not in sizes
    ]
    for name, given in sizes.items():
        size = plan.buffer(name).size
        buffers.append(Buffer(name, size, Role.INPUT, padding=size - given))
    if prepares:
        return Plan(tuple(buffers), (), plan.prepare + plan.run, plan.paced)
    return replace(plan, buffers=tuple(buffers))


def sliced(plan: Plan, prepare_seconds: float, run_seconds: float) -> Plan:
    """Slice launches to about `SLICE_SECONDS` each, as a launch cannot be interrupted."""
    if max(prepare_seconds, run_seconds) <= SLICE_SECONDS:
        return plan
    return Plan(
        plan.buffers, _cut(plan.prepare, prepare_seconds), _cut(plan.run, run_seconds), True
    )


def _cut(launches: tuple[Launch, ...], seconds: float) -> tuple[Launch, ...]:
    """Slice each launch of a sequence that takes `seconds` in all.

    A method repeats at most three launches for each round of its workspace, and any one of them may
    take nearly all of that round's time.
    """
    longest = seconds * min(1, 3 / max(len(launches), 1))
    if longest <= SLICE_SECONDS:
        return launches
    # The count is a define, so only a fourfold change of size builds the kernel again.
    slices = 4 ** math.ceil(math.log(longest / SLICE_SECONDS, 4))

    def cut(launch: Launch) -> Launch:
        count = min(slices, 2**30 // launch.global_size[0] if launch.shares else launch.groups[0])
        defines = {**launch.program.defines, "SLICES": count if launch.shares else 2}
        return replace(launch, program=replace(launch.program, defines=defines), slices=count)

    return tuple(map(cut, launches))
