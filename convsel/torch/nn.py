"""The modules that `convert` puts in a model, and all else that a saved model refers to."""

from convsel.frontends.torch.conversion.dispatcher import Dispatcher
from convsel.frontends.torch.conversion.modules import (
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose1d,
    ConvTranspose2d,
    ConvTranspose3d,
    restore_subclass,
)
from convsel.frontends.torch.conversion.thread_limit import ThreadLimit

__all__ = [
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "Dispatcher",
    "ThreadLimit",
    "restore_subclass",
]
