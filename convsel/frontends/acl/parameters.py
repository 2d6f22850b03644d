"""A layer's weights and biases: which values it has, and when it reads them."""

from dataclasses import dataclass

from convsel.errors import StateError
from convsel.problem.infos import TensorInfo
from convsel.runtime.tensors.arrays import AnyArray


@dataclass
class Parameter:
    """Values that are held by reference until the executor has its own copy."""

    name: str
    info: TensorInfo
    unread: AnyArray | None = None
    packed: AnyArray | None = None
    """The packing of `unread`, if it is known."""
    packing: str | None = None
    """The name of that packing."""
    loaded: bool = False

    def replace(self, values: AnyArray) -> None:
        """Use these values from now on."""
        self.unread, self.packed = values, None

    def keep_packing_if(self, name: str, size: int) -> None:
        """Forget a packing that is not the one which the plan reads."""
        if self.packed is not None and (self.packing, self.packed.size) != (name, size):
            self.packed = None

    def check_present(self) -> None:
        """Refuse to go on with a description alone."""
        if self.unread is None and not self.loaded:
            raise StateError(
                f"the layer was configured without values for its {self.name};"
                f" pass them as run({self.name}=...)"
            )

    def mark_loaded(self) -> None:
        """Let go of the caller's array, unless it is to be read on every run."""
        self.loaded, self.packed = True, None
        if self.info.are_values_constant:
            self.unread = None
