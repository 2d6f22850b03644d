"""`Race`: timing variants against each other on a machine whose speed drifts."""

import math

import numpy as np

from convsel.selection.evidence import Timing
from convsel.tuning.bench import Bench, Run

_HOPELESS = 3.0
"""A variant that takes this many times the best so far is not timed again."""
_SURE = 3.0
"""How many standard errors behind the leader a variant must be to leave the race."""
_FEWEST_LAPS = 3
_UNKNOWN_NOISE = 0.1


class Race:
    """Variants take turns, so that a slow moment of the machine hits all of a lap alike."""

    def __init__(self, bench: Bench, span: float) -> None:
        self._bench, self._span = bench, span
        self.running: dict[str, Run] = {}
        self._first: dict[str, float] = {}
        self._laps: list[dict[str, float]] = []

    def enter(self, variant: str, run: Run) -> None:
        """Time a variant once, and free whichever is now hopeless."""
        self.running[variant] = run
        self._first[variant] = self._bench.seconds(run, self._span)
        limit = _HOPELESS * min(self._first.values())
        for name in [name for name in self.running if self._first[name] > limit]:
            # One interruption must not be enough to lose.
            if self._first[name] < 3 * limit:
                again = self._bench.seconds(self.running[name], self._span)
                self._first[name] = min(self._first[name], again)
            if self._first[name] > limit:
                del self.running[name]

    def lap(self) -> None:
        """Time every variant that is still running, in the opposite order from last time."""
        if not self.running:
            return
        order = list(self.running)[:: -1 if len(self._laps) % 2 else 1]
        self._laps.append({v: self._bench.seconds(self.running[v], self._span) for v in order})

    def drop_losers(self) -> None:
        """Leave the remaining laps to the variants that could still win."""
        if len(self._laps) < _FEWEST_LAPS:
            return
        timings = self.timings()
        leader = min((timings[v] for v in self.running), key=lambda timing: timing.seconds)
        for variant in list(self.running):
            own = timings[variant]
            margin = 0.03 + _SURE * math.hypot(own.noise, leader.noise)
            if math.log(own.seconds / leader.seconds) > margin:
                del self.running[variant]

    def timings(self) -> dict[str, Timing]:
        """Each variant's median once the laps' common drift is taken out, at a quiet lap's pace."""
        found = {
            name: Timing(
                min(lap.get(name, first) for lap in [self._first, *self._laps]), _UNKNOWN_NOISE
            )
            for name, first in self._first.items()
        }
        if len(self._laps) < _FEWEST_LAPS:  # too few for a median to leave out an interruption
            return found
        names = list(dict.fromkeys(name for lap in self._laps for name in lap))
        logs = np.log([[lap.get(name, np.nan) for lap in self._laps] for name in names])
        drift = np.nanmean(logs - np.nanmedian(logs, axis=1)[:, None], axis=0)
        level = logs - (drift - np.quantile(drift, 0.25))
        for name, row in zip(names, level, strict=True):
            own = row[np.isfinite(row)]
            spread = 1.5 * np.mean(np.abs(own - np.median(own))) / math.sqrt(len(own))
            found[name] = Timing(float(f"{np.exp(np.median(own)):.5g}"), round(float(spread), 4))
        return found
