"""`Placeholder`: an array whose values are elsewhere, on a GPU or still to be computed."""

import math
from dataclasses import dataclass, replace
from typing import Self

from convsel.problem.correlation import DType, Sizes


@dataclass(frozen=True, slots=True)
class Placeholder:
    """Stands for an argument while a call is read, and notes what is done to it on the way."""

    name: str
    shape: Sizes
    dtype: DType
    kept: tuple[range, ...]
    """The indices that are left along each axis of the argument, in their new order."""
    conjugated: bool = False
    is_whole: bool = True
    """Whether it still has all the elements of the argument."""

    @classmethod
    def of(cls, name: str, shape: Sizes, dtype: DType) -> Self:
        """For the argument as it is."""
        return cls(name, shape, dtype, tuple(map(range, shape)))

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def conj(self) -> Self:
        """The complex conjugate."""
        return replace(self, conjugated=not self.conjugated)

    def reshape(self, shape: Sizes) -> Self:
        """The same with more axes of length 1."""
        lengths = iter([each for each in self.kept if len(each) > 1])
        kept = [next(lengths) if n > 1 else range(1) for n in shape]
        return replace(self, shape=tuple(shape), kept=tuple(kept))

    def __getitem__(self, slices: tuple[slice, ...]) -> Self:
        kept = tuple([indices[part] for indices, part in zip(self.kept, slices, strict=True)])
        shape = tuple(map(len, kept))
        return replace(self, shape=shape, kept=kept, is_whole=self.is_whole and shape == self.shape)
