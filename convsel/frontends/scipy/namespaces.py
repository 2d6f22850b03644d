"""Modules that stand in for SciPy's, and have all of its names beside their own."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def forwarding_to(scipy_module: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of a module that takes missing names from one of SciPy's.

    That includes `__all__`, so `import *` gives what it gives in SciPy. SciPy's module is imported
    only when it is needed, since that takes longer than importing convsel.
    """

    def attribute(name: str) -> Any:
        if name.startswith("__") and name != "__all__":
            raise AttributeError(f"module 'convsel.{scipy_module}' has no attribute {name!r}")
        return getattr(import_module(scipy_module), name)

    def names() -> list[str]:
        return list(attribute("__all__"))

    return attribute, names
