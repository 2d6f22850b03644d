"""PyTorch's convolutions on convsel: `convert`, `functional` and a backend of `torch.compile`."""

try:
    import torch  # noqa: F401
except ImportError as error:
    raise ImportError(
        "convsel.torch needs the torch extra: pip install 'convsel[torch]'"
    ) from error

from convsel.frontends.torch.backend.entry import backend
from convsel.frontends.torch.conversion.convert import convert
from convsel.frontends.torch.conversion.loading import load
from convsel.frontends.torch.conversion.report import report
from convsel.torch import functional, nn

__all__ = ["backend", "convert", "functional", "load", "nn", "report"]
