"""`WrapperVariant`: the base of variants that run another variant's kernels."""

from dataclasses import dataclass

from convsel.plan.variant import Variant
from convsel.problem.enums import MethodName


@dataclass(frozen=True)
class WrapperVariant(Variant):
    """A variant that runs `inner` on a changed problem, or with launches before or after it."""

    inner: Variant

    @property
    def method(self) -> MethodName:
        """The inner variant's method."""
        return self.inner.method

    @property
    def kind(self) -> str:
        """The kind of device that the inner variant is written for."""
        return self.inner.kind

    @property
    def is_portable(self) -> bool:
        """Whether the inner variant is plain OpenCL C."""
        return self.inner.is_portable

    @property
    def packer(self) -> str:
        """The price that packing the inner variant's weights is charged at."""
        return self.inner.packer
