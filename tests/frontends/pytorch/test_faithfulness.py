"""A converted model behaves as the original, or the conversion says that it cannot."""

import threading
import weakref
from functools import partial

import pytest

import convsel

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("on_numpy")]

SEEN = {}
"""Globals of a script."""
SCRIPTS_MODEL = None


@pytest.fixture
def make(torch):
    """A model of one convolution, and whatever `then` does with the model and that result."""

    class Model(torch.nn.Module):
        def __init__(self, then=lambda self, y: y.relu()):
            super().__init__()
            self.conv, self.then, self.seen = torch.nn.Conv2d(3, 16, 3), then, {}

        def forward(self, x):
            return self.then(self, self.conv(x))

    return Model


def behaves_alike(torch, model):
    converted = convsel.torch.convert(model)
    for _ in range(2):
        x = torch.randn(2, 3, 6, 7)
        with torch.no_grad():
            found = converted(x)
            assert not model.seen
            found = torch.utils._pytree.tree_map_only(torch.Tensor, torch.clone, found)
            torch.testing.assert_close(found, model(x), check_stride=True)
        model.seen.clear()
    return converted


def write_through_flatten(self, y):
    y.flatten()[0] = 100
    return y


def write_after_view(self, y):
    flat = (y := y.relu_()).view(len(y), -1)
    y += 1
    return flat


def write_through_numpy(self, y):
    y.numpy().reshape(-1)[1] = 100
    return y


@pytest.mark.parametrize(
    "then",
    [
        write_through_flatten,
        write_after_view,
        write_through_numpy,
        lambda self, y: (2 * y).as_strided((5, 5), (3, 1)).clone(),
        lambda self, y: {"strides": (y + y).stride(), "maps": [y, y.sigmoid()]},
        lambda self, y: y.mean((2, 3), keepdim=True) * y,
    ],
)
def test_a_model_that_looks_at_strides_sees_the_originals(torch, make, then):
    converted = behaves_alike(torch, make(then))
    assert convsel.torch.report(converted)[0].method


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_scripted_function_writes_through_a_reshape(torch, make):
    source = "def write(y):\n    y.reshape(-1).mul_(2)\n    return y\n"
    write = torch.jit.CompilationUnit(source).write
    behaves_alike(torch, make(lambda self, y: write(y)))


def test_channels_last_is_used_when_it_is_asked_for(torch):
    nn, formats = torch.nn, {2: torch.channels_last, 3: torch.channels_last_3d}
    for model in (
        nn.Conv2d(3, 4, 3),
        nn.Conv2d(3, 4, 1),
        nn.ConvTranspose2d(3, 4, 2),
        nn.Conv3d(3, 4, 2),
    ):
        x = torch.randn(2, 3, *[5] * len(model.stride))
        y = convsel.torch.convert(model, channels_last=True)(x)
        torch.testing.assert_close(y, model(x))
        assert y.is_contiguous(memory_format=formats[x.dim() - 2]) and model.weight.is_contiguous()


def test_a_method_of_the_model_as_a_hook_uses_the_copy(torch, make):
    class Recording(make):
        def record(self, module, x, y):
            self.seen["y"] = y

    for hook_of in (lambda model: model.record, lambda model: partial(Recording.record, model)):
        model = Recording(lambda self, y: self.seen)
        model.conv.register_forward_hook(hook_of(model))
        behaves_alike(torch, model)


def test_a_hook_that_would_use_the_original_is_refused(torch, make):
    class Catcher:
        def __init__(self, into):
            self.into = into

        def __call__(self, module, x, y):
            self.into["y"] = y

    def hooks(model):
        seen, bias = model.seen, model.conv.bias
        return (
            lambda module, x, y: seen.update(y=y),
            lambda module, x, y: model.seen.update(y=y),
            lambda module, x, y: y * bias.sum(),
            lambda module, x, y, into=seen: into.update(y=y),
            lambda module, x, y, update=seen.update: update(y=y),
            Catcher(seen),
        )

    for kind in range(6):
        model = make()
        model.conv.register_forward_hook(hooks(model)[kind])
        with pytest.raises(convsel.ArgumentError, match="a hook of conv would go on using"):
            convsel.torch.convert(model)


def test_changing_the_copys_parametrizations_leaves_the_original_alone(torch):
    utils, x = torch.nn.utils, torch.randn(1, 3, 5)
    model = torch.nn.Sequential(torch.nn.Conv1d(3, 4, 3), torch.nn.Linear(3, 2))
    for module in model:
        utils.parametrizations.weight_norm(module)
    expected, converted = model(x), convsel.torch.convert(model)
    assert list(converted.state_dict()) == list(model.state_dict())
    converted[0].parametrizations.weight.original0.mul_(2)
    with utils.parametrize.cached():
        doubled = converted(x)
        assert torch.equal(model(x), expected) and not torch.allclose(doubled, expected)
    for module in converted:
        utils.parametrize.remove_parametrizations(module, "weight")
    torch.testing.assert_close(converted(x), doubled)
    assert torch.equal(model(x), expected) and type(converted[0]) is convsel.torch.nn.Conv1d


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_pytorchs_own_hooks_are_copied_with_their_modules(torch, make):
    from torch.nn.utils import prune, spectral_norm

    for change in (spectral_norm, lambda conv: prune.l1_unstructured(conv, "weight", 0.5)):
        change((model := make().eval()).conv)
        behaves_alike(torch, model)


def test_a_callers_recorder_is_still_written_to(torch, make):
    class Recorder(list):
        def __call__(self, module, x, y):
            self.append(y.is_contiguous())

    model, recorder = make(), Recorder()
    for hook in (recorder, recorder.__call__, partial(Recorder.__call__, recorder)):
        model.conv.register_forward_hook(hook)
    convsel.torch.convert(model)(torch.ones(1, 3, 5, 5))
    assert recorder == [True] * 3


def test_a_global_recorder_is_shared_and_a_global_model_refused(torch, make, monkeypatch):
    monkeypatch.setitem(globals(), "SEEN", {})
    (model := make()).conv.register_forward_hook(lambda module, x, y: SEEN.update(y=y))
    convsel.torch.convert(model)(torch.ones(1, 3, 3, 3))
    assert SEEN["y"].shape == (1, 16, 1, 1)
    monkeypatch.setitem(globals(), "SCRIPTS_MODEL", model)
    model.then = lambda self, y: [y * SCRIPTS_MODEL.conv.bias[n] for n in range(2)]
    with pytest.raises(convsel.ArgumentError, match="attribute then would go on using"):
        convsel.torch.convert(model)


def test_what_cannot_be_copied_is_refused_and_left_whole(torch, make):
    class Itself(make):
        def __deepcopy__(self, memo):
            return self

    lazy, locked, weak, itself = make(), make(), make(), Itself()
    lazy.conv, locked.conv.lock = torch.nn.LazyConv2d(16, 3), threading.Lock()
    weak.conv.parent = weakref.ref(weak)
    causes = {
        lazy: "conv is lazy",
        locked: "conv.lock",
        weak: "conv.parent",
        itself: "shares itself",
    }
    for model, cause in causes.items():
        with pytest.raises(convsel.ArgumentError, match=cause):
            convsel.torch.convert(model)
        assert model.conv.weight.requires_grad and not hasattr(model.conv, "_convsel")
    lazy(torch.ones(1, 3, 5, 5))
    behaves_alike(torch, lazy)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
def test_tangents_autocast_and_other_types(torch, make):
    model, x, forward_ad = make(), torch.randn(2, 3, 6, 7), torch.autograd.forward_ad
    both = convsel.torch.convert(model), model
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, torch.randn_like(x))
        torch.testing.assert_close(*(forward_ad.unpack_dual(each(dual)) for each in both))
    with torch.autocast("cpu"):
        torch.testing.assert_close(*(each(x) for each in both), atol=0.02, rtol=0.02)
    for dtype in (torch.float64, torch.bfloat16):
        torch.testing.assert_close(*(m.to(dtype)(x.to(dtype)) for m in both), atol=0.02, rtol=0.02)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.filterwarnings("ignore:While compiling, we found certain side effects")
@pytest.mark.parametrize("tool", ["export", "strict export", "fullgraph", "fx", "trace"])
@pytest.mark.parametrize("threads", [None, 1])
def test_a_captured_graph_has_the_convolutions(torch, make, tool, threads):
    model, x = make(), torch.randn(2, 3, 6, 7)
    model.conv = torch.nn.Sequential(
        model.conv, torch.nn.utils.parametrizations.weight_norm(torch.nn.ConvTranspose2d(16, 2, 2))
    )
    converted = convsel.torch.convert(model, torch_threads=threads)
    free = [{2: torch.export.Dim.DYNAMIC}]
    export = partial(torch.export.export, converted, (x,), dynamic_shapes=free)
    captured = {
        "export": lambda: export().module(),
        "strict export": lambda: export(strict=True).module(),
        "fullgraph": lambda: torch.compile(converted, fullgraph=True, backend="aot_eager"),
        "fx": lambda: torch.fx.symbolic_trace(converted),
        "trace": lambda: torch.jit.trace(converted, x),
    }[tool]()
    captured(x := torch.randn(2, 3, 9, 7))
    with torch.profiler.profile(acc_events=True) as profile:
        y = captured(x)
    torch.testing.assert_close(y, model(x))
    names = {event.name for event in profile.events()}
    assert "convsel::convolution" in names and (tool == "fx" or "aten::convolution" not in names)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_gets_plain_convolutions_and_scripting_is_refused(torch, make, dynamo, tmp_path):
    import onnx

    converted, file = convsel.torch.convert(make().eval()), str(tmp_path / "model.onnx")
    torch.onnx.export(converted, (torch.ones(1, 3, 5, 5),), file, dynamo=dynamo)
    assert [n.op_type for n in onnx.load(file).graph.node] == [
        "Conv",
        "Relu",
    ]
    with pytest.raises(convsel.ArgumentError, match="cannot be scripted"):
        torch.jit.script(converted)
