"""Now `convsel.integrations.torch.layers`."""

from convsel.integrations.torch.layers import Layers

__all__ = ["Layers"]
