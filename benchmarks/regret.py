"""The selector's regret on generated layers that no profile was fitted on.

Every eligible variant is timed to find the fastest. That one and each policy's choice are then
timed afresh, in turns, and regret is the ratio of those two times.
"""

import argparse
import json
import os
import statistics
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from unittest import mock

import numpy as np
from tabulate import tabulate

import convsel
from convsel import ConvolutionMethod, ConvProblem, Device
from convsel.runtime.lookup import find_device
from convsel.selection.acl_rules import matching_rules
from convsel.selection.constraints import Constraints
from convsel.selection.names import jobs_with_other_group_sizes
from convsel.selection.result import best_per_method
from convsel.selection.selector import select
from convsel.selection.tuning_data import TuningData
from convsel.tuning import lookup, search
from convsel.tuning.bench import Bench
from convsel.tuning.generated import random_layers, with_data_type
from convsel.tuning.store import Store
from convsel.tuning.survey import Batch, jobs_of, prebuilt, time_variants
from convsel.tuning.timer import InterleavedTimer

ACL_TARGET = "G76"
_NO_TABLES = TuningData(tables=False)
_SLOWEST_TIMED = 0.5
"""Seconds. A variant estimated at more, and at twenty times the best, is left out."""


def policies(problem: ConvProblem, device: Device) -> dict[str, str]:
    """Each policy's variant. The fixed rules choose a method, and get our best variant of it."""
    candidates = select(problem, device.facts, Constraints(), _NO_TABLES).selection.candidates
    best = best_per_method(candidates)
    acl = next(v.method for v in matching_rules(problem, ACL_TARGET, None) if v.method in best)
    return {
        "convsel": candidates[0].variant,
        "always GEMM": best[ConvolutionMethod.GEMM].variant,
        "ACL's rules": best[acl].variant,
    }


def tuned(problem: ConvProblem, device: Device) -> str:
    """The variant after NORMAL tuning into an empty store."""
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder))
        with (
            mock.patch.object(search, "default_store", lambda: store),
            mock.patch.object(lookup, "default_store", lambda: store),
        ):
            return convsel.explain(problem, tune=True, device=device).variant


def afresh(device: Device, problem: ConvProblem, variants: set[str], laps: int) -> dict[str, float]:
    """The seconds of a few variants, taking turns."""
    if len(variants) == 1:
        return dict.fromkeys(variants, 1.0)
    jobs = jobs_of(problem, device.facts)
    jobs |= {each.name: each for job in jobs.values() for each in jobs_with_other_group_sizes(job)}
    timer = InterleavedTimer(bench := Bench(device, problem), 0.002)
    for variant in sorted(variants):
        timer.add(variant, bench.load(jobs[variant]))
    for _ in range(laps):
        timer.time_round()
    return {variant: timing.seconds for variant, timing in timer.timings().items()}


def worth_a_run(problem: ConvProblem, device: Device) -> list[str]:
    """All variants but any that would take very long for no chance at all."""
    choice = select(problem, device.facts, Constraints(), _NO_TABLES)
    candidates = choice.selection.candidates
    limit = max(_SLOWEST_TIMED, 20 * (candidates[0].estimated_seconds or 0))
    return [each.variant for each in candidates if (each.estimated_seconds or 0) < limit]


def batches(options: argparse.Namespace, device: Device) -> Iterator[Batch]:
    """The layers, in F32 and F16 by turns."""
    layers = islice(random_layers(options.seed, device.facts, options.sizes), options.layers)
    for number, sizes in enumerate(layers):
        own = [with_data_type(problem, ("f32", "f16")[number % 2]) for problem in sizes]
        yield [(own, list(dict.fromkeys(v for p in own for v in worth_a_run(p, device))))]


def main() -> None:
    """The command."""
    parser = argparse.ArgumentParser("python -m benchmarks.regret", description=__doc__)
    parser.add_argument("--layers", type=int, default=60)
    parser.add_argument("--sizes", type=int, default=4, help="image sizes of each layer")
    parser.add_argument("--seed", type=int, default=2002, help="profiles use 2001, and up to 1000")
    parser.add_argument("--tuned", type=int, default=1, help="sizes of each layer to tune too")
    parser.add_argument("--laps", type=int, default=15, help="turns in the fresh measurement")
    parser.add_argument("--device", help="part of a device's name")
    parser.add_argument("--out", type=Path, default=Path(os.devnull), help="for JSON lines")
    options = parser.parse_args()
    device, regrets = find_device(options.device), dict[tuple[str, str], list[float]]()
    with options.out.open("w", encoding="utf-8") as file:
        for [(sizes, _)] in prebuilt(device, batches(options, device)):
            for number, problem in enumerate(sizes):
                times = time_variants(device, problem, worth_a_run(problem, device))
                fastest, chosen = min(times, key=times.__getitem__), policies(problem, device)
                if number < options.tuned:
                    chosen["convsel, tuned"] = tuned(problem, device)
                fresh = afresh(device, problem, {fastest, *chosen.values()}, options.laps)
                own = {name: fresh[variant] / fresh[fastest] for name, variant in chosen.items()}
                for name, regret in own.items():
                    regrets.setdefault((problem.data_type, name), []).append(regret)
                line = {"problem": str(problem), "seconds": times, "chosen": chosen, "regret": own}
                print(json.dumps(line), file=file, flush=True)
    rows = [
        (*key, len(each), statistics.geometric_mean(each), np.percentile(each, 95), max(each))
        for key, each in sorted(regrets.items())
    ]
    print(tabulate(rows, ("type", "policy", "problems", "mean", "95th", "worst"), "github", ".3f"))


if __name__ == "__main__":
    main()
