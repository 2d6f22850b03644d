"""Device profiles: the prices of work, and which profile a device gets."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache

from convsel.problem.device_facts import DeviceFacts
from convsel.selection.data import read_data

CPU_PROFILE = "cpu"
POCL_PROFILE = "cpu-pocl"
GPU_PROFILE = "nvidia-h100"
PROFILES = (CPU_PROFILE, POCL_PROFILE, GPU_PROFILE)

HOST = "host"
"""The family of the work that Python and the driver do."""
POCL = "Portable Computing Language"


@dataclass(frozen=True)
class Profile:
    """The seconds that one unit of each kind of work took on one device."""

    facts: DeviceFacts
    prices: dict[str, float]
    version: int = 1

    @cached_property
    def by_family(self) -> dict[str, dict[str, float]]:
        """The prices, with each name split at its dot."""
        nested: dict[str, dict[str, float]] = defaultdict(dict)
        for name, price in self.prices.items():
            family, _, kind = name.partition(".")
            nested[family][kind] = price
        return nested


@cache
def load_profile(name: str) -> Profile:
    """A profile from heuristics/profiles/."""
    return read_data(f"profiles/{name}.json", Profile)


def nearest_name(facts: DeviceFacts) -> str:
    """The shipped profile of the same kind of device and runtime."""
    if facts.kind != "cpu":
        return GPU_PROFILE
    return POCL_PROFILE if facts.platform == POCL else CPU_PROFILE


@lru_cache(32)
def nearest_profile(facts: DeviceFacts) -> Profile:
    """The nearest profile, scaled to the device's clock. Counts allow for its compute units."""
    profile = load_profile(nearest_name(facts))
    if not (facts.clock_mhz and profile.facts.clock_mhz):
        return profile
    slower = profile.facts.clock_mhz / facts.clock_mhz
    prices = {
        k: price * (1 if k.startswith(HOST) else slower) for k, price in profile.prices.items()
    }
    return replace(profile, prices=prices)
