"""The errors for bad arguments, which code written for PyTorch must be able to catch."""

from convsel.errors import ArgumentError


class TorchArgumentError(ArgumentError, RuntimeError):
    """An `ArgumentError` that is also a `RuntimeError`, as PyTorch's own are."""


class TorchArgumentTypeError(TorchArgumentError, TypeError):
    """An argument has the wrong Python type, for which PyTorch raises `TypeError`."""
