"""The kernels of cl_kernels/normalization/ against NumPy in float64. Any device can run them."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from convsel import engine
from convsel.graph.operators.norm_plans import STATISTICS, Norm, backward_plan, forward_plan
from convsel.graph.operators.sweep import Sweep, pixel_sums_plan

TOLERANCES = {np.float32: 2e-5, np.float16: 2e-3, ml_dtypes.bfloat16: 1.6e-2}
ACTIVATIONS = {
    "IDENTITY": lambda z: z,
    "RELU": lambda z: np.maximum(z, 0),
    "LEAKY_RELU": lambda z: np.where(z < 0, 0.5 * z, z),
    "LU_BOUNDED_RELU": lambda z: np.clip(z, -0.25, 0.5),
    "SWISH": lambda z: z / (1 + np.exp(-z)),
    "HARD_SWISH": lambda z: z * np.clip(z + 3, 0, 6) / 6,
}
MORE = pytest.mark.exhaustive


def sweep_of(device, shape, dtype):
    return Sweep(*shape, np.dtype(dtype), replace(device.facts, compute_units=9))


def run(plan, device, inputs, outputs):
    engine.compile_plan(plan, device).run(list(inputs.values()), list(outputs.values()))
    return {name: values.astype(float) for name, values in outputs.items()}


def assert_close(found, expected, dtype):
    assert np.abs(found - expected).max() <= TOLERANCES[dtype] * np.abs(expected).max()


def group_mean(values, size):
    images, pixels, channels = values.shape
    means = values.reshape(images, pixels, -1, size).mean((1, 3))
    return means.repeat(size, 1).reshape(images, 1, channels)


@pytest.mark.parametrize(
    ("shape", "size", "dtype", "activation", "has_residual"),
    [
        ((1, 1501, 24), 1, ml_dtypes.bfloat16, "RELU", True),
        ((3, 77, 140), 35, np.float32, "SWISH", False),
        pytest.param((2, 900, 7), 7, np.float16, "LEAKY_RELU", True, marks=MORE),
        pytest.param((40, 3, 600), 300, np.float16, "HARD_SWISH", False, marks=MORE),
        pytest.param((1, 5000, 6), 2, np.float32, "LU_BOUNDED_RELU", False, marks=MORE),
        pytest.param((2, 2, 264), 3, np.float32, "IDENTITY", False, marks=MORE),
    ],
)
def test_a_norm_and_its_gradients_are_right(device, shape, size, dtype, activation, has_residual):
    random, sweep = np.random.default_rng(0), sweep_of(device, shape, dtype)
    x, residual, dy, dy2 = random.normal(1, 2, (4, *shape)).astype(dtype)
    weight, bias = random.normal(size=(2, shape[2])).astype(np.float32)
    norm = Norm(size, 1e-3, 0, activation, 1.0 if activation == "SWISH" else 0.5, -0.25)
    inputs = {"src": x, "weight": weight, "bias": bias}
    inputs |= {"residual": residual} if has_residual else {}
    kept = {"statistics": np.empty((shape[0], STATISTICS, shape[2]), np.float32)}
    if has_residual:
        kept["mask"] = np.empty(x.size // sweep.vector, np.uint8)
    outputs = {"dst": np.empty_like(x)} | kept
    y = run(forward_plan(sweep, norm, inputs, outputs), device, inputs, outputs)["dst"]

    centred = x.astype(float) - group_mean(x.astype(float), size)
    inverse = (group_mean(centred**2, size) + norm.epsilon) ** -0.5
    unit, activate = centred * inverse, ACTIVATIONS[activation]
    z = unit * weight + bias + residual.astype(float) * has_residual
    assert_close(y, activate(z), dtype)

    inputs = {"dy": dy, "dy2": dy2, "src": x} | kept
    outputs = {name: np.empty_like(x) for name in ("dx", "d_residual")[: 1 + has_residual]}
    outputs |= {name: np.empty(shape[::2], np.float32) for name in ("d_weight", "d_bias")}
    found = run(backward_plan(sweep, norm, inputs, outputs), device, inputs, outputs)
    g = (dy.astype(float) + dy2.astype(float)) * (activate(z + 1e-8) - activate(z - 1e-8)) / 2e-8
    scaled = g * weight
    dx = inverse * (scaled - group_mean(scaled, size) - unit * group_mean(scaled * unit, size))
    expected = {"dx": dx, "d_residual": g, "d_weight": (g * unit).sum(1), "d_bias": g.sum(1)}
    for name, values in found.items():
        assert_close(values, expected[name], dtype)


@pytest.mark.parametrize("first", [1e4, 0])
def test_a_large_mean_cancels_nothing_in_the_running_statistics(device, first):
    x = np.random.default_rng(1).normal(1e4, 0.5, (1, 20_000, 140)).astype(np.float32)
    x[0, 0] = x[0, -1] = first
    ones = np.ones(140, np.float32)
    inputs = {"src": x, "old_mean": ones, "old_variance": 2 * ones}
    outputs = {"dst": np.empty_like(x), "new_mean": 0 * ones, "new_variance": 0 * ones}
    norm = Norm(1, 1e-5, 0.75, "SWISH", 1.0)
    plan = forward_plan(sweep_of(device, x.shape, np.float32), norm, inputs, outputs)
    found, exact = run(plan, device, inputs, outputs), x[0].astype(float)
    np.testing.assert_allclose(found["new_mean"], 0.25 + 0.75 * exact.mean(0), rtol=1e-6)
    np.testing.assert_allclose(found["new_variance"], 0.5 + 0.75 * exact.var(0, ddof=1), rtol=1e-4)


@pytest.mark.parametrize("pixels", [49, 4001])
def test_means_over_pixels_keep_an_infinity_to_its_channel(device, pixels):
    x = np.random.default_rng(2).normal(1, 1, (2, pixels, 40)).astype(np.float16)
    x[1, -1, 3] = np.inf
    plan = pixel_sums_plan(sweep_of(device, x.shape, np.float16), x.dtype, pixels)
    found = run(plan, device, {"src": x}, {"dst": np.empty((2, 40), x.dtype)})["dst"]
    np.testing.assert_allclose(found, x.astype(float).mean(1), rtol=1e-3)
