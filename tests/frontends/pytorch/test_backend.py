"""Inductor takes long to compile, so all but one of these leave the rest to eager PyTorch."""

import copy

import pytest

import convsel

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")]


@pytest.fixture
def models(torch):
    from tests.frontends.pytorch import models

    torch.compiler.reset()
    return models


@pytest.fixture
def compiled(torch):
    def make(model, **keywords):
        options = {"inductor": False}
        return torch.compile(model, backend="convsel", options=options, fullgraph=True, **keywords)

    return make


def fused(model):
    return [entry.fused for entry in convsel.torch.report(model)]


def test_a_block_is_fused_for_any_size_and_the_rest_left_to_inductor(torch, models, device):
    model = models.Block().eval()
    fast = torch.compile(model, backend="convsel", dynamic=True)
    models.agree(fast, model, torch.randn(2, 16, 9, 10))
    with torch.compiler.set_stance("fail_on_recompile"):
        models.agree(fast, model, torch.randn(3, 16, 11, 8))
    assert fused(fast) == [
        ("batch norm", "RELU"),
        ("batch norm", "the residual", "RELU"),
        ("batch norm",),
    ]


def test_no_compiler_is_needed(torch, models, on_numpy):
    model = models.Block().eval()
    with torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",)}), torch.inference_mode():
        models.agree(torch.compile(model, backend="convsel"), model, torch.randn(1, 16, 5, 5))
    assert [each[0] for each in fused(model)] == ["batch norm"] * 3


def test_new_weights_and_statistics_take_effect(torch, models, compiled, on_numpy):
    model, x = models.Block().eval(), torch.randn(2, 16, 5, 5)
    fast = compiled(model)
    for edit in (
        lambda: None,
        lambda: model.load_state_dict(models.Block().state_dict()),
        lambda: model.load_state_dict(models.Block().state_dict(), assign=True),
        lambda: model.first.weight.data[3].zero_(),
        lambda: model.second.bias.data[3].fill_(5),
        lambda: (model.train()(x), model.eval()),
    ):
        edit()
        models.agree(fast, model, x)
    with torch.compiler.set_stance("fail_on_recompile"):
        models.agree(compiled(twin := models.Block().eval()), twin, x)
        models.agree(fast, model, x)


def test_activations_and_scales_are_fused(torch, models, compiled, on_numpy):
    nn = torch.nn
    kinds = [nn.ReLU6(), nn.LeakyReLU(0.2), nn.Sigmoid(), nn.Tanh(), nn.SiLU(), nn.Hardswish()]
    kinds += nn.GELU(), nn.ELU(0.5), nn.GELU("tanh"), nn.SELU()
    pairs = [(nn.Conv1d(16, 16, 3, padding="same"), each) for each in kinds]
    model = nn.Sequential(*(module for pair in pairs for module in pair))
    fast = compiled(lambda x: model(x) + (3 - model[0](x) / 2))
    models.agree(fast, lambda x: model(x) + (3 - model[0](x) / 2), 9 * torch.randn(2, 16, 7))
    assert [bool(each) for each in fused(model)] == [True] * 8 + [False] * 2


def test_linear_layers_over_pixels_are_convolutions(torch, models, compiled, on_numpy):
    from benchmarks.pytorch.models import NextBlock

    model, x = NextBlock(16), torch.randn(2, 16, 5, 6).to(memory_format=torch.channels_last)
    fast = compiled(model)
    assert models.agree(fast, model, x).stride() == x.stride()
    with torch.no_grad(), torch.profiler.profile(acc_events=True) as profile:
        fast(x)
    names = [event.name for event in profile.events()]
    assert names.count("convsel::stretch") == 2 and not {"aten::gelu", "aten::addmm"} & {*names}


def test_views_and_writes_in_place_see_the_original_format(torch, models, compiled, on_numpy):
    first, second = (torch.nn.Conv2d(16, 16, 1) for _ in range(2))

    def tangled(x):
        x = x.clone()
        y = first(x)
        x.relu_()
        z = second(y)
        z.add_(1)
        x += second(z).relu()
        w = first(x) + torch.nn.functional.conv2d(x, y[0, :, :4, :4].reshape(16, 16, 1, 1))
        w.flatten()[0] = 100
        matched = torch.conv2d(x, first(x[..., :2, :2])).view(-1)
        return (
            x,
            y,
            z.view(-1),
            w,
            second(w) * z,
            matched,
            torch.conv2d(x[0], first.weight, padding=[1]),
        )

    with torch.no_grad():
        x = torch.randn(2, 16, 5, 6)
        found = compiled(tangled)(x)
        torch.testing.assert_close(found, tangled(x), atol=1e-4, rtol=1e-4, check_stride=True)


def test_autocast_and_converted_models_are_fused(torch, models, compiled, on_numpy):
    model = models.Block().eval()
    fast = compiled(convsel.torch.convert(model))
    with torch.autocast("cpu"):
        y = models.agree(fast, model, torch.randn(2, 16, 5, 5).bfloat16(), tolerance=0.05)
    assert y.dtype == torch.bfloat16 and all(fused(fast))


def test_it_trains(torch, models, compiled, on_numpy):
    model, x = models.Block(), torch.randn(2, 16, 5, 5)
    fast = compiled(copy.deepcopy(model))
    with torch.profiler.profile(acc_events=True) as profile:
        found = models.step(fast, x)
    torch.testing.assert_close(found, models.step(model, x), atol=1e-4, rtol=1e-4)
    assert "convsel::weight_gradient" in {event.name for event in profile.events()}
    models.agree(fast.eval(), model.eval(), x)


@pytest.mark.parametrize("dynamic", [False, True])
def test_inductors_graphs_train_without_a_second_visit_to_autograd(torch, models, device, dynamic):
    model, x = models.Block(), torch.randn(2, 16, 5, 6)
    fast = torch.compile(copy.deepcopy(model), backend="convsel", dynamic=dynamic)
    torch.testing.assert_close(models.step(fast, x), models.step(model, x), atol=1e-4, rtol=1e-4)
    x = torch.randn(3, 16, 7, 4) if dynamic else x + 1
    with torch.profiler.profile(acc_events=True) as profile:
        found = models.step(fast, x)
    torch.testing.assert_close(found, models.step(model, x), atol=1e-4, rtol=1e-4)
    assert {event.name for event in profile.events() if event.name.startswith("convsel")} == {
        f"convsel::compiled_{name}" for name in ("convolution", "input_gradient", "weight_gradient")
    }
