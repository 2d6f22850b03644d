"""The least-recently-used cache that holds compiled work for every front end."""

import threading
from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from cachetools import LRUCache
from cachetools.keys import hashkey

_ENTRIES = 2048
"""A step of training needs three entries for each layer shape, and none of them holds weights."""

_Arguments = ParamSpec("_Arguments")
_Value = TypeVar("_Value")


class Cache:
    """Keeps the `size` values that were used last. Threads may share it.

    An object whose values hold its weights has a cache of its own, so that they are freed with it.
    `places` says how many of the `size` places a value takes, which must be at most all of them.
    """

    def __init__(self, size: int, places: Callable[[Any], int] | None = None) -> None:
        self._entries: LRUCache[Hashable, Any] = LRUCache(size, places)
        self._lock = threading.RLock()

    def get(self, key: Hashable, make: Callable[[], _Value]) -> _Value:
        """Return the key's value, calling `make` if there is none. Other threads do not wait."""
        key = hashkey(key)
        with self._lock:
            try:
                value: _Value = self._entries[key]
                return value
            except KeyError:
                pass
        made = make()
        with self._lock:
            value = self._entries.setdefault(key, made)
        return value

    def clear(self) -> None:
        """Forget every value."""
        with self._lock:
            self._entries.clear()


_shared = Cache(_ENTRIES)
cached = _shared.get
clear_cache = _shared.clear


def memoize(function: Callable[_Arguments, _Value]) -> Callable[_Arguments, _Value]:
    """Keep the results of a function of hashable arguments in the shared cache."""

    @wraps(function)
    def lookup(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Value:
        key = function, *arguments, *keywords.items()
        return cached(key, lambda: function(*arguments, **keywords))

    return lookup
