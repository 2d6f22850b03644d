"""FFT on volumes, in tall blocks, with borders, in doubles, and as a part of other forms."""

import numpy as np
import pytest

import convsel
from convsel.engine.trace import trace
from convsel.reference.hard_data import hard_data
from convsel.selection.candidates import eligible_jobs
from convsel.selection.constraints import Constraints
from convsel.selection.profiles import PROFILES
from tests.cases import check, data, jobs, other_cpu, problem, run_job

ALONE = ("src=3x1x20x21x37 filters=1x5x4x7 pad=2,2,1,2,3,3", "nchw", "f32")
SUMMED = (
    "src=1x4x9x13x17 filters=6x3x4x3 pad=1,0,1,2,3,3 dilation=2x1x2 groups=2 border=reflect"
    " residual",
    "nhwc",
    "f64",
)
OTHERS = [
    SUMMED,
    ("src=1x2x31x45 filters=2x11x9 pad=15,14,50,3 groups=2 border=circular", "nchw", "f64"),
    ("src=2x5x1x300 filters=2x1x40 pad=0,0,39,7 border=replicate", "nchw", "f64"),
    ("src=1x1x9x11 filters=2x9x8 stride=2x2 pad=9,1,0,8 transposed", "nchw", "f32"),
    ("src=1x2x5x6x7 filters=2x4x4x4 stride=2x2x2 pad=1,1,0,4,1,1 transposed", "nhwc", "f32"),
    ("src=1x2x20x22 filters=1x7x6 pad=8,0,2,7 input_gradient", "nchw", "f32"),
]


@pytest.mark.parametrize(
    "case", [ALONE, *(pytest.param(c, marks=pytest.mark.slow) for c in OTHERS)]
)
def test_results_hold_the_contract_and_each_stage_agrees_with_numpy(device, case):
    p = problem(*case)
    check(device, p, only="^fft")
    check(device, p, *hard_data(p, "non-finite", 1)[:3], only="^fft")
    for job in jobs(p, device.facts):
        if job.name.startswith("fft"):
            assert trace(device, job, *data(p)).first_departure is None, job.name


@pytest.mark.parametrize("case", [ALONE, *OTHERS])
def test_the_numpy_version_holds_the_contract(case):
    p, host = problem(*case), convsel.ConvolutionLayer("numpy").device
    check(host, p, only="^fft")
    check(host, p, *hard_data(p, "non-finite", 1)[:3], only="^fft")


@pytest.mark.parametrize("signs", ["both", "positive"])
def test_infinities_in_a_volume_reach_only_their_windows(device, signs):
    p = problem(*ALONE)
    x, w, b = data(p)
    x[0, 0, 0, 0, 0], x[1, 0, 19, 7, 30], x[1, 0, 17, 8, 33] = np.nan, np.inf, -np.inf
    check(device, p, x, np.abs(w) if signs == "positive" else w, b, only="^fft")


def test_a_volume_is_cut_into_blocks_along_every_axis(device):
    own = [job for job in jobs(problem(*ALONE), device.facts) if job.name.startswith("fft")]
    p = problem(ALONE[0].replace("3x1x20x21x37", "1x1x45x70x90"))
    x, w, b = data(p)
    x[0, 0, 23, 30, 50] = np.nan
    for job in own:
        layer = convsel.configure(p, variant=job.name, max_workspace=2**20, device=device)
        convsel.testing.assert_close(layer.run(x, weights=w, biases=b), p, x, w, b)


@pytest.mark.parametrize("target", PROFILES)
def test_a_point_spread_function_goes_to_fft(target):
    p = problem("src=1x1x96x256x256 filters=1x31x31x31 pad=15,15,15,15,15,15")
    assert convsel.explain(p, target=target).candidates[0].variant.startswith("fft_")


TALL = [
    ("src=2x2x70x45 filters=2x27x25 pad=13,13,12,12 groups=2", "nchw", "f32", 16, "32x48"),
    (
        "src=1x2x75x40 filters=3x5x4 pad=4,0,1,2 dilation=2x1 border=reflect",
        "nhwc",
        "f32",
        8,
        "48x24",
    ),
    ("src=1x6x14x14 filters=2x27x9 pad=13,13,4,4 residual", "nchw", "f16", 8, "32x24"),
    ("src=1x1x7x30x11 filters=2x3x6x3 pad=1,1,2,3,1,1", "nchw", "f64", 4, "4x24x8"),
    ("src=2x2x2x700 filters=2x1x150 pad=0,0,149,20 groups=2", "nchw", "f32", 8, "32x16"),
    ("src=2x5x1x100 filters=2x1x99 pad=0,0,98,0", "nhwc", "f32", 0, "16x16"),
    ("src=2x2x28x45 filters=2x23x9 pad=11,11,4,4 groups=2", "nchw", "f32", 0, "40x24"),
    ("src=2x1x5x9x7 filters=2x3x4x3 pad=1,1,2,1,1,1", "nchw", "f32", 0, "4x8x8"),
]


@pytest.mark.parametrize(("text", "layout", "dtype", "lanes", "block"), TALL)
def test_a_tall_block_holds_the_contract_across_its_halves(
    device, text, layout, dtype, lanes, block
):
    p = problem(text, layout, dtype)
    facts, kind = device.facts, "cpu" if lanes else "gpu"
    if lanes:
        facts = other_cpu(device, vector_width=lanes * p.real_bytes // 4)
    (job,), _ = eligible_jobs(p, facts, Constraints(variant=f"fft_{block}_tall_{kind}"))
    x, w, *rest = data(p)
    assert trace(device, job, x, w, *rest).first_departure is None
    rng, marked = np.random.default_rng(0), x.copy()
    marked.flat[rng.choice(x.size, 4)] = np.nan, np.inf, -np.inf, np.inf
    few = np.where(np.arange(x.size).reshape(x.shape) == x.size // 2 + 7, np.inf, x)
    for src, weights in [(x, w), (marked, w), (marked, abs(w)), (few, w)]:
        y = run_job(device, job, src, weights, *rest)
        convsel.testing.assert_close(y, p, src, weights, *rest)


@pytest.mark.parametrize(("target", "kind"), [("cpu", "cpu"), ("nvidia-h100", "gpu")])
def test_an_image_of_one_block_leaves_no_half_of_a_plane_empty(target, kind):
    for text, block in [
        ("src=32x96x52x52 filters=96x25x25 pad=12,12,12,12 groups=96", "64x64"),
        ("src=32x256x1x1024 filters=256x1x1024 pad=0,0,1023,0 groups=256", "64x32"),
    ]:
        assert convsel.explain(problem(text), target=target).variant == f"fft_{block}_tall_{kind}"
