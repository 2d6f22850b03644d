"""A driver that allows a built kernel smaller work-groups than its device, as on Mali."""

import pyopencl as cl
import pytest

import convsel
from convsel.runtime.opencl import launches
from convsel.runtime.opencl.device import OpenCLDevice
from convsel.selection.device_views import as_gpu
from tests.cases import data, problem

pytestmark = pytest.mark.opencl

TEXT = "src=1x9x12x13 filters=40x3x3"


@pytest.fixture
def strict(device, monkeypatch):
    """Allows 16 work-items."""
    monkeypatch.setattr(launches, "largest_group", lambda kernel, device: 16)
    own = OpenCLDevice(device.opencl, cl.CommandQueue(device.queue.context))
    own.facts, own.proven = as_gpu(device.facts), True
    return own


@pytest.mark.parametrize(("method", "layout"), [("indirect", "nchw"), ("winograd", "nhwc")])
def test_a_variant_that_fits_runs_and_the_reason_says_so(strict, cache, method, layout):
    p = problem(TEXT, layout)
    x, w, b = data(p)
    layer = convsel.configure(p, method=method, device=strict)
    convsel.testing.assert_close(layer.run(x, weights=w, biases=b), p, x, w, b)
    assert "gpu_16x16x8" in layer.selection.variant
    assert "work-groups of 16, not" in layer.selection.reason
    assert not list(cache.glob("faults/*"))


def test_a_pinned_variant_that_cannot_fit_is_refused_with_the_reason(strict):
    with pytest.raises(convsel.UnsupportedError, match="work-groups of 16, not"):
        convsel.configure(problem(TEXT), variant="indirect_gpu_32x32x16", device=strict)
