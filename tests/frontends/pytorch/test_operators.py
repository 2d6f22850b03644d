import itertools
from functools import partial

import pytest

import convsel

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:Using padding='same'", "ignore::DeprecationWarning:torch"),
]

CASES = {
    "conv1d": ((2, 4, 7), (6, 2, 2), {"padding": "same", "dilation": 3, "groups": 2}),
    "conv2d": ((2, 2, 5, 4), (4, 1, 3, 2), {"stride": (2, 1), "padding": 1, "groups": 2}),
    "conv3d": ((2, 3, 3, 4), (2, 2, 2, 1, 2), {"stride": 2}),
    "conv_transpose1d": ((1, 2, 4), (2, 3, 3), {"stride": 2, "output_padding": 1, "dilation": 2}),
    "conv_transpose2d": ((2, 4, 2, 3), (4, 1, 2, 2), {"stride": 3, "padding": (1, 0), "groups": 2}),
    "conv_transpose3d": ((1, 2, 2, 2, 2), (2, 1, 2, 1, 2), {"stride": (1, 2, 1)}),
}


def case(torch, name):
    x, w, settings = CASES[name]
    filters = w[1] * settings.get("groups", 1) if "transpose" in name else w[0]
    tensors = [
        torch.randn(each, dtype=torch.float64, requires_grad=True) for each in (x, w, filters)
    ]
    libraries = convsel.torch.functional, torch.nn.functional
    return *(partial(getattr(each, name), **settings) for each in libraries), tensors


@pytest.mark.parametrize("name", CASES)
def test_values_and_derivatives_are_pytorchs(torch, on_numpy, name):
    ours, theirs, tensors = case(torch, name)
    torch.testing.assert_close(ours(*tensors), theirs(*tensors))
    checks = {"fast_mode": True, "check_batched_grad": True}
    assert torch.autograd.gradcheck(ours, tensors, check_forward_ad=True, **checks)
    assert torch.autograd.gradgradcheck(ours, tensors, check_fwd_over_rev=True, **checks)


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
def test_torch_func_transforms_them(torch, on_numpy, name):
    *functions, tensors = case(torch, name)
    x, w, b = (each.detach() for each in tensors)
    xs, ws, bs = (torch.randn(3, *each.shape).double() for each in tensors)

    def results(f):
        def loss(x, w, b):
            return f(x, w, b).sin().sum()

        gradients = torch.func.grad(loss, (0, 1, 2))
        return (
            torch.vmap(gradients, (0, None, None))(xs, w, b),
            torch.vmap(gradients, (None, 1, 0))(x, ws.movedim(0, 1), bs),
            torch.vmap(f, (None, None, 0))(x, w, bs),
            torch.func.hessian(loss, 1)(x, w, b),
            torch.func.jvp(partial(f, x, w), (b,), (bs[0],)),
            torch.func.functionalize(f)(x, w, b),
        )

    torch.testing.assert_close(*map(results, functions))


def test_each_passes_opcheck(torch, on_numpy):
    assert convsel.torch.functional
    x, w, y = (
        torch.randn(s, requires_grad=True) for s in ((2, 3, 6, 5), (4, 3, 3, 3), (2, 4, 3, 5))
    )
    settings = (2, 1), (1, 1, 1, 1), (1, 1), (), 1, True, "conv", "", False
    operators = torch.ops.convsel
    for operator, operands in (
        (operators.convolution, (x, w, torch.randn(4, requires_grad=True))),
        (operators.input_gradient, (y, w, [*x.shape])),
        (operators.weight_gradient, (x, y, [*w.shape])),
    ):
        verdicts = torch.library.opcheck(operator.default, (*operands, *settings))
        assert set(verdicts.values()) == {"SUCCESS"}


def test_autocast_gives_pytorchs_types_and_sums_in_floats(torch, on_numpy):
    x, w = torch.ones(1, 1, 40, 40), torch.ones(1, 1, 1, 1, requires_grad=True)
    b = torch.zeros(1, requires_grad=True)
    with torch.autocast("cpu"):
        y = convsel.torch.functional.conv2d(x, w, b)
        assert convsel.torch.functional.conv2d(x.double(), w.double()).dtype == torch.float64
    y.backward(torch.ones_like(y))
    assert (y.dtype, b.grad.dtype) == (torch.bfloat16, torch.float32)
    assert b.grad.item() == w.grad.item() == 1600


def test_any_memory_runs_on_a_device(torch, device):
    w = torch.randn(16, 16, 3, 3)
    unaligned = torch.randn(1 + 2 * 16 * 9 * 9)[1:].view(2, 9, 9, 16).permute(0, 3, 1, 2)
    for x in (unaligned, unaligned[:, :, ::2], unaligned[:0], unaligned[:1].expand(3, -1, -1, -1)):
        y, expected = (
            convsel.torch.functional.conv2d(x, w, None, 1, 1),
            torch.conv2d(x, w, None, 1, 1),
        )
        torch.testing.assert_close(y, expected, atol=1e-4, rtol=1e-4, check_stride=bool(len(x)))


def test_what_convsel_cannot_run_is_left_to_pytorch_with_a_warning(torch, on_numpy):
    x, w = torch.randn(1, 2, 5, dtype=torch.complex64), torch.randn(3, 2, 2, dtype=torch.complex64)
    with pytest.warns(RuntimeWarning, match="no torch.complex64"):
        assert torch.equal(convsel.torch.functional.conv1d(x, w), torch.conv1d(x, w))
    x, w = (each.real.clone().requires_grad_() for each in (x, w))
    with pytest.warns(RuntimeWarning, match="the limit is"):
        found = torch.autograd.grad(
            convsel.torch.functional.conv1d(x, w, None, 2**21).sum(), (x, w)
        )
    torch.testing.assert_close(
        found, torch.autograd.grad(torch.conv1d(x, w, None, 9).sum(), (x, w))
    )


def test_bad_arguments_are_named(torch, on_numpy):
    x, w = torch.ones(1, 2, 2, 2), torch.ones(2, 2, 2, 2)
    ours = convsel.torch.functional
    for call, cause in (
        (lambda: ours.conv2d(x, w, torch.ones(3)), "bias"),
        (lambda: ours.conv2d(x, w, stride=0), "positive"),
        (lambda: ours.conv2d(x, w, stride=(1, 1, 1)), "2 axes"),
        (lambda: ours.conv2d(x, w, padding=-1), "negative"),
        (lambda: ours.conv2d(x, w, None, 2, "same"), "without a stride"),
        (lambda: ours.conv1d(x, w), "do not fit"),
        (lambda: ours.conv_transpose2d(x, w, None, 2, 2), "no output"),
        (lambda: ours.conv_transpose2d(x, w, output_padding=1), "below the stride"),
    ):
        with pytest.raises(convsel.ArgumentError, match=cause) as caught:
            call()
        assert isinstance(caught.value, RuntimeError)
    for arguments in ((x.numpy(), w), (x, None), (x, w, 1.0), (x, w, None, 1.5)):
        for error in (TypeError, RuntimeError):
            with pytest.raises(error, match="must be"):
                ours.conv2d(*arguments)


@pytest.mark.parametrize("name", CASES)
def test_results_have_pytorchs_strides(torch, on_numpy, name):
    """PyTorch's depend on the kernel that it chooses, and so on the type and the sizes."""
    ours, theirs = getattr(convsel.torch.functional, name), getattr(torch.nn.functional, name)
    rank = int(name[-2])
    for dtype, channels, size, x_last, w_last, autocast in itertools.product(
        (torch.float32, torch.float64, torch.bfloat16), (1, 4), (1, 2), *[(False, True)] * 3
    ):
        x = torch.ones(channels, channels, *[3] * rank, dtype=dtype)
        w = torch.ones(channels, channels, *[size] * rank, dtype=dtype)
        x, w = (
            each.movedim(1, -1).clone(memory_format=torch.contiguous_format).movedim(-1, 1)
            if last
            else each
            for each, last in ((x, x_last), (w, w_last))
        )
        for given, dilation in ((x, 1), (x[0], 1), (x, 2), (x[..., ::2], 1)):
            with torch.autocast("cpu", enabled=autocast):
                y, expected = (f(given, w, dilation=dilation) for f in (ours, theirs))
            case = given.shape, given.stride(), w.shape, w.stride(), dtype
            if channels == 1:  # the strides of its other axes are the same in both formats
                y, expected = y.squeeze(), expected.squeeze()
            assert y.stride() == expected.stride(), case
