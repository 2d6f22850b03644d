"""DynamicQuantizeLinear, and the products with its scale that follow an integer convolution."""

import numpy as np

from convsel.frontends.onnx.rules.builder import Builder, NoKernel, Rule
from convsel.graph.builder import FLOAT
from convsel.graph.operators.dynamic_range import PARTS, Extremes, RangeParameter
from convsel.graph.values import Value

_BYTE = np.dtype(np.uint8)


def dynamic_quantize(b: Builder, x: Value) -> list[Value]:
    """Return the 8-bit values, and the scale and zero point that the range of x gives."""
    if x.dtype != FLOAT:
        raise NoKernel(f"there is no kernel for {x.dtype}")
    extremes = b.add(Extremes(src=x, output=Value((2 * PARTS,), FLOAT)))
    scale, zero = (b.add(RangeParameter(src=extremes, output=Value((), t))) for t in (FLOAT, _BYTE))
    b.dynamic_scales[scale] = scale
    return [b.map(("quantize", x, scale, zero, 0.0), _BYTE), scale, zero]


def multiply(rule: Rule, b: Builder, *inputs: Value) -> Value:
    """Apply Mul's rule, but write out the product of a dynamic scale and the weights' scales.

    Fusion then sees that only one number of it is computed.
    """
    result = rule(b, *inputs)
    assert isinstance(result, Value)
    for x, other in (inputs, inputs[::-1]):
        match b.dynamic_scales.get(x):
            case Value() if other.data is not None:
                b.dynamic_scales[result] = "multiply", x, other
            case tuple() as product if other.data is None:
                return b.map(("multiply", other, product), FLOAT)
    return result
