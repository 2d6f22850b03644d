"""The CPU's kernels for small groups and for NCHW. Each layer's sizes share its programs."""

from dataclasses import replace

import pytest

import convsel
from convsel.reference.hard_data import hard_data
from convsel.selection.device_views import device_views
from tests.cases import check, problem

SIZES = [(1, 31, 70), (3, 14, 14), (2, 9, 7), (1, 17, 17), (5, 30, 3)]
LAYERS = [
    ("src=1x14x9x9 filters=21x3x3 pad=1,1,1,1 groups=7", "nhwc", "grouped"),
    ("src=1x40x9x9 filters=20x3x2 stride=3x3 pad=2,0,1,3 groups=20", "nhwc", "grouped"),
    ("src=1x5x9x9 filters=5x3x3 pad=1,1,1,1 groups=5 residual", "nchw", "planes"),
    ("src=1x6x9x9 filters=10x3x3 stride=2x3 pad=1,2,4,3 groups=2", "nchw", "planes|planar|rows"),
    ("src=1x20x9x9 filters=42x1x1 groups=2 residual act=relu", "nchw", "planar"),
]
MORE_LAYERS = [
    (
        "src=1x8x9x9 filters=16x3x3 pad=3,3,3,3 dilation=2x3 groups=8 border=reflect",
        "nhwc",
        "grouped",
    ),
    ("src=1x3x9x9 filters=3x7x7 pad=3,3,3,3 groups=3 border=circular act=gelu", "nchw", "planes"),
    ("src=1x3x9x9 filters=9x2x3 stride=1x9 pad=1,0,40,40 border=symmetric", "nchw", "planar"),
    ("src=1x600x9x9 filters=9x1x1 stride=1x2 pad=1,1,1,1", "nchw", "planar"),
]


@pytest.mark.parametrize(
    ("text", "layout", "only"),
    [*LAYERS, *(pytest.param(*layer, marks=pytest.mark.slow) for layer in MORE_LAYERS)],
)
def test_rows_of_any_length_hold_the_contract(device, text, layout, only):
    only = f"({only})_cpu" if device_views(device.facts)[0].kind == "cpu" else "^direct"
    for batch, height, width in SIZES:
        p = replace(problem(text, layout), batch=batch, height=height, width=width)
        check(device, p, only=only)
        check(device, p, *hard_data(p, "non-finite", 1)[:3], only=only)


@pytest.mark.parametrize("target", ["cpu", "cpu-pocl"])
@pytest.mark.parametrize(
    ("text", "layout", "kernel"),
    [
        ("src=1x96x40x40 filters=96x3x3 pad=1,1,1,1 groups=24", "nhwc", "direct_grouped"),
        ("src=1x96x40x40 filters=96x3x3 pad=1,1,1,1 groups=32", "nhwc", "direct_grouped"),
        ("src=1x96x40x40 filters=96x3x3 pad=1,1,1,1 groups=96", "nchw", "direct_planes"),
        ("src=1x24x80x80 filters=96x1x1", "nchw", "gemm_planar"),
    ],
)
def test_a_layer_gets_the_kernel_that_is_meant_for_it(target, text, layout, kernel):
    assert convsel.explain(problem(text, layout), target=target).variant.startswith(kernel)


@pytest.mark.parametrize("target", ["cpu", "cpu-pocl"])
@pytest.mark.parametrize(("text", "layout", "only"), [*LAYERS, *MORE_LAYERS])
def test_every_variant_has_an_estimate(target, text, layout, only):
    candidates = convsel.explain(problem(text, layout), target=target).candidates
    assert all(each.estimated_seconds for each in candidates)
