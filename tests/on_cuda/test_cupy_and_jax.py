"""The CUDA arrays of CuPy, of JAX, and of a library that is known by DLPack alone."""

import numpy as np
import pytest

import convsel
from tests.cases import data, problem

PROBLEM = problem("src=4x32x18x17 filters=24x3x3")


def test_cupy_arrays_run_on_its_current_stream_and_in_its_graphs():
    import cupy

    x, w, b = data(PROBLEM)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        own = [cupy.asarray(each) for each in (x, w, b)]
        last = cupy.ascontiguousarray(own[0].transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
        y = convsel.conv2d(last, *own[1:], method="WINOGRAD")
        assert isinstance(y, cupy.ndarray) and y.transpose(0, 2, 3, 1).flags.c_contiguous
        convsel.testing.assert_close(y.get(), PROBLEM, x, w, b)
        stream.begin_capture()
        convsel.conv2d(last, *own[1:], method="WINOGRAD", out=y)
        graph = stream.end_capture()
        last *= 2
        graph.launch(stream)
        convsel.testing.assert_close(y.get(), PROBLEM, 2 * x, w, b)


@pytest.mark.parametrize("platform", ["gpu", "cpu"])
def test_jax_arrays_give_jax_arrays(platform):
    import jax

    (x, w, b), place = data(PROBLEM), jax.devices(platform)[0]
    own = [jax.device_put(each, place) for each in (x, w, b)]
    y = convsel.conv2d(own[0] * 2, *own[1:])
    assert isinstance(y, jax.Array) and y.devices() == {place}
    convsel.testing.assert_close(np.asarray(y + 0), PROBLEM, 2 * x, w, b)
    with pytest.raises(convsel.ArgumentError, match="out is read-only"):
        convsel.conv2d(*own, out=y)


def test_any_producer_gives_a_tensor_that_others_can_take(torch, tensors, close):
    class Bare:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    x, w, b = tensors
    y = convsel.conv2d(Bare(x * 1), Bare(w), b, stream=(side := torch.cuda.Stream()))
    assert isinstance(y, convsel.Tensor)
    assert torch.from_dlpack(y).data_ptr() == y.array.address
    close(y, x, w, b)
    side.synchronize()
