"""Choosing one variant for most sizes of a layer, so that a new size seldom builds a program."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem
from convsel.selection.constraints import Constraints
from convsel.selection.selector import Choice

_TYPICAL_PIXELS = 2048
"""An image of about 45x45, whose variant suits most sizes of a network's layers."""
_CALL_SECONDS = 1e-4
"""What a call takes whatever its variant, so that a few microseconds do not cause a build."""
_WORTH_A_BUILD = 1.1
"""A size gets a variant of its own if the typical size's is estimated this many times slower."""
_WORTH_AN_FFT_BUILD = 1.5
"""The same for FFT, which would otherwise build other transforms for nearly every size."""


def choose_for_varying_sizes(
    p: ConvProblem, constraints: Constraints, choose: Callable[[ConvProblem, Constraints], Choice]
) -> Choice:
    """Choose the variant that the layer gets at a typical size, unless that is much slower here.

    The result depends on this problem alone, and not on which sizes came before. A tuning record,
    a row of the table and a variant that was asked for are all kept.
    """
    exact = choose(p, constraints)
    best = exact.selection.candidates[0]
    is_known = best.measured_seconds or exact.selection.source == "known-config"
    if constraints.variant or is_known or not best.estimated_seconds:
        return exact
    sizes = [axis.size for axis in p.axes[p.is_flat :]]
    classes = [(round(_TYPICAL_PIXELS ** (1 / len(sizes))), _WORTH_A_BUILD)]
    if best.method is ConvolutionMethod.FFT:
        # The sides are rounded down, as a transform may not be much larger than its input.
        power_of_two = 1 << (min(sizes).bit_length() - 1)
        classes.append((power_of_two, _WORTH_AN_FFT_BUILD))
    for side, limit in classes:
        with suppress(ValueError):  # either size may be past a limit of the other's variant
            name = choose(_with_side(p, side), constraints).selection.variant
            if name == best.variant:
                break
            shared = choose(p, replace(constraints, variant=name))
            seconds = shared.selection.candidates[0].estimated_seconds or math.inf
            ratio = (seconds + _CALL_SECONDS) / (best.estimated_seconds + _CALL_SECONDS)
            if ratio <= limit:
                reason = (
                    f"it serves many sizes of this layer, at an estimated {ratio:.2f} times the"
                    f" time of {best.variant}"
                )
                selection = replace(shared.selection, source=exact.selection.source, reason=reason)
                return replace(shared, selection=selection)
    return exact


def _with_side(p: ConvProblem, side: int) -> ConvProblem:
    """Return the layer for one input with equal sides. A 1-D one keeps its single row."""
    sized = (axis._replace(size=max(side, 2 * axis.span)) for axis in p.axes[p.is_flat :])
    return replace(p, batch=1, axes=(*p.axes[: p.is_flat], *sized))
