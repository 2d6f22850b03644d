"""`Constraints`: what a caller allows of a choice."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from convsel.errors import ArgumentError
from convsel.problem.enums import ConvolutionMethod
from convsel.selection.acl_rules import Pads

MethodLike: TypeAlias = ConvolutionMethod | str | Iterable[ConvolutionMethod | str] | None
ALL_METHODS = frozenset(ConvolutionMethod)


@dataclass(frozen=True)
class Constraints:
    """What the caller allows."""

    methods: frozenset[ConvolutionMethod] = ALL_METHODS
    variant: str | None = None
    max_workspace: int | None = None
    packing: str | None = None
    """The packing that the weights already have."""
    stated_pads: Pads | None = None
    portable: bool = False
    """Whether to leave out variants that are not plain OpenCL C."""

    @property
    def is_free(self) -> bool:
        """Whether every method may run, with any tile size."""
        limits = (self.variant, self.packing, self.max_workspace)
        return self.methods == ALL_METHODS and limits == (None, None, None)


def constraints_of(method: Any, variant: object, limit: object) -> Constraints:
    """Check the arguments `method`, `variant` and `max_workspace`."""
    if method is None:
        methods = ALL_METHODS
    elif isinstance(method, str) or not isinstance(method, Iterable):
        methods = frozenset([ConvolutionMethod(method)])
    elif not (methods := frozenset(map(ConvolutionMethod, method))):
        raise ArgumentError("method is empty; pass None to allow every method")
    if variant is not None and not (isinstance(variant, str) and variant):
        raise ArgumentError(
            f"variant must be a name from Selection.candidates, not {variant!r:.40}"
        )
    if limit is not None and not (isinstance(limit, int | np.integer) and limit >= 0):
        raise ArgumentError(f"max_workspace must be a whole number of bytes, not {limit!r:.40}")
    return Constraints(methods, variant, None if limit is None else int(limit))
