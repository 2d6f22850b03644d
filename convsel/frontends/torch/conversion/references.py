"""Finding the objects that another object refers to."""

import gc
import io
import logging
import threading
import weakref
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

_NOT_SEARCHED = (type, ModuleType, FrameType, logging.Logger, io.IOBase, threading.Thread)
"""These belong to the process, and lead to nearly everything in it."""


def reachable_from(root: Any, skip: Callable[[Any], bool] = lambda value: False) -> Iterator[Any]:
    """Yield `root` and all that it refers to, once each. A skipped object is not searched."""
    seen, pending = set(), [root]
    while pending:
        value = pending.pop()
        if id(value) in seen or issubclass(type(value), _NOT_SEARCHED) or skip(value):
            continue
        seen.add(id(value))
        yield value
        pending += _referents(value)


def _referents(value: Any) -> list[Any]:
    if type(value) is FunctionType:
        named = [value.__globals__.get(name) for name in _names_in(value.__code__)]
        return [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value), *named]
    if issubclass(type(value), weakref.ref):
        return [value()]
    return gc.get_referents(value)


def _names_in(code: CodeType) -> Iterator[str]:
    """Yield every name that may be a global, also in nested functions and comprehensions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
