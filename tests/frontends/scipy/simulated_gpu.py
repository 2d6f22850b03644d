"""A library whose arrays pass for a GPU's, so that the code for those runs on any device."""

import ctypes
import sys

import numpy as np

from convsel.engine import BoundExecutable
from convsel.engine.arrays import GpuCall
from convsel.engine.arrays.resident import call, launching
from convsel.runtime.cuda.array import CudaArray, unless_dense
from convsel.runtime.host import aligned, array_at
from convsel.runtime.tensors import libraries


class GpuArray(np.ndarray):
    pass


def to_gpu(array):
    if array.flags.c_contiguous:
        array, values = aligned(array.shape, array.dtype), array
        array[...] = values
    return array.view(GpuArray)


def simulate_gpu(monkeypatch, device):
    class Library(libraries.Library):
        has_strides = True

        def read(self, name, source, is_output=False):
            steps = unless_dense(source.shape, tuple(n // source.itemsize for n in source.strides))
            return CudaArray(
                device, source.ctypes.data, source.shape, source.dtype, source, steps, self
            ), True

        def current_stream(self, ordinal):
            return None  # with which a plan runs on host addresses

        def is_on_gpu(self, source):
            return True

        def empty(self, like, shape, strides, dtype):
            return to_gpu(aligned(shape, np.dtype(dtype)))

        def address(self, array):
            return array.ctypes.data

    def view(array):
        return array_at(array.address, array.shape, array.strides, array.dtype, array.owner)

    def start_upload(device, address, values, stream):
        ctypes.memmove(address, values.ctypes.data, values.nbytes)

    def run(executable, inputs, outputs):
        arrays = (
            [view(a) if isinstance(a, CudaArray) else a for a in each] for each in (inputs, outputs)
        )
        run_on_host(executable, *arrays)

    run_on_host = BoundExecutable.run
    monkeypatch.setitem(sys.modules, "simulated_gpu", sys.modules[__name__])
    monkeypatch.setattr(libraries, "_KNOWN", (("simulated_gpu", "GpuArray", Library),))
    monkeypatch.setattr(CudaArray, "to_host", lambda array: view(array).copy())
    monkeypatch.setattr(libraries, "_BY_TYPE", {})
    monkeypatch.setattr(device, "ordinal", 0, raising=False)
    monkeypatch.setattr(BoundExecutable, "run", run)
    for module in call, launching:
        monkeypatch.setattr(module, "start_upload", start_upload)
    monkeypatch.setattr(GpuCall, "is_capturing", lambda _: False)
