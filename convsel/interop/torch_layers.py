"""Now `convsel.integrations.torch.conversion.layers`."""

from convsel.integrations.torch.conversion.layers import Layers

__all__ = ["Layers"]
