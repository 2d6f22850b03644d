"""Tables of well-known layers on which a measured variant beat the cost model's choice."""

from dataclasses import dataclass
from functools import cache

from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem
from convsel.selection.data import read_folder


@dataclass(frozen=True)
class KnownConfig:
    """A problem's timing key, its fastest variant, and where the layer and the figure are from."""

    problem: str
    variant: str
    origin: str


@dataclass(frozen=True)
class Table:
    """One file of heuristics/known_configs/."""

    facts: DeviceFacts
    rows: list[KnownConfig]


def known_config(problem: ConvProblem, facts: DeviceFacts) -> KnownConfig | None:
    """The problem's row in the table of this very device, if it has one."""
    rows = _rows_by_device().get(facts.identity)
    return rows.get(problem.timing_key) if rows else None


def tables() -> list[Table]:
    """All tables that ship with convsel."""
    return read_folder("known_configs", Table)


@cache
def _rows_by_device() -> dict[str, dict[str, KnownConfig]]:
    return {each.facts.identity: {row.problem: row for row in each.rows} for each in tables()}
