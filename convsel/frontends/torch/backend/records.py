"""What ran the convolution of each weight, for `report`.

Entries are filed under a weight's storage, because `torch.utils.swap_tensors` refuses a tensor that
anything refers to weakly.
"""

from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from convsel.frontends.torch.running.entries import Entry

_entries: WeakKeyDictionary[Any, dict[int, Entry]] = WeakKeyDictionary()
_NO_STORAGE = (RuntimeError, ValueError)
"""What sparse tensors and the parameters of lazy modules raise when asked for theirs."""


def record(weight: Any, entry: Entry) -> None:
    """Note how the convolution of a weight is run."""
    with suppress(*_NO_STORAGE):
        _entries.setdefault(weight.untyped_storage(), {})[weight.storage_offset()] = entry


def compiled_entry(weight: Any) -> Entry | None:
    """Return the entry of a weight, without a name, or None if the backend has not met it."""
    with suppress(*_NO_STORAGE):
        return _entries.get(weight.untyped_storage(), {}).get(weight.storage_offset())
    return None


def unfused_entry(reason: str = "") -> Entry:
    """Return the entry of a convolution that runs as an operator of its own."""
    how = "on convsel, unfused, by the method for each input"
    return Entry("", None, None, f"{how}: {reason}" if reason else how)
