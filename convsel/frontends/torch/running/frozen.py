"""Weights that are packed once, and noticing that they have changed after all."""

import threading
import weakref
from collections.abc import Hashable
from typing import Any

import torch

from convsel.frontends.torch.private_api import version_of
from convsel.frontends.torch.running.kernels import Kernel

_FEWEST_SAMPLED = 32
_PACKINGS_KEPT = 16
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def sample_of(tensor: Any) -> Any:
    """A view of the bits of a vector, or of a value of each filter.

    An edit through `.data` leaves a tensor's version alone, and so does batch norm's of its means.
    """
    bits = tensor.detach().view(_INTEGERS[tensor.element_size()])
    if not bits.numel():
        return bits.flatten()
    reach = 1 + sum((size - 1) * step for size, step in zip(bits.shape, bits.stride(), strict=True))
    step = max(1, reach // max(len(bits), _FEWEST_SAMPLED) - 1) if bits.dim() > 1 else 1
    return bits.as_strided(((reach - 1) // step + 1,), (step,))


class Packings:
    """One weight, as the kernels that last ran it keep it. Most image sizes share one of these."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, Any] = {}
        self._latest: tuple[Kernel | None, Any] = None, None
        self._lock = threading.Lock()

    def kept_by(self, kernel: Kernel, weight: Any) -> Any:
        """What `kernel.keep` gives."""
        latest, kept = self._latest
        if latest is kernel:
            return kept
        with self._lock:
            kept = self._kept.pop(kernel.packing, None) or kernel.keep(weight)
            self._kept[kernel.packing], self._latest = kept, (kernel, kept)
            if len(self._kept) > _PACKINGS_KEPT:
                del self._kept[next(iter(self._kept))]
        return kept


_frozen: weakref.WeakKeyDictionary[Any, dict[object, Any]] = weakref.WeakKeyDictionary()


def run_forward(kernel: Kernel, x: Any, w: Any, bias: Any) -> Any:
    """Its result, from packed weights if its task's are frozen."""
    kept = None
    if kernel.task.frozen:
        views = _frozen.setdefault(w.untyped_storage(), {})
        view = w.storage_offset(), w.shape, w.stride(), w.dtype
        version, packings = views.get(view, (None, None))
        if packings is None or version != version_of(w):
            _, packings = views[view] = version_of(w), Packings()
        kept = packings.kept_by(kernel, w)
    return kernel.run(x, w, bias, None, kept)
