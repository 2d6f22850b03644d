"""Layers in the engine's cache, for the PyTorch operators."""

from collections.abc import Callable

from convsel.engine import cached
from convsel.frontends.acl.convolution_layer import ConvolutionLayer


def cached_layer(key: object, make: Callable[[], ConvolutionLayer], *_: object) -> ConvolutionLayer:
    """The layer for a key. Anyone may be given it, so every run must bring its own weights."""
    return cached((ConvolutionLayer, key), make)
