"""How the host launches cl_kernels/nvidia/warpgroup_tiles.h, whose own tests are in on_cuda."""

from dataclasses import replace

import pytest

from convsel.methods.multiply.implicit import implicit_variants
from convsel.selection.targets import target_facts
from tests.cases import problem

H100 = target_facts("nvidia-h100")


@pytest.mark.parametrize("units", [132, 15, 14])
@pytest.mark.parametrize("src", ["1x512x7x7", "3x512x15x15", "64x512x14x14"])
def test_pairs_are_whole_and_all_run_at_once(src, units):
    p, facts = (
        problem(f"src={src} filters=320x1x1", "nhwc", "f16"),
        replace(H100, compute_units=units),
    )
    plans = {each: each.plan(p, facts, 2**30) for each in implicit_variants(p, facts, True)}
    paired = {each: plan.run for each, plan in plans.items() if plan.run[0].paired}
    assert bool(paired) == (units % 2 == 0)
    for variant, (launch,) in paired.items():
        assert variant.tile.blocks(1, 320, 1) % 2 == 0
        assert launch.groups[0] % 2 == 0 and launch.groups[0] <= units
