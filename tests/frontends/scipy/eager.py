"""Sends even the smallest calls to the device, which would otherwise all go to SciPy."""

import math

from convsel.engine.arrays import choose_route
from convsel.frontends.scipy import calls


def make_eager(monkeypatch, forced=None):
    """With `forced`, every call takes that method if it is accurate enough."""

    def choose(c, device, _, method):
        return choose_route(c, device, math.inf, forced or method)

    monkeypatch.setattr(calls, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(calls, "choose_route", choose)


def own_functions(module):
    """The names of a module's functions that are not SciPy's."""
    return [
        name
        for name, value in vars(module).items()
        if ".frontends.scipy." in getattr(value, "__module__", "") and name in module.__all__
    ]
