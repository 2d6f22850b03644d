"""PyTorch's convolutions on convsel: `convert`, `functional` and a backend of `torch.compile`."""

try:
    import torch  # noqa: F401
except ImportError as error:
    raise ImportError(
        "convsel.torch needs the torch extra: pip install 'convsel[torch]'"
    ) from error

from convsel.frontends.torch.backend.entry import backend
from convsel.frontends.torch.conversion.convert import convert

# Models that 0.1.0 pickled look for these three here.
from convsel.frontends.torch.conversion.modules import ConvselConv1d, ConvselConv2d  # noqa: F401
from convsel.frontends.torch.conversion.report import report
from convsel.frontends.torch.running.threads import (
    use_all_threads as _use_all_threads,  # noqa: F401
)
from convsel.torch import functional

__all__ = ["backend", "convert", "functional", "report"]
