"""After two plain calls, a converted module must still notice whatever is different."""

import pytest

import convsel

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("on_numpy")]


@pytest.fixture
def warm(torch):
    original, x = torch.nn.Conv2d(3, 4, 3).requires_grad_(False), torch.randn(2, 3, 7, 7)
    converted = convsel.torch.convert(original)
    for _ in range(2):
        torch.testing.assert_close(converted(x), original(x))
    return converted, original, x


def test_a_repeated_call_leaves_out_the_operator(torch, warm, monkeypatch):
    converted, original, x = warm
    monkeypatch.setattr("convsel.frontends.torch.operators.calls.CONVOLUTION", None)
    torch.testing.assert_close(converted(2 * x), original(2 * x))
    assert convsel.torch.report(converted)[0].method


def test_other_inputs_get_their_own_results(torch, warm):
    converted, original, x = warm
    negated = torch.complex(x, x).conj().imag
    for other in (x[:1], x[0], x.contiguous(memory_format=torch.channels_last), negated):
        for given in (x, x, other, other):
            y, expected = converted(given), original(given)
            torch.testing.assert_close(y, expected, check_stride=True)
    with pytest.raises(convsel.ArgumentError, match="float64"):
        converted(x.double())


def test_changed_settings_and_parameters_take_effect(torch, warm):
    converted, original, x = warm
    for change in (
        lambda module: setattr(module, "padding", (1, 0)),
        lambda module: setattr(module, "stride", [1, 2]),
        lambda module: module.stride.reverse(),
        lambda module: setattr(module, "stride", (1, 1)),
        lambda module: module.weight.data.mul_(2),
        lambda module: module.bias.data.add_(1),
        lambda module: setattr(module, "bias", None),
        lambda module: setattr(module.weight, "data", module.weight[:2, :, :2].clone()),
    ):
        change(converted), change(original)
        for _ in range(2):
            torch.testing.assert_close(converted(x), original(x))


@pytest.mark.filterwarnings("ignore:`torch.jit.script`")  # forward mode loads rules with it
def test_derivatives_and_transforms_still_see_the_call(torch, warm):
    converted, original, x = warm
    dual = torch.autograd.forward_ad

    def backward(module):
        return torch.autograd.grad(module(own := x.clone().requires_grad_()).sum(), own)

    def forward(module):
        with dual.dual_level():
            return dual.unpack_dual(module(dual.make_dual(x, x))).tangent

    def cast(module):
        with torch.autocast("cpu"):
            return str(module(x).dtype) == "torch.bfloat16"

    def mapped(module):
        return torch.func.vmap(module)(torch.stack([x, -x]))

    for use in (backward, forward, cast, mapped):
        converted(x)
        torch.testing.assert_close(use(converted), use(original))


def test_the_profiler_and_dispatch_modes_still_see_the_operator(torch, warm):
    from torch.utils._python_dispatch import TorchDispatchMode

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **(kwargs or {}))

    (converted, _, x), seen = warm, []
    with Recorder():
        converted(x)
    assert seen == [torch.ops.convsel.convolution.default]
    with torch.autograd.profiler.profile() as profile:
        converted(x)
    assert "convsel::convolution" in {event.name for event in profile.function_events}
