"""The arrays of CuPy, PyTorch and JAX, as arguments and as results on the host."""

from typing import Any

from convsel.plan.steps import Array
from convsel.runtime.tensors.arrays import AnyArray, to_host
from convsel.runtime.tensors.libraries import Library, library_of
from convsel.runtime.tensors.view import TensorView


def is_library_array(value: object) -> bool:
    """Whether something is an array of CuPy, PyTorch or JAX."""
    return type(library_of(value)) is not Library


def is_on_gpu(value: object) -> bool:
    """Whether something is one of their arrays in CUDA memory."""
    return library_of(value).is_on_gpu(value)


def on_host(name: str, array: Any) -> Array:
    """A view of one of their arrays, or a copy if it is on a GPU."""
    return to_host(memory_of(name, array, library_of(array)))


def memory_of(name: str, source: Any, library: Library) -> AnyArray:
    """A view of an argument. The one named `output` is about to be written."""
    array, writable = library.read(name, source, is_output := name == "output")
    if is_output:
        TensorView(source, library, array, writable).check_writable(name)
        library.mark_written(source)
    return array


def as_library_of(model: Any, values: Array) -> Any:
    """A result as an array of the same library as `model`, which is on the host."""
    return library_of(model).from_numpy(values, model)
