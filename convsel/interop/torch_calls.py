"""Now `convsel.integrations.torch.calls`."""

from convsel.integrations.torch.calls import Intercepted, WholeCall

__all__ = ["Intercepted", "WholeCall"]
