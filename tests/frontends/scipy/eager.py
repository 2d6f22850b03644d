"""Sends even the smallest calls to the device, which would otherwise all go to SciPy."""

import math

from convsel.frontends.scipy import calls
from convsel.frontends.scipy.engine import choice


def make_eager(monkeypatch):
    monkeypatch.setattr(calls, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(choice, "START_SECONDS", -math.inf)
