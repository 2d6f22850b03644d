"""Sharing buffers among tensors that are never in use at the same time."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

from convsel.plan.symbolic import largest, nominal

_Tensor = TypeVar("_Tensor", bound=Hashable)


def assign_buffers(
    uses: Sequence[Sequence[_Tensor]], sizes: Mapping[_Tensor, int]
) -> tuple[dict[_Tensor, int], list[int]]:
    """Return each tensor's slot and each slot's bytes. `uses` lists every operator's tensors."""
    last_use = {tensor: number for number, tensors in enumerate(uses) for tensor in tensors}
    contents: list[list[int]] = []
    slot_of, slots, free = dict[_Tensor, int](), list[int](), list[int]()
    for number, tensors in enumerate(uses):
        shared = [tensor for tensor in dict.fromkeys(tensors) if tensor in sizes]
        for tensor in (each for each in shared if each not in slot_of):
            size = nominal(sizes[tensor])
            if not free:
                free.append(len(slots))
                slots.append(0)
                contents.append([])
            # The nearest in size of those that fit. Of equals, the last freed may still be cached.
            slot = min(
                reversed(free), key=lambda each: (slots[each] < size, abs(slots[each] - size))
            )
            free.remove(slot)
            contents[slot].append(sizes[tensor])
            slot_of[tensor], slots[slot] = slot, max(slots[slot], size)
        free += [slot_of[tensor] for tensor in shared if last_use[tensor] == number]
    return slot_of, [largest(*each) for each in contents]
