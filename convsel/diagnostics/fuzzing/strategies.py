"""Hypothesis strategies for problems and their data."""

import random
from typing import Any, TypeVar

from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from convsel.diagnostics.fuzzing.problem_builder import ProblemBuilder
from convsel.errors import ArgumentError
from convsel.problem.problem import FIELD_NAMES, ConvProblem
from convsel.reference.hard_data import KINDS, Array, hard_data

_Value = TypeVar("_Value")


def draw_one(strategy: st.SearchStrategy[_Value], rng: random.Random) -> _Value:
    """Draw one example. Hypothesis starts with the simplest of all, so this takes its second."""
    examples: list[_Value] = []

    @seed(rng.getrandbits(64))
    @settings(
        max_examples=2,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy)
    def keep(example: _Value) -> None:
        examples.append(example)

    keep()
    return examples[-1]


def tensors(problem: ConvProblem) -> st.SearchStrategy[tuple[Array, ...]]:
    """See `convsel.testing.tensors`."""
    recipes = st.tuples(st.sampled_from(KINDS), st.integers(0, 2**32 - 1))
    return recipes.map(lambda recipe: hard_data(problem, *recipe))


def problems(
    max_flops: float, fixed: dict[str, Any], family: bool = False
) -> st.SearchStrategy[ConvProblem]:
    """See `convsel.testing.problems`."""
    if unknown := fixed.keys() - set(FIELD_NAMES):
        raise ArgumentError(f"a ConvProblem has no field {min(unknown)!r}")
    return st.composite(lambda draw: ProblemBuilder(draw, fixed, max_flops, family).problem())()
