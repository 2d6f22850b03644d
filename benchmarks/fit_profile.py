"""Time variants of random layers on a device, and fit the prices of its profile to the timings."""

import argparse
import json
import statistics
from dataclasses import asdict
from pathlib import Path

from convsel import ConvProblem
from convsel.problem.device_facts import DeviceFacts
from convsel.runtime.devices.lookup import find_device
from convsel.selection.profiles import load_profile, nearest_profile
from convsel.tuning.fit import fit, held_out_regrets, samples_of
from convsel.tuning.generated import random_layers
from convsel.tuning.store import profile_json
from convsel.tuning.survey import Observation, survey


def measure(options: argparse.Namespace) -> None:
    """Add timings to the file until the time is up."""
    device = find_device(options.device)
    facts, layers = device.facts, random_layers(options.seed, device.facts, options.sizes)
    with options.timings.open("a", encoding="utf-8") as file:
        for each in survey(
            device, layers, nearest_profile(facts), options.variants, options.seconds
        ):
            line = {"facts": asdict(facts), "problem": str(each.problem), "seconds": each.seconds}
            print(json.dumps(line), file=file, flush=True)


def main() -> None:
    """The command."""
    parser = argparse.ArgumentParser("python -m benchmarks.fit_profile", description=__doc__)
    parser.add_argument("timings", type=Path, help="a JSON-lines file to read and add to")
    parser.add_argument("profile", type=Path, help="the file to write, in heuristics/profiles/")
    parser.add_argument("--seconds", type=float, default=1200, help="0 only fits")
    parser.add_argument("--seed", type=int, default=0, help="under 1000; change it for new layers")
    parser.add_argument("--sizes", type=int, default=6, help="image sizes of each layer")
    parser.add_argument("--variants", type=int, default=12, help="timed for each layer")
    parser.add_argument("--prior", help="a shipped profile to stay near, where timings are few")
    parser.add_argument("--device", help="part of a device's name")
    options = parser.parse_args()
    if options.seconds:
        measure(options)
    lines = [json.loads(line) for line in options.timings.read_text("utf-8").splitlines()]
    if not lines:
        parser.error(f"{options.timings} holds no timings")
    facts, prior = DeviceFacts(**lines[-1]["facts"]), options.prior and load_profile(options.prior)
    timed = (Observation(ConvProblem.parse(line["problem"]), line["seconds"]) for line in lines)
    samples = samples_of(timed, facts)
    options.profile.write_text(profile_json(fit(samples, facts, prior)), encoding="utf-8")
    unseen = statistics.geometric_mean(held_out_regrets(samples, facts, prior))
    print(f"{len(samples)} problems. Cross-validated regret among the variants timed: {unseen:.3f}")


if __name__ == "__main__":
    main()
