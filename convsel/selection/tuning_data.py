"""`TuningData`: the timings and calibration that the selector is given."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from convsel.selection.profiles import Profile


@dataclass(frozen=True)
class Timing:
    """The measured time of one variant, and its standard error as a share of that."""

    seconds: Annotated[float, Field(gt=0, allow_inf_nan=False)]
    noise: Annotated[float, Field(ge=0, allow_inf_nan=False)]


@dataclass(frozen=True)
class TuningData:
    """What tuning and calibration know of a problem. By default, only the shipped data is used."""

    timings: Mapping[str, Timing] = field(default_factory=dict)
    disqualified: Mapping[str, str] = field(default_factory=dict)
    """Why tuning refused each of these variants."""
    profile: Profile | None = None
    """The user's own calibration."""
    unrestricted: bool = False
    """Whether some of the timings are from a search that could try every method."""
    tables: bool = True
    notes: tuple[str, ...] = ()
    """Notes on stored data that was found but is not used."""


NO_TUNING = TuningData()
