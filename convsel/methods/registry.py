"""The list of methods."""

from dataclasses import replace

from convsel.errors import ArgumentError
from convsel.methods import direct, fft, gemm, indirect, winograd
from convsel.methods.arrays.direct import direct_layer_variants
from convsel.methods.arrays.fft import fft_layer_variants
from convsel.methods.method import Method

METHODS: list[Method] = [
    gemm.METHOD,
    replace(direct.METHOD, on_request=direct_layer_variants),
    indirect.METHOD,
    winograd.METHOD,
    replace(fft.METHOD, on_request=fft_layer_variants),
]


def method_named(name: object) -> Method:
    """The method that a caller names, in any letter case."""
    for method in METHODS:
        if isinstance(name, str) and method.name == name.upper():
            return method
    known = ", ".join(method.name for method in METHODS)
    raise ArgumentError(f"{name!r} is not a ConvolutionMethod; choose from {known}")
