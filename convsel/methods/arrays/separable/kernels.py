"""`StageKernels`: what the kernels for one kind of device can take, and how they are launched."""

from abc import ABC, abstractmethod

from convsel.methods.arrays.separable.stage import PlannedPass, Stage
from convsel.plan.plan import Argument, Launch, View
from convsel.plan.variant import Costs
from convsel.problem.correlation import DType, Sizes
from convsel.problem.device_facts import DeviceFacts


class StageKernels(ABC):
    """The kernels that compute in `real` on one device."""

    slab_bytes: int
    """About the most scratch that is to hold the values between two stages."""
    products_per_launch: int
    """About a tenth of a second's work. A launch cannot be interrupted."""

    def __init__(self, facts: DeviceFacts, real: DType) -> None:
        self.facts, self.real = facts, real

    @abstractmethod
    def can_fuse(self, y: PlannedPass, x: PlannedPass, size: Sizes) -> bool:
        """Whether two passes that fit the form of one stage should share it."""

    @abstractmethod
    def is_along_x(self, single: PlannedPass, inner: int) -> bool:
        """Whether a pass alone takes the `inner` elements after its axis as channels."""

    @abstractmethod
    def launch(self, stage: Stage) -> tuple[Launch, int]:
        """A stage's launch, and the bytes of the buffer `scratch` that it needs."""

    @abstractmethod
    def costs(self, stage: Stage) -> Costs:
        """The work of that launch."""

    def operands(self, stage: Stage) -> dict[str, Argument]:
        """The first arguments of every kernel."""
        src, dst = View(stage.src.buffer), View(stage.dst.buffer)
        return {"src": src, "weights": View("weights"), "dst": dst}
