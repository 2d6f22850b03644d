import pytest

from convsel import engine
from convsel.engine.arrays import targets
from convsel.selection.device_views import as_gpu
from tests.frontends.scipy.eager import make_eager


@pytest.fixture
def eager(device, monkeypatch):
    """Every call that the device can run goes there."""
    make_eager(monkeypatch)
    engine.clear_cache()  # its choices were made under other patches
    yield
    engine.clear_cache()


@pytest.fixture(params=["own", "gpu"])
def each_shape(request, device, eager, monkeypatch):
    """The same, with the device's own kernels and then with a GPU's."""
    if request.param == "gpu":
        monkeypatch.setattr(targets, "device_views", lambda facts: [as_gpu(facts)])
