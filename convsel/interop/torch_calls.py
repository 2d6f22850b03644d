"""Now `convsel.integrations.torch.conversion.calls`."""

from convsel.integrations.torch.conversion.calls import Intercepted, WholeCall

__all__ = ["Intercepted", "WholeCall"]
