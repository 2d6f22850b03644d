"""Well-known layers on which measurement beat the cost model, for the devices with a profile."""

from dataclasses import dataclass
from functools import cache

from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem
from convsel.selection.data import read_data
from convsel.selection.profiles import load_profile, nearest_name


@dataclass(frozen=True)
class KnownConfig:
    """A problem's timing key, its fastest variant, and where the layer and the figure are from."""

    problem: str
    variant: str
    origin: str


def known_config(problem: ConvProblem, facts: DeviceFacts) -> KnownConfig | None:
    """A measurement says little of any device but its own, so no other gets the row."""
    name = nearest_name(facts)
    if load_profile(name).facts.identity != facts.identity:
        return None
    return table(name).get(problem.timing_key)


@cache
def table(profile: str) -> dict[str, KnownConfig]:
    """The rows of one file in heuristics/known_configs/."""
    rows = read_data(f"known_configs/{profile}.json", list[KnownConfig])
    return {row.problem: row for row in rows}
