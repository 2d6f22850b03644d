"""`InterleavedTimer`: timing variants against each other on a machine whose speed drifts."""

import math

import numpy as np

from convsel.selection.tuning_data import Timing
from convsel.tuning.bench import Bench, Run

_DROP_RATIO = 3.0
"""A variant that takes this many times the best so far is not timed again."""
_STANDARD_ERRORS = 3.0
"""A variant is dropped once it is this many standard errors behind the fastest."""
_MIN_ROUNDS = 3
_UNKNOWN_NOISE = 0.1


class InterleavedTimer:
    """Times variants in turn, so that a slow moment of the machine affects a whole round alike."""

    def __init__(self, bench: Bench, span: float) -> None:
        self._bench, self._span = bench, span
        self.active: dict[str, Run] = {}
        self._first: dict[str, float] = {}
        self._rounds: list[dict[str, float]] = []

    def add(self, variant: str, run: Run) -> None:
        """Add a variant and time it once. Drop any that are now far behind."""
        self.active[variant] = run
        self._first[variant] = self._bench.seconds(run, self._span)
        limit = _DROP_RATIO * min(self._first.values())
        for name in [name for name in self.active if self._first[name] > limit]:
            # One interruption must not be enough to lose.
            if self._first[name] < 3 * limit:
                again = self._bench.seconds(self.active[name], self._span)
                self._first[name] = min(self._first[name], again)
            if self._first[name] > limit:
                del self.active[name]

    def time_round(self) -> None:
        """Time every active variant, in the opposite order from the last round."""
        if not self.active:
            return
        order = list(self.active)[:: -1 if len(self._rounds) % 2 else 1]
        self._rounds.append({v: self._bench.seconds(self.active[v], self._span) for v in order})

    def drop_slow_variants(self) -> None:
        """Drop the variants that can no longer win."""
        if len(self._rounds) < _MIN_ROUNDS:
            return
        timings = self.timings()
        leader = min((timings[v] for v in self.active), key=lambda timing: timing.seconds)
        for variant in list(self.active):
            measured = timings[variant]
            margin = 0.03 + _STANDARD_ERRORS * math.hypot(measured.noise, leader.noise)
            if math.log(measured.seconds / leader.seconds) > margin:
                del self.active[variant]

    def timings(self) -> dict[str, Timing]:
        """Each variant's median time, with the drift common to each round taken out."""
        found = {
            name: Timing(
                min(lap.get(name, first) for lap in [self._first, *self._rounds]), _UNKNOWN_NOISE
            )
            for name, first in self._first.items()
        }
        if len(self._rounds) < _MIN_ROUNDS:  # too few for a median to leave out an interruption
            return found
        names = list(dict.fromkeys(name for lap in self._rounds for name in lap))
        logs = np.log([[lap.get(name, np.nan) for lap in self._rounds] for name in names])
        drift = np.nanmean(logs - np.nanmedian(logs, axis=1)[:, None], axis=0)
        level = logs - (drift - np.quantile(drift, 0.25))
        for name, row in zip(names, level, strict=True):
            samples = row[np.isfinite(row)]
            spread = 1.5 * np.mean(np.abs(samples - np.median(samples))) / math.sqrt(len(samples))
            found[name] = Timing(
                float(f"{np.exp(np.median(samples)):.5g}"), round(float(spread), 4)
            )
        return found
