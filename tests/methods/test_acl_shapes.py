from dataclasses import replace

import pytest

import convsel
from convsel import ConvolutionMethod, ConvProblem
from convsel.problem.problem import FIELD_NAMES
from tests.cases import LAYOUTS, METHODS, acl_rows, check_methods, problem

ROWS = acl_rows("acl_shapes.csv")
FIELDS = set(FIELD_NAMES)
TEXTS = {}
for row in ROWS:
    text = str(ConvProblem(**{name: row[name] for name in FIELDS & row.keys()}))
    TEXTS.setdefault(text.partition(" layout")[0], row["set"])
SMALL = [text for text, name in TEXTS.items() if name.startswith(("small", "tiny"))]


def check_every_method(device, p):
    accepted = check_methods(device, p)
    assert accepted[:3] == METHODS[:3]
    if (p.stride_h, p.stride_w) == (1, 1) and not p.data_type.is_quantized:
        assert ConvolutionMethod.FFT in accepted
        assert (ConvolutionMethod.WINOGRAD in accepted) == (1 < max(p.kernel_h, p.kernel_w) <= 7)


def test_output_sizes_are_acls():
    assert len(ROWS) == 147
    for row in ROWS:
        p = ConvProblem(**{name: row[name] for name in FIELDS & row.keys()})
        assert (p.out_height, p.out_width) == (int(row["out_h"]), int(row["out_w"]))


@pytest.mark.parametrize("dtype", ["f32", "f16", "u8*u8", "s8*s8"])
def test_small_rows_in_numpy(dtype):
    numpy = convsel.ConvolutionLayer("numpy").device
    for text, layout in zip(SMALL, LAYOUTS * len(SMALL), strict=False):
        check_every_method(numpy, problem(text, layout, dtype))


@pytest.mark.parametrize(("text", "layout"), list(zip(SMALL[::15], LAYOUTS * 3, strict=False)))
def test_a_sample_of_the_rows(device, text, layout):
    check_every_method(device, problem(text, layout))


@pytest.mark.exhaustive
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("text", TEXTS)
def test_every_row(device, text, layout):
    check_every_method(device, problem(text, layout))


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", ["f16", "u8*u8", "s8*s8", "int8"])
@pytest.mark.parametrize("index", range(len(SMALL)))
def test_small_rows_in_every_type(device, index, dtype):
    layout = LAYOUTS[(index + (dtype in ("f16", "int8"))) % 2]
    check_every_method(device, problem(SMALL[index], layout, dtype))


def test_winograd_7x7_needs_fast_math(device):
    p = problem("src=1x8x15x14 filters=8x7x7 pad=3,3,3,3", "nhwc")
    assert "enable_fast_math" in convsel.validate(p, method="winograd").description
    assert check_methods(device, replace(p, enable_fast_math=True), [ConvolutionMethod.WINOGRAD])
