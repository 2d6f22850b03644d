import numpy as np
import pytest

import convsel
from convsel.plan.plan import Role
from tests.cases import data, jobs, problem

GROUPED = "src=2x12x11x19 filters=9x2x3 pad=0,3,2,2 dilation=3x2 groups=3"


def traced(device, p, **keywords):
    x, w, b = data(p)
    layer = convsel.configure(p, device=device, **keywords)
    y = layer.run(x, weights=w, biases=b)
    return layer.trace(x), y


@pytest.mark.parametrize(
    ("text", "layout", "dtype"),
    [
        (GROUPED, "nchw", None),
        (GROUPED, "nhwc", None),
        pytest.param(
            "src=1x64x5x4 filters=72x3x3 fast_math", "nhwc", "f32", marks=pytest.mark.slow
        ),
        pytest.param("src=1x64x5x4 filters=72x3x3", "nchw", "f16", marks=pytest.mark.slow),
        pytest.param("src=1x32x5x4 filters=9x3x3", "nhwc", "u8*u8", marks=pytest.mark.slow),
        pytest.param("src=1x2x2x300 filters=3x1x20", "nchw", "f32", marks=pytest.mark.slow),
    ],
)
def test_every_stage_of_every_kernel_agrees_with_numpy(device, text, layout, dtype):
    p = problem(text, layout, dtype)
    for job in jobs(p, device.facts):
        trace, y = traced(device, p, variant=job.name)
        assert trace.first_departure is None, str(trace)
        assert [stage.kernel for stage in trace.stages] == [
            each.kernel for each in job.plan.prepare + job.plan.run
        ]
        scratch = [each.name for each in job.plan.having(Role.SCRATCH)]
        assert set(trace.buffers) == {"packed", "dst", *scratch} - {"planes", "marks", "notes"}
        assert all(stage.seconds > 0 for stage in trace.stages)
        np.testing.assert_array_equal(trace.buffers["dst"], y)


def test_rounds_are_traced_one_by_one(device):
    p = problem(GROUPED)
    variant = next(each.name for each in jobs(p, device.facts) if "gemm_gpu" in each.name)
    trace, _ = traced(device, p, variant=variant, max_workspace=50_000)
    assert len(trace.stages) > 3 and trace.first_departure is None
    assert (
        sum(s.buffers["lowered"].shape[1] for s in trace.stages if s.kernel == "im2col")
        == p.out_pixels
    )


def test_the_first_stage_that_departs_is_named(device, plant):
    plant("winograd/transforms.h", "step] = column[i];", "step] = column[i] + (i == 1);")
    p = problem(GROUPED)
    variant = next(
        each.name
        for each in jobs(p, device.facts)
        if "winograd" in each.name and "_gpu" in each.name
    )
    trace, _ = traced(device, p, variant=variant)
    assert trace.first_departure.kernel == "transform_inputs" and "DEPARTS: in inputs" in str(trace)


def test_numpy_has_no_kernels_to_trace():
    with pytest.raises(convsel.ArgumentError, match="OpenCL device"):
        traced("numpy", problem(GROUPED))
