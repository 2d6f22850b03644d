"""The activations that are made of several functions, spelt so that fusion recognizes them."""

import math

from convsel.graph.formula import Formula


def clip(x: Formula, low: Formula, high: Formula) -> Formula:
    """Limit x to a range. NaN is passed on."""
    return "smaller", ("larger", x, low), high


def hard_sigmoid(x: Formula, slope: float = 1 / 6, middle: float = 0.5) -> Formula:
    """A straight line, limited to the range from 0 to 1."""
    return clip(("add", ("multiply", x, slope), middle), 0.0, 1.0)


def hard_swish(x: Formula) -> Formula:
    """The product of x and its hard sigmoid."""
    return "multiply", x, hard_sigmoid(x)


def mish(x: Formula) -> Formula:
    """The product of x and the hyperbolic tangent of its softplus."""
    return "multiply", x, ("tanh", ("softplus", x))


def gelu(x: Formula, approximate: str = "none") -> Formula:
    """The Gaussian error linear unit, or with `approximate="tanh"` its usual approximation."""
    gate: Formula = "erf", ("multiply", x, 0.5**0.5)
    if approximate == "tanh":
        slope = "add", ("multiply", ("multiply", x, x), 0.044715), 1.0
        gate = "tanh", ("multiply", ("multiply", x, slope), (2 / math.pi) ** 0.5)
    return "multiply", ("multiply", x, ("add", gate, 1.0)), 0.5


def swish(x: Formula, slope: float = 1.0) -> Formula:
    """The product of x and the sigmoid of `slope * x`. With a slope of 1 this is SiLU."""
    return "multiply", x, ("sigmoid", ("multiply", x, slope))
