"""The module that saved models name, so that they go on opening when this package is rearranged."""

from typing import TypeVar

_Definition = TypeVar("_Definition")


def public(definition: _Definition) -> _Definition:
    """Have `pickle` look for a class or function in `convsel.torch.nn`, which must export it."""
    definition.__module__ = "convsel.torch.nn"
    return definition
