"""No value in one image or group changes a bit of another's result."""

import re

import numpy as np
import pytest

import convsel
from convsel.problem.enums import Gradient
from convsel.reference.accuracy import Contract
from convsel.reference.hard_data import hard_data
from convsel.selection.candidates import eligible_jobs
from convsel.selection.constraints import Constraints
from tests.cases import data, jobs, problem, run_job, slow, usual_views

DENSE = "src=3x18x9x11 filters=30x3x3 pad=1,1,1,1 groups=3"
DEPTHWISE = "src=3x5x9x11 filters=5x5x5 pad=2,2,2,2 groups=5"
CASES = [
    (DEPTHWISE, "nchw", "f32", None),
    slow(DENSE, "nhwc", "f32", None),
    slow("src=3x9x7x5 filters=6x1x1 groups=3", "nchw", "f16", None),
    slow("src=3x6x1x90 filters=6x1x33 pad=0,0,16,16 groups=3", "nhwc", "f64", "^(fft|direct)"),
    slow("src=3x2x4x5x6 filters=2x3x3x3 pad=1,1,1,1,1,1 groups=2", "nchw", "f32", "^(fft|wino)"),
    slow("src=3x2x20x21 filters=2x10x9 stride=2x2 groups=2", "nchw", "f32", "^fft"),
    slow("src=3x4x5x6 filters=4x4x4 stride=2x2 groups=2 transposed", "nhwc", "f32", "^(fft|dir)"),
    slow(f"{DEPTHWISE} input_gradient", "nchw", "f32", "^fft"),
    slow(f"{DENSE} weight_gradient", "nhwc", "f32", None),
]


def disturbances(values):
    """Versions of some values that are much larger, that overflow, and that are not finite."""
    if values.dtype.kind in "iu":
        return [np.full_like(values, np.iinfo(values.dtype).max)]
    largest = 3e38 if values.dtype.name == "bfloat16" else np.finfo(values.dtype).max
    with np.errstate(over="ignore"):
        loud = values.astype(float) * 1e6
        infinite = np.where(loud >= 0.9 * loud.max(), np.inf, values)
        changed = loud, np.sign(loud) * largest, infinite, np.full(values.shape, np.nan)
        return [each.astype(values.dtype) for each in changed]


def second_group(p, shape, axis):
    size = shape[axis] // p.groups
    return (slice(None),) * (axis % len(shape)) + (slice(size, 2 * size),)


def regions(p):
    """Each is an operand's number, a part of that operand, and the outputs that it may change."""
    channels, of_weights = -1 if p.channels_last else 1, p.gradient is Gradient.WEIGHT
    if not of_weights:
        yield 0, np.s_[1], np.s_[1]
    if p.groups > 1:
        outputs = second_group(p, p.dst_shape, 0 if of_weights else channels)
        yield 0, second_group(p, p.src_shape, channels), outputs
        yield 1, second_group(p, p.weights_shape, channels if of_weights else 0), outputs


def check_independence(device, p, only=None, chosen=None):
    """Disturb one image or group at a time, in the `chosen` jobs or those that match `only`."""
    tensors, scaled = data(p), hard_data(p, "scales", 0)
    contract = Contract(p, *scaled)
    chosen = chosen or [
        job for job in jobs(p, device.facts, both_ffts=True) if re.search(only or "", job.name)
    ]
    assert chosen
    for job in chosen:
        assert not contract.violation(run_job(device, job, *scaled)), job.name
        before = run_job(device, job, *tensors)
        for operand, part, outputs in regions(p):
            others = np.ones(before.shape, bool)
            others[outputs] = False
            for number, values in enumerate(disturbances(tensors[operand][part])):
                changed = [each.copy() for each in tensors]
                changed[operand][part] = values
                after, case = run_job(device, job, *changed), (job.name, operand, part, number)
                assert after[others].tobytes() == before[others].tobytes(), case
                assert after.tobytes() != before.tobytes(), case


@pytest.mark.parametrize(("text", "layout", "dtype", "only"), CASES)
def test_changing_one_image_or_group_leaves_the_others_bits(device, text, layout, dtype, only):
    for each in (device, convsel.ConvolutionLayer("numpy").device):
        check_independence(each, problem(text, layout, dtype), only)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["direct", "fft"])
def test_the_kernels_for_arrays_are_independent_too(device, method):
    p = problem("src=3x3x23x41 filters=3x7x4 groups=3 pad=3,1,0,5")
    for view in usual_views(device.facts):
        pinned = Constraints(variant=f"{method}_arrays_{view.kind}")
        check_independence(device, p, chosen=eligible_jobs(p, device.facts, pinned)[0])


def test_a_loud_signal_leaves_its_neighbour_in_the_batch_accurate(device):
    rng = np.random.default_rng(0)
    x, w = rng.random((8, 1, 20000), "f"), rng.random((1, 1, 1025), "f")
    x[0] *= 1e6
    y = convsel.conv1d(x, w, device=device)
    expected = np.correlate(x[1, 0].astype(float), w[0, 0].astype(float))
    np.testing.assert_allclose(y[1, 0], expected, rtol=0, atol=2e-5 * expected.max())


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize(
    "form", ["", "residual", "transposed", "input_gradient", "weight_gradient"]
)
def test_assert_close_judges_each_image_and_group_by_its_own_scale(form, layout):
    p = problem(f"{DENSE} {form}", layout)
    tensors = hard_data(p, "scales", 0)
    y = convsel.testing.reference(p, *tensors)
    convsel.testing.assert_close(y.astype("f"), p, *tensors)
    with pytest.raises(convsel.AccuracyError):
        convsel.testing.assert_close(y + 1e-7 * np.abs(y).max(), p, *tensors)
