"""`Value`: what is known of a tensor in a graph without running the model."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from numpy.typing import NDArray
from onnx import TypeProto, helper

Array = NDArray[Any]

SMALL = 4096
"""Shapes, pads and scales are computed from tensors of at most this many elements."""


@dataclass(eq=False)
class Value:
    """Its type with the shape, where it comes from, and how to get its contents if fixed."""

    type: Any = field(default_factory=TypeProto)
    compute: Callable[[], Array | None] | None = None
    producer: "Step | None" = None
    consumers: "list[Step]" = field(default_factory=list)
    obstacle: str = ""
    """If its shape is not known, where that was lost."""

    @classmethod
    def tensor(cls, element_type: int, dims: Any) -> Self:
        """`dims` may hold None, or be None."""
        return cls(helper.make_tensor_type_proto(element_type, dims))

    @property
    def element_type(self) -> int:
        """As ONNX numbers them; 0 is unknown."""
        return int(self.type.tensor_type.elem_type)

    @property
    def dims(self) -> list[int | None] | None:
        """The sizes as far as they are known."""
        own = self.type.tensor_type
        if not own.HasField("shape"):
            return None
        return [
            d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None
            for d in own.shape.dim
        ]

    @cached_property
    def shape(self) -> tuple[int, ...] | None:
        """The sizes if all are known."""
        dims = self.dims
        return None if dims is None or None in dims else tuple(size or 0 for size in dims)

    @property
    def is_small(self) -> bool:
        """Whether its contents could matter to a shape."""
        return self.shape is not None and math.prod(self.shape) <= SMALL

    @cached_property
    def contents(self) -> Array | None:
        """Computed when first asked for, as few are."""
        return self.compute() if self.compute else None


@dataclass(eq=False)
class Step:
    """A node with its operands. One that the node leaves out is an empty `Value`."""

    node: Any
    inputs: list[Value]
    outputs: list[Value] = field(default_factory=list)

    @property
    def name(self) -> str:
        """What to call it."""
        return str(self.node.name or next(iter(self.node.output), "") or self.node.op_type)

    @cached_property
    def attributes(self) -> dict[str, Any]:
        """The node's, as Python's values."""
        known = (each for each in self.node.attribute if not each.ref_attr_name)
        return {each.name: helper.get_attribute_value(each) for each in known}
