"""cl_kernels/common/arm.h, on whatever CPU is here. `make cross` runs it on an emulated Arm one."""

import numpy as np
import pytest

from convsel.onnx import InferenceSession
from convsel.reference.accuracy import Contract
from convsel.runtime.lookup import find_device
from tests.cases import data, jobs, problem, run_job
from tests.frontends.onnx.graphs import model_of

pytestmark = pytest.mark.slow


@pytest.fixture
def pocl(plant):
    plant("common/arm.h", "CPU && defined(__aarch64__)", "CPU")
    return find_device("pocl")


def test_vectors_load_and_store_at_any_alignment(pocl):
    p = problem("src=1x19x9x11 filters=19x3x3 pad=1,1,1,1 groups=19", "nhwc", "f16")
    (job,) = (each for each in jobs(p, pocl.facts) if each.name.startswith("direct_depthwise_cpu"))
    Contract(p, *data(p)).check(run_job(pocl, job, *data(p)))


def test_every_half_and_every_tie_converts_as_in_numpy(pocl):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    ties = np.float32(halves[:0x7BFF]) / 2 + np.float32(halves[1:0x7C00]) / 2
    floats = np.concatenate([ties, -ties, np.float32([65519.9, 65520, np.inf, np.nan, 1e-30])])
    text = """(float16[N] h, float[M] f) => (float[N] widened, float16[M] rounded) {
        widened = Cast <to = 1> (h) rounded = Cast <to = 10> (f)
    }"""
    results = InferenceSession(model_of(text), device=pocl).run(None, {"h": halves, "f": floats})
    with np.errstate(over="ignore", invalid="ignore"):
        np.testing.assert_array_equal(results[0], halves.astype(np.float32))
        np.testing.assert_array_equal(results[1], floats.astype(np.float16))
