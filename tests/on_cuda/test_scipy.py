"""`convsel.scipy` on the CUDA arrays of CuPy, PyTorch and JAX."""

import numpy as np
import pytest
import scipy

import convsel
from convsel.scipy import explain, ndimage, signal
from tests.frontends.scipy.filter_calls import EVERY_FUNCTION
from tests.frontends.scipy.gpu_calls import compare_on_gpu, compare_repeated_calls

IMAGE = np.random.default_rng(0).random((300, 500), np.float32)


def conversions(library):
    """To the GPU, and back."""
    if library == "cupy":
        import cupy

        return cupy.asarray, cupy.asnumpy
    if library == "torch":
        import torch

        return lambda x: torch.from_numpy(x.copy(order="K")).cuda(), lambda x: x.cpu().numpy()
    import jax

    jax.config.update("jax_enable_x64", True)
    return lambda x: jax.device_put(x, jax.devices("gpu")[0]), np.asarray


@pytest.mark.parametrize("name", EVERY_FUNCTION)
@pytest.mark.parametrize(("library", "calls"), [("cupy", 60), ("torch", 20), ("jax", 10)])
def test_random_calls_agree_with_scipys(name, library, calls):
    seeds = range(calls, 2 * calls)
    assert compare_on_gpu(name, seeds, "ffddFBh", *conversions(library)) > 0.4


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_views_are_read_and_written_in_place(library):
    to_gpu, to_host = conversions(library)
    x, expected = to_gpu(IMAGE), IMAGE.copy()
    view = x[5:, 1::2].T
    assert ndimage.gaussian_filter(view, 2, output=view) is view
    assert ndimage.sobel(x, output=x) is x
    scipy.ndimage.gaussian_filter(expected[5:, 1::2].T, 2, output=expected[5:, 1::2].T)
    np.testing.assert_allclose(to_host(x), scipy.ndimage.sobel(expected), atol=1e-5)


def test_work_follows_the_current_stream_and_can_be_captured(torch):
    x, w = torch.zeros(IMAGE.shape, device="cuda"), torch.rand(3, 3, device="cuda")

    def filtered():
        return ndimage.convolve(ndimage.gaussian_filter(x, 1.5), w)

    expected = scipy.ndimage.convolve(scipy.ndimage.gaussian_filter(IMAGE, 1.5), w.cpu().numpy())
    values = torch.from_numpy(IMAGE).cuda()
    filtered(), filtered(), torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        x.copy_(values)
        y = filtered()
        assert not stream.query(), "the call waited"
        np.testing.assert_allclose(y.cpu().numpy(), expected, 1e-6)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = filtered()
    x *= 2
    graph.replay()
    np.testing.assert_allclose(y.cpu().numpy(), 2 * expected, 1e-6)


def test_large_kernels_are_factored_or_transformed_and_nan_stays_local():
    import cupy

    x, bell = np.tile(IMAGE, (4, 3)), np.hanning(63)[1:-1].astype("f")
    x[600, 700] = np.nan
    noise = np.random.default_rng(1).random((201, 201), np.float32)
    for w, method in (np.outer(bell, bell), "separable"), (noise, "fft"):
        arrays = cupy.asarray(x), cupy.asarray(w)
        assert explain(signal.fftconvolve, *arrays).method == method
        expected = signal.fftconvolve(x, w, device="numpy")
        assert np.isnan(expected).sum() == w.size
        found = signal.fftconvolve(*arrays).get()
        np.testing.assert_allclose(found, expected, atol=1e-5 * np.nanmax(expected))


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_a_repeated_call_reads_its_arrays_anew(library):
    compare_repeated_calls(*conversions(library))


def test_what_the_gpu_cannot_do_is_an_error():
    import cupy

    x = cupy.asarray(IMAGE)
    with pytest.raises(convsel.UnsupportedError, match="recursive"):
        signal.lfilter([1], [1, 0.5], x)
    with pytest.raises(convsel.ArgumentError, match="not copied"):
        ndimage.sobel(x, device="numpy")
    with pytest.raises(RuntimeError, match="boundary mode not supported"):
        ndimage.sobel(x, mode="edge")
