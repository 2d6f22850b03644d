"""Executables keep nothing of a call, and packed weights are an object of their own."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import convsel
from convsel import engine
from convsel.engine import graphs
from convsel.graph.graph import Graph
from convsel.graph.operators.convolution import Convolution
from convsel.graph.values import Value
from convsel.selection.constraints import Constraints
from tests.cases import METHODS, data, problem
from tests.interrupts import repeat_until_interrupted

pytestmark = pytest.mark.pocl

TEXT = "src=2x8x12x11 filters=8x3x3 pad=1,1,1,1"


def chain_of(p, weights, length=1):
    """A graph that convolves its input `length` times."""
    x = y = Value(p.src_shape, np.dtype("f"))
    operators = []
    for _ in range(length):
        output = Value(p.dst_shape, x.dtype)
        constant = Value.constant(weights)
        operators.append(Convolution(problem=p, src=y, weights=constant, output=output))
        y = output
    return Graph({"x": x}, operators, {"y": y})


def result_of(executable, p, *inputs, **keywords):
    executable.run(inputs, [y := np.empty(p.dst_shape, "f")], **keywords)
    return y


@pytest.mark.parametrize("method", METHODS)
def test_threads_run_one_executable_with_their_own_weights(device, method):
    p = problem(TEXT)
    executable = engine.compile_problem(p, device, Constraints(frozenset([method])))

    def check(seed):
        x, w, b = data(p, seed)
        packed = executable.pack(w, b)
        for _ in range(10):
            convsel.testing.assert_close(result_of(executable, p, x, weights=packed), p, x, w, b)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(check, range(3)))


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("words", ["", "stride=2x2 transposed"])
@pytest.mark.parametrize("name", [None, "numpy"])
def test_a_run_on_addresses_reads_the_weights_and_bias_in_place(device, name, words, offset):
    p = problem(f"{TEXT} dynamic_weights {words}")
    executable = engine.compile_problem(p, engine.find_device(name), bias_input=True)
    assert executable.input_names == ("src", "weights", "bias")
    shapes = p.src_shape, p.weights_shape, p.bias_shape, p.dst_shape
    arrays = [
        engine.aligned((np.prod(s) + 1,), np.dtype("f"))[offset:][: np.prod(s)] for s in shapes
    ]
    for seed in range(2):
        for array, values in zip(arrays, tensors := data(p, seed), strict=False):
            array[:] = values.ravel()
        executable.run_at([each.ctypes.data for each in arrays], keep_alive=arrays)
        convsel.testing.assert_close(arrays[-1].reshape(p.dst_shape), p, *tensors)


def test_graphs_share_packed_weights_only_where_those_are_equal(device):
    p = problem(TEXT)
    x, w, _ = data(p)
    gc.collect()
    before = len(graphs._in_use)
    first, second = (engine.compile_graph(chain_of(p, w.copy()), device) for _ in range(2))
    assert len(graphs._in_use) == before + 1
    edited = w.copy()
    edited[-1, -1, -1, -1] += 1
    third = engine.compile_graph(chain_of(p, edited), device)
    del first
    convsel.testing.assert_close(result_of(second, p, x), p, x, w)
    convsel.testing.assert_close(result_of(third, p, x), p, x, edited)
    del second, third
    gc.collect()
    assert len(graphs._in_use) == before


@pytest.mark.slow
@pytest.mark.opencl
def test_a_long_graph_of_short_launches_ends_soon_after_an_interrupt(device):
    p = problem("src=4x64x128x128 filters=64x3x3 pad=1,1,1,1")
    x, w, _ = data(p)
    executable = engine.compile_graph(chain_of(p, w * 0, 1000), device)
    assert all(launch.slices == 1 for launch in executable.plan.run)
    start = time.monotonic()
    repeat_until_interrupted(lambda: result_of(executable, p, x), 0.3)
    device.sync()
    assert time.monotonic() - start < 2.3
