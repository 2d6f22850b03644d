"""Inductor takes long to compile, so most of these leave the rest to eager PyTorch."""

import copy

import pytest

import convsel

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")]


@pytest.fixture
def models(torch, device):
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


def test_a_block_is_fused_for_any_size_and_the_rest_left_to_inductor(torch, models):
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


def test_a_new_size_is_bound_and_not_compiled(torch, models, compiled, device, monkeypatch):
    model, compilations = models.Block().eval(), []
    fast, real = compiled(model, dynamic=True), convsel.engine.compile_graph
    monkeypatch.setattr(
        convsel.engine, "compile_graph", lambda *given: compilations.append(1) or real(*given)
    )
    for batch, height, width in (2, 40, 44), (3, 41, 50), (5, 60, 36):
        models.agree(fast, model, torch.randn(batch, 16, height, width))
    assert len(compilations) == 1 or device.facts.kind == "gpu"


def test_no_compiler_is_needed(torch, models):
    model = models.Block().eval()
    with torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",)}), torch.inference_mode():
        models.agree(torch.compile(model, backend="convsel"), model, torch.randn(1, 16, 5, 5))
    assert [each[0] for each in fused(model)] == ["batch norm"] * 3


def test_activations_and_scales_are_fused(torch, models, compiled):
    nn = torch.nn
    kinds = [nn.ReLU6(), nn.LeakyReLU(0.2), nn.Sigmoid(), nn.Tanh(), nn.SiLU(), nn.Hardswish()]
    kinds += nn.GELU(), nn.ELU(0.5), nn.SELU(), nn.GELU("tanh")
    pairs = [(nn.Conv1d(16, 16, 3, padding="same"), each) for each in kinds]
    model = nn.Sequential(*(module for pair in pairs for module in pair))
    fast = compiled(lambda x: model(x) + (3 - model[0](x) / 2))
    models.agree(fast, lambda x: model(x) + (3 - model[0](x) / 2), 9 * torch.randn(2, 16, 7))
    assert [bool(each) for each in fused(model)] == [True] * 9 + [False]


def test_linear_layers_over_pixels_are_convolutions(torch, models, compiled):
    from benchmarks.pytorch.models import NextBlock

    model, x = NextBlock(16), torch.randn(2, 16, 5, 6).to(memory_format=torch.channels_last)
    fast = compiled(model)
    assert models.agree(fast, model, x).stride() == x.stride()
    with torch.no_grad(), torch.profiler.profile(acc_events=True) as profile:
        fast(x)
    names = [event.name for event in profile.events()]
    assert names.count("convsel::partition") == 2 and not {"aten::gelu", "aten::addmm"} & {*names}


def test_views_and_writes_in_place_see_the_original_format(torch, models, compiled):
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


def test_autocast_and_converted_models_are_fused(torch, models, compiled):
    model = models.Block().eval()
    fast = compiled(convsel.torch.convert(model))
    with torch.autocast("cpu"):
        y = models.agree(fast, model, torch.randn(2, 16, 5, 5).bfloat16(), tolerance=0.05)
    assert y.dtype == torch.bfloat16 and all(fused(fast))


def test_it_trains(torch, models, compiled):
    model, x = models.Block(), torch.randn(2, 16, 5, 5)
    fast = compiled(copy.deepcopy(model))
    with torch.profiler.profile(acc_events=True) as profile:
        found = models.step(fast, x)
    torch.testing.assert_close(found, models.step(model, x), atol=1e-4, rtol=1e-4)
    assert "convsel::weight_gradient" in {event.name for event in profile.events()}
    models.agree(fast.eval(), model.eval(), x)


@pytest.mark.parametrize("dynamic", [False, True])
def test_inductors_graphs_train_without_a_second_visit_to_autograd(torch, models, dynamic):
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


FOLDS = {
    "a factor that underflows the weights": ("float16", lambda y, k: y * 1e-6),
    "a factor that overflows the weights": ("float16", lambda y, k: y * 1e3 * 1e3),
    "a divisor with a zero": ("float32", lambda y, k: (y / k).tanh()),
    "an infinite factor": ("float32", lambda y, k: (y * k.reciprocal()).sigmoid()),
    "a factor that is not a number": ("float32", lambda y, k: y * (k / k)),
    "an infinite term": ("float32", lambda y, k: (y + k.log()).relu()),
    "a tiny factor": ("float32", lambda y, k: (y * 1e-22) * 1e-22),
    "a huge factor": ("float32", lambda y, k: (y * 1e-25 * 1e38 * 1e28).tanh()),
}


@pytest.mark.parametrize("name", FOLDS)
def test_folding_changes_no_result(torch, models, compiled, name):
    dtype, function = getattr(torch, FOLDS[name][0]), FOLDS[name][1]
    conv = torch.nn.Conv2d(16, 16, 3, bias=False, dtype=dtype)
    k = torch.nn.Parameter(torch.arange(16, dtype=dtype).view(16, 1, 1))
    x = torch.randn(2, 16, 5, 5, dtype=dtype) * (1e-3 if "overflows" in name else 1e4)
    with torch.no_grad():
        found, expected = compiled(lambda x: function(conv(x), k))(x), function(conv(x), k)
    scale = expected.nan_to_num(0, 0, 0).abs().max().item()
    tolerance = scale * (3e-3 if dtype is torch.float16 else 1e-4)
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=0, equal_nan=True)
    assert convsel.torch.report(conv)[0].method


def test_a_quotient_that_is_compared_or_rounded_stays_exact(torch, models, compiled):
    box = torch.nn.Parameter(torch.ones(16, 7, 1, 7))

    def model(mask):
        return [step(torch.conv2d(mask, box) / 49) for step in (torch.floor, lambda y: y == 1)]

    with torch.no_grad():
        floors, is_full = compiled(model)(torch.ones(1, 7, 2, 9))
    assert floors.eq(1).all() and is_full.all()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_every_floating_type_runs(torch, models, compiled, dtype):
    tolerance = {"float16": 1e-2, "bfloat16": 8e-2, "float64": 1e-12}[dtype]
    model = models.Block().eval().to(getattr(torch, dtype))
    x = torch.randn(2, 16, 5, 5).to(getattr(torch, dtype))
    models.agree(compiled(lambda x: model(x)), model, x, tolerance)
    assert all(fused(model)) == (dtype != "float64")
    assert all(
        entry.method or "on convsel" in entry.reason for entry in convsel.torch.report(model)
    )


def test_elementwise_operators_agree_with_eager_pytorch(torch, models, compiled):
    functional, conv = torch.nn.functional, torch.nn.Conv2d(16, 16, 1)
    row = torch.nn.Parameter(torch.randn(6))

    def model(x, gate):
        y = conv(x)
        return (
            torch.sub(y, x, alpha=3).clamp(max=2).abs() / (gate + 2),
            functional.hardsigmoid(-y.permute(0, 3, 2, 1) * gate.permute(0, 3, 2, 1)),
            torch.ops.aten.elu(y + row, 0.5, 2.0, 3.0).clamp_min(-0.5),
            y.permute(0, 2, 3, 1) + y.permute(0, 2, 3, 1) * x.permute(0, 2, 3, 1)[0],
            y * row.expand(3, 1, 1, 1, 6),
        )

    x, gate = torch.randn(2, 16, 5, 6), torch.rand(2, 16, 1, 1)
    x[0, 0, 0, 0] = torch.nan
    with torch.no_grad():
        found, expected = compiled(model)(x, gate), model(x, gate)
    torch.testing.assert_close(
        found, expected, atol=1e-5, rtol=1e-5, equal_nan=True, check_stride=True
    )


def test_outputs_that_are_views_of_each_other_stay_so(torch, models, compiled):
    conv = torch.nn.Conv2d(16, 16, 1)

    def model(x):
        y = conv(x).relu()
        return y, y.permute(0, 2, 3, 1), y.clone()

    with torch.no_grad():
        y, view, copy = compiled(model)(torch.randn(2, 16, 5, 6))
    assert view.data_ptr() == y.data_ptr() != copy.data_ptr() and torch.equal(copy, y)


def test_odd_inputs_are_taken(torch, models, compiled):
    model = models.Block().eval()
    misaligned = torch.randn(1 + 2 * 16 * 25)[1:].view(2, 16, 5, 5)
    for x in (misaligned, torch.randn(2, 1, 5, 10).expand(2, 16, 5, 10)[..., ::2]):
        models.agree(compiled(model), model, x)
    with torch.no_grad():
        assert compiled(model.grow)(torch.empty(0, 16, 5, 5)).shape == (0, 32, 10, 10)


def test_sizes_that_the_model_asks_for_do_not_stop_fusion(torch, models, compiled):
    conv = torch.nn.Conv2d(16, 16, 3, 2)

    def model(x):
        y = conv(x).relu()
        return y.reshape(y.shape[0], 4, 4 * y.shape[2], y.shape[3])

    fast = compiled(model, dynamic=True)
    for size in (9, 14):
        models.agree(fast, model, torch.randn(2, 16, size, size + 2))
    assert fused(conv) == [("RELU",)]


@pytest.mark.parametrize("threads", [None, 1])
def test_pytorchs_threads_change_only_on_request(torch, models, threads):
    conv, seen, usual = torch.nn.Conv2d(16, 16, 1), [], torch.get_num_threads()

    @torch.library.custom_op(f"convsel_tests::count_threads_{threads}", mutates_args=())
    def count_threads(x: torch.Tensor) -> torch.Tensor:
        seen.append(torch.get_num_threads())
        return x.clone()

    count_threads.register_fake(torch.empty_like)
    options = {"inductor": False, "torch_threads": threads}
    fast = torch.compile(lambda x: count_threads(conv(x)), backend="convsel", options=options)
    torch.set_num_threads(3)
    try:
        with torch.no_grad():
            fast(torch.randn(2, 16, 5, 6))
        assert seen == [threads or 3] and torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(usual)
