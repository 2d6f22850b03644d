"""DIRECT's strips, whose turns depend on the kernel, the stride and the padding."""

from dataclasses import replace

import pytest

from convsel.reference.accuracy import Contract
from convsel.selection.candidates import eligible_jobs
from convsel.selection.constraints import Constraints
from convsel.selection.device_views import as_gpu
from tests.cases import check, data, problem, run_job


@pytest.mark.parametrize(
    ("text", "dtype", "shape"),
    [
        (
            "src=2x8x19x13 filters=8x3x3 stride=2x2 pad=4,1,0,2 residual act=relu groups=8",
            "bf16",
            "4x2x2",
        ),
        ("src=2x5x11x16 filters=5x7x5 pad=3,9,2,2 groups=5", "f32", "8x7x1"),
        ("src=1x8x14x9 filters=8x2x3 stride=3x1 dilation=1x2 groups=8", "u8*s8", "4x2x4"),
        ("src=2x10x9x13 filters=5x5x5 pad=2,2,2,2 residual act=relu groups=5", "f16", "4x2x2"),
        ("src=1x12x14x9 filters=9x3x3 stride=2x2 pad=1,0,1,1 groups=3", "u8*s8", "4x1x4"),
        ("src=2x3x7x16 filters=15x3x3 pad=1,1,1,1 groups=3", "f32", "4x4x1"),
    ],
)
def test_strips_hold_the_contract(device, text, dtype, shape):
    p = problem(text, "nhwc", dtype)
    form = "depthwise" if p.groups == p.in_channels == p.out_channels else "grouped"
    facts = replace(as_gpu(device.facts), tensor_cores=True)  # as roomy in registers
    limits, tensors = Constraints(variant=f"direct_{form}_strips_gpu_{shape}"), data(p)
    y = run_job(device, eligible_jobs(p, facts, limits)[0][0], *tensors)
    Contract(p, *tensors).check(y)


def test_grouped_strips_store_the_phases_of_a_transposed_layer(device):
    text = "src=2x6x7x5 filters=6x4x4 stride=2x2 pad=1,1,1,1 groups=6 transposed"
    check(device, problem(text, "nhwc"), only="grouped_strips.*stacked")
