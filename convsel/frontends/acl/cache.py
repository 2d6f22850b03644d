"""The one cache of layers, behind the interfaces that configure and run in one call."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from weakref import WeakKeyDictionary

from convsel.frontends.acl.convolution_layer import ConvolutionLayer, configure
from convsel.problem.problem import ConvProblem
from convsel.runtime.device import Device
from convsel.selection.constraints import MethodLike

LAYERS_KEPT = 32

_shelves: WeakKeyDictionary[object, OrderedDict[object, ConvolutionLayer]] = WeakKeyDictionary()
_lock = threading.Lock()


def cached_layer(
    key: object,
    make: Callable[[], ConvolutionLayer],
    owner: object = ConvolutionLayer,
    kept: int = LAYERS_KEPT,
) -> ConvolutionLayer:
    """The layer for a key, among the `kept` that were last used.

    Anyone may be given it, so every run must bring its own weights. An `owner` has layers of its
    own, which keep their weights and go when it does.
    """
    with _lock:
        shelf = _shelves.setdefault(owner, OrderedDict())
        if (layer := shelf.get(key)) is not None:
            shelf.move_to_end(key)
            return layer
    layer = make()  # builds are slow, so others do not wait for them
    with _lock:
        shelf[key] = layer
        while len(shelf) > kept:
            shelf.popitem(last=False)
    return layer


def shared_layer(
    problem: ConvProblem, device: Device, method: MethodLike = None
) -> ConvolutionLayer:
    """The cached layer of a problem."""
    return cached_layer(
        (problem, device, method), lambda: configure(problem, method=method, device=device)
    )
