from dataclasses import replace

import pytest

from convsel import UnsupportedError
from convsel.selection.constraints import Constraints
from convsel.selection.selector import select
from convsel.selection.targets import target_facts
from tests.cases import LAYOUTS, METHODS, problem

LLVMPIPE = replace(target_facts("cpu"), name="llvmpipe", max_loop_rounds=65535)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("items", [16, 32, 64, 96])
@pytest.mark.parametrize("filters", ["2x3x3", "300x3x3", "64x3x3 groups=64"])
def test_every_method_fits_a_small_gpu(filters, items, layout):
    facts = replace(target_facts("mali-g76"), max_group_size=items, local_bytes=16 * 1024)
    jobs = select(problem(f"src=1x64x56x56 filters={filters}", layout), facts, Constraints()).jobs
    assert {job.method for job in jobs} == set(METHODS)
    assert max(each.group_size for job in jobs for each in job.plan.prepare + job.plan.run) <= items


def test_a_gpu_without_local_memory_keeps_variants_that_use_none():
    facts = replace(target_facts("amd-rdna3"), local_bytes=0)
    choice = select(problem("src=1x4x20x20 filters=8x3x3"), facts, Constraints())
    assert {job.name for job in choice.jobs if job.method != "FFT"} == {
        "direct_gpu_4x4",
        "direct_gpu_4x8",
    }
    assert all("local memory" in each.reason for each in choice.selection.rejections)


def test_a_device_that_ends_loops_is_offered_gpu_variants_and_says_so():
    choice = select(problem("src=1x3x224x224 filters=8x3x3"), LLVMPIPE, Constraints())
    assert {job.variant.kind for job in choice.jobs} == {"gpu"}
    assert {job.method for job in choice.jobs} == set(METHODS)
    assert "ends a work-item's loops after 65,535 rounds" in choice.selection.reason


@pytest.mark.parametrize(
    ("text", "variant"),
    [
        ("src=1x3x224x224 filters=8x3x3", "direct_cpu_4x16"),
        ("src=1x8192x3x3 filters=8x3x3", "direct_gpu_4x4"),
        ("src=1x8192x3x3 filters=8x3x3", "direct_gpu_4x4_wg64"),
        ("src=1x1x600x600 filters=1x600x600 stride=2x2", "fft_320x320_gpu_by_phases"),
        ("src=1x1x2000x2000 filters=1x2000x2000", None),
    ],
)
def test_what_would_loop_too_long_is_refused_with_the_reason(text, variant):
    with pytest.raises(UnsupportedError, match="loops after 65,535 rounds"):
        select(problem(text), LLVMPIPE, Constraints(variant=variant))
