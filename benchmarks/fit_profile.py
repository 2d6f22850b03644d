"""Fit a shipped profile's prices to its timings in benchmarks/timings/, or first add to those."""

import argparse
import lzma
import statistics
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from convsel import ConvProblem
from convsel.methods.common.costs import flattened
from convsel.problem.data_types import DataType
from convsel.problem.device_facts import CUDA, DeviceFacts
from convsel.runtime.folders import write_whole
from convsel.runtime.lookup import find_device
from convsel.selection.constraints import Constraints
from convsel.selection.estimate import estimate_seconds
from convsel.selection.profiles import HOST, PROFILES, Profile, load_profile
from convsel.selection.selector import select
from convsel.tuning.fit import Sample, fit, held_out_regrets, samples_of
from convsel.tuning.generated import random_layers
from convsel.tuning.store import profile_json
from convsel.tuning.survey import Observation, survey

ROOT = Path(__file__).parent.parent
_CONTENDING = 2.5


class Timings(BaseModel):
    """What one machine gives a profile to be fitted to. It is stored as JSON, compressed by xz."""

    facts: DeviceFacts
    prior: Profile | None = None
    """Prices to stay near, where the timings are too few to settle them all."""
    microseconds: dict[str, dict[str, float]] = {}
    """By problem, and then by variant."""

    @staticmethod
    def path(name: str) -> Path:
        """Where a profile's are kept."""
        return ROOT / "benchmarks" / "timings" / f"{name}.json.xz"

    @classmethod
    def machines(cls, name: str) -> list[str]:
        """The other machines that a profile has timings of."""
        paths = cls.path(name).parent.glob(cls.path(f"{name}.*").name)
        return sorted(path.name.split(".")[1] for path in paths)

    @classmethod
    def read(cls, name: str) -> "Timings":
        """A profile's."""
        return cls.model_validate_json(lzma.decompress(cls.path(name).read_bytes()))

    def write(self, name: str) -> None:
        """Make these a profile's."""
        write_whole(self.path(name), lzma.compress(self.model_dump_json().encode()))

    def add(self, observation: Observation) -> None:
        """Keep some timings, to the four digits that mean anything."""
        times = {
            name: float(f"{1e6 * seconds:.4g}") for name, seconds in observation.seconds.items()
        }
        self.microseconds.setdefault(str(observation.problem), {}).update(times)

    def samples(self) -> list[Sample]:
        """With the work as today's variants count it."""
        observations = (
            Observation(ConvProblem.parse(text), {name: 1e-6 * t for name, t in times.items()})
            for text, times in self.microseconds.items()
        )
        return samples_of(observations, self.facts)


def samples_for(name: str) -> list[Sample]:
    """Those of a profile's own machine, and of any others at the pace of that one."""
    timings = Timings.read(name)
    samples = timings.samples()
    for machine in Timings.machines(name):
        own = fit(samples, timings.facts, timings.prior)
        found = Timings.read(f"{name}.{machine}").samples()
        ratios = ((estimate_seconds(c, own) or 0) / t for each in found for c, t in each.variants)
        pace = statistics.median(filter(None, ratios))
        samples += [
            Sample(each.layer, [(c, t * pace) for c, t in each.variants], (*each.kinds, machine))
            for each in found
        ]
    return samples


def rests_on(work: str, sizes: list[ConvProblem], facts: DeviceFacts) -> bool:
    """Whether at some size of a layer, a variant near the best has a count whose name starts so."""
    for problem in sizes:
        choice = select(problem, facts, Constraints())
        seconds = {each.variant: each.seconds or 0 for each in choice.selection.candidates}
        limit = _CONTENDING * min(seconds.values())
        near = (job.demand.costs for job in choice.jobs if seconds[job.name] <= limit)
        if any(n and name.startswith(work) for own in near for name, n in flattened(own).items()):
            return True
    return False


def measure(options: argparse.Namespace) -> None:
    """Add timings of random layers until the time is up. An interrupt keeps those so far."""
    name = ".".join(filter(None, (options.profile, options.machine)))
    device = find_device(options.device)
    fresh = options.fresh or not Timings.path(name).exists()
    timings = Timings(facts=device.facts_for(DataType.QASYMM8)) if fresh else Timings.read(name)
    if timings.facts.identity != device.facts.identity:
        raise SystemExit(
            f"the timings are of {timings.facts.identity}; --fresh replaces them, and --machine"
            " keeps another's beside them"
        )
    layers = random_layers(options.seed, device.facts, options.sizes)
    if options.work:
        layers = (each for each in layers if rests_on(options.work, each, device.facts))
    profile = load_profile(options.profile)
    try:
        for each in survey(device, layers, profile, options.variants, options.seconds):
            timings.add(each)
    finally:
        timings.write(name)


def main() -> None:
    """The command."""
    parser = argparse.ArgumentParser("python -m benchmarks.fit_profile", description=__doc__)
    parser.add_argument("profile", choices=PROFILES)
    parser.add_argument("--seconds", type=float, default=0, help="how long to time new layers")
    parser.add_argument("--fresh", action="store_true", help="drop the timings that there are")
    parser.add_argument("--seed", type=int, default=0, help="under 1000; change it for new layers")
    parser.add_argument("--sizes", type=int, default=6, help="image sizes of each layer")
    parser.add_argument("--variants", type=int, default=12, help="timed for each layer")
    parser.add_argument("--prior", choices=PROFILES, help="kept with the timings, to stay near")
    parser.add_argument("--machine", help="a name for this one, if the profile is another's")
    parser.add_argument("--work", help="only layers whose choice rests on prices that start so")
    parser.add_argument("--device", help="part of a device's name")
    options = parser.parse_args()
    if options.seconds:
        measure(options)
    timings = Timings.read(options.profile)
    if options.prior:
        timings.prior = load_profile(options.prior)
        timings.write(options.profile)
    samples, facts, prior = samples_for(options.profile), timings.facts, timings.prior
    path = ROOT / "heuristics" / "profiles" / f"{options.profile}.json"
    profile = fit(samples, facts, prior)
    if prior and facts.platform == CUDA:
        # Graphs show the GPU's own time. What a launch takes through OpenCL is the prior's.
        kept = {k: v for k, v in prior.prices.items() if k.startswith((HOST, "queue."))}
        profile = Profile(replace(facts, platform=prior.facts.platform), profile.prices | kept)
    untimed = load_profile(options.profile).prices  # work that no timing has keeps its price
    profile = Profile(profile.facts, dict(sorted((untimed | profile.prices).items())))
    write_whole(path, profile_json(profile).encode())
    unseen = held_out_regrets(samples, facts, prior)
    print("Cross-validated regret among the variants timed:")
    for kind in ("all", *sorted({kind for each in samples for kind in each.kinds})):
        own = sorted(r for r, s in zip(unseen, samples, strict=True) if kind in ("all", *s.kinds))
        print(
            f"{kind}, {len(own)} problems: mean {statistics.geometric_mean(own):.3f},"
            f" 95th percentile {own[len(own) * 95 // 100]:.2f}, worst {own[-1]:.2f}"
        )


if __name__ == "__main__":
    main()
