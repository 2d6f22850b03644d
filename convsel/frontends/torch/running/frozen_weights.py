"""The packed copies of weights that the user has declared constant."""

from typing import Any
from weakref import WeakKeyDictionary

from convsel import engine
from convsel.frontends.torch.private_api import version_of
from convsel.frontends.torch.running.tensors import dense

_PACKINGS_KEPT = 16
"""For each weight. Most input sizes share one."""

_packings: WeakKeyDictionary[Any, dict[object, tuple[int | None, engine.Cache]]]
_packings = WeakKeyDictionary()
"""By storage and then by view. A weak reference to the tensor would make `swap_tensors` fail."""


def packed_weights(
    executable: engine.ProblemExecutable, weight: Any, channels_last: bool
) -> engine.PackedWeights:
    """Return a host tensor's packed copy, which lives as long as the tensor's storage.

    It is packed again after an edit that PyTorch counts, such as `load_state_dict`.
    """
    views = _packings.setdefault(weight.untyped_storage(), {})
    view, version = (weight.storage_offset(), weight.shape, weight.stride()), version_of(weight)
    if view not in views or views[view][0] != version:
        views[view] = version, engine.Cache(_PACKINGS_KEPT)

    def pack() -> engine.PackedWeights:
        values = dense(weight, channels_last)
        return executable.pack_at(values.data_ptr())

    return views[view][1].get(executable.packing_key, pack)
