"""`Schedule`: what FFT of arrays needs on any device."""

import math
from abc import ABC, abstractmethod
from itertools import accumulate

import numpy as np

from convsel.methods.arrays.shape import ArrayShape, Numerics, lanes_of, packed_job
from convsel.methods.arrays.tiling import Tiling, transforms_x
from convsel.methods.fft.planes import radices, roots_of_unity
from convsel.plan.plan import Launch
from convsel.plan.steps import Array
from convsel.plan.variant import Costs
from convsel.problem.correlation import DType
from convsel.problem.device_facts import DeviceFacts


class Schedule(ABC):
    """The tables, launches and counts of one tiling of one shape."""

    def __init__(self, s: ArrayShape, tiling: Tiling, real: DType, facts: DeviceFacts) -> None:
        self.shape, self.tiling = s.with_separate_channels(), tiling
        self.real, self.facts, self.lanes = real, facts, lanes_of(facts, real)
        self.step = tiling.step
        self.blocks = self.shape.blocks(self.step)
        depth, height, width = tiling.complex_extent
        self.size = depth * height * width
        """The complex values of a block."""
        self.lengths = depth, height, width if transforms_x(s) else 1
        """Those of the transforms along each axis."""
        self.radices = [radix for length in self.lengths for radix in radices(length)]
        """Those of all the stages."""

    @property
    @abstractmethod
    def slots(self) -> int:
        """How many work-items note the magnitudes of one block."""

    @abstractmethod
    def costs(self) -> Costs:
        """The work of a run."""

    @abstractmethod
    def launches(self, guarded: bool) -> tuple[list[Launch], dict[str, int]]:
        """The launches, and the bytes of each scratch buffer. `guarded` ones note magnitudes."""

    @property
    def first_roots(self) -> list[int]:
        """Where each axis's roots start in `roots`, and then where the twists do."""
        return list(accumulate([len(self._axis_roots(n)) // 2 for n in self.lengths], initial=0))

    @property
    def kernel_tiling(self) -> Tiling:
        """A kernel's block, which is one vector wide if x is not transformed."""
        if transforms_x(self.shape):
            return self.tiling
        return self.tiling._replace(extent=(*self.tiling.extent[:2], self.lanes))

    def jobs(self, numerics: Numerics) -> bytes:
        """The buffer `jobs`."""
        return b"".join(self._packed_jobs(numerics))

    def roots(self) -> Array:
        """The buffer `roots`."""
        return np.concatenate(self._root_tables()).astype(self.real)

    def _packed_jobs(self, numerics: Numerics) -> tuple[bytes, bytes]:
        s, real, count = self.shape, self.real, self.shape.kernels
        kernels = ArrayShape(s.kernel, (1, 1, 1), (0, 0, 0), s.kernel, count, count, kernels=count)
        return (
            packed_job(kernels, Numerics(real, real, real), s.kernel, self.kernel_tiling.extent),
            packed_job(s, numerics, self.step, self.tiling.extent),
        )

    def _axis_roots(self, length: int) -> Array:
        """The real and imaginary parts of the roots that a transform of `length` reads."""
        return roots_of_unity(length)

    def _root_tables(self) -> list[Array]:
        half = self.lengths[1 if self.tiling.extent[1] > 1 else 2]
        twists = np.exp(0.5j * math.pi / half * np.arange(half)).view(np.float64)
        return [*map(self._axis_roots, self.lengths), twists]
