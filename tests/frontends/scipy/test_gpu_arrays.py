"""The code for a GPU's arrays, and its kernels, on a simulated library. See also tests/on_cuda."""

import numpy as np
import pytest

import convsel
from convsel.engine.arrays import targets
from convsel.scipy import explain, ndimage, signal
from convsel.selection.device_views import as_gpu
from tests.frontends.scipy.filter_calls import EVERY_FUNCTION
from tests.frontends.scipy.gpu_calls import compare_on_gpu, compare_repeated_calls
from tests.frontends.scipy.simulated_gpu import simulate_gpu, to_gpu

pytestmark = pytest.mark.opencl


@pytest.fixture(autouse=True)
def gpu(device, eager, monkeypatch):
    monkeypatch.setattr(targets, "device_views", lambda facts: [as_gpu(facts)])
    if not device.takes_host_pointers:
        pytest.skip("the simulated library's memory is the host's")
    simulate_gpu(monkeypatch, device)


@pytest.mark.parametrize("name", EVERY_FUNCTION)
def test_random_calls_agree_with_scipys(name):
    assert compare_on_gpu(name, range(25), "ffdF", to_gpu, np.asarray) > 0.4


def test_a_repeated_call_reads_its_arrays_anew():
    compare_repeated_calls(to_gpu, np.asarray)


def test_fft_keeps_nan_local_and_a_repeated_call_reads_new_weights():
    x, w = np.ones((40, 50), "f"), to_gpu(np.ones((9, 9), "f"))
    x[20, 20] = np.nan
    assert explain(signal.convolve, to_gpu(x), w, "valid", "fft").method == "fft"
    for value in 1, 2:
        w[...] = value
        found = signal.convolve(to_gpu(x), w, "valid", "fft")
        assert (
            np.isnan(found).sum() == w.size and np.nanmax(found) == np.nanmin(found) == 81 * value
        )


def test_nothing_is_copied_to_the_host_in_silence():
    x = to_gpu(np.ones((40, 50), "f"))
    with pytest.raises(convsel.UnsupportedError, match="the filter is recursive"):
        signal.decimate(x, 2)
    with pytest.raises(convsel.UnsupportedError, match="float16"):
        signal.upfirdn([1], x.astype("e"))
    with pytest.raises(convsel.ArgumentError, match="output is on the host"):
        ndimage.sobel(x, output=np.empty(x.shape))
    with pytest.raises(convsel.ArgumentError, match="output is on a GPU"):
        ndimage.sobel([[1.0]], output=x[:1, :1])
    with pytest.raises(convsel.ArgumentError, match="not copied"):
        ndimage.sobel(x, device="numpy")
