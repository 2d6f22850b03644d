"""Layers that differ only in their channels, or in a usual activation, run one program on a CPU."""

import re
from itertools import cycle

import numpy as np
import pytest

from convsel.reference.accuracy import Contract
from convsel.reference.hard_data import hard_data
from tests.cases import data, jobs, other_cpu, problem, run_job, slow

CLAMPS = ["", "act=relu", "act=bounded_relu,0.5", "act=lu_bounded_relu,0.5,-0.25"]
ACTIVATIONS = [*CLAMPS, "act=hard_swish", "act=logistic", "act=swish,1.5"]
# Channels and filters: each tail of a vector, an odd depth, several chunks, and several blocks.
POINTWISE = [
    *(f"src=1x{9 + tail}x5x7 filters={40 + tail}x1x1" for tail in range(8)),
    "src=2x521x3x9 filters=45x1x1",
    "src=1x64x1x1 filters=576x1x1",
]
LAYERS = {
    "gemm_pointwise_cpu_4x(24|12)": POINTWISE,
    **{
        f"direct_depthwise_cpu_{tile}": [
            f"src=2x{c}x7x19 filters={c}x{kernel} pad=2,1,1,2 groups={c}" for c in range(8, 64, 8)
        ]
        for tile, kernel in (("2x4", "3x3"), ("1x7", "5x5"))
    },
}


@pytest.mark.parametrize(
    ("name", "extra", "dtype"),
    [
        *((name, extra, "f32") for name in LAYERS for extra in ("", "residual")),
        slow("gemm_pointwise_cpu_4x(24|12)", "", "f64"),
        slow("direct_depthwise_cpu_2x4", "", "f16"),
        slow("direct_depthwise_cpu_1x7", "border=reflect", "bf16"),
    ],
)
def test_one_program_serves_any_channels_and_activation(device, name, extra, dtype):
    facts, programs = other_cpu(device, vector_width=8, vector_registers=16), []
    activations = CLAMPS if extra == "residual" or dtype == "f64" else ACTIVATIONS
    for text, activation in zip(LAYERS[name], cycle(activations)):
        p = problem(f"{text} {extra} {activation}", "nhwc", dtype)
        job = next(each for each in jobs(p, facts, True) if re.fullmatch(name, each.name))
        programs.append(job.plan.run[0].program)
        x, w, b, *residual = data(p)
        for src in x, hard_data(p, "non-finite", 1)[0]:
            Contract(p, src, w, b, *residual).check(run_job(device, job, src, w, b, *residual))
    assert programs == programs[:1] * len(programs)


@pytest.mark.parametrize(
    ("clamp", "expected"),
    [
        (CLAMPS[0], [np.nan, np.inf, -np.inf, 3e38, -3e38]),
        (CLAMPS[1], [np.nan, np.inf, 0, 3e38, 0]),
        (CLAMPS[2], [np.nan, 0.5, 0, 0.5, 0]),
        (CLAMPS[3], [np.nan, 0.5, -0.25, 0.5, -0.25]),
    ],
)
def test_a_shared_clamp_passes_nan_and_bounds_infinities(device, clamp, expected):
    p = problem(f"src=1x8x1x5 filters=48x1x1 {clamp}", "nhwc")
    facts = other_cpu(device, vector_width=8, vector_registers=16)
    job = next(each for each in jobs(p, facts, True) if each.name == "gemm_pointwise_cpu_4x24")
    x, w = np.zeros(p.src_shape, np.float32), np.ones(p.weights_shape, np.float32)
    x[0, 0, :, 0] = np.nan, np.inf, -np.inf, 3e38, -3e38
    y = run_job(device, job, x, w, np.zeros(48, np.float32))
    np.testing.assert_array_equal(y[0, 0].T, np.tile(np.float32(expected), (48, 1)))
