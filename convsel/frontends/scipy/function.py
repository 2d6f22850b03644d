"""`Function`: one of SciPy's functions, and how its arguments are read."""

import inspect
import math
from collections.abc import Callable, Mapping
from functools import cached_property
from importlib import import_module
from typing import Any, NoReturn

import numpy as np

from convsel.errors import UnsupportedError
from convsel.frontends.scipy.reading.calls import REFUSALS, UNUSUAL, Call
from convsel.problem.placeholder import Placeholder

Arguments = dict[str, Any]
"""The arguments that a call was given, by name."""

OWN_KEYWORDS = ("device", "enable_fast_math")
_MOST_STAND_IN_ELEMENTS = 2**22


class Function:
    """`reader` has SciPy's name and arguments, and `arrays` names those that are filtered.

    It also takes placeholders for the `taps`, if they all are such, and are vectors of floats.
    A NumPy array of under `least_size` elements goes straight to SciPy.
    `around_scipy`, if any, is given SciPy's function and its arguments, and calls it.
    """

    def __init__(
        self,
        reader: Callable[..., Any],
        module: str,
        arrays: tuple[str, ...],
        taps: tuple[str, ...],
        least_size: int,
        around_scipy: Callable[..., Any] | None,
    ) -> None:
        self.name, self.module, self.arrays = reader.__name__, module, arrays
        self.taps, self.least_size = taps, least_size
        self._reader, self._around_scipy = reader, around_scipy
        self.signature = inspect.signature(reader)
        parameters = self.signature.parameters.values()
        self.positional = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]

    @cached_property
    def scipy(self) -> Callable[..., Any]:
        """SciPy's own function, whose module is imported only when it is needed."""
        theirs: Callable[..., Any] = getattr(import_module(self.module), self.name)
        around = self._around_scipy
        return (lambda *args, **kwargs: around(theirs, *args, **kwargs)) if around else theirs

    def named(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Arguments:
        """The arguments by name. Raises `TypeError` unless they can be told apart."""
        given = dict(zip(self.positional, args, strict=False), **kwargs)
        if len(given) < len(args) + len(kwargs) or not all(map(given.__contains__, self.arrays)):
            self._reader(*args, **kwargs)
        return given

    def read(self, /, *args: Any, **kwargs: Any) -> Call | str:
        """What a call computes, or the reason why only SciPy can say."""
        try:
            call: Call | str = self._reader(*args, **kwargs)
        except REFUSALS:
            return UNUSUAL
        return call

    def by_scipy(self, given: Arguments) -> Any:
        """The result of SciPy's own function."""
        kwargs, args = dict(given), []
        for name in OWN_KEYWORDS:
            kwargs.pop(name, None)
        if kwargs.get("axes", ()) is None:  # older versions lack the argument
            del kwargs["axes"]
        for name in self.positional:  # a compiled function takes no keywords
            if name not in kwargs:
                break
            args.append(kwargs.pop(name))
        return self.scipy(*args, **kwargs)

    def refuse(self, given: Arguments, reason: str, arrays: str) -> NoReturn:
        """Raise SciPy's error for a call with placeholders, or else say why it cannot run."""
        if reason is UNUSUAL:
            self.by_scipy({name: _stand_in(value) for name, value in given.items()})
            reason = "an array is empty, or a type or an argument is unusual"
        raise UnsupportedError(
            f"{self.name} cannot run on {arrays}: {reason}. On NumPy arrays, SciPy would take over"
        )


def _stand_in(value: Any) -> Any:
    """Zeros for a placeholder. Its longest axes are shortened until SciPy would be quick."""
    if not isinstance(value, Placeholder):
        return value
    shape = list(value.shape)
    while math.prod(shape) > _MOST_STAND_IN_ELEMENTS:
        shape[shape.index(max(shape))] //= 2
    return np.zeros(shape, value.dtype)
