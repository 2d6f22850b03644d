"""DIRECT's columns, whose work-groups stage a run of the input that may start and end anywhere."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convsel import ConvProblem
from convsel.methods.direct.columns import column_variants
from convsel.problem.axis import Axis
from convsel.selection.targets import target_facts
from tests.cases import check, data, problem, slow

H100 = target_facts("nvidia-h100")


@pytest.mark.parametrize(
    ("text", "dtype", "only"),
    [
        ("src=7x31x7x7 filters=31x3x3 pad=1,1,1,1 groups=31 act=relu residual", "f16", "8x1"),
        ("src=1x3x91x67 filters=3x5x3 pad=1,0,2,2 stride=2x2 groups=3", "f32", "8x2"),
        ("src=2x3x9x7 filters=6x3x3 pad=4,0,0,5 groups=3 dilation=2x1", "u8*s8", "4x1"),
        slow("src=1x2x30x301 filters=2x2x2 pad=19,18,0,0 groups=2", "s8*s8", "8x[12]"),
        slow("src=1x1x3x3 filters=1x3x3 pad=1,1,1,1", "bf16", "8x[12]"),
        slow("src=2x5x9x6 filters=5x4x4 stride=2x2 pad=1,1,1,1 groups=5 transposed", "f32", "8x1"),
    ],
)
def test_columns_hold_the_contract(device, text, dtype, only):
    check(device, problem(text, "nchw", dtype), only=f"columns.*{only}", every_tile=True)


def test_a_plane_does_not_see_the_non_finite_values_of_its_neighbours(device):
    p = problem(
        "src=7x31x7x7 filters=31x3x3 pad=1,1,1,1 groups=31 act=relu residual", "nchw", "f16"
    )
    x, w, b, _ = data(p)
    x[:, ::2, 0, 0], x[:, ::2, -1, -1], x[:, 1, 3, -1] = np.inf, np.nan, -np.inf
    check(device, p, x, w, b, only="columns.*8x1", every_tile=True)


@st.composite
def axes(draw):
    kernel, stride, dilation = (draw(st.integers(1, most)) for most in (5, 3, 2))
    size = draw(st.integers(dilation * kernel + stride, 400))
    return Axis(size, kernel, stride, dilation, draw(st.integers(0, 9)), draw(st.integers(0, 9)))


@given(axes(), axes())
def test_a_block_fits_local_memory_wherever_it_starts(rows, columns):
    p = ConvProblem(in_channels=4, out_channels=4, groups=4, axes=(rows, columns))
    for variant in column_variants(p, H100):
        if variant.turns:
            planes, bands = variant.block(p)
            seen = min(p.height, (bands * variant.rows - 1) * p.stride_h + p.span_h)
            length = ((planes - 1) * p.height + seen) * p.width
            assert variant.lanes - 1 + length <= variant.staged
            assert planes == 1 or bands * variant.rows >= p.out_height
