"""What the host works out for cl_kernels/nvidia/planar.cl, whose tests are in tests/on_cuda."""

import pytest

from convsel.methods.gemm.tensor_planar import tensor_planar_variants
from convsel.selection.targets import target_facts
from tests.cases import problem

H100 = target_facts("nvidia-h100")


@pytest.mark.parametrize(
    ("text", "dtype", "grains"),
    [
        ("src=4x64x56x56", "f16", {8}),
        ("src=4x64x56x56", "f32", {4}),
        ("src=4x64x14x14", "bf16", {4}),
        ("src=4x64x5x6", "f16", {2}),
        ("src=4x64x7x7", "f32", {1}),
        ("src=4x64x56x56 stride=2x1", "f32", {1}),
        ("src=4x64x7x7", "f16", set()),
        ("src=4x64x56x56 stride=2x1", "f16", set()),
        ("src=4x64x56x56 pad=0,0,0,8", "f32", set()),
        ("src=4x64x56x56", "int8", set()),
    ],
)
def test_a_copy_never_spans_two_planes(text, dtype, grains):
    variants = tensor_planar_variants(problem(f"{text} filters=256x1x1", "nchw", dtype), H100)
    assert {variant.grain for variant in variants} == grains
    for variant in variants:
        assert variant.tile.rows <= 128 * variant.grain and variant.grain % variant.run == 0
        assert variant.tile.stages >= 3 and variant.tile.local_bytes <= H100.local_bytes
