import copy

import pytest

import convsel.torch
from tests.frontends.pytorch.models import Block, agree, step
from tests.frontends.pytorch.snapshots import check_snapshot

pytestmark = pytest.mark.filterwarnings("ignore:::torch")


@pytest.fixture
def model(torch, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.compiler.reset()
    return Block().cuda()


@pytest.fixture
def x(torch):
    return torch.randn(4, 16, 12, 10, device="cuda")


def test_a_converted_model_trains(torch, model, x):
    converted = convsel.torch.convert(model, trainable=True, all_layers=True)
    torch.testing.assert_close(step(converted, x), step(model, x), atol=1e-4, rtol=1e-4)
    with torch.autocast("cuda"):
        torch.testing.assert_close(step(converted, x), step(model, x), atol=2e-2, rtol=2e-2)
    assert all(entry.method for entry in convsel.torch.report(converted))


def test_a_frozen_model_misses_no_edit(torch, model, x):
    agree(converted := convsel.torch.convert(model.eval(), all_layers=True), model, x)
    for each in (model, converted):
        each.first.weight.data[5, 7, 1, 2] = 9
    agree(converted, model, x)


def test_tf32_follows_pytorchs_setting(torch, model, x):
    converted = convsel.torch.convert(model.eval(), all_layers=True)
    for allowed in (True, False):
        torch.backends.cudnn.allow_tf32 = allowed
        agree(converted, model, x, 1e-2 if allowed else 1e-4)
        assert converted.first._convsel.latest.fast_math is allowed


def test_the_operator_passes_pytorchs_checks(torch, model, x):
    operands = x.requires_grad_(), model.second.weight, model.second.bias
    settings = (1, 1), (1, 1, 1, 1), (1, 1), (), 1, True, "conv", "", False
    verdicts = torch.library.opcheck(torch.ops.convsel.convolution.default, operands + settings)
    assert set(verdicts.values()) == {"SUCCESS"}
    doubles = [each.detach().double().requires_grad_() for each in operands]
    assert torch.autograd.gradgradcheck(convsel.torch.functional.conv2d, doubles, fast_mode=True)


def test_the_backend_fuses_and_notices_new_weights(torch, model, x):
    fast = torch.compile(model.eval(), backend=convsel.torch.backend)
    agree(fast, model, x)
    assert convsel.torch.report(fast)[1].fused == ("batch norm", "the residual", "RELU")
    for edit in (
        lambda: model.first.weight.data[5, 7, 1, 2].fill_(9),
        lambda: model.grow.weight.data.view(-1)[-1].fill_(9),
        lambda: setattr(model.second.weight, "data", model.second.weight.data * 2),
        lambda: (model.train()(x), model.eval()),
    ):
        agree(fast, model, x)
        edit()
        agree(fast, model, x)


def test_a_snapshot_on_the_gpu_sees_every_byte(torch):
    check_snapshot("cuda")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_the_backend_takes_every_type_at_any_size(torch, model, x, dtype):
    tolerance = {"float16": 1e-2, "bfloat16": 8e-2, "float64": 1e-10}[dtype]
    model, x = model.eval().to(getattr(torch, dtype)), x.to(getattr(torch, dtype))
    fast = torch.compile(model, backend=convsel.torch.backend, dynamic=True)
    for image in (x, x[:3, :, :9, :7].contiguous()):
        agree(fast, model, image, tolerance)
    assert all(entry.fused for entry in convsel.torch.report(fast)) == (dtype != "float64")


def test_the_backend_follows_the_tf32_setting(torch, model):
    conv = torch.nn.Conv2d(64, 64, 1, bias=False, device="cuda")
    x = torch.randn(32, 64, 32, 32, device="cuda").to(memory_format=torch.channels_last)
    fast, errors = torch.compile(conv, backend=convsel.torch.backend), []
    with torch.no_grad():
        for allowed in (True, False):
            torch.backends.cudnn.allow_tf32 = allowed
            errors.append((fast(x) - torch.conv2d(x.double(), conv.weight.double())).abs().max())
    assert errors[1] < 5e-5 < errors[0] < 1e-2


def test_the_backend_trains(torch, model, x):
    fast = torch.compile(copy.deepcopy(model), backend=convsel.torch.backend)
    torch.testing.assert_close(step(fast, x), step(model, x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("way", ["convert", "backend"])
def test_side_streams_and_graphs(torch, model, x, way):
    fast = convsel.torch.convert(model.eval(), all_layers=True)
    if way == "backend":
        fast = torch.compile(model, backend=convsel.torch.backend)
    agree(fast, model, x)
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.no_grad():
        with torch.cuda.stream(side):
            torch.cuda._sleep(50_000_000)
            y = fast(x.mul_(2))
        side.synchronize()
        torch.testing.assert_close(y, model(x), atol=1e-4, rtol=1e-4)
        with torch.cuda.graph(graph):
            y = fast(x)
        x.normal_()
        graph.replay()
        torch.testing.assert_close(y, model(x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("freezing", [False, True])
def test_a_replay_reads_the_present_weights_unless_they_are_frozen(torch, model, x, freezing):
    options, graph = {"freezing": freezing}, torch.cuda.CUDAGraph()
    fast = torch.compile(model.eval(), backend=convsel.torch.backend, options=options)
    before = agree(fast, model, x)
    with torch.no_grad():
        with torch.cuda.graph(graph):
            y = fast(x)
        model.first.weight.data[5, 7, 1, 2] = 9
        model.second_norm.running_var.mul_(3)
        graph.replay()
        torch.testing.assert_close(y, before if freezing else model(x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("freezing", [False, True])
def test_a_model_may_have_its_first_call_in_a_capture(torch, model, x, freezing):
    settings = {"backend": convsel.torch.backend, "options": {"freezing": freezing}}
    agree(torch.compile(model.eval(), **settings), model, x)
    other, graph = Block().cuda().eval(), torch.cuda.CUDAGraph()
    fast = torch.compile(other, **settings)
    with torch.no_grad(), torch.cuda.graph(graph):
        y = fast(x)
    agree(fast, other, x)
    graph.replay()
    torch.testing.assert_close(y, other(x), atol=1e-4, rtol=1e-4)


def test_training_is_replayed_from_inductors_own_graphs(torch, model, x):
    fast = torch.compile(
        copy.deepcopy(model), backend=convsel.torch.backend, mode="reduce-overhead"
    )
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        x = torch.randn_like(x)
        torch.testing.assert_close(step(fast, x), step(model, x), atol=1e-4, rtol=1e-4)


@pytest.fixture
def between(torch, model):
    from tests.frontends.pytorch import between

    return between


@pytest.mark.parametrize("training", [False, True])
def test_nothing_is_copied_between_inductor_and_convsel(torch, between, x, training):
    assert between.count_copies(between.Foreign().cuda(), x, training) == 0


@pytest.mark.parametrize("mode", [None, "reduce-overhead"])
def test_norms_train_on_convsel(torch, between, x, mode):
    model = between.Norms().cuda()
    fast = torch.compile(copy.deepcopy(model), backend=convsel.torch.backend, mode=mode)
    for _ in range(2):
        call = between.training(fast, model, torch.randn_like(x))
    assert mode or between.operators_of(call).count("convsel::norm_gradients") == 5


@pytest.mark.parametrize("name", ["Branches", "Norms", "Padded"])
def test_a_partition_is_one_call_wherever_its_tensors_lie(torch, between, name, monkeypatch):
    model, kept = getattr(between, name)().cuda().eval(), []
    fast = torch.compile(model, backend=convsel.torch.backend, options={"freezing": True})
    for _ in range(6):
        x = torch.randn(2, 16, 12, 16, device="cuda")
        kept += x, agree(fast, model, x)
    monkeypatch.delattr("convsel.runtime.cuda.modules.KernelCall.start")
    agree(fast, model, torch.randn_like(x))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_work_around_norms_is_as_accurate_as_eager_pytorchs(torch, between, dtype):
    exact = between.Conditioned(256).cuda().to(memory_format=torch.channels_last)
    model = copy.deepcopy(exact).to(getattr(torch, dtype))
    fast = torch.compile(model, backend=convsel.torch.backend)
    x = torch.randn(8, 256, 32, 32, device="cuda").to(memory_format=torch.channels_last)
    with torch.no_grad():
        errors = [(each(x.to(getattr(torch, dtype))) - exact(x)).norm() for each in (fast, model)]
    assert errors[0] < 1.2 * errors[1]


@pytest.mark.parametrize("mode", ["reduce-overhead", "max-autotune"])
def test_inference_is_replayed_with_the_present_weights(torch, between, x, mode):
    models = [between.Foreign().cuda().eval() for _ in range(2)]
    compiled = [torch.compile(each, backend=convsel.torch.backend, mode=mode) for each in models]
    kept = []
    for number in range(12):
        for fast, model in zip(compiled, models, strict=True):
            x = torch.randn_like(x)
            kept.append((y := agree(fast, model, x), y.clone()))
        if number == 5:
            models[0].convs[1].weight.data[5, 7, 1, 2] = 9
    assert all(torch.equal(*pair) for pair in kept)
    names = between.operators_of(between.inference(fast, model, x))
    assert "cudaGraphLaunch" in names and "convsel::partition" not in names


def test_maxima_return_their_gradients_as_pytorchs_do(between):
    between.check_max_pools("cuda")
