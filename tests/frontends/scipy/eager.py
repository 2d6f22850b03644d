"""Sends even the smallest calls to the device, which would otherwise all go to SciPy."""

import math

from convsel.engine.arrays import choose_route, choose_separable
from convsel.frontends.scipy import dispatch, host
from convsel.frontends.scipy.reading import scipy_times


def make_eager(monkeypatch, forced=None):
    """With `forced`, every call takes that method if it is accurate enough."""

    def choose(c, device, _, method):
        return choose_route(c, device, math.inf, forced or method)

    monkeypatch.setattr(dispatch, "_is_small", lambda *_: False)
    monkeypatch.setattr(scipy_times, "_may_be_left", lambda _: False)
    monkeypatch.setattr(host, "choose_route", choose)
    monkeypatch.setattr(
        host, "choose_separable", lambda *given: choose_separable(*given[:-1], math.inf)
    )


def own_functions(module):
    """The names of a module's functions that are not SciPy's."""
    return [
        name
        for name, value in vars(module).items()
        if ".frontends.scipy." in getattr(value, "__module__", "") and name in module.__all__
    ]
