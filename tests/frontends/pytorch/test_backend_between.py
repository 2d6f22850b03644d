"""What lies between a model's convolutions: copies, norms, pools, joins and views."""

import copy
import re
from collections import Counter
from unittest.mock import Mock, patch

import pytest

import convsel.engine

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")]


@pytest.fixture
def between(torch, device):
    from tests.frontends.pytorch import between

    torch.compiler.reset()
    return between


def compiled(torch, model, **keywords):
    return torch.compile(model, backend="convsel", fullgraph=True, **keywords)


def assert_one_partition(between, call):
    from convsel.frontends.torch.backend.fused_partition import FusedPartition

    with patch.object(FusedPartition, "run", autospec=True, side_effect=FusedPartition.run) as run:
        names = between.operators_of(call)
    assert run.call_count == 1
    assert not [
        name for name in names if re.search("::.*(pool|pad|prelu|cat|mm|copy_|mean|norm)", name)
    ]


@pytest.mark.parametrize("dynamic", [pytest.param(False, marks=pytest.mark.exhaustive), True])
def test_pools_joins_and_the_head_make_one_partition(torch, between, dynamic):
    model = between.Branches().eval()
    fast = compiled(torch, model, dynamic=dynamic)
    for shape in [(2, 16, 12, 16), (3, 16, 20, 12)][: 1 + dynamic]:
        x = torch.randn(shape).to(memory_format=torch.channels_last)
        assert_one_partition(between, between.inference(fast, model, x))


def test_windows_and_views_agree_with_eager_pytorch(torch, between):
    functional, conv = torch.nn.functional, torch.nn.Conv3d(4, 16, 1)
    token = torch.nn.Parameter(torch.randn(2, 16, 1, 7, 9))

    def model(x):
        y = conv(x)
        return (
            functional.max_pool3d(y, (2, 3, 3), 2, (0, 1, 1), (1, 2, 1), ceil_mode=True),
            functional.avg_pool3d(y, 3, 2, 1, ceil_mode=True, count_include_pad=False),
            functional.avg_pool2d(y.flatten(1, 2), (2, 4), 3, 1, ceil_mode=True),
            functional.interpolate(y, scale_factor=(1, 2, 4)),
            torch.cat([token, y[:, :, -3::2]], -3),
            y.view(2, 4, 4, 5, 7, 9).transpose(1, 2).reshape(2, 16, -1).mean(2) + 1,
            y[:, 3:4].squeeze(1).unsqueeze(-1) * 2,
        )

    x = torch.randn(2, 4, 5, 7, 9)
    x[0, 0, 1, 2, 3] = torch.nan
    with torch.no_grad():
        found, expected = compiled(torch, model, options={"inductor": False})(x), model(x)
    torch.testing.assert_close(found, expected, equal_nan=True, check_stride=True)


def test_pools_along_the_channels_and_upsampled_parameters(torch, between):
    functional, conv = torch.nn.functional, torch.nn.Conv2d(16, 16, 1)
    grid = torch.nn.Parameter(torch.randn(1, 16, 3, 5))

    def model(x):
        large = functional.interpolate(grid, scale_factor=2).cumsum(1)
        average, maximum = functional.avg_pool3d(conv(x), 2), functional.max_pool3d(conv(x), 2)
        return large, average, maximum, conv(functional.interpolate(grid, scale_factor=4))

    x = torch.randn(2, 16, 6, 10)
    with torch.no_grad():
        found, expected = compiled(torch, model, options={"inductor": False})(x), model(x)
    torch.testing.assert_close(found, expected, check_stride=True)


@pytest.mark.parametrize("training", [False, True])
def test_nothing_is_copied_between_inductor_and_convsel(torch, between, training):
    assert between.count_copies(between.Foreign(), torch.randn(2, 16, 6, 10), training) == 0


def test_norms_join_a_partition(torch, between, with_gpu_kernels):
    model = between.Norms().eval()
    fast = compiled(torch, model, dynamic=True)
    for shape in (2, 16, 6, 10), (3, 16, 9, 7):
        assert_one_partition(between, between.inference(fast, model, torch.randn(shape)))


def kernels_of(between, fast, model, inputs):
    """The launches of the partitions that are compiled as some inputs are checked."""
    executables = []

    def compile_graph(*arguments, original=convsel.engine.compile_graph):
        executables.append(original(*arguments))
        return executables[-1]

    with patch("convsel.engine.compile_graph", compile_graph):
        for x in inputs:
            between.inference(fast, model, x)
    return Counter(launch.kernel for each in executables for launch in each.plan.run)


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_work_around_a_norm_takes_no_pass_of_its_own(torch, between, with_gpu_kernels, dynamic):
    model = between.Conditioned().eval().to(memory_format=torch.channels_last)
    fast = compiled(torch, model, dynamic=dynamic, options={"inductor": False})
    shapes = [(2, 16, 6, 10), (3, 16, 9, 7)][: 1 + dynamic]
    inputs = [torch.randn(shape).to(memory_format=torch.channels_last) for shape in shapes]
    kernels = kernels_of(between, fast, model, inputs)
    assert kernels["apply_statistics"] == 2
    assert kernels["elementwise"] <= 2


@pytest.mark.parametrize("dynamic", [pytest.param(False, marks=pytest.mark.exhaustive), True])
def test_a_pad_becomes_the_border_of_its_convolution(torch, between, dynamic):
    model = between.Padded().eval().to(memory_format=torch.channels_last)
    fast = compiled(torch, model, dynamic=dynamic)
    shapes = [(2, 16, 6, 10), (3, 16, 9, 7)][: 1 + dynamic]
    inputs = [torch.randn(shape).to(memory_format=torch.channels_last) for shape in shapes]
    assert kernels_of(between, fast, model, inputs)["window"] == 1  # the last has zeros around it
    assert_one_partition(between, between.inference(fast, model, inputs[0]))


def test_pads_that_are_no_border_agree_with_eager_pytorch(torch, between):
    nn, pad = torch.nn, torch.nn.functional.pad
    first, plain, wide = nn.Conv1d(4, 8, 1), nn.Conv1d(8, 8, 3), nn.Conv1d(10, 8, 3)
    transposed = nn.ConvTranspose1d(8, 8, 3, 2)

    def model(x):
        y = first(x)
        return (
            plain(pad(y, (1, 2), value=0.5)),
            plain(pad(y, (-1, 2))),
            plain(pad(y, (9, 0))),
            plain(pad(y, (7, 1), "replicate")),
            wide(pad(y, (1, 1, 1, 1))),
            transposed(pad(y, (1, 1))),
        )

    x = torch.randn(2, 4, 5)
    with torch.no_grad():
        found, expected = compiled(torch, model, options={"inductor": False})(x), model(x)
    torch.testing.assert_close(found, expected, check_stride=True)


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_norms_train_with_their_residuals_and_activations(
    torch, between, with_gpu_kernels, dynamic
):
    model = between.Norms()
    fast = compiled(torch, copy.deepcopy(model), dynamic=dynamic)
    names = between.operators_of(between.training(fast, model, torch.randn(3, 16, 6, 10)))
    assert names.count("convsel::norm_gradients") == 5


@pytest.mark.parametrize("is_refused", [False, True])
def test_norms_train_on_the_sums_that_convolutions_leave(
    torch, device, between, with_gpu_kernels, monkeypatch, is_refused
):
    """Only tensor cores leave sums, so here PyTorch computes them from the convolution's result."""
    from convsel.frontends.torch.running.convolution import run_task

    def slabs(tensor, images):
        return tensor.float().movedim(1, -1).reshape(images, -1, 20, 16).permute(0, 3, 1, 2)

    def with_sums(task, first, second, bias, for_norm):
        y = run_task(task._replace(norm_sums=None), first, second, bias)
        values = slabs(y, task.norm_sums.images)
        sums = values.mean(3), values.var(3) * 19
        if task.gradient:
            mean, _, scale, shift = for_norm[1][..., None, None].unbind(1)
            centred = slabs(for_norm[0], len(mean)) - mean
            g = torch.ops.aten.silu_backward(values, centred * scale + shift)
            sums = g.sum(3), (g * centred).sum(3)
        for_norm[-1].copy_(torch.stack(sums, 3).flatten(2))
        return y

    def second_best(choice, norm_images):
        best = choice.jobs[0]
        offered = convsel.engine.choose(best.problem, device).jobs
        chosen.add((job := next(each for each in offered if each.name != best.name)).name)
        return job, 20

    chosen, plan_of = set(), Mock(side_effect=lambda job, sums: job.plan)
    monkeypatch.setattr("convsel.engine.job_for_norm_sums", second_best)
    monkeypatch.setattr("convsel.engine.plan_with_norm_sums", plan_of)
    refusal = convsel.KernelFault("the driver refuses it") if is_refused else None
    monkeypatch.setattr("convsel.frontends.torch.backend.norm_sums.run_task", with_sums)
    monkeypatch.setattr(
        "convsel.frontends.torch.backend.norm_sums.compile_task", Mock(side_effect=refusal)
    )
    model = between.Stacked(16).to(memory_format=torch.channels_last)
    other = copy.deepcopy(model)
    other.autocasts = True
    fast = compiled(torch, other, options={"fx_graph_cache": False})
    names = between.operators_of(between.training(fast, model, torch.randn(3, 16, 6, 10), 3e-3))
    assert names.count("convsel::convolution_with_norm_sums") == (0 if is_refused else 4)
    assert {call.args[0].name for call in plan_of.call_args_list} == chosen


def test_a_norm_is_not_moved_past_a_write_to_its_input(torch, between, with_gpu_kernels):
    conv, norm = torch.nn.Conv2d(16, 16, 1), torch.nn.GroupNorm(4, 16)

    def model(x):
        y = conv(x)
        first, other = norm(y), conv(x)
        y.relu_()
        second = norm(other)
        y += second
        return (first + y).relu(), second, y

    x = torch.randn(2, 16, 6, 10)
    with torch.no_grad():
        found = compiled(torch, model, options={"inductor": False})(x)
        torch.testing.assert_close(found, model(x), atol=1e-4, rtol=1e-4, check_stride=True)


def test_training_convolves_the_small_image_of_an_upsampling(torch, between):
    nn = torch.nn
    layers = nn.Conv2d(16, 16, 1), nn.Upsample(scale_factor=2), nn.Conv2d(16, 24, 3, padding=1)
    model = nn.Sequential(*layers).to(memory_format=torch.channels_last)
    fast = compiled(torch, copy.deepcopy(model), options={"inductor": False})
    names = between.operators_of(between.training(fast, model, torch.randn(2, 16, 5, 6)))
    assert not [name for name in names if "upsample" in name]


@pytest.mark.exhaustive
def test_maxima_return_their_gradients_as_pytorchs_do(torch, between, with_gpu_kernels):
    between.check_max_pools("cpu")


def test_an_inverted_residual_with_a_gate_runs_as_blocks(torch, between, device):
    import convsel.torch
    from benchmarks.networks.architectures import Excite, Residual, unit

    nn = torch.nn
    wide = unit(16, 64, act=nn.SiLU), unit(64, 64, 3, 1, 64, nn.SiLU), Excite(64, 4)
    model = Residual(*wide, unit(64, 16, act=nn.Identity)).eval()
    x = torch.randn(1, 16, 12, 12).to(memory_format=torch.channels_last)
    fast = compiled(torch, model, options={"freezing": True})
    assert_one_partition(between, between.inference(fast, model, x))
    variants = {entry.variant for entry in convsel.torch.report(model)}
    assert (variants == {"block_cpu"}) == (device.facts.kind == "cpu")


def test_an_operand_that_a_slice_cuts_off_again_is_not_read(torch, between):
    first, second = torch.nn.Conv2d(16, 16, 1), torch.nn.Conv2d(16, 16, 1)

    def model(x, other):
        return second(torch.cat([other, first(x)], 1)[:, 16:])

    x, other = torch.randn(2, 2, 16, 6, 10)
    with torch.no_grad():
        torch.testing.assert_close(compiled(torch, model)(x, other), model(x, other))
