"""Finding a problem that is offered a given variant, however rarely random problems are.

Names are built from a problem's form, kernel size and type. So the search climbs: it changes a
problem a little at a time, and keeps each change that brings some offered name nearer the target.
"""

import random
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from convsel.problem.axis import Axis
from convsel.problem.problem import ConvProblem
from convsel.problem.quantization import with_scales

_STEPS = 3000
_STEPS_PER_DRAW = 12
"""Drawing a new problem takes ten times as long as changing one."""
_STEPS_PER_RESTART = 750
_FIELD_GROUPS = (
    ("axes", "data_layout"),
    ("in_channels", "out_channels", "groups"),
    ("data_type", "weights_type", "dst_type", "src_quantization", "dst_quantization", "act_info"),
    ("transposed", "gradient", "border", "residual", "act_info"),
    ("enable_fast_math",),
    ("batch",),
)
"""Fields that are valid only together, and so are copied together from another problem."""


def climb(
    target: str,
    draw: Callable[[], ConvProblem],
    offered: Callable[[ConvProblem], list[str]],
    rng: random.Random,
) -> Iterator[tuple[ConvProblem, str]]:
    """Yield ever better problems, each with the name nearest `target` that it is `offered`."""
    score = cache(lambda name: _similarity(target, name))
    drawn, best, best_score = list[ConvProblem](), None, -1
    for step in range(_STEPS):
        if step % _STEPS_PER_RESTART == 0:
            best, best_score = None, -1
        candidate: ConvProblem | None
        if best is None or step % _STEPS_PER_DRAW == 0:
            drawn.append(candidate := draw())
        else:
            candidate = _mutated(best, rng.choice(drawn), rng)
        if candidate and (names := offered(candidate)):
            nearest = max(names, key=score)
            if score(nearest) > best_score:
                yield candidate, nearest
            if score(nearest) >= best_score:
                best, best_score = candidate, score(nearest)


def _similarity(target: str, name: str) -> int:
    """How many short pieces of `target` are in `name`, with and without their numbers."""
    texts = [(target, name), (re.sub(r"\d+", "0", target), re.sub(r"\d+", "0", name))]
    pieces = sum(a[i : i + n] in b for a, b in texts for n in (3, 6) for i in range(len(a)))
    return pieces + (target in name)


def _mutated(p: ConvProblem, donor: ConvProblem, rng: random.Random) -> ConvProblem | None:
    """The problem with some fields of `donor`, or another kernel or stride; None if invalid."""
    changes: dict[str, Any] = {"weights_quantization": None}
    if rng.random() < 0.4:
        changes |= {name: getattr(donor, name) for name in rng.choice(_FIELD_GROUPS)}
    else:
        stride = rng.choice((1, 1, 1, 2, 2, 3))
        kernel = rng.randint(1, 7 * stride if rng.random() < 0.5 else 7)
        axes = list(p.axes if rng.random() < 0.7 else (Axis(axis.size, 1) for axis in p.axes))
        for i in rng.sample(range(len(axes)), rng.randint(1, len(axes))):
            size = max(axes[i].size, kernel + rng.randint(0, 12))
            axes[i] = axes[i]._replace(
                size=size, kernel=kernel, stride=stride, dilation=1, output_pad=0
            )
        changes["axes"] = tuple(axes)
    with suppress(ValueError):
        return with_scales(p.replace(**changes))
    return None
