"""Time variants of random layers on a device, and fit the prices of its profile to the timings."""

import argparse
import json
import multiprocessing
import random
import statistics
import time
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from itertools import islice
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter
from scipy.optimize import nnls

from benchmarks.problems import random_layers
from convsel import ConvProblem
from convsel.config.device_facts import DeviceFacts
from convsel.methods.costs import Costs
from convsel.methods.plan import Plan
from convsel.runtime.executor import make_executor
from convsel.runtime.lookup import find_device
from convsel.selection.candidates import Constraints, eligible_plans
from convsel.selection.estimate import HOST_WORK, QUEUED, counts_of, priced
from convsel.tuning.measure import time_plans

Sample = list[tuple[Costs, float]]
"""The counts and the measured seconds of each variant of one problem."""

_EXPLORATION = 0.35
"""The noise, as a log, on estimates when choosing what to time: it lets near misses in."""
_DRIFT = 0.7
"""How much of a problem's common error is put down to the machine, and so left out of the fit."""


def plans_of(problem: ConvProblem, facts: DeviceFacts) -> dict[str, Plan]:
    """Every eligible plan by its variant's name."""
    return {plan.variant: plan for plan in eligible_plans(problem, facts, Constraints())[0]}


def sample_of(problem: ConvProblem, facts: DeviceFacts, times: Mapping[str, float]) -> Sample:
    """Counts are not stored, so old timings stay useful when a method counts differently."""
    plans = plans_of(problem, facts)
    return [(counts_of(plans[v], problem, facts), t) for v, t in times.items() if v in plans]


def fit(samples: list[Sample]) -> dict[str, float]:
    """Non-negative prices with the least relative error, most of all near each problem's best."""
    rows = [(n, counts, t) for n, sample in enumerate(samples) for counts, t in sample]
    kinds = sorted({kind for _, counts, _ in rows for kind, count in counts.items() if count})
    if not kinds:
        return {}
    matrix = np.array([[counts.get(kind, 0.0) / t for kind in kinds] for _, counts, t in rows])
    owner = np.array([n for n, _, _ in rows])
    nearness = np.array([(min(s for _, s in samples[n]) / t) ** 0.5 for n, _, t in rows])
    norms = np.linalg.norm(matrix, axis=0)
    weights, target, prices = nearness, np.ones(len(rows)), np.zeros(len(kinds))
    everything, on_host = matrix, np.isin(kinds, HOST_WORK)
    for _ in range(8):
        if QUEUED in kinds:
            # A queued run takes as long as its host or its device, and tells of that one alone.
            rates = everything[:, kinds.index("launch")] + 0.6 * everything[:, kinds.index("run")]
            host_bound = rates > 0.75 * np.percentile(rates, 97)
            host_bound &= everything[:, ~on_host] @ prices[~on_host] < 1
            matrix = everything * (host_bound[:, None] == on_host)
        scaled = matrix / norms * (weights / target)[:, None]
        # A slight ridge shares a price between counts that move together, which extrapolates best.
        ridge = np.vstack([scaled, 0.02 * np.eye(len(kinds))])
        prices = nnls(ridge, np.append(weights, np.zeros(len(kinds))), maxiter=10**5)[0] / norms
        error = np.log(np.maximum(matrix @ prices, 1e-3))
        common = np.bincount(owner, error * weights) / np.maximum(np.bincount(owner, weights), 1e-9)
        drift = _DRIFT * (common - np.median(common))[owner]
        target = np.exp(np.clip(drift, -0.5, 0.5))
        # Relative error barely punishes a low guess, and outliers are mostly interruptions.
        weights = nearness / np.sqrt(np.maximum(1, np.abs(error - drift) / 0.15))
        weights *= np.exp(np.clip(drift - error, 0, 1) / 2)
    return {kind: float(f"{price:.4g}") for kind, price in zip(kinds, prices, strict=True)}


def regrets(samples: list[Sample], prices: Mapping[str, float]) -> list[float]:
    """For each problem, the time of the variant that the prices pick over the best one timed."""
    return [
        min(sample, key=lambda each: priced(each[0], prices))[1] / min(t for _, t in sample)
        for sample in samples
        if sample
    ]


def worth_timing(
    sizes: list[ConvProblem], facts: DeviceFacts, prices: Mapping[str, float], count: int
) -> list[str]:
    """The variants that look best at some size. Unpriced work looks free, and so gets tried."""
    rng, behind = random.Random(str(sizes[0])), dict[str, float]()
    for problem in sizes:
        plans = plans_of(problem, facts)
        times = {
            v: priced(counts_of(plan, problem, facts), prices) + 1e-9 for v, plan in plans.items()
        }
        for variant, seconds in times.items():
            behind[variant] = min(behind.get(variant, np.inf), seconds / min(times.values()))
    ranked = sorted(behind, key=lambda v: behind[v] * rng.lognormvariate(0, _EXPLORATION))
    # Each kernel's later tile sizes move down the list, so that every kernel is represented.
    kernels = [variant.rpartition("_")[0] for variant in ranked]
    repeats = {v: kernels[:i].count(kernels[i]) for i, v in enumerate(ranked)}
    return sorted(ranked, key=lambda v: ranked.index(v) / 4 + repeats[v] + behind[v])[:count]


def prebuild(job: tuple[str | None, ConvProblem, str]) -> None:
    """Fill the driver's cache, from another process."""
    name, problem, variant = job
    device = find_device(name)
    make_executor(device, problem, plans_of(problem, device.facts)[variant])


def measure(options: argparse.Namespace, samples: list[Sample]) -> None:
    """Add timings to the file until the time is up, refitting as they come."""
    device, deadline = find_device(options.device), time.monotonic() + options.seconds
    facts = device.facts
    layers = (
        sizes
        for sizes in random_layers(options.seed, facts)
        if any(options.only in variant for variant in plans_of(sizes[0], facts))
    )
    pool = ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn"))
    with pool, options.timings.open("a", encoding="utf-8") as file:
        while time.monotonic() < deadline:
            prices = fit(samples)
            batch = [
                (sizes, worth_timing(sizes, facts, prices, options.variants))
                for sizes in islice(layers, max(6, options.jobs))
            ]
            jobs = {
                (sizes[0], variant): (options.device, problem, variant)
                for sizes, variants in batch
                for problem in sizes
                for variant in plans_of(problem, facts).keys() & variants
            }
            list(pool.map(prebuild, jobs.values()))
            for problem, variants in ((p, variants) for sizes, variants in batch for p in sizes):
                plans = [plan for v, plan in plans_of(problem, facts).items() if v in variants]
                times = time_plans(device, problem, plans, options.rounds, span=0.002)
                samples.append(sample_of(problem, facts, times))
                record = {"facts": asdict(facts), "problem": str(problem), "seconds": times}
                print(json.dumps(record), file=file, flush=True)


def main() -> None:
    """The command."""
    parser = argparse.ArgumentParser("python -m benchmarks.fit_profile", description=__doc__)
    parser.add_argument("timings", type=Path, help="a JSON-lines file to read and add to")
    parser.add_argument("profile", type=Path, help="the file to write, in heuristics/profiles/")
    parser.add_argument("--seconds", type=float, default=600, help="0 only fits")
    parser.add_argument("--seed", type=int, default=0, help="change it to add new layers")
    parser.add_argument("--only", default="", help="only layers with this in a variant's name")
    parser.add_argument("--variants", type=int, default=6, help="timed for each layer")
    parser.add_argument("--rounds", type=int, default=4, help="turns that each variant gets")
    parser.add_argument("--jobs", type=int, default=2, help="processes that build kernels")
    parser.add_argument("--device", help="part of a device's name")
    options = parser.parse_args()

    def read() -> tuple[list[DeviceFacts], list[Sample]]:
        options.timings.touch()
        records = [json.loads(line) for line in options.timings.read_text("utf-8").splitlines()]
        facts = TypeAdapter(list[DeviceFacts]).validate_python([each["facts"] for each in records])
        return facts, [
            sample_of(ConvProblem.parse(record["problem"]), own, record["seconds"])
            for own, record in zip(facts, records, strict=True)
        ]

    if options.seconds:
        measure(options, read()[1])
    facts, samples = read()
    if not samples:
        parser.error(f"{options.timings} holds no timings")
    profile = {"facts": asdict(facts[-1]), "prices": fit(samples)}
    options.profile.write_text(json.dumps(profile, indent=1) + "\n", encoding="utf-8")
    split = len(samples) * 4 // 5
    unseen = regrets(samples[split:], fit(samples[:split]))
    print(
        f"{len(samples)} problems. Fitted on four fifths, the regret on the rest, among the"
        f" variants timed, is {statistics.geometric_mean(unseen):.3f} in the mean,"
        f" {np.percentile(unseen, 95):.2f} at the 95th percentile and {max(unseen):.2f} at worst."
    )


if __name__ == "__main__":
    main()
