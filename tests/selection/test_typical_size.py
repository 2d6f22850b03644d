"""`conv2d` and the PyTorch operators choose so that new sizes seldom build a program."""

from functools import partial

import numpy as np
import pytest

import convsel
from convsel import ConvProblem
from convsel.runtime.opencl import launches
from convsel.selection.constraints import NO_CONSTRAINTS, Constraints
from convsel.selection.selector import select
from convsel.selection.targets import target_facts
from convsel.selection.typical_size import choose_for_varying_sizes

SIZES = np.random.default_rng(0).integers(40, 160, (12, 2)).tolist()


def exact(problem, constraints=NO_CONSTRAINTS):
    return select(problem, target_facts("cpu"), constraints)


shared = partial(choose_for_varying_sizes, constraints=NO_CONSTRAINTS, choose=exact)


@pytest.mark.parametrize(
    "text",
    [
        "src=1x64x50x50 filters=64x3x3",
        "src=1x1x50x50 filters=1x31x31",
        "src=1x64x50x50 filters=64x13x13 groups=64",
    ],
)
def test_many_sizes_get_few_variants_that_are_nearly_the_fastest(text):
    names = set()
    for height, width in SIZES:
        p = ConvProblem.parse(text).replace(height=height, width=width)
        chosen, fastest = shared(p).selection, exact(p).selection
        assert chosen.candidates[0].seconds <= 1.5 * fastest.candidates[0].seconds + 5e-5
        names.add(chosen.variant)
    assert len(names) <= 4


def test_a_variant_that_is_asked_for_is_kept():
    p = ConvProblem.parse("src=1x64x7x7 filters=64x3x3")
    last = exact(p).selection.candidates[-1].variant
    assert shared(p, constraints=Constraints(variant=last)).selection.variant == last


def test_a_typical_size_past_the_limits_leaves_the_exact_choice():
    p = ConvProblem.parse("src=1x2000000x1x1 filters=1x1x1")
    assert shared(p).selection == exact(p).selection


def test_conv2d_builds_nothing_for_new_sizes_on_a_cpu(device, monkeypatch):
    sources, source_of = set(), launches.source_of
    monkeypatch.setattr(
        launches, "source_of", lambda *given: sources.add(source_of(*given)) or source_of(*given)
    )
    w, counts = np.ones((16, 16, 1, 1), "f"), []
    for height, width in SIZES[:5]:
        y = convsel.conv2d(np.ones((1, 16, height, width), "f"), w)
        assert (y == 16).all()
        counts.append(len(sources))
    assert counts[0] == counts[-1] or device.facts.kind != "cpu"
