"""The list of methods."""

from convsel.errors import ArgumentError
from convsel.methods import direct, fft, gemm, indirect, winograd
from convsel.methods.method import Method

METHODS: list[Method] = [
    gemm.METHOD,
    direct.METHOD,
    indirect.METHOD,
    winograd.METHOD,
    fft.METHOD,
]


def method_named(name: object) -> Method:
    """The method that a caller names, in any letter case."""
    for method in METHODS:
        if isinstance(name, str) and method.name == name.upper():
            return method
    known = ", ".join(method.name for method in METHODS)
    raise ArgumentError(f"{name!r} is not a ConvolutionMethod; choose from {known}")
