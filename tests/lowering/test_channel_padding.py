import pickle
from dataclasses import replace

import numpy as np
import pytest

import convsel
from convsel.lowering.channel_padding import ChannelPadded
from convsel.lowering.routing import route_to
from convsel.methods.registry import METHODS
from convsel.reference.accuracy import Contract
from tests.cases import data, jobs, problem, run_job


@pytest.mark.parametrize(
    ("text", "dtype"),
    [
        ("src=2x3x9x11 filters=8x3x2 stride=2x1 pad=1,1,0,1", "f32"),
        ("src=2x8x3x5x6 filters=5x2x1x3", "bf16"),
        ("src=3x17x7x6 filters=9x3x3 pad=1,1,1,1 border=reflect", "f16"),
    ],
)
def test_filled_channels_leave_no_trace(device, text, dtype):
    p = problem(text, "nhwc", dtype).weight_gradient()
    x, dy, b = data(p)
    x.flat[40] = np.inf
    offered = [job for job in jobs(p, device.facts, True) if job.name.startswith("gemm")]
    portable = next(job for job in offered if "gradient_gpu" in job.name)
    wrapped = replace(portable, variant=ChannelPadded(portable.variant)).with_budget(
        portable.budget
    )
    for job in [wrapped, *(job for job in offered if job.name.endswith("widened"))]:
        Contract(p, x, dy, b).check(run_job(device, job, x, dy, b))


def test_an_odd_channel_keeps_a_gpu_on_its_fastest_kernels():
    p = problem("src=3x97x160x160 filters=288x5x5 pad=2,2,2,2", "nhwc", "f16").weight_gradient()
    variant = convsel.explain(p, target="nvidia-h100").variant
    assert "wgmma" in variant and variant.endswith("_widened")


def test_a_method_that_was_sent_to_another_process_keeps_its_ways():
    p = problem("src=1x5x9x9 filters=3x3x3", "nhwc").weight_gradient()
    copies = pickle.loads(pickle.dumps(METHODS))
    assert [route_to(each, p) for each in copies] == [route_to(each, p) for each in METHODS]


def test_a_transposed_layer_swaps_only_the_callers_operands(device):
    p = problem("src=2x5x4x6 filters=3x3x3 stride=2x2 transposed", "nhwc").weight_gradient()
    x, dy, b = data(p)
    job = next(each for each in jobs(p, device.facts, True) if "gemm_gradient_gpu" in each.name)
    variant = replace(job.variant, inner=ChannelPadded(job.variant.inner))
    wrapped = replace(job, variant=variant).with_budget(job.budget)
    Contract(p, x, dy, b).check(run_job(device, wrapped, x, dy, b))
