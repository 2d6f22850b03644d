"""`Constraints`: the caller's restrictions on the choice of a variant."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from convsel.errors import ArgumentError
from convsel.methods.registry import METHODS, method_named
from convsel.problem.enums import MethodName
from convsel.selection.acl_rules import Pads

MethodLike: TypeAlias = MethodName | Iterable[MethodName] | None


@dataclass(frozen=True)
class Constraints:
    """The caller's restrictions on the choice of a variant."""

    methods: frozenset[MethodName] | None = None
    """The allowed methods. None allows all of them."""
    variant: str | None = None
    max_workspace: int | None = None
    packing: str | None = None
    """The packing that the weights already have."""
    stated_pads: Pads | None = None
    portable: bool = False
    """Whether to leave out variants that are not plain OpenCL C."""
    on_request: bool = False
    """Whether to add the variants that otherwise run only by name, as the fuzzer does."""


NO_CONSTRAINTS = Constraints()


def constraints_of(
    method: Any,
    variant: object,
    limit: object,
    packing: str | None = None,
    stated_pads: Pads | None = None,
) -> Constraints:
    """Check the arguments `method`, `variant` and `max_workspace`."""
    methods = None
    if method is not None:
        given = [method] if isinstance(method, str) or not isinstance(method, Iterable) else method
        if not (methods := frozenset(method_named(each).name for each in given)):
            raise ArgumentError("method is empty; pass None to allow every method")
        if len(methods) == len(METHODS):
            methods = None
    if variant is not None and not (isinstance(variant, str) and variant):
        raise ArgumentError(
            f"variant must be a name from Selection.candidates, not {variant!r:.40}"
        )
    if limit is not None and not (isinstance(limit, int | np.integer) and limit >= 0):
        raise ArgumentError(f"max_workspace must be a whole number of bytes, not {limit!r:.40}")
    return Constraints(
        methods, variant, None if limit is None else int(limit), packing, stated_pads
    )
