"""Fitting a profile's prices to timings."""

import math
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from convsel.methods.common.costs import flattened
from convsel.plan.variant import Costs
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem
from convsel.selection.estimate import OVERLAP, estimate_seconds, work_counts
from convsel.selection.profiles import HOST, Profile
from convsel.tuning.survey import Observation, jobs_of

Array = NDArray[Any]

_DRIFT = 0.7
"""The share of the error common to a problem's variants that is blamed on the machine."""
_SQUARED_BELOW = 0.05
"""Log errors above this count linearly and not squared, as they are mostly interruptions."""
_USUAL_SHARE = 0.05
_FREE_PULL, _PRIOR_PULL = 0.02, 1.5
"""How strongly a price is regularized: towards a usual share of a run, or towards the prior."""
_REGRET, _SOFTNESS = 10.0, 0.04
"""The weight of regret in the loss, and the temperature of the soft choice between variants."""
_MOST_LOST = 0.2
"""The cap on a variant's log regret. One that seems slower may have been interrupted."""
_FOLDS = 4


@dataclass(frozen=True)
class Sample:
    """The counts and measured seconds of some variants of one problem."""

    layer: int
    """Equal for the sizes of one layer, which must not be split between fitting and scoring."""
    variants: list[tuple[Costs, float]]
    kinds: tuple[str, ...] = ()
    """The categories that its regret is reported under."""


def samples_of(observations: Iterable[Observation], facts: DeviceFacts) -> list[Sample]:
    """Count the work of the timed variants. Counts are not stored, so old timings stay useful."""
    samples = []
    for each in observations:
        p, jobs = each.problem, jobs_of(each.problem, facts)
        timed = [
            (work_counts(job.variant, job.demand, p, facts), seconds)
            for name, seconds in each.seconds.items()
            if (job := jobs.get(name))
        ]
        layer = zlib.crc32(repr((p.in_channels, p.weights_shape, p.stride_h)).encode())
        samples += [Sample(layer, timed, _kinds_of(p))] * bool(timed)
    return samples


def _kinds_of(p: ConvProblem) -> tuple[str, ...]:
    if p.gradient:
        return "other forms", f"other forms: {p.gradient.lower()} gradient"
    if p.transposed or p.depth:
        return "other forms", f"other forms: {'transposed' if p.transposed else '3-D'}"
    fast = " with fast math" * (p.enable_fast_math and p.data_type.size == 4)
    return "forward", f"forward: {p.data_type}{fast}"


def fit(samples: Sequence[Sample], facts: DeviceFacts, prior: Profile | None = None) -> Profile:
    """Fit prices that minimize the regret, and the relative error near each problem's best.

    With a `prior`, all prices may scale together freely, but are regularized against moving apart.
    """
    known = prior.prices if prior else {}
    rows = [
        (n, flattened(counts), t) for n, each in enumerate(samples) for counts, t in each.variants
    ]
    kinds = sorted({kind for _, counts, _ in rows for kind, count in counts.items() if count})
    column = {kind: index for index, kind in enumerate(kinds)}
    entries = [(i, column[k], n / t) for i, (_, c, t) in enumerate(rows) for k, n in c.items() if n]
    i, j, rate = map(np.array, zip(*entries, strict=True))
    start = [known.get(k) or _USUAL_SHARE / np.median(rate[j == column[k]]) for k in kinds]
    shares = scipy.sparse.csr_array((rate * np.array(start)[j], (i, j)))
    problem_of = np.array([n for n, _, _ in rows])
    nearness = np.array([min(s for _, s in samples[n].variants) / t for n, _, t in rows])
    lost = np.minimum(-np.log(nearness), _MOST_LOST)
    on_host = np.char.startswith(kinds, HOST)
    pull = np.where([k in known for k in kinds] & ~on_host, _PRIOR_PULL, _FREE_PULL)
    power = OVERLAP if facts.kind == "gpu" else 1

    def without_drift(values: Array) -> Array:
        return np.asarray(
            (np.bincount(problem_of, values) / np.bincount(problem_of, nearness))[problem_of]
        )

    def loss(logs: Array) -> tuple[float, Array]:
        """The loss and its gradient, for the logs of the prices. The last log scales them all."""
        relative, factors = logs[:-1], np.exp(logs[:-1] + logs[-1])
        host, device = (shares @ (factors * side) + 1e-9 for side in (on_host, ~on_host))
        total = (host**power + device**power) ** (1 / power)
        error = np.log(total) - _DRIFT * without_drift(nearness * np.log(total))
        size = np.hypot(error, _SQUARED_BELOW)
        slope = nearness * error / size
        regret, by_log = _soft_regret(np.log(total / nearness), lost, problem_of)
        slope = (slope - _DRIFT * nearness * without_drift(slope) + _REGRET * by_log) / total
        by_host, by_device = (
            shares.T @ (slope * (t / total) ** (power - 1)) for t in (host, device)
        )
        gradient = factors * np.where(on_host, by_host, by_device)
        value = nearness @ size + _REGRET * regret + pull @ relative**2
        return value, np.append(gradient + 2 * pull * relative, gradient.sum())

    logs = scipy.optimize.minimize(
        loss,
        np.zeros(len(kinds) + 1),
        jac=True,
        method="L-BFGS-B",
        bounds=[(-15, 15)] * (len(kinds) + 1),
        options={"maxiter": 400},
    ).x
    prices = known | dict(zip(kinds, start * np.exp(logs[:-1]), strict=True))
    return Profile(facts, {k: float(f"{prices[k] * np.exp(logs[-1]):.4g}") for k in sorted(prices)})


def _soft_regret(estimates: Array, losses: Array, problem_of: Array) -> tuple[float, Array]:
    """The expected `losses` of a softmin choice by `estimates`, and its gradient by each estimate.

    Both are logs. `problem_of` gives each variant's problem, whose variants are contiguous.
    """
    starts = np.flatnonzero(np.diff(problem_of, prepend=-1))
    odds = np.exp((np.minimum.reduceat(estimates, starts)[problem_of] - estimates) / _SOFTNESS)
    chances = odds / np.bincount(problem_of, odds)[problem_of]
    expected = np.bincount(problem_of, chances * losses)
    return expected.sum(), chances * (expected[problem_of] - losses) / _SOFTNESS


def regrets(samples: Iterable[Sample], profile: Profile) -> list[float]:
    """For each problem, the time of the variant that the prices pick over the best one timed."""
    return [
        min(each.variants, key=lambda variant: estimate_seconds(variant[0], profile) or math.inf)[1]
        / min(seconds for _, seconds in each.variants)
        for each in samples
    ]


def held_out_regrets(
    samples: Sequence[Sample], facts: DeviceFacts, prior: Profile | None = None
) -> list[float]:
    """Each problem's regret under a fit that has not seen its layer."""
    found = [1.0] * len(samples)
    for fold in range(_FOLDS):
        seen = [each for each in samples if each.layer % _FOLDS != fold]
        profile = fit(seen, facts, prior) if seen else prior or Profile(facts, {})
        for number, each in enumerate(samples):
            if each.layer % _FOLDS == fold:
                (found[number],) = regrets([each], profile)
    return found
