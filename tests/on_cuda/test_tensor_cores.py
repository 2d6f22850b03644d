"""Each family of tensor-core kernels, on the forms and the data that take its other paths."""

import numpy as np
import pytest

from convsel.reference.hard_data import KINDS, hard_data
from tests.cases import check, data, problem, results

CASES = {
    "first layer": ("src=2x3x37x41 filters=40x7x7 stride=2x2 pad=3,3,3,2", "patches"),
    "bordered": ("src=2x5x19x9 filters=100x3x3 pad=2,1,11,0 border=reflect residual", "nvidia"),
    "transposed": ("src=2x8x9x11 filters=24x4x4 stride=2x2 pad=1,1,1,1 transposed", "nvidia"),
    "odd and deep": ("src=2x131x7x6 filters=70x3x3 pad=1,1,1,1 act=relu", "staged"),
    "long kernel": ("src=1x16x3x90 filters=32x1x41 pad=0,0,20,20", "nvidia"),
}
TYPES = {"tf32": ("f32", " fast_math"), "split": ("f32", ""), "bf16": ("bf16", "")}
TYPES |= {"f16": ("f16", ""), "int8": ("u8*s8", "")}


@pytest.mark.parametrize(
    ("kind", "layout"),
    [("tf32", "nhwc"), ("split", "nchw"), ("bf16", "nhwc"), ("f16", "nchw"), ("int8", "nhwc")],
)
@pytest.mark.parametrize("case", CASES)
def test_every_family_holds_the_contract(device, case, kind, layout):
    (text, only), (dtype, flag) = CASES[case], TYPES[kind]
    text = text.replace(" residual", "") if kind == "int8" else text
    check(device, problem(text + flag, layout, dtype), only=only)


HALOS = {
    "many blocks": "src=9x80x61x59 filters=72x3x3 pad=1,1,1,1 act=relu residual",
    "a row of taps at a time": "src=2x32x9x301 filters=40x3x3 pad=2,2,0,2 dilation=2x2",
    "no padding": "src=5x19x23x21 filters=150x5x2",
    "one column": "src=3x96x17x17 filters=192x7x1 pad=3,3,0,0 groups=2",
    "volume": "src=2x24x7x20x22 filters=33x3x3x3 pad=1,1,0,2,1,0",
    "input gradient": "src=2x48x30x28 filters=64x3x3 stride=2x2 pad=1,1,1,1 input_gradient",
}


@pytest.mark.parametrize(
    ("kind", "last"),
    [("split", True), ("split", False), ("f16", True), ("bf16", False), ("tf32", True)],
)
@pytest.mark.parametrize("case", HALOS)
def test_windows_that_share_a_patch_hold_the_contract(device, case, kind, last):
    dtype, flag = TYPES[kind]
    layout = (("nchw", "nhwc"), ("ncdhw", "ndhwc"))[case == "volume"][last]
    p = problem(HALOS[case] + flag, layout, dtype)
    check(device, p, only="halo", every_tile=last and kind != "tf32")


NARROW = {
    "fours": "src=2x64x13x21 filters=64x3x3 pad=1,1,1,1 groups=16 act=relu",
    "strided eights": "src=2x64x19x35 filters=64x3x3 stride=2x2 pad=1,0,1,1 groups=8",
    "dilated sixteens": "src=3x128x9x7 filters=128x2x3 dilation=2x1 pad=2,0,1,1 groups=8",
    "volume": "src=2x64x5x9x18 filters=32x3x3x3 stride=2x1x1 pad=1,1,0,2,1,0",
    "two groups": "src=2x64x35x17 filters=64x3x3 pad=1,1,1,1 groups=2",
}
UNEVEN = {
    "residual": "src=2x32x9x20 filters=64x5x1 pad=2,2,0,0 groups=4 act=relu residual",
    "few filters": "src=2x64x9x20 filters=32x3x3 groups=8",
    "adjoint": "src=2x64x30x28 filters=64x3x3 stride=2x2 pad=1,1,1,1 groups=8 input_gradient",
}


def narrow_problem(text, kind):
    dtype, flag = TYPES[kind]
    return problem(text + flag, "ndhwc" if "x3x3x3" in text else "nhwc", dtype)


@pytest.mark.parametrize("kind", ["f16", "tf32"])
@pytest.mark.parametrize("case", NARROW | UNEVEN)
def test_narrow_groups_hold_the_contract_and_keep_infinities_local(device, case, kind):
    p = narrow_problem((NARROW | UNEVEN)[case], kind)
    x, w, b = data(p)[:3]
    x[0, ..., 2, -1, 5] = np.inf
    check(device, p, x, w, b, only="narrow", every_tile=case in ("fours", "two groups"))


BANDED = {
    "many tiles": "src=23x328x30x35 filters=328x7x7 pad=3,3,3,3 groups=328 act=relu",
    "dilated": "src=3x24x19x41 filters=24x4x6 pad=1,2,0,3 dilation=2x2 groups=24 act=gelu",
    "small images": "src=37x40x7x11 filters=40x5x7 pad=3,2,3,3 groups=40",
    "one pixel": "src=2x8x1x1 filters=8x5x5 pad=2,2,2,2 groups=8",
    "input gradient": "src=2x64x14x15 filters=64x5x5 pad=2,2,2,2 groups=64 input_gradient",
    "transposed": "src=2x32x9x11 filters=32x8x8 stride=2x2 pad=3,3,3,3 groups=32 transposed",
}


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize("case", BANDED)
def test_banded_products_hold_the_contract_and_keep_infinities_local(device, case, dtype):
    p = problem(BANDED[case], "nhwc", dtype)
    x, w, b = data(p)
    x[0, -1, 0, 5], x[-1, 0, -1, 2], x[0, 0, 0, 3] = np.inf, np.nan, -np.inf
    check(device, p, x, w, b, only="banded", every_tile=dtype == "f16" and case != "transposed")


def test_an_infinity_changes_no_bit_of_another_image_in_a_banded_product(device):
    p = problem("src=4x32x8x8 filters=32x7x7 pad=3,3,3,3 groups=32", "nhwc", "bf16")
    x, w, b = data(p)
    spoiled = np.concatenate([np.full_like(x[:1], np.inf), x[1:]])
    runs = (
        results(device, p, each, w, b, only="banded.*4x8x8", every_tile=True)
        for each in (x, spoiled)
    )
    (((_, clean), (_, other)),) = zip(*runs, strict=True)
    np.testing.assert_array_equal(clean[1:], other[1:])


DEPTHWISE = {
    "depthwise": "src=3x72x15x19 filters=72x3x3 stride=2x2 pad=1,1,1,1 groups=72",
    "one tile": "src=1x24x4x9 filters=24x5x5 pad=2,2,2,2 groups=24",
    "pairs": "src=2x40x11x18 filters=40x3x2 groups=20",
}


@pytest.mark.parametrize("case", NARROW | DEPTHWISE)
def test_narrow_groups_have_weight_gradients(device, case):
    text = (NARROW | DEPTHWISE)[case].removesuffix(" act=relu")
    p = narrow_problem(text, "bf16").weight_gradient()
    x, dy, b = data(p)
    x[0, ..., -1, -1, 5] = np.inf
    check(device, p, x, dy, b, only="narrow", every_tile=case == "fours")


@pytest.mark.parametrize(
    "text",
    [
        "src=9x150x24x30 filters=136x1x1",
        "src=5x72x14x14 filters=42x1x1 groups=2",
        "src=3x21x3x5x6 filters=70x1x1x1",
    ],
)
def test_weight_gradients_read_planes_where_they_lie(device, text):
    p = problem(text, "ncdhw" if "x1x1x1" in text else "nchw", "bf16").weight_gradient()
    x, dy, b = data(p)
    x[-1, 5, ..., -1, -1] = np.inf
    check(device, p, x, dy, b, only="gradient_planes", every_tile=True)


@pytest.mark.parametrize("kind", ["bf16", "tf32"])
@pytest.mark.parametrize("filters", ["136x1x1", "72x3x3 pad=1,1,1,1"])
def test_residuals_that_are_loaded_ahead_hold_the_contract(device, filters, kind):
    p = narrow_problem(f"src=41x48x23x19 filters={filters} act=relu residual", kind)
    check(device, p, only="^(gemm_pointwise|indirect)_nvidia.*_128x", every_tile=True)


@pytest.mark.parametrize("kind", KINDS)
def test_deep_sums_of_split_floats_hold_the_contract_on_wgmma(device, kind):
    p = problem("src=3x456x13x12 filters=72x3x3 pad=1,1,1,1", "nhwc")
    check(device, p, *hard_data(p, kind, 0), only="splitwg_128x96x32$", every_tile=True)


@pytest.mark.parametrize(("layout", "dtype"), [("ndhwc", "bf16"), ("ncdhw", "f32")])
def test_volumes_hold_the_contract(device, layout, dtype):
    p = problem("src=2x16x5x6x7 filters=24x3x2x3 pad=1,2,0,1,1,1", layout, dtype)
    check(device, p, only="nvidia")


@pytest.mark.parametrize(
    ("text", "only"),
    [
        ("src=2x3x20x21 filters=32x3x3 pad=1,1,1,1", "patches"),
        ("src=2x67x7x6 filters=30x3x3 pad=1,1,1,1", r"staged.*64x32.*k4"),
        ("src=2x67x7x6 filters=70x3x3 pad=1,1,1,1", r"splitwg_128x96"),
        ("src=2x67x7x6 filters=70x1x1", r"planar.*128x96"),
    ],
)
def test_infinities_stay_local_in_the_split_format(device, text, only):
    p = problem(text)
    x, w, b = data(p)
    x[0, 0, 1, 1], x[0, 1, 2, 2], x[1, 2, 4, 3] = np.inf, -np.inf, np.nan
    check(device, p, x, w, b, only=only, every_tile=True)


@pytest.mark.parametrize("kind", KINDS)
def test_winograds_gradient_holds_the_contract_in_the_split_format(device, kind):
    p = problem("src=24x72x27x30 filters=68x3x3 pad=1,1,1,1", "nhwc").weight_gradient()
    check(device, p, *hard_data(p, kind, 0), only="^winograd.*64x64", every_tile=True)


PLANES = {
    "many blocks": "src=37x200x28x30 filters=136x1x1 act=relu residual",
    "fours": "src=5x72x14x14 filters=250x1x1",
    "pairs of one part": "src=3x9x5x6 filters=20x1x1",
    "groups": "src=3x80x8x9 filters=180x1x1 groups=2",
    "volume": "src=2x24x3x4x10 filters=33x1x1x1",
    "transposed": "src=3x48x10x12 filters=24x2x2 stride=2x2 transposed",
    "input gradient": "src=2x48x6x10 filters=330x1x1 input_gradient",
}


@pytest.mark.parametrize("kind", ["split", "tf32", "f16", "bf16"])
@pytest.mark.parametrize("case", PLANES)
def test_planes_that_are_read_where_they_lie_hold_the_contract(device, case, kind):
    dtype, flag = TYPES[kind]
    p = problem(PLANES[case] + flag, "ncdhw" if case == "volume" else "nchw", dtype)
    check(device, p, only="planar_nvidia", every_tile=case != "transposed" and kind != "bf16")


@pytest.mark.parametrize("shape", ["src=9x300x7x7", "src=3x40x15x12 stride=2x3"])
@pytest.mark.parametrize("kind", KINDS)
def test_planes_of_floats_may_be_odd_or_strided(device, shape, kind):
    p = problem(f"{shape} filters=72x1x1")
    check(device, p, *hard_data(p, kind, 0), only="planar_nvidia", every_tile=True)


@pytest.mark.parametrize("only", ["narrow", "^indirect_nvidia"])
def test_tf32_shrinks_no_sum_and_keeps_whole_numbers_exact(device, only):
    p = problem("src=1x32x20x20 filters=32x3x3 fast_math", "nhwc")
    x, w = (np.exp(3 * each) for each in data(p)[:2])
    for images, weights, allowed in (x, w, 6e-5), (np.ceil(x), np.ceil(w), 0):
        windows = np.lib.stride_tricks.sliding_window_view(images.astype(float), (3, 3), (1, 2))
        exact = np.einsum("nyxcij,fijc->nyxf", windows, weights)
        for _, y in results(device, p, images, weights, only=only):
            assert abs(np.mean(y / exact - 1)) <= allowed
