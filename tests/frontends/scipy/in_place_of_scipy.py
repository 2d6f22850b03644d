"""A pytest plugin that gives SciPy's own tests our functions, and runs all it can on the device."""

import pytest
import scipy.ndimage
import scipy.signal

import convsel
from convsel.frontends.scipy import host
from tests.frontends.scipy.eager import make_eager, own_functions

EXCLUDED = {
    "test_fft_nan": "it expects the warning that a NaN has spread, and here it stays local",
}
"""The tests that are not run, each with the reason."""

OURS = {}
for theirs, ours in ((scipy.signal, convsel.scipy.signal), (scipy.ndimage, convsel.scipy.ndimage)):
    OURS[id(theirs)] = ours
    OURS |= {id(getattr(theirs, name)): getattr(ours, name) for name in own_functions(ours)}

device_calls = []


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
    run = host.run_on
    monkeypatch.setattr(host, "run_on", lambda *given: device_calls.append(1) or run(*given))


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"{len(device_calls)} calls ran on the device")
