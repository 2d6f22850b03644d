"""Host memory that a CPU's driver uses as it is."""

from unittest import mock

import numpy as np
import pyopencl as cl
import pytest

import convsel
from convsel.runtime.lookup import find_device
from convsel.runtime.opencl.memory import writes_through
from tests.cases import data, problem


@pytest.fixture
def pocl():
    if not any(each.facts.platform == "Portable Computing Language" for each in convsel.devices()):
        pytest.skip("this is about PoCL")
    return find_device("pocl")


@pytest.mark.parametrize(("offset", "reads"), [(0, 0), (1, 1)])
def test_pocl_reads_back_only_an_output_that_it_could_not_use(pocl, offset, reads):
    p = problem("src=1x3x6x7 filters=4x3x3")
    x, w, b = data(p)
    layer = convsel.configure(x, w, b, device=pocl)
    y = layer.run(x)
    out = np.zeros(y.size + 1, y.dtype)[offset:][: y.size].reshape(y.shape)
    with mock.patch.object(cl, "enqueue_copy", wraps=cl.enqueue_copy) as copy:
        layer.run(x, out=out)
    assert copy.call_count == reads
    convsel.testing.assert_close(out, p, x, w, b)


def test_a_driver_that_keeps_a_copy_is_found_out(pocl):
    context, buffer = pocl.queue.context, cl.Buffer
    assert writes_through(context, pocl.opencl)
    with mock.patch.object(cl, "Buffer", lambda *_, hostbuf: buffer(context, 1, hostbuf.nbytes)):
        assert not writes_through(context, pocl.opencl)
