"""A pytest plugin that gives SciPy's own tests our functions, and runs all it can on the device."""

import threading
from collections import Counter

import pytest
import scipy.ndimage
import scipy.signal

import convsel
from convsel.frontends.scipy import dispatch, host
from convsel.frontends.scipy.function import Function
from tests.frontends.scipy.eager import make_eager, own_functions

EXCLUDED = {
    "test_fft_nan": "it expects the warning that a NaN has spread, and here it stays local",
}
"""The tests that are not run, each with the reason."""

OURS = {}
for theirs, ours in ((scipy.signal, convsel.scipy.signal), (scipy.ndimage, convsel.scipy.ndimage)):
    OURS[id(theirs)] = ours
    OURS |= {id(getattr(theirs, name)): getattr(ours, name) for name in own_functions(ours)}

device_calls = Counter()


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if item.originalname not in EXCLUDED]
    for item in items:
        if hasattr(item, "callspec"):
            parameters = item.callspec.params
            parameters.update({name: OURS.get(id(each), each) for name, each in parameters.items()})


@pytest.fixture(autouse=True)
def with_our_functions(request, monkeypatch):
    for name, value in list(vars(request.module).items()):
        if id(value) in OURS:
            monkeypatch.setattr(request.module, name, OURS[id(value)])
    make_eager(monkeypatch)
    read, route_of, last_read = Function.read, host.route_of, threading.local()

    def noting(function, *args, **kwargs):
        last_read.key = function.module, function.name
        return read(function, *args, **kwargs)

    def counting(call, device):
        route = route_of(call, device)
        device_calls[last_read.key] += not isinstance(route, str)
        return route

    monkeypatch.setattr(Function, "read", noting)
    monkeypatch.setattr(host, "route_of", counting)


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"{device_calls.total()} calls ran on the device")
    for module in "ndimage", "signal":
        keys = [key for key in dispatch.FUNCTIONS if key[0] == f"scipy.{module}"]
        missed = [name for (_, name) in keys if not device_calls[f"scipy.{module}", name]]
        terminalreporter.write_line(f"never on the device, of {module}: {missed}")
