"""Timing several sides of one problem in turns."""

import statistics
import time

from benchmarks import report
from benchmarks.sides import Side
from convsel.runtime.measuring.measure import seconds_per_call

HOPELESS = 3.0
"""A side that takes this many times as long as another of its kind is timed only once."""


def wait_until_idle() -> None:
    """Let the last side's threads stop spinning, so that they do not slow the next."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.005)
        if time.process_time() - used < 0.001:
            return


def time_sides(sides: list[Side], rounds: int, span: float, queued: bool) -> list[report.Timing]:
    """Median times, with the sides taking turns. One far behind its own library is timed once."""
    samples: dict[Side, list[float]] = {side: [] for side in sides}
    for _ in range(rounds):
        for side in sides:
            wait_until_idle()
            # A core that slept takes some milliseconds to come back to its speed.
            seconds_per_call(side.call, side.wait, span / 2, queued)
            seconds = seconds_per_call(side.call, side.wait, span, queued)
            samples[side].append(seconds / side.runs_per_call)
        best = {
            key: min(min(samples[s]) for s in samples if (s.library, s.layout) == key)
            for key in {(side.library, side.layout) for side in sides}
        }
        sides = [s for s in sides if min(samples[s]) < HOPELESS * best[s.library, s.layout]]
    return [
        report.Timing(side.library, side.layout, side.detail, statistics.median(times))
        for side, times in samples.items()
    ]
