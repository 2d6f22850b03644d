"""The list of methods, and what each must provide."""

from collections.abc import Iterator
from typing import Protocol

from convsel.methods import direct, fft, gemm, indirect, winograd
from convsel.methods.plan import Plan, Wishes
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem


class Method(Protocol):
    """A module that can plan convolutions."""

    def rejection(self, p: ConvProblem) -> str | None:
        """Why the method cannot run a problem on any device, or None."""

    def plans(self, p: ConvProblem, facts: DeviceFacts, wishes: Wishes) -> Iterator[Plan]:
        """A plan for each variant that suits the device."""


METHODS: dict[ConvolutionMethod, Method] = {
    ConvolutionMethod.GEMM: gemm,
    ConvolutionMethod.DIRECT: direct,
    ConvolutionMethod.INDIRECT: indirect,
    ConvolutionMethod.WINOGRAD: winograd,
    ConvolutionMethod.FFT: fft,
}
