import copy
import pickle
import subprocess
import sys

import pytest

import convsel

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
    converted = convsel.torch.convert(model, device=device, all_layers=True)
    assert (
        type(model[0]) is nn.Conv2d and converted.state_dict().keys() == model.state_dict().keys()
    )
    for batch, side in ((2, 9), (1, 30), (0, 5), (2, 9)):
        agree(torch, converted, model, torch.randn(batch, 5, side, 8))
    x = torch.randn(2, 5, 9, 8).to(memory_format=torch.channels_last)
    assert agree(torch, converted, model, x).is_contiguous(memory_format=torch.channels_last)
    for again in (copy.deepcopy(converted), pickle.loads(pickle.dumps(converted))):
        agree(torch, again, model, x[:, :, ::2])
    monkeypatch.setattr(torch, "conv2d", None)
    with torch.inference_mode():
        assert converted(x).shape == (2, 6, 5, 6)


def test_importing_changes_nothing_outside():
    script = """
import os, sys, onnx, torch
def state():
    return torch.get_num_threads(), torch.get_num_interop_threads(), dict(os.environ), onnx.__spec__
before = state()
import convsel.cli.main, convsel.onnx, convsel.signal, convsel.torch
import convsel.frontends.onnx.listing.workload
convsel.torch.convert(torch.nn.Sequential(torch.nn.Conv1d(1, 1, 1)), device="numpy")
print(state() == before and sys.modules["onnx"] is onnx)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True\n"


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
    assert all(
        isinstance(ours, type(theirs))
        for ours, theirs in zip(converted[:2], model[:2], strict=True)
    )
    doubled, causal, *others = convsel.torch.report(converted)
    assert all(entry.method for entry in (doubled, *others))
    assert not causal.method and "stays on PyTorch: its class" in causal.reason


def test_bad_input_is_a_clear_error(torch):
    converted = convsel.torch.convert(torch.nn.Conv2d(3, 4, 3), device="numpy")
    x = torch.randn(1, 3, 6, 6)
    for bad, cause in ((x.double(), "float64"), (x[:, :2], "do not fit"), (x[..., :2], "spans")):
        with pytest.raises(convsel.ArgumentError, match=cause) as caught:
            converted(bad)
        assert isinstance(caught.value, RuntimeError)
    for options, cause in (
        ({"torch_threads": 0}, "positive"),
        ({"torch_threads": "2"}, "integer"),
        ({"freezing": True, "trainable": True}, "constants"),
    ):
        with pytest.raises(convsel.ArgumentError, match=cause):
            convsel.torch.convert(converted, **options)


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
    converted = convsel.torch.convert(model, trainable=True, all_layers=True)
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


def test_only_layers_that_gain_are_handed_over(torch, device):
    if device.facts.kind != "cpu":
        pytest.skip("the rule under test is that of a CPU device")
    nn = torch.nn
    model = nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), nn.Conv2d(64, 8, 1))
    converted = convsel.torch.convert(model)
    batch = max(device.facts.compute_units, torch.get_num_threads())
    for side, handed_over in ((56, [True, False]), (4, [False, False]), (56, [True, False])):
        agree(torch, converted, model, torch.randn(batch, 64, side, side))
        report = convsel.torch.report(converted)
        assert [bool(entry.method) for entry in report] == handed_over
    assert str(report[1]) == (
        "1: stays on PyTorch: handing it over to convsel would cost more than it gains"
    )


@pytest.mark.parametrize(
    "dtype, groups, handed_over",
    [("float64", 1, False), ("float64", 64, True), ("float32", 64, False)],
)
def test_a_layer_that_pytorch_has_no_fast_kernel_for_is_handed_over(
    torch, device, dtype, groups, handed_over
):
    if device.facts.kind != "cpu":
        pytest.skip("the rule under test is that of a CPU device")
    model = torch.nn.Conv2d(
        64, 64, 3 if groups > 1 else 1, groups=groups, dtype=getattr(torch, dtype)
    )
    side = 80 * round(torch.get_num_threads() ** 0.5 + 0.5)
    agree(
        torch,
        converted := convsel.torch.convert(model),
        model,
        model.weight.new_ones(1, 64, side, side),
    )
    assert bool(convsel.torch.report(converted)[0].method) is handed_over


def test_changed_settings_and_inputs_take_effect(torch):
    original, x = torch.nn.Conv2d(3, 4, 3).requires_grad_(False), torch.randn(2, 3, 7, 7)
    converted = convsel.torch.convert(original, device="numpy")
    for change in (
        lambda module: setattr(module, "padding", (1, 0)),
        lambda module: setattr(module, "stride", [1, 2]),
        lambda module: module.stride.reverse(),
        lambda module: setattr(module, "bias", None),
        lambda module: setattr(module.weight, "data", module.weight[:2, :, :2].clone()),
    ):
        change(converted), change(original)
        for given in (x, x[0], torch.complex(x, x).conj().imag, x):
            agree(torch, converted, original, given)


def test_a_tensor_subclass_sees_pytorchs_own_function(torch):
    class Negating(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            result = super().__torch_function__(function, types, args, kwargs)
            return -result if function is torch.conv1d else result

    model = torch.nn.Conv1d(2, 2, 1)
    converted = convsel.torch.convert(model, device="numpy")
    agree(torch, converted, model, torch.randn(1, 2, 3).as_subclass(Negating))
    assert "a Negating may compute" in convsel.torch.report(converted)[0].reason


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
