"""What is known of a device beyond its facts, as the selector takes it."""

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
    """The default is what ships: the nearest profile and its known-config table."""

    timings: Mapping[str, Timing] = field(default_factory=dict)

    disqualified: Mapping[str, str] = field(default_factory=dict)

    """Why tuning refused each of these variants."""

    profile: Profile | None = None

    """The user's own calibration."""

    unrestricted: bool = False

    """Whether some of the timings are from a search that could try every method."""

    tables: bool = True

    notes: tuple[str, ...] = ()

    """What else was found, and why it is not used."""


NO_TUNING = TuningData()
