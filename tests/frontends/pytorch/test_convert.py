import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import convsel
from tests.cases import DATA

pytestmark = pytest.mark.slow


def agree(torch, converted, original, x):
    with torch.no_grad():
        y, expected = converted(x), original(x)
    torch.testing.assert_close(y, expected, atol=1e-4, rtol=1e-4)
    return y


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("padding", [1, "same", "valid"])
@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
def test_every_padding(torch, mode, padding):
    settings = {"padding": padding, "padding_mode": mode, "groups": 2}
    for module, shape in (
        (torch.nn.Conv1d(4, 6, 4, dilation=3, **settings), (2, 4, 19)),
        (torch.nn.Conv2d(4, 6, (2, 5), bias=False, **settings), (2, 4, 9, 8)),
    ):
        converted = convsel.torch.convert(module, device="numpy")
        agree(torch, converted, module, torch.randn(shape))
        agree(torch, converted, module, torch.randn(shape[1:]))


def test_a_model_on_a_device(torch, device, monkeypatch):
    nn = torch.nn
    model = nn.Sequential(nn.Conv2d(5, 6, 3, (2, 1), (1, 0)), nn.BatchNorm2d(6), nn.ReLU()).eval()
    converted = convsel.torch.convert(model, device=device)
    assert (
        type(model[0]) is nn.Conv2d and converted.state_dict().keys() == model.state_dict().keys()
    )
    for batch, side in ((2, 9), (1, 30), (0, 5), (2, 9)):
        agree(torch, converted, model, torch.randn(batch, 5, side, 8))
    x = torch.randn(2, 5, 9, 8).to(memory_format=torch.channels_last)
    assert agree(torch, converted, model, x).is_contiguous(memory_format=torch.channels_last)
    for again in (copy.deepcopy(converted), pickle.loads(pickle.dumps(converted))):
        agree(torch, again, model, x[:, :, ::2])
    monkeypatch.setattr(nn.functional, "conv2d", None)
    with torch.inference_mode():
        assert converted(x).shape == (2, 6, 5, 6)


def test_pytorch_gets_its_threads_back(torch, device):
    seen, usual = [], torch.get_num_threads()
    model = torch.nn.Sequential(torch.nn.Conv1d(5, 6, 3), torch.nn.ReLU(), torch.nn.Linear(7, 2))
    for module in model[1:]:
        module.register_forward_hook(lambda *call: seen.append(torch.get_num_threads()))
    converted = convsel.torch.convert(model, device=device)
    converted(torch.ones(1, 5, 9))
    with pytest.raises(convsel.ArgumentError):
        converted(torch.ones(1, 4, 9))
    assert seen == [1 if device.facts.kind == "cpu" else usual, usual]
    assert torch.get_num_threads() == usual


def test_a_thread_that_starts_during_a_call_gets_the_usual_threads(torch):
    def in_a_new_thread(*call):
        if not after:
            after.append(None)
            with ThreadPoolExecutor(1) as pool:
                pool.submit(converted, x).result()
                after.append(pool.submit(torch.get_num_threads).result())

    after, usual, x = [], torch.get_num_threads(), torch.ones(1, 5, 9)
    converted = convsel.torch.convert(torch.nn.Sequential(torch.nn.Conv1d(5, 6, 3)))
    converted[0].register_forward_hook(in_a_new_thread)
    converted(x)
    assert after == [None, usual] and torch.get_num_threads() == usual


def test_importing_changes_nothing_outside():
    script = """
import os, sys, onnx, torch
def state():
    return torch.get_num_threads(), torch.get_num_interop_threads(), dict(os.environ), onnx.__spec__
before = state()
import convsel.cli.main, convsel.onnx, convsel.signal, convsel.torch, convsel.workloads.onnx.models
convsel.torch.convert(torch.nn.Sequential(torch.nn.Conv1d(1, 1, 1)), device="numpy")
print(state() == before and sys.modules["onnx"] is onnx)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True\n"


def test_a_model_that_the_first_release_pickled_runs(torch):
    converted, x, expected = torch.load(DATA / "converted_v1.pt", weights_only=False)
    torch.testing.assert_close(converted(x), expected)
    assert isinstance(converted[0], convsel.torch.ConvselConv2d)


def test_new_weights_take_effect(torch):
    original, x = torch.nn.Conv2d(3, 4, 3), torch.randn(1, 3, 6, 6)
    converted = convsel.torch.convert(original, device="numpy")
    for load in (
        lambda new: converted.load_state_dict(new.state_dict()),
        lambda new: converted.load_state_dict(new.state_dict(), assign=True),
        lambda new: [
            p.data.copy_(q) for p, q in zip(converted.parameters(), new.parameters(), strict=True)
        ],
    ):
        converted(x)
        load(new := torch.nn.Conv2d(3, 4, 3))
        agree(torch, converted, new, x)


def test_subclasses_and_parametrizations_keep_their_behaviour(torch):
    class Doubled(torch.nn.Conv1d):
        def forward(self, x):
            return 2 * super().forward(x)

    class Causal(torch.nn.Conv1d):
        def _conv_forward(self, x, weight, bias):
            return torch.nn.functional.conv1d(
                torch.nn.functional.pad(x, (1, 0)), -weight, bias=bias
            )

    with pytest.warns(FutureWarning):
        old_normed = torch.nn.utils.weight_norm(torch.nn.Conv1d(3, 3, 2))
    edited = torch.nn.Conv1d(3, 3, 2)
    edited.dilation = edited.padding = (2,)
    normed = torch.nn.utils.parametrizations.weight_norm(torch.nn.Conv1d(3, 3, 2))
    model = torch.nn.Sequential(Doubled(3, 3, 2), Causal(3, 3, 2), normed, old_normed, edited)
    converted = convsel.torch.convert(convsel.torch.convert(model), device="numpy")
    agree(torch, converted, model, torch.randn(1, 3, 9))
    assert all(entry.method for entry in convsel.torch.report(converted))


def test_bad_input_is_a_clear_error(torch):
    converted = convsel.torch.convert(torch.nn.Conv2d(3, 4, 3), device="numpy")
    x = torch.randn(1, 3, 6, 6)
    for bad, cause in ((x.double(), "float64"), (x[:, :2], "do not fit"), (x[..., :2], "spans")):
        with pytest.raises(convsel.ArgumentError, match=cause):
            converted(bad)


def test_all_six_modules_train(torch):
    from tests.frontends.pytorch.models import step

    for rank in (1, 2, 3):
        plain, transposed = (getattr(torch.nn, f"Conv{t}{rank}d") for t in ("", "Transpose"))
        model = torch.nn.Sequential(plain(2, 16, 3, padding=1), transposed(16, 2, 3, 2, 1, 1))
        converted = convsel.torch.convert(model, device="numpy", trainable=True)
        x = torch.randn(2, 2, *[4] * rank)
        torch.testing.assert_close(step(converted, x), step(model, x))
        assert all(entry.method for entry in convsel.torch.report(converted))
        assert converted[1](model[0](x), output_size=[7] * rank).shape[2:] == (7,) * rank


def test_a_step_of_training_on_a_device(torch, device):
    from tests.frontends.pytorch.models import Block, step

    model, x = Block(), torch.randn(2, 16, 9, 9)
    converted = convsel.torch.convert(model, trainable=True)
    torch.testing.assert_close(step(converted, x), step(model, x), atol=1e-4, rtol=1e-4)
    for each in (model, converted):
        each.first.weight.data[5, 7, 1, 2] = 9
    agree(torch, converted, model, x)


def test_a_frozen_model_passes_gradients_to_its_input(torch):
    model, x = torch.nn.Conv2d(3, 4, 3), torch.randn(1, 3, 6, 6, requires_grad=True)
    model.bias.requires_grad_(False)
    frozen = convsel.torch.convert(model, device="numpy")
    torch.testing.assert_close(*(torch.autograd.grad(m(x).sum(), x) for m in (frozen, model)))
    trainable = convsel.torch.convert(model, device="numpy", trainable=True)
    assert [p.requires_grad for m in (frozen, trainable) for p in m.parameters()] == [0, 0, 1, 0]


def test_sizes_in_turn_are_not_packed_again(torch, device, monkeypatch):
    from convsel.frontends.torch.running import choice

    converted = convsel.torch.convert(torch.nn.Conv2d(5, 6, 3, (2, 1), (1, 0)))
    images = [torch.randn(2, 5, height, 8) for height in range(9, 18)]
    first = list(map(converted, images))
    monkeypatch.setattr(choice, "build", None)
    monkeypatch.setattr(type(converted._convsel.latest), "keep", None)
    assert all(map(torch.equal, map(converted, images), first))


def test_the_report_has_each_method_or_reason(torch):
    conv = torch.nn.Conv1d
    model = torch.nn.ModuleDict(
        {"real": conv(2, 2, 1), "complex": conv(2, 2, 1, dtype=torch.cfloat), "idle": conv(2, 2, 1)}
    )
    converted, x = convsel.torch.convert(model, device="numpy"), torch.randn(1, 2, 3)
    agree(torch, converted["real"], model["real"], x)
    agree(torch, converted["complex"], model["complex"], x * 1j)
    real, other, idle = report = convsel.torch.report(converted)
    assert real.method in convsel.ConvolutionMethod.__members__ and real.variant in str(report)
    assert str(other) == "complex: stays on PyTorch: convsel has no torch.complex64"
    assert idle.method is None and "none yet" in idle.reason
