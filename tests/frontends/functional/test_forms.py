"""The whole family through `configure` and the functions."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convsel
from convsel import Conv3dInfo, ConvProblem, Padding3D, PadStrideInfo, Size3D, Tensor, grad
from tests.cases import data, problem

ONES = np.ones((1, 1, 2, 2), "f")


@pytest.mark.parametrize(
    "text",
    [
        "src=2x4x5x6x7 filters=6x1x2x3 stride=3x2x1 pad=1,2,3,4,5,6 dilation=1x2x3 groups=2"
        " border=reflect layout=ndhwc type=bf16 act=relu residual",
        "src=1x4x5x6 filters=6x2x3 stride=2x3 transposed output_pad=1x2 layout=nchw type=f64",
        "src=1x4x5x6 filters=6x2x3 layout=nhwc type=f16 fast_math input_gradient",
        "src=1x4x5x6 filters=6x2x3 transposed layout=nchw type=f32 weight_gradient",
    ],
)
def test_a_form_survives_its_string_and_json(text):
    p = ConvProblem.parse(text)
    assert str(p) == text
    assert ConvProblem.from_json(p.to_json()) == ConvProblem(**p.field_values()) == p


def test_a_plain_problem_has_no_new_fields():
    p = ConvProblem.parse("src=1x4x5x6 filters=6x2x3")
    assert list(json.loads(p.to_json()))[-1] == list(p.field_values())[-1] == "dynamic_weights"
    assert str(p.input_gradient()) == f"{p} input_gradient"
    assert str(p.weight_gradient()) == f"{p} weight_gradient"


def test_acls_3d_configs_name_x_first():
    info = Conv3dInfo(Size3D(1, 2, 3), Padding3D(6, 5, 4, 3, 2, 1), dilation=Size3D(3, 2, 1))
    p = ConvProblem.from_args((7, 2, 4, 9, 8, 7), (6, 2, 1, 2, 3), conv_info=info, num_groups=2)
    assert str(p) == (
        "src=14x4x9x8x7 filters=6x1x2x3 stride=3x2x1 pad=2,1,4,3,6,5 dilation=1x2x3 groups=2"
        " layout=ncdhw type=f32"
    )
    assert Padding3D(1, 2, 3) == Padding3D(1, 1, 2, 2, 3, 3)
    ceil = Conv3dInfo(stride=2, round_type="ceil")
    assert (
        ConvProblem.from_args((1, 4, 4, 4), (1, 1, 3, 3, 3), conv_info=ceil).out_sizes == (2,) * 3
    )


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: convsel.conv_transpose2d(ONES, ONES, None, 2, 0, 2), "output_padding is 2"),
        (lambda: convsel.conv_transpose2d(ONES, ONES, None, 2, 2), "output is empty: padding"),
        (lambda: convsel.conv_transpose2d(ONES, ONES, padding="same"), "padding is 'same'"),
        (lambda: convsel.conv_transpose2d(ONES, ONES, padding_mode="reflect"), "padding_mode"),
        (lambda: convsel.conv_transpose2d(ONES, ONES.repeat(2, 0)), "start with the input's"),
        (lambda: convsel.conv2d(ONES, ONES, padding_mode="wrap"), "padding_mode is 'wrap'"),
        (lambda: convsel.conv2d(ONES, ONES, residual=ONES), "residual has shape"),
        (lambda: convsel.conv2d(ONES, ONES, residual=np.ones((1,) * 4)), "residual is F64"),
        (lambda: convsel.conv3d(ONES, ONES), "five axes"),
        (lambda: convsel.conv1d(ONES[0], ONES[0], stride=(1, 1)), "stride must be"),
        (lambda: grad.conv2d_input(ONES.shape, ONES, ONES), "grad_output has shape"),
        (lambda: grad.conv2d_input(4, ONES, ONES), "input_size"),
        (lambda: grad.conv2d_weight(ONES, (1, 1, 1, 1), ONES.astype("e")), "grad_output is F16"),
        (lambda: convsel.configure(ONES, ONES, output_padding=1), "transposed=True"),
        (lambda: convsel.configure(ONES, ONES, conv_info=Conv3dInfo()), "rank 5"),
        (lambda: convsel.configure(ONES, ONES[None], conv_info=PadStrideInfo(2)), "Conv3dInfo"),
        (lambda: convsel.configure(ONES, ONES, data_layout="NDHWC"), "not 3-D"),
        (lambda: problem("src=1x1x2x2 filters=1x1x1", dtype="int8").input_gradient(), "floating"),
        (lambda: problem("src=1x1x2x2 filters=1x1x1 act=relu input_gradient"), "no activation"),
    ],
)
def test_a_bad_combination_names_its_argument(call, cause):
    with pytest.raises(convsel.ArgumentError, match=cause):
        call()


def test_a_residual_is_read_at_each_run_and_may_be_the_output(device):
    p = problem("src=1x4x6x5 filters=4x3x3 pad=1,1,1,1 residual act=relu")
    x, w, b, residual = data(p)
    keywords = {"conv_info": PadStrideInfo(1, 1, 1, 1), "act_info": p.act_info, "device": device}
    held = residual.copy()
    layer = convsel.configure(x, w, b, residual=held, **keywords)
    held *= 2
    convsel.testing.assert_close(layer.run(), p, x, w, b, held)
    for both in (residual.copy(), Tensor.from_numpy(residual, device=device)):
        convsel.testing.assert_close(layer.run(residual=both, out=both), p, x, w, b, residual)
    with pytest.raises(convsel.StateError, match=r"run\(residual="):
        convsel.configure(x, w, residual=p.dst_shape, **keywords).run()
    with pytest.raises(convsel.ArgumentError, match="has no residual"):
        convsel.configure(x, w, **keywords).run(residual=residual)


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_1d_tensors_have_no_height_and_keep_their_leading_axes(device, layout):
    p = problem("src=6x3x1x9 filters=4x1x2", layout)
    x, w, b = data(p)
    flat_x, flat_w = (np.squeeze(each, 2 if layout == "nchw" else 1) for each in (x, w))
    src = Tensor.from_numpy(
        flat_x.reshape(2, 3, *flat_x.shape[1:]), data_layout=layout, device=device
    )
    y = convsel.conv1d(src, flat_w, b)
    assert y.info.shape == ((2, 3, 4, 8) if layout == "nchw" else (2, 3, 8, 4))
    convsel.testing.assert_close(y, p, src, flat_w, b)


@pytest.mark.parametrize("form", ["transposed", "input_gradient", "weight_gradient", "residual"])
def test_a_form_is_tuned_and_checked(device, cache, monkeypatch, form):
    p = problem(f"src=2x4x3x4x5 filters=4x1x1x2 {form}", "nhwc")
    assert convsel.tune(p, seconds=0.5, device=device, progress=False)[0].source == "tuned"
    monkeypatch.setenv("CONVSEL_CHECK", "1")
    x, w, b, *residual = data(p)
    given = dict(zip(("weights", "biases", "residual"), (w, b, *residual), strict=False))
    y = convsel.configure(p, device=device).run(x, **given)
    convsel.testing.assert_close(y, p, x, w, b, *residual)


def test_an_empty_batch_has_a_weight_gradient_of_zeros(device):
    x, dy = np.ones((0, 2, 3, 3), "f"), np.ones((0, 4, 3, 3), "f")
    out = np.full((4, 2, 1, 1), np.nan, "f")
    assert not grad.conv2d_weight(x, out.shape, dy, out=out, device=device).any()
    assert grad.conv2d_input(x.shape, out, dy, device=device).shape == x.shape


def agrees_with_pytorch(drawn, device):
    import torch
    from torch.nn import functional

    def each_axis(low, high):
        return tuple(drawn.draw(st.integers(low, high)) for _ in range(rank))

    def tensor(*shape):
        return torch.randn(shape, dtype=torch.float64, generator=generator)

    def ours(function, *arguments, **keywords):
        def arranged(value):
            if not isinstance(value, torch.Tensor) or value.ndim == 1:
                return value.numpy() if isinstance(value, torch.Tensor) else value
            return value.movedim(1, -1).numpy() if last else value.numpy()

        keywords = {name: arranged(value) for name, value in keywords.items()}
        layout = "nhwc" if last else "nchw"
        y = function(*map(arranged, arguments), data_layout=layout, device=device, **keywords)
        return torch.from_numpy(y).movedim(-1, 1) if last else torch.from_numpy(y)

    def shape(of):
        return tuple((of.movedim(1, -1) if last else of).shape)

    generator, last = torch.Generator().manual_seed(0), drawn.draw(st.booleans())
    rank, groups, per_group, filters = (drawn.draw(st.integers(1, 3)) for _ in range(4))
    kernel, stride, dilation, pad = (
        each_axis(1, 4),
        each_axis(1, 3),
        each_axis(1, 2),
        each_axis(0, 2),
    )
    sizes = [d * (k - 1) + 3 + n for k, d, n in zip(kernel, dilation, each_axis(0, 5), strict=True)]
    x, w = tensor(2, groups * per_group, *sizes), tensor(groups * filters, per_group, *kernel)
    b, steps = tensor(len(w)), (stride, pad, dilation, groups)
    convolve = getattr(functional, f"conv{rank}d")
    dy = tensor(*convolve(x, w, b, *steps).shape)
    form = drawn.draw(st.sampled_from(["plain", "transposed", "input", "weight"]))
    if form == "plain":
        mode = drawn.draw(st.sampled_from(["zeros", "reflect", "replicate", "circular"]))
        sides = [n for n in pad[::-1] for _ in range(2)]
        padded = functional.pad(x, sides, "constant" if mode == "zeros" else mode)
        expected = convolve(padded, w, b, stride, 0, dilation, groups) + dy
        y = ours(getattr(convsel, f"conv{rank}d"), x, w, b, *steps, padding_mode=mode, residual=dy)
    elif form == "transposed":
        extra = tuple(
            drawn.draw(st.integers(0, max(each) - 1)) for each in zip(stride, dilation, strict=True)
        )
        arguments = (dy, w, tensor(x.shape[1]), stride, pad, extra, groups, dilation)
        expected = getattr(functional, f"conv_transpose{rank}d")(*arguments)
        y = ours(getattr(convsel, f"conv_transpose{rank}d"), *arguments)
    else:
        name, of_input = f"conv{rank}d_{form}", form == "input"
        expected = getattr(torch.nn.grad, name)(
            *((x.shape, w) if of_input else (x, w.shape)), dy, *steps
        )
        y = ours(getattr(grad, name), *((shape(x), w) if of_input else (x, shape(w))), dy, *steps)
    torch.testing.assert_close(y, expected, rtol=0, atol=1e-12)


@pytest.mark.slow
@settings(max_examples=200)
@given(st.data())
def test_every_form_agrees_with_pytorch_in_numpy(drawn):
    agrees_with_pytorch(drawn, "numpy")


@pytest.mark.slow
@settings(max_examples=24)
@given(st.data())
def test_every_form_agrees_with_pytorch_on_the_device(device, drawn):
    agrees_with_pytorch(drawn, device)
