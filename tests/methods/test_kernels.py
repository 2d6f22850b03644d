"""Each kernel on problems that take it down its different paths."""

import re
from dataclasses import replace

import numpy as np
import pytest

import convsel
from convsel.selection.candidates import eligible_jobs
from convsel.selection.constraints import Constraints
from convsel.selection.device_views import as_gpu
from convsel.selection.selector import select
from tests.cases import (
    LAYOUTS,
    check,
    data,
    jobs,
    other_cpu,
    problem,
    results,
    run_job,
    usual_views,
)

MULTIPLIES = "^(gemm|indirect)"
PATHS = {
    "ragged channels": ("src=2x19x13x21 filters=37x3x3 pad=1,2,1,0", ""),
    "whole vectors": ("src=3x64x9x10 filters=128x3x3 pad=1,1,1,1", "^(?!fft|direct)"),
    "depthwise": (
        "src=2x20x13x37 filters=20x3x5 stride=1x2 pad=1,1,3,1 groups=20",
        "depthwise|rows|planes",
    ),
    "groups": ("src=2x12x11x19 filters=9x2x3 pad=0,3,2,2 dilation=3x2 groups=3", ""),
    "first layer": (
        "src=2x3x23x290 filters=20x5x11 stride=2x4 pad=2,1,2,7",
        "^direct_cpu|^direct_gpu",
    ),
    "deep 1x1": ("src=2x600x5x7 filters=72x1x1", "^gemm"),
    "long row": ("src=2x2x3x700 filters=2x1x301 pad=0,0,150,150 groups=2", "fft|rows"),
    "many blocks": ("src=1x1x150x170 filters=1x11x9 pad=5,5,4,4", "fft|rows"),
}


@pytest.mark.mesa
@pytest.mark.lowest_versions
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("path", PATHS)
def test_kernels_hold_the_contract(device, path, layout):
    text, only = PATHS[path]
    check(device, problem(text, layout), only=only)


@pytest.mark.arm
@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "layout", "dtype", "only"),
    [
        ("whole vectors", "nhwc", "f32", "^(indirect|winograd).*_cpu"),
        ("ragged channels", "nchw", "f16", "^gemm_cpu"),
        ("depthwise", "nhwc", "f32", "^direct_depthwise_cpu"),
        ("deep 1x1", "nhwc", "u8*s8", "^gemm.*_cpu"),
    ],
)
def test_a_sample_of_a_cpus_kernels(device, path, layout, dtype, only):
    other_cpu(device)
    check(device, problem(PATHS[path][0], layout, dtype), only=only)


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", ["f32", "f16", "u8*s8"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("path", PATHS)
def test_every_tile_size_holds_the_contract(device, path, layout, dtype):
    text, only = PATHS[path]
    check(device, problem(text, layout, dtype), only=only, every_tile=True)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["f32", "f16"])
@pytest.mark.parametrize("filters", ["264x3x3 pad=1,0,2,1", "264x1x1"])
def test_the_widest_tiles_with_fast_math(device, filters, dtype):
    p = problem(f"src=2x520x9x10 filters={filters} fast_math act=relu", "nhwc", dtype)
    check(device, p, only=r"^(gemm|indirect).*(wg|tf32|_128x128|cpu)", every_tile=True)


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_work_groups_that_stay_for_many_blocks(device, layout):
    """Hopper's do. Nine steps are no whole number of laps of any ring."""
    p = problem("src=3x128x110x109 filters=272x3x3 pad=1,1,1,1 groups=2", layout, "f16")
    check(device, p, only="^indirect.*(wg|cpu)", every_tile=True)


@pytest.mark.parametrize(("lanes", "registers", "layout"), [(8, 16, "nchw"), (4, 32, "nhwc")])
def test_kernels_for_avx2_and_neon(device, lanes, registers, layout):
    p = problem("src=1x17x12x19 filters=26x3x3 pad=1,1,1,1", layout)
    facts = other_cpu(device, vector_width=lanes, vector_registers=registers, compute_units=6)
    x, w, b = data(p)
    last = {job.method: job for job in reversed(eligible_jobs(p, facts, Constraints())[0])}
    assert len(last) == 5
    for job in last.values():
        convsel.testing.assert_close(run_job(device, job, x, w, b), p, x, w, b)


@pytest.mark.parametrize(
    ("text", "layout", "lanes"),
    [
        ("src=2x83x3x31 filters=8x1x7 pad=0,0,3,2", "nchw", 16),
        ("src=2x83x29x3 filters=8x5x1 pad=2,4,0,0 dilation=2x1", "nhwc", 8),
    ],
)
def test_winograd_has_ten_points_for_a_kernel_of_one_row_or_column(device, text, layout, lanes):
    p = problem(text, layout)
    facts = other_cpu(device, vector_width=lanes, compute_units=3)
    job = next(job for job in jobs(p, facts, True) if re.search("f4x7|f6x5", job.name))
    x, w, b = data(p)
    convsel.testing.assert_close(run_job(device, job, x, w, b), p, x, w, b)
    x.flat[[0, 2500, 2700, 9001, x.size - 1]] = np.inf, np.nan, -np.inf, np.inf, -np.inf
    convsel.testing.assert_close(run_job(device, job, x, w, b), p, x, w, b)
    deep = replace(p, in_channels=4000)
    assert not any(re.search("f4x7|f6x5", job.name) for job in jobs(deep, facts, True))


@pytest.mark.parametrize("size", ["16x48", "80x112"])
def test_fft_has_every_radix(device, size):
    p = problem("src=1x1x90x120 filters=1x5x4")
    x, w, b = data(p)
    for kind in (shaped.kind for shaped in usual_views(device.facts)):
        y = convsel.configure(x, w, b, variant=f"fft_{size}_{kind}", device=device).run()
        convsel.testing.assert_close(y, p, x, w, b)


def test_fft_takes_a_kernel_too_large_for_local_memory(device):
    check(device, problem("src=1x1x200x190 filters=1x170x180 pad=3,0,0,5"), only="fft")


@pytest.mark.parametrize("method", ["GEMM", "WINOGRAD", "FFT"])
def test_a_small_workspace_is_used_in_rounds(device, method):
    p, limit = problem("src=3x19x41x45 filters=37x3x3 pad=1,2,1,0"), 300_000
    x, w, b = data(p)
    constraints = Constraints(frozenset([convsel.ConvolutionMethod(method)]), max_workspace=limit)
    for facts in {device.facts, as_gpu(device.facts)}:
        job = select(p, facts, constraints).jobs[0]
        assert job.plan.workspace_bytes <= limit
        assert facts.kind == "cpu" or len(job.plan.run) > 3
        convsel.testing.assert_close(run_job(device, job, x, w, b), p, x, w, b)


def test_small_integers_are_exact_and_runs_repeat(device):
    p = problem(PATHS["whole vectors"][0], "nhwc")
    x, w, b = data(p)
    whole = [np.rint(4 * each) for each in (x, w, b)]
    for variant, y in results(device, p, *whole, only=MULTIPLIES):
        np.testing.assert_array_equal(y, convsel.testing.reference(p, *whole), variant)
    first, again = (results(device, p, x, w, b, only=PATHS["whole vectors"][1]) for _ in range(2))
    for (variant, y), (_, z) in zip(first, again, strict=True):
        np.testing.assert_array_equal(y, z, variant)


@pytest.mark.parametrize(("x", "w"), [(0.1, 0.01), (1.9999, 0.99999), (1.0009, 1.0004)])
def test_rounding_does_not_pile_up_on_constant_data(device, x, w):
    p = problem("src=1x1024x5x5 filters=32x3x3", "nhwc")
    check(device, p, np.full(p.src_shape, x, "f"), np.full(p.weights_shape, w, "f"))


def test_fast_math_variants_hold_their_own_tolerance(device):
    p = problem("src=2x32x17x19 filters=32x3x3 pad=1,1,1,1 fast_math", "nhwc")
    check(
        device,
        p,
        only="f6x3_(cpu|gpu|nvidia_split)_(7x32|128x32)|f6x3_cpu_6x16|tf32",
        every_tile=True,
    )
    assert not any(
        "f6x3" in c.variant for c in convsel.explain(replace(p, enable_fast_math=False)).candidates
    )
