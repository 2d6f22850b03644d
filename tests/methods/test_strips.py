"""DIRECT's strips, whose turns depend on the kernel, the stride and the padding."""

from dataclasses import replace

import pytest

from convsel.reference.accuracy import Contract
from convsel.selection.candidates import eligible_jobs
from convsel.selection.constraints import Constraints
from convsel.selection.shapes import gpu_shaped
from tests.cases import data, problem, run_job


@pytest.mark.parametrize(
    ("text", "dtype", "shape"),
    [
        ("src=2x8x19x13 filters=8x3x3 stride=2x2 pad=4,1,0,2 residual act=relu", "bf16", "4x2x2"),
        ("src=2x5x11x16 filters=5x7x5 pad=3,9,2,2", "f32", "8x7x1"),
        ("src=1x8x14x9 filters=8x2x3 stride=3x1 dilation=1x2", "u8*s8", "4x2x4"),
    ],
)
def test_strips_hold_the_contract(device, text, dtype, shape):
    groups = text.split("x")[1]
    p = problem(f"{text} groups={groups}", "nhwc", dtype)
    facts = replace(gpu_shaped(device.facts), tensor_cores=True)  # as roomy in registers
    limits, tensors = Constraints(variant=f"direct_depthwise_strips_gpu_{shape}"), data(p)
    y = run_job(device, eligible_jobs(p, facts, limits)[0][0], *tensors)
    Contract(p, *tensors).check(y)
