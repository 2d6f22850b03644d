"""`Prologue`: elementwise work that a kernel can do as it loads its input."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from convsel.graph.epilogue import match_activation
from convsel.graph.formula import Formula, operands, parts, substituted
from convsel.graph.operators.elementwise import Elementwise
from convsel.graph.values import Value
from convsel.plan.symbolic import is_traced
from convsel.problem.infos import ActivationLayerInfo


class Prologue(NamedTuple):
    """`activation((x - centre) * scale + shift)`. Any padding is added afterwards.

    Each term has one number for each channel, or for each image and channel.
    """

    centre: Value | None = None
    scale: Value | None = None
    shift: Value | None = None
    activation: ActivationLayerInfo = ActivationLayerInfo()

    @property
    def terms(self) -> tuple[Value | None, ...]:
        """The centre, the scale and the shift."""
        return self.centre, self.scale, self.shift


def match_prologue(operator: Elementwise) -> tuple[Value, Prologue] | None:
    """If an operator is a prologue, return the value that it is applied to, and the prologue."""
    if operator.output.rank < 3 or is_traced(operator.output.shape[1]):
        return None
    whole = [each for each in operator.inputs if each.shape == operator.output.shape]
    if len(whole) != 1:
        return None
    x, inner = whole[0], Value(operator.output.shape, operator.output.dtype)
    for part in parts(operator.formula):
        if found := _affine(part, x):
            rest = substituted(operator.formula, part, inner)
            if rest is inner:
                return x, found
            if activation := match_activation(rest, inner):
                return x, found._replace(activation=activation)
    return None


def _affine(part: Formula, x: Value) -> Prologue | None:
    """If a part is `(x - centre) * scale + shift`, return those terms."""
    match part:
        case Value() if part is x:
            return Prologue()
        case ("add" | "subtract" | "multiply" as function, a, b):
            if function != "subtract" and x in operands(b):
                a, b = b, a
            if (term := _term(b, x)) and (inner := _affine(a, x)):
                return _extended(inner, function, term)
    return None


def _term(part: Formula, x: Value) -> Value | None:
    """If a part varies at most with the image and the channel, return it for every channel."""
    shape = (1, x.shape[1], *[1] * (x.rank - 2))
    if isinstance(part, float):
        part = Value.constant(np.array(part))
    if not isinstance(part, Value) or part is x:
        return None
    if part.data is None:
        return part if part.shape[1:] == shape[1:] else None
    if part.size > 1 and part.shape != shape:
        return None
    return _constant(np.broadcast_to(np.asarray(part.data), shape))


def _extended(inner: Prologue, function: str, term: Value) -> Prologue | None:
    """Apply one more function. Constants that come after the shift are folded together."""
    if inner.shift and inner.shift.data is not None and not (inner.centre or inner.scale):
        # A first addition may cancel most of x exactly, which it would not do once it is folded.
        inner = Prologue(centre=Value.constant(-np.asarray(inner.shift.data)))
    if function == "subtract" and not any(inner.terms):
        return inner._replace(centre=term)
    if function == "multiply" and not (inner.scale or inner.shift):
        return inner._replace(scale=term)
    if function == "add" and not inner.shift:
        return inner._replace(shift=term)
    if any(each and each.data is None for each in (inner.scale, inner.shift, term)):
        return None
    scale = np.asarray(inner.scale.data if inner.scale else 1, float)
    shift = np.asarray(inner.shift.data if inner.shift else 0, float)
    number = np.asarray(term.data, float)
    if function == "multiply":
        folded = _constant(scale * number), _constant(shift * number)
        return inner._replace(scale=folded[0], shift=folded[1]) if all(folded) else None
    moved = _constant(shift + number if function == "add" else shift - number)
    return inner._replace(shift=moved) if moved else None


def _constant(numbers: ArrayLike) -> Value | None:
    """Return numbers as a float32 constant, if each is 0 or a normal number of that type."""
    sizes, limits = np.abs(np.asarray(numbers, float)), np.finfo(np.float32)
    fits = (sizes == 0) | ((sizes >= float(limits.smallest_normal)) & (sizes <= float(limits.max)))
    return Value.constant(np.asarray(numbers, np.float32)) if fits.all() else None
