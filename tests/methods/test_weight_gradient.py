"""The gradient of the weights: every kernel, long sums, and the parts that they are cut into."""

import re

import numpy as np
import pytest

import convsel
from convsel import ConvProblem
from convsel.engine.trace import trace
from convsel.plan import compose
from convsel.reference.accuracy import Contract
from convsel.selection.candidates import eligible_jobs
from convsel.selection.constraints import Constraints
from convsel.selection.profiles import GPU_PROFILE, load_profile
from tests.cases import check, data, jobs, problem, results, run_job

DENSE = "src={}x20x13x15 filters=18x3x3 pad=1,1,2,0"
DEPTHWISE = "src={}x20x13x15 filters=20x3x3 pad=1,1,2,0 groups=20"
FORMS = [
    ("src=2x72x5x6 filters=64x1x1", "nhwc", "f32", "^gemm"),
    ("src=2x3x19x21 filters=7x5x4 stride=2x3 pad=2,1,0,3", "nhwc", "bf16", "^gemm"),
    ("src=2x8x1x40 filters=16x1x9 stride=1x2 pad=0,0,4,4 groups=4", "nhwc", "f16", "^direct"),
    ("src=2x38x5x9 filters=19x3x3 pad=1,1,1,1 groups=19", "nhwc", "f32", "^direct"),
    ("src=2x65x4x9 filters=39x2x3 pad=0,1,1,1 groups=13", "nhwc", "f64", "^direct"),
    (
        "src=2x6x3x5x9 filters=4x2x3x3 pad=1,0,1,1,2,2 dilation=1x1x2 groups=2 border=reflect",
        "nchw",
        "f32",
        "",
    ),
    (
        "src=2x6x4x5 filters=5x3x2 stride=2x3 pad=1,1,0,1 output_pad=1x2 transposed",
        "nhwc",
        "f64",
        "^gemm",
    ),
    (
        "src=2x10x3x6x9 filters=18x2x3x3 pad=1,0,1,1,2,2 dilation=1x1x2 groups=2 border=reflect",
        "nchw",
        "f32",
        "^winograd",
    ),
    ("src=2x9x7x11 filters=12x1x5 pad=0,0,2,1", "nhwc", "f64", "^winograd"),
    ("src=2x8x5x6 filters=10x2x3 pad=0,1,1,0 transposed", "nhwc", "f32", "^winograd"),
]
LAYERS = [
    (DENSE, "nhwc", "^(gemm|winograd)"),
    (DEPTHWISE, "nhwc", "^direct"),
    (DENSE, "nchw", "^gemm"),
]


def gradient(text, layout="nchw", dtype=None):
    return problem(text, layout, dtype).weight_gradient()


def matching(p, device, only):
    return [job for job in jobs(p, device.facts) if re.search(only, job.name)]


@pytest.mark.parametrize("where", [None, "numpy"])
def test_grouped_weight_gradient(where):
    x = np.arange(8, dtype=np.float32).reshape(2, 2, 1, 2)
    dy = np.tile(np.arange(1, 5, dtype=np.float32)[:, None, None], (2, 1, 1, 2))
    found = convsel.grad.conv2d_weight(x, (4, 1, 1, 1), dy, groups=2, device=where)
    assert found.ravel().tolist() == [10, 20, 54, 72]
    of_nothing = convsel.grad.conv2d_weight(x[:0], (4, 1, 1, 1), dy[:0], groups=2, device=where)
    assert of_nothing.ravel().tolist() == [0, 0, 0, 0]


@pytest.mark.parametrize(("text", "layout", "dtype", "only"), FORMS)
def test_every_form_holds_the_contract(device, text, layout, dtype, only):
    p = gradient(text, layout, dtype)
    check(convsel.ConvolutionLayer("numpy").device, p)
    if dtype != "f64" or device.facts.doubles:
        check(device, p, only=only)


@pytest.mark.parametrize(("text", "layout", "only"), LAYERS)
def test_non_finite_values_reach_only_the_taps_that_meet_them(device, text, layout, only):
    p = gradient(text.format(3), layout)
    x, dy, b = data(p)
    planes = x if layout == "nchw" else np.moveaxis(x, -1, 1)
    planes[0, 0, 0, 0], planes[1, 5, 6, -1], planes[-1, -1, -1, -1] = np.inf, np.nan, -np.inf
    expected = Contract(p, x, dy, b).expected
    assert 0 < np.isinf(expected).sum() < np.isfinite(expected).sum()
    check(device, p, x, dy, b, only)
    check(convsel.ConvolutionLayer("numpy").device, p, x, dy, b)


@pytest.mark.parametrize(("text", "layout", "only"), LAYERS)
def test_long_sums_hold_the_contract_in_one_part_as_in_many(device, text, layout, only):
    p = gradient(text.format(1 if device.facts.max_loop_rounds else 400), layout)
    x, dy = np.full(p.src_shape, 1.001, np.float32), np.full(p.weights_shape, 0.7, np.float32)
    contract, b = Contract(p, x, dy, None), data(p)[2]
    for job in matching(p, device, only):
        for own in (job, job.with_budget(0)):
            contract.check(run_job(device, own, x, dy, b))


@pytest.mark.parametrize(("text", "layout", "only"), LAYERS)
def test_parts_repeat_bit_for_bit_and_are_traced(device, text, layout, only):
    p = gradient(text.format(12), layout)
    first, second = (dict(results(device, p, *data(p), only)) for _ in range(2))
    np.testing.assert_equal(first, second)
    for job in matching(p, device, only):
        traced = trace(device, job, *data(p))
        assert traced.first_departure is None
        assert ("partials" in traced.stages[0].buffers) == (len(traced.stages) == 2)


def test_sliced_launches_give_the_same_bits(device):
    p = gradient(DENSE.format(12), "nhwc")
    for job in matching(p, device, "^(gemm|winograd)"):
        whole = run_job(device, job, *data(p))
        job.plan = compose.sliced(job.plan, 0, 3 * compose.SLICE_SECONDS)
        np.testing.assert_array_equal(run_job(device, job, *data(p)), whole)


@pytest.mark.parametrize("limit", [0, 2**20])
@pytest.mark.parametrize("profile", ["cpu", GPU_PROFILE])
def test_a_limit_on_workspace_is_heeded(profile, limit):
    p = ConvProblem.parse("src=64x64x56x56 filters=64x3x3 pad=1,1,1,1 layout=nhwc weight_gradient")
    offered, _ = eligible_jobs(p, load_profile(profile).facts, Constraints(max_workspace=limit))
    assert {"GEMM", "DIRECT"} <= {job.method for job in offered}
    assert all(job.plan.workspace_bytes == job.demand.workspace_bytes <= limit for job in offered)
