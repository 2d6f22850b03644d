"""The kernels for mobile GPUs, on whichever device is under test."""

from dataclasses import replace

import numpy as np
import pytest

import convsel
from convsel.reference.accuracy import Contract
from convsel.reference.hard_data import hard_data
from convsel.selection.candidates import eligible_jobs
from convsel.selection.constraints import Constraints
from convsel.selection.device_views import as_gpu, as_mobile
from tests.cases import LAYOUTS, data, problem, run_job

PATHS = {
    "whole vectors": "src=2x32x7x9 filters=24x3x3 pad=1,1,1,1 act=relu",
    "in place": "src=3x48x3x5 filters=40x1x1",
    "ragged": "src=2x5x9x11 filters=7x3x3 pad=1,2,1,0",
    "deep": "src=1x528x3x4 filters=8x3x3 pad=1,1,1,1",
    "groups": "src=2x32x9x10 filters=10x2x3 stride=2x1 pad=0,3,2,2 dilation=1x2 groups=2",
    "depthwise": "src=2x12x9x21 filters=12x3x3 stride=1x2 pad=1,1,1,1 groups=12",
    "wide depthwise": "src=1x4x9x40 filters=4x2x27 pad=0,1,9,13 groups=4 border=reflect",
    "volume": "src=1x16x4x5x6 filters=6x3x3x3 pad=1,1,1,0,1,1 border=circular",
    "transposed": "src=1x16x5x6 filters=6x4x4 stride=2x2 pad=1,1,1,1 transposed",
    "one pixel": "src=1x32x1x1 filters=12x1x1",
}
QUICK = [
    ("whole vectors", "nhwc", "f32"),
    ("in place", "nhwc", "int8"),
    ("ragged", "nchw", "f32"),
    ("groups", "nhwc", "u8*u8"),
    ("depthwise", "nhwc", "int8"),
]
HALVES = "src=2x128x6x7 filters=8x3x3 pad=1,1,1,1 fast_math"


def mobile_jobs(device, p, only="", **limits):
    offered = eligible_jobs(p, as_mobile(device.facts), Constraints(**limits))[0]
    found = [job for job in offered if "_mobile_" in job.name and only in job.name]
    assert found
    return found


def check(device, p, tensors, only="", **limits):
    contract = Contract(p, *tensors)
    for job in mobile_jobs(device, p, only, **limits):
        assert contract.violation(run_job(device, job, *tensors)) is None, job.name


@pytest.mark.parametrize(
    ("path", "layout", "dtype"), [pytest.param(*QUICK[0], marks=pytest.mark.mesa), *QUICK[1:]]
)
def test_kernels_hold_the_contract(device, path, layout, dtype):
    p = problem(PATHS[path], layout, dtype)
    check(device, p, data(p), "direct" * (path == "depthwise"))


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", ["f32", "f16", "half", "bf16", "f64", "int8", "u8*u8"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("path", PATHS)
def test_every_path_holds_the_contract_in_every_type(device, path, layout, dtype):
    text, dtype = (f"{PATHS[path]} fast_math", "f16") if dtype == "half" else (PATHS[path], dtype)
    p = problem(text, layout, dtype)
    check(device, p, data(p))


@pytest.mark.parametrize(("x", "w"), [(0.1, 0.01), (1.9999, 0.99999), (np.inf, 1.0)])
def test_short_totals_lose_nothing_on_constant_data(device, x, w):
    p = problem("src=1x2048x3x4 filters=8x3x3", "nhwc")
    tensors = np.full(p.src_shape, x, "f"), np.full(p.weights_shape, w, "f"), np.zeros(8, "f")
    check(device, p, tensors, "gemm")


@pytest.mark.parametrize(
    ("x", "w"), [(1, 1), (1e-3, 1e-3), (1e-5, 1e-2), (0, 1), (3000, 1), (1e-3, 1e4), (1e4, 1e-4)]
)
def test_halves_hold_their_tolerance_at_any_scale(device, x, w):
    p = problem(HALVES, "nhwc", "f16")
    src, weights, bias = (each.astype("f") for each in data(p))
    check(device, p, [each.astype("e") for each in (src * x, weights * w, 0 * bias)], "_half_")


def test_rounding_of_halves_does_not_pile_up_on_constant_data(device):
    p = problem(HALVES, "nhwc", "f16")
    for x in np.linspace(1, 2, 24):
        tensors = np.full(p.src_shape, x, "e"), np.full(p.weights_shape, 0.0637, "e")
        check(device, p, (*tensors, np.zeros(8, "e")), "_half_")


@pytest.mark.parametrize(("text", "dtype"), [(HALVES, "f16"), (PATHS["whole vectors"], "f32")])
def test_values_that_are_not_finite_stay_local(device, text, dtype):
    p = problem(text, "nhwc", dtype)
    check(device, p, hard_data(p, "non-finite", 1))


def test_a_faint_image_changes_no_bit_of_its_neighbour_in_halves(device):
    p = problem(HALVES, "nhwc", "f16")
    x, w, b = data(p)
    faint = np.stack([x[0], x[1] * np.float16(1e-5)])
    for job in mobile_jobs(device, p, "_half_"):
        first, second = (run_job(device, job, each, w, b)[0] for each in (x, faint))
        np.testing.assert_array_equal(first, second, job.name)


def test_a_small_workspace_is_used_in_rounds(device):
    p = problem(PATHS["whole vectors"], "nhwc")
    for method, limit in (("GEMM", 20_000), ("INDIRECT", 1000), ("WINOGRAD", 40_000)):
        limits = {"methods": frozenset([convsel.ConvolutionMethod(method)]), "max_workspace": limit}
        for job in mobile_jobs(device, p, **limits):
            assert job.plan.workspace_bytes <= limit and len(job.plan.run) > 3
        check(device, p, data(p), **limits)


@pytest.mark.parametrize(
    ("text", "dtype", "variant"),
    [
        (HALVES, "f16", "winograd_f2x3_mobile_half_4x4"),
        (PATHS["groups"], "u8*u8", "gemm_mobile_dot4_4x4"),
    ],
)
def test_a_trace_reads_each_stage_back(device, text, dtype, variant):
    p = problem(text, "nhwc", dtype)
    layer, (x, w, b) = convsel.configure(p, variant=variant, device=device), data(p)
    layer.run(x, weights=w, biases=b)
    assert "Every stage agrees with NumPy" in str(layer.trace(x))


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("src=1x8x9x9 filters=8x3x3 pad=1,1,1,1", "winograd_f2x3_mobile"),
        ("src=1x8x9x9 filters=8x3x3 stride=2x2 groups=8", "direct_depthwise_mobile_1x4"),
    ],
)
def test_the_forms_for_apples_gpu_hold_the_contract(device, text, start):
    p, facts = problem(text, "nhwc"), replace(as_gpu(device.facts), registers=112)
    job = next(j for j in eligible_jobs(p, facts, Constraints())[0] if j.name.startswith(start))
    tensors = data(p)
    convsel.testing.assert_close(run_job(device, job, *tensors), p, *tensors)
