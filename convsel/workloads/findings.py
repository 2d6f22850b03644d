"""`Findings`: the selection for each convolution of a workload, ready to be reported."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from convsel.selection.result import Selection
from convsel.workloads.workload import Entry, Skipped

_CALIBRATION = re.compile(r" \(((?:this device has|by this device's).*calibrat.*)\)$")
"""The end of a reason that is about the device, and so is the same for every layer."""
_LONG_LIST = re.compile(r"(?<=[=:])\[(?:[-+\w.]+,){4,}[-+\w.]+\]")


def brief(value: object) -> str:
    """Abbreviate the per-channel scales and offsets in a text as "[64 values]"."""
    return _LONG_LIST.sub(lambda found: f"[{found[0].count(',') + 1} values]", str(value))


@dataclass(frozen=True)
class Row:
    """A convolution and what was selected for it."""

    entry: Entry
    selection: Selection

    @property
    def seconds(self) -> float | None:
        """The time of all its occurrences: measured if it was, else estimated if it can be."""
        once = self.selection.candidates[0].seconds
        return None if once is None else once * self.entry.count

    @property
    def is_estimate(self) -> bool:
        """Whether its time is an estimate rather than a measurement."""
        return bool(self.seconds and not self.selection.candidates[0].measured_seconds)

    @property
    def reason(self) -> str:
        """Why the variant was chosen, without the part that is in `Findings.notes`."""
        return f"{self.selection.source}: {_CALIBRATION.sub('', self.selection.reason)}"


@dataclass(frozen=True)
class Findings:
    """The results of a command. `checked` means that each timed variant was verified first."""

    rows: Sequence[Row]
    skipped: Sequence[Skipped]
    device: str
    checked: bool = False

    @property
    def seconds(self) -> float:
        """The total time of all the rows."""
        return sum(row.seconds or 0 for row in self.rows)

    @property
    def total(self) -> str:
        """The total time as text, which says whether it is measured or estimated."""
        estimates = [row.is_estimate for row in self.rows if row.seconds]
        how = (
            "estimated" if all(estimates) else "partly estimated" if any(estimates) else "measured"
        )
        return f"{'~' * any(estimates)}{self.seconds * 1e3:.4g} ms, {how}"

    @property
    def notes(self) -> list[str]:
        """The remarks that apply to every row, and so are shown once."""
        found = (_CALIBRATION.search(row.selection.reason) for row in self.rows)
        notes = [f"Estimates: {text}." for text in dict.fromkeys(each[1] for each in found if each)]
        return notes + [CHECKED] * self.checked


CHECKED = "Checked: each variant that was timed agrees with the reference, within its tolerance."
