"""Now `convsel.frontends.torch.conversion.calls`."""

from convsel.frontends.torch.conversion.calls import Intercepted, WholeCall

__all__ = ["Intercepted", "WholeCall"]
