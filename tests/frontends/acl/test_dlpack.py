"""Host arrays that are known by DLPack alone, in and out."""

import gc
import weakref

import numpy as np
import pytest

import convsel
from convsel import ArgumentError, Tensor, TensorInfo
from tests.cases import data, problem

PROBLEM = problem("src=2x3x7x6 filters=4x3x3")


class Bare:
    """An array that has nothing but the protocol."""

    def __init__(self, array, device=(1, 0)):
        self._array, self._device = array, device

    def __dlpack__(self, **keywords):
        return self._array.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self._device


class Unversioned(Bare):
    def __dlpack__(self, stream=None):
        return self._array.__dlpack__()


@pytest.mark.parametrize("kind", [Bare, Unversioned])
def test_any_producer_gives_a_tensor_that_shares_its_memory(device, kind):
    x, w, b = data(PROBLEM)
    y = convsel.conv2d(kind(x[:, :, ::-1]), kind(w), kind(b))
    assert isinstance(y, Tensor) and y.device is device
    convsel.testing.assert_close(np.from_dlpack(y), PROBLEM, x[:, :, ::-1], w, b)
    assert np.shares_memory(np.from_dlpack(y), np.from_dlpack(y))


def test_a_layer_reads_and_writes_a_producers_own_memory():
    (x, w, b), y = data(PROBLEM), np.zeros(PROBLEM.dst_shape, "f")
    layer = convsel.configure(Bare(x), Bare(w), Bare(b), dst := Bare(y))
    x *= 2
    assert layer.run() is dst
    convsel.testing.assert_close(y, PROBLEM, x, w, b)


def test_memory_that_cannot_be_used_is_named():
    (x, w, b), y = data(PROBLEM), np.zeros(PROBLEM.dst_shape, "f")
    with pytest.raises(ArgumentError, match="x is on DLPack's device type 8"):
        convsel.conv2d(Bare(x, (8, 0)), w, b)
    with pytest.raises(ArgumentError, match="stream must be a CUDA stream"):
        convsel.conv2d(x, w, b, stream="default")
    y.flags.writeable = False
    with pytest.raises(ArgumentError, match="out"):
        convsel.conv2d(x, w, b, out=Bare(y))
    assert not y.any()


@pytest.mark.opencl
def test_an_opencl_tensor_is_exported_as_a_copy(device):
    tensor = Tensor.from_numpy(values := np.arange(6, dtype="f").reshape(1, 2, 3), device=device)
    np.testing.assert_array_equal(np.from_dlpack(tensor), values)
    with pytest.raises(BufferError, match="only as a copy"):
        tensor.__dlpack__(copy=False)


def test_an_export_keeps_its_memory_for_as_long_as_it_lives():
    tensor = Tensor(TensorInfo((4,)), "numpy")
    memory, shared = weakref.ref(tensor.array), np.from_dlpack(tensor)
    del tensor
    gc.collect()
    assert memory() is not None
    del shared
    assert memory() is None


class Copying(Bare):
    """A producer that can only hand over a copy, and says so as the protocol asks."""

    def __dlpack__(self, copy=None, **keywords):
        if copy is False:
            raise BufferError("it would need a copy")
        return self._array.__dlpack__(copy=True, **keywords)


class Careless(Bare):
    """One that copies even when it is told not to, but flags its capsule."""

    def __dlpack__(self, copy=None, **keywords):
        return self._array.__dlpack__(copy=True, **keywords)


@pytest.mark.parametrize("kind", [Copying, Careless])
def test_an_output_that_would_be_a_copy_is_refused(kind):
    (x, w, b), y = data(PROBLEM), np.zeros(PROBLEM.dst_shape, "f")
    with pytest.raises(ArgumentError, match="copy"):
        convsel.conv2d(x, w, b, out=kind(y))
    with pytest.raises(ArgumentError, match="copy"):
        convsel.configure(x, w, b, kind(y))


def test_a_configured_input_that_is_copied_is_read_at_every_run():
    x, w, b = data(PROBLEM)
    layer = convsel.configure(Copying(x), w, b)
    layer.run()
    x *= -3
    convsel.testing.assert_close(np.from_dlpack(layer.run()), PROBLEM, x, w, b)
