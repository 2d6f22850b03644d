"""A library whose arrays pass for a GPU's, so that the code for those runs on any device."""

import sys

import numpy as np

from convsel.engine.arrays import GpuCall
from convsel.runtime.cuda.array import CudaArray, unless_dense
from convsel.runtime.host import array_at
from convsel.runtime.tensors import libraries


class GpuArray(np.ndarray):
    pass


def to_gpu(array):
    return array.view(GpuArray)


def simulate_gpu(monkeypatch, device):
    class Library(libraries.Library):
        has_strides = True

        def read(self, name, source, is_output=False):
            steps = unless_dense(source.shape, tuple(n // source.itemsize for n in source.strides))
            return CudaArray(
                device, source.ctypes.data, source.shape, source.dtype, source, steps
            ), True

        def is_on_gpu(self, source):
            return True

        def empty(self, like, shape, strides, dtype):
            return to_gpu(np.empty(shape, dtype))

        def address(self, array):
            return array.ctypes.data

    def view(array):
        return array_at(array.address, array.shape, array.strides, array.dtype, array.owner)

    def upload(_, values):
        return Library().read("", values.astype(values.dtype.newbyteorder("="), "C"))[0]

    def launch(_, executable, inputs, outputs):
        executable.run([*map(view, inputs)], [*map(view, outputs)])

    monkeypatch.setitem(sys.modules, "simulated_gpu", sys.modules[__name__])
    monkeypatch.setattr(libraries, "_KNOWN", (("simulated_gpu", "GpuArray", Library),))
    monkeypatch.setattr(CudaArray, "to_host", lambda array: view(array).copy())
    monkeypatch.setattr(GpuCall, "upload", upload)
    monkeypatch.setattr(GpuCall, "launch", launch)
    monkeypatch.setattr(GpuCall, "is_capturing", lambda _: False)
