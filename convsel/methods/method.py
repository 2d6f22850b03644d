"""`Method`: the interface between a method's folder and the rest of convsel."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from convsel.plan.variant import Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import MethodName
from convsel.problem.problem import ConvProblem

Variants = Callable[[ConvProblem, DeviceFacts], Iterable[Variant]]


@dataclass(frozen=True)
class Method:
    """A method of convolution. Its functions are at module level, so that it can be pickled."""

    name: MethodName
    variants: Variants
    """The variants that suit a problem on a device. The selector ranks all of them."""
    rejection: Callable[[ConvProblem], str | None] | None = None
    """Why it cannot run a problem on any device, if it cannot."""
    unlisted: Variants | None = None
    """Variants that are never offered, but run if they or their packing are asked for."""
    error_scope: str | None = None
    """What its rounding error is relative to, such as "tile", if that is more than one window."""
    weight_gradient: "Method | None" = None
    """The same algorithm for the gradient of the weights of a problem that is not transposed."""
    no_variant_reason: Callable[[ConvProblem], str | None] | None = None
    """Why a device may have no variant for a problem, other than the device being too small."""
    on_request: Variants | None = None
    """Variants that selection never weighs, but that run by name and are fuzzed."""

    def requestable(self, p: ConvProblem, facts: DeviceFacts) -> list[Variant]:
        """Those of `on_request` for a problem."""
        return list(self.on_request(p, facts)) if self.on_request else []

    def offered(self, p: ConvProblem, facts: DeviceFacts) -> list[Variant]:
        """Its variants whose kernels are written for all that a problem needs."""
        return [each for each in self.variants(p, facts) if p.features <= each.features]
