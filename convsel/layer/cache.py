"""The layers behind the one-call interfaces, which are given their weights at every call."""

from functools import lru_cache

from convsel.layer.convolution_layer import ConvolutionLayer, configure
from convsel.problem.problem import ConvProblem
from convsel.runtime.devices.device import Device
from convsel.selection.constraints import MethodLike

LAYERS_KEPT = 32


@lru_cache(LAYERS_KEPT)
def shared_layer(
    problem: ConvProblem, device: Device, method: MethodLike = None
) -> ConvolutionLayer:
    """A layer that anyone may be given, so every run must bring its own weights."""
    return configure(problem, method=method, device=device)
