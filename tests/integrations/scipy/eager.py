"""Sends even the smallest calls to the device, which would otherwise all go to SciPy."""

import math

from convsel.integrations.scipy import calls
from convsel.integrations.scipy.engine import choice


def make_eager(monkeypatch):
    monkeypatch.setattr(calls, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(choice, "START_SECONDS", -math.inf)
