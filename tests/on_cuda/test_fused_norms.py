"""The convolutions that apply a norm to their input, or leave its sums with their output."""

import copy
import re

import numpy as np
import pytest
from scipy.special import expit

import convsel.torch
from convsel import engine
from convsel.graph.operators.norm_plans import Norm
from convsel.methods.common import norms
from convsel.plan.plan import View
from convsel.reference.accuracy import Contract
from convsel.runtime.guarded import POISONS, GuardedPlan
from convsel.runtime.lookup import find_device
from tests.cases import data, jobs, problem
from tests.frontends.pytorch.models import step
from tests.graph.normalized_chain import chain, exact_result

pytestmark = pytest.mark.filterwarnings("ignore:::torch")

ACTIVATIONS = {
    "SWISH": lambda z: z * expit(z),
    "LEAKY_RELU": lambda z: np.where(z < 0, 0.25 * z, z),
    "LU_BOUNDED_RELU": lambda z: np.clip(z, -1, 0.25),
}


@pytest.fixture
def device():
    """Through CUDA, so that the kernels with tensor maps are tested too."""
    return find_device("cuda:0")


def settings(activation):
    return Norm(1, 1e-5, 0, activation, 0.25, -1).argument()


def matching(device, p, pattern):
    found = [job for job in jobs(p, device.facts, every_tile=True) if re.search(pattern, job.name)]
    assert found
    return found


def outputs(device, plan, p, tensors):
    """The output and any partial results, from buffers that are full of rubbish before."""
    memory = GuardedPlan(device, plan)
    for name in "weights", "bias":
        memory.load(name, tensors[name])
    inputs = [tensors[each.name] for each in plan.operands if each.name in tensors]
    for _ in memory.steps(inputs, POISONS[0]):
        pass
    y = memory.read(View("dst")).view(p.dst_type.dtype).reshape(p.dst_shape)
    return y, plan.buffers[0].name == "partials" and memory.read(View("partials")).view(np.float32)


def named_data(p):
    return dict(zip(("src", "weights", "bias", "residual"), data(p), strict=False))


def slabs_of(tensor, images, pixels):
    """The runs of pixels, each as (image, channel, pixel)."""
    planes = tensor.astype(float).reshape(images, -1, tensor.shape[-1]).swapaxes(1, 2)
    return np.split(planes, range(pixels, planes.shape[2], pixels), axis=2)


@pytest.mark.parametrize(
    ("text", "dtype", "images", "pattern"),
    [
        ("src=41x80x23x19 filters=136x3x3 pad=1,1,1,1 residual", "f16", 1, "halo"),
        ("src=3x40x32x24 filters=72x3x3 pad=1,1,1,1 act=relu fast_math", "f32", 3, r"halo.*x128x"),
        ("src=41x80x23x19 filters=192x1x1", "bf16", 1, r"pointwise_nvidia_bf16wg.*x64$"),
        ("src=41x64x23x19 filters=264x3x3 residual", "f16", 1, r"t_nv.*wg_(128x256|256x128)x64$"),
        ("src=3x48x64x48 filters=80x3x3 stride=2x2 pad=1,1,1,1 groups=2", "f16", 3, r"t_nv.*x32$"),
    ],
)
def test_moments_are_those_of_the_stored_values_however_large_their_mean(
    device, text, dtype, images, pattern
):
    p = problem(text, "nhwc", dtype)
    tensors = named_data(p)
    tensors["bias"][::2] += 3000
    contract = Contract(p, *tensors.values())
    for job in matching(device, p, pattern):
        pixels = norms.slab_pixels(job.plan, p, images)
        plan = norms.with_norm_sums(job.plan, p, job.facts, norms.NormSums(images))
        y, partials = outputs(device, plan, p, tensors)
        contract.check(y)
        runs = slabs_of(y, images, pixels)
        means, squares = np.moveaxis(partials.reshape(images, y.shape[-1], -1, 2), -1, 0)
        np.testing.assert_allclose(means, np.dstack([r.mean(2) for r in runs]), 1e-6, 1e-4)
        exact = np.dstack([run.var(2) * run.shape[2] for run in runs])
        np.testing.assert_allclose(squares, exact, 2e-4, 1e-6, err_msg=job.name)


@pytest.mark.parametrize(
    ("text", "images", "pattern"),
    [
        ("src=41x136x23x19 filters=80x3x3 pad=1,1,1,1", 1, r"halo.*(128x256|192x128)x"),
        ("src=3x72x32x24 filters=200x1x1", 3, r"pointwise_nvidia.*_64x(128x64|64x32)_"),
        ("src=41x256x23x19 filters=64x1x1", 1, r"pointwise_nvidia.*wg_128x256x64_"),
    ],
)
def test_an_input_gradient_leaves_the_sums_of_a_norms_gradients(device, text, images, pattern):
    p, rng = problem(f"{text} input_gradient", "nhwc", "bf16"), np.random.default_rng(1)
    x = rng.normal(size=p.dst_shape).astype(p.dst_type.dtype)
    table = rng.normal(size=(images, norms.STATISTICS, x.shape[-1])).astype(np.float32)
    tensors = named_data(p)
    contract, sums = Contract(p, *tensors.values()), norms.NormSums(images, "SWISH", settings(""))
    mean, _, scale, bias = table.swapaxes(0, 1)[..., None]
    for job in matching(device, p, pattern):
        pixels, plan = norms.slab_pixels(job.plan, p, images), job.plan
        plan = norms.with_norm_sums(plan, p, job.facts, sums)
        dy, partials = outputs(device, plan, p, tensors | {"norm_src": x, "norm_statistics": table})
        contract.check(dy)
        exact = []
        for g, run in zip(*(slabs_of(each, images, pixels) for each in (dy, x)), strict=True):
            gate = expit(z := (run - mean) * scale + bias)
            g = g * gate * (1 + z * (1 - gate))
            exact.append(np.stack([g.sum(2), (g * (run - mean)).sum(2)], -1))
        exact = np.stack(exact, 2).ravel()
        np.testing.assert_allclose(partials, exact, atol=1e-5 * abs(exact).max(), err_msg=job.name)


@pytest.mark.parametrize(
    ("text", "dtype", "images", "activation"),
    [
        ("src=41x80x23x19 filters=136x3x3 pad=1,1,1,1 residual", "f16", 41, "SWISH"),
        ("src=2x128x70x120 filters=64x3x3 pad=1,1,1,1", "bf16", 1, "LU_BOUNDED_RELU"),
        ("src=2x80x70x301 filters=64x3x3 pad=1,1,0,2 groups=2 fast_math", "f32", 2, "LEAKY_RELU"),
    ],
)
def test_the_prologue_normalizes_each_image_and_no_padding(device, text, dtype, images, activation):
    p = problem(text, "nhwc", dtype)
    shape = images, norms.STATISTICS, p.in_channels
    tensors, table = named_data(p), np.random.default_rng(1).normal(size=shape).astype(np.float32)
    mean, _, scale, bias = table.swapaxes(0, 1)[:, :, None, None]
    x, *others = tensors.values()
    normalized = ACTIVATIONS[activation]((x.astype(float) - mean) * scale + bias)
    contract = Contract(p, normalized.astype(x.dtype), *others)
    for job in matching(device, p, "halo"):
        plan = norms.with_prologue(job.plan, p, images, activation, settings(activation))
        contract.check(outputs(device, plan, p, tensors | {"statistics": table})[0])


@pytest.mark.parametrize("checked", ["0", "1"])
def test_a_graph_with_fused_norms_is_right(device, monkeypatch, checked):
    monkeypatch.setenv("CONVSEL_CHECK", checked)
    graph = chain((8, 256, 32, 64), across_batch=checked == "1")
    x = np.random.default_rng(1).normal(size=graph.inputs["x"].shape).astype(np.float16)
    executable, y = engine.compile_graph(graph, device), np.empty_like(x)
    assert not {"find_moments", "apply_statistics"} & {each.kernel for each in executable.plan.run}
    executable.run([x], [y])
    np.testing.assert_allclose(y, exact_result(graph, x), atol=1e-2)


@pytest.mark.parametrize("mode", [None, "reduce-overhead"])
def test_training_takes_the_sums_from_the_convolutions(torch, mode):
    from tests.frontends.pytorch.between import Stacked, operators_of

    torch.compiler.reset()
    model = Stacked(128).cuda().to(memory_format=torch.channels_last)
    other = copy.deepcopy(model)
    other.autocasts = True
    fast = torch.compile(other, backend=convsel.torch.backend, mode=mode)
    for _ in range(3):
        torch.compiler.cudagraph_mark_step_begin()
        x = torch.randn(16, 128, 32, 24, device="cuda").to(memory_format=torch.channels_last)
        (y, gradients), (exact_y, exact) = (
            step(each, x, x.numel() / 100) for each in (fast, model)
        )
        pairs = (y, *gradients, *other.buffers()), (exact_y, *exact, *model.buffers())
        for found, expected in zip(*pairs, strict=True):
            assert (found - expected).float().norm() <= 1e-2 * expected.float().norm()
    names = [] if mode else operators_of(lambda: step(fast, x))
    assert mode or names.count("convsel::convolution_with_norm_sums") > 2  # so in both directions
