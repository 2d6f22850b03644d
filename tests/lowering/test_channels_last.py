from dataclasses import replace

import pytest

import convsel
from convsel.lowering.channels_last import ChannelsLast
from convsel.reference.accuracy import Contract
from tests.cases import data, jobs, problem, run_job


@pytest.mark.parametrize(
    ("text", "dtype"),
    [
        ("src=2x72x9x11 filters=20x3x2 pad=1,1,0,1", "bf16"),
        pytest.param("src=2x6x3x5x8 filters=67x1x1x1", "f16", marks=pytest.mark.exhaustive),
        pytest.param("src=3x32x7x6 filters=32x3x3 groups=4", "f16", marks=pytest.mark.exhaustive),
    ],
)
def test_transposed_copies_give_the_gradient_in_nchw(device, text, dtype):
    p = problem(text, "nchw", dtype).weight_gradient()
    x, dy, b = data(p)
    offered = jobs(p, device.facts)
    portable = next(job for job in offered if "gemm_gradient_gpu" in job.name)
    wrapped = replace(portable, variant=ChannelsLast(portable.variant)).with_budget(portable.budget)
    for job in [wrapped, *(job for job in offered if job.name.endswith("channels_last"))]:
        Contract(p, x, dy, b).check(run_job(device, job, x, dy, b))


def test_a_deep_nchw_layer_reaches_a_gpus_fastest_kernels():
    p = problem("src=64x256x14x14 filters=256x3x3 pad=1,1,1,1", "nchw", "bf16").weight_gradient()
    variant = convsel.explain(p, target="nvidia-h100").variant
    assert "wgmma" in variant and variant.endswith("_channels_last")
