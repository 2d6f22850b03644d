"""Sharing buffers among tensors that are never in use at the same time."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

_Tensor = TypeVar("_Tensor", bound=Hashable)


def assign_buffers(
    uses: Sequence[Sequence[_Tensor]], sizes: Mapping[_Tensor, int]
) -> tuple[dict[_Tensor, int], list[int]]:
    """Return each tensor's slot and each slot's bytes. `uses` lists every operator's tensors."""
    last = {tensor: number for number, own in enumerate(uses) for tensor in own}
    places, slots, free = dict[_Tensor, int](), list[int](), list[int]()
    for number, own in enumerate(uses):
        shared = [tensor for tensor in dict.fromkeys(own) if tensor in sizes]
        for tensor in (each for each in shared if each not in places):
            size = sizes[tensor]
            if not free:
                free.append(len(slots))
                slots.append(0)
            # The nearest in size of those that fit. Of equals, the last freed may still be cached.
            slot = min(
                reversed(free), key=lambda each: (slots[each] < size, abs(slots[each] - size))
            )
            free.remove(slot)
            places[tensor], slots[slot] = slot, max(slots[slot], size)
        free += [places[tensor] for tensor in shared if last[tensor] == number]
    return places, slots
