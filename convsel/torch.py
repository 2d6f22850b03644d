"""PyTorch models whose convolutions run on convsel, for inference."""

try:
    import torch  # noqa: F401
except ImportError as error:
    raise ImportError(
        "convsel.torch needs the torch extra: pip install 'convsel[torch]'"
    ) from error

# Models that 0.1.0 pickled look for all but `convert` here.
from convsel.integrations.torch.convert import (  # noqa: F401
    ConvselConv1d,
    ConvselConv2d,
    _use_all_threads,
    convert,
)

__all__ = ["convert"]
