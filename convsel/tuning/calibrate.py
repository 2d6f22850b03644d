"""Fitting a profile for the user's own device, in a few minutes."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

from convsel.errors import ArgumentError
from convsel.runtime.device import Device
from convsel.selection.profiles import nearest_profile
from convsel.tuning.fit import fit, held_out_regrets, regrets, samples_of
from convsel.tuning.generated import random_layers
from convsel.tuning.search import exclusive_device
from convsel.tuning.store import default_store
from convsel.tuning.survey import survey

_SEED = 1000
_SIZES = 4
_VARIANTS = 6
_TIMING_SHARE = 0.85
"""The share of the time that is spent on timing. The rest is for open builds and the fit."""


@dataclass(frozen=True)
class Calibration:
    """How much was timed, and the mean regret with the new and with the shipped prices."""

    problems: int
    regret: float
    shipped_regret: float


def calibrate(device: Device, seconds: float, progress: Callable[[float], object]) -> Calibration:
    """Time random layers, and move the nearest profile's prices as far as the timings warrant."""
    facts, observations = device.facts, []
    prior = nearest_profile(facts)
    with exclusive_device(device):
        start, layers = time.monotonic(), random_layers(_SEED, facts, _SIZES)
        for observation in survey(device, layers, prior, _VARIANTS, _TIMING_SHARE * seconds):
            observations.append(observation)
            progress((time.monotonic() - start) / seconds)
    if not (samples := samples_of(observations, facts)):
        raise ArgumentError(f"nothing could be timed in {seconds:g} s; give more --seconds")
    default_store().save_profile(fit(samples, facts, prior))
    calibrated, shipped = held_out_regrets(samples, facts, prior), regrets(samples, prior)
    return Calibration(
        len(samples), statistics.geometric_mean(calibrated), statistics.geometric_mean(shipped)
    )
