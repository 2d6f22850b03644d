"""A layer's weights and biases: which values it has, and when it reads them."""

from dataclasses import dataclass

from convsel.engine import AnyArray
from convsel.errors import StateError
from convsel.problem.infos import TensorInfo


@dataclass
class Parameter:
    """Values that are held by reference until the layer has its own copy.

    Values that are not constant are never copied, and are read at every run.
    """

    name: str
    info: TensorInfo
    given: object = None
    """The caller's tensor, or None once it has been copied."""
    packed: AnyArray | None = None
    """The packed form of `given`, if it is known."""
    packing: str | None = None
    """The name of that form."""
    loaded: bool = False
    """Whether the layer's own memory has values."""

    @property
    def is_pending(self) -> bool:
        """Whether there are constant values that the layer has still to copy."""
        return self.given is not None and self.info.are_values_constant

    def replace(self, values: object) -> None:
        """Use these values from now on."""
        self.given, self.packed = values, None

    def keep_packing_if(self, name: str, size: int) -> None:
        """Forget a packed form that is not the one which the plan reads."""
        if self.packed is not None and (self.packing, self.packed.size) != (name, size):
            self.packed = None

    def check_present(self) -> None:
        """Refuse to go on with a description alone."""
        if self.given is None and not self.loaded:
            raise StateError(
                f"the layer was configured without values for its {self.name};"
                f" pass them as run({self.name}=...)"
            )

    def mark_loaded(self) -> None:
        """Let go of the caller's tensor."""
        self.loaded, self.given, self.packed = True, None, None
