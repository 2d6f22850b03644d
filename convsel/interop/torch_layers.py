"""Now `convsel.frontends.torch.conversion.layers`."""

from convsel.frontends.torch.conversion.layers import Layers

__all__ = ["Layers"]
