"""Restating concatenations so that each tensor is a part of only one, and whole there."""

from collections.abc import Sequence

from convsel.graph.graph import Graph
from convsel.graph.operators.copy import Copy, Region
from convsel.graph.values import Value


def simplify_concatenations(graph: Graph) -> None:
    """Join slices that are concatenated again, and nest a concatenation in one that extends it.

    A dense block joins (a, b), and then (a, b, c). The second becomes ((a, b), c), so that one
    tensor can hold them all.
    """
    slices, joined = dict[Value, Region](), dict[Value, Copy]()
    for copy in (each for each in graph.operators if isinstance(each, Copy)):
        regions = [_through_slice(each, slices) for each in copy.regions]
        copy.regions = tuple(_merged(regions))
        for earlier in dict.fromkeys(joined[v] for v in _whole_parts(copy) if v in joined):
            _nest(earlier, copy)
        if len(copy.regions) == 1:
            slices[copy.output] = copy.regions[0]
        else:
            joined |= dict.fromkeys(_whole_parts(copy), copy)
    graph.prune()


def _whole_parts(copy: Copy) -> list[Value]:
    return [each.src for each in copy.regions if each.reads_all]


def _through_slice(region: Region, slices: dict[Value, Region]) -> Region:
    if region.reads_all and region.src in slices:
        return slices[region.src]._replace(destination=region.destination)
    return region


def _merged(regions: Sequence[Region]) -> list[Region]:
    """Merge each region into the one before, where it continues that in the source too."""
    found = [regions[0]]
    for region in regions[1:]:
        last = found[-1]
        if (axis := _continued_axis(last, region)) is None:
            found.append(region)
        else:
            shape = list(last.shape)
            shape[axis] += region.shape[axis]
            found[-1] = last._replace(shape=tuple(shape))
    return found


def _continued_axis(first: Region, second: Region) -> int | None:
    if first.src is not second.src or any(step != 1 for step in (*first.steps, *second.steps)):
        return None
    shift = _difference(second.destination, first.destination)
    axes = [axis for axis, distance in enumerate(shift) if distance]
    if len(axes) != 1 or _difference(second.starts, first.starts) != shift:
        return None
    (axis,) = axes
    others_agree = all(
        a == b for i, (a, b) in enumerate(zip(first.shape, second.shape, strict=True)) if i != axis
    )
    return axis if others_agree and shift[axis] == first.shape[axis] else None


def _nest(inner: Copy, outer: Copy) -> None:
    """Have `outer` read `inner`'s output, if it has the same regions in a row."""
    count, regions = len(inner.regions), outer.regions
    for first in range(len(regions) - count + 1):
        origin = regions[first].destination
        if all(
            a.src is b.src
            and a._replace(destination=()) == b._replace(destination=())
            and _difference(b.destination, origin) == list(a.destination)
            for a, b in zip(inner.regions, regions[first:], strict=False)
        ):
            whole = Region.whole(inner.output, origin)
            outer.regions = (*regions[:first], whole, *regions[first + count :])
            return


def _difference(index: Sequence[int], other: Sequence[int]) -> list[int]:
    return [a - b for a, b in zip(index, other, strict=True)]
