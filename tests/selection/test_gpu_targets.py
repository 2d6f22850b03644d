"""Selection by a GPU's registers and its kind of local memory."""

from dataclasses import replace

import pytest

import convsel
from convsel.graph.resizing import resized_plan
from convsel.runtime.sources import source_of
from convsel.selection.constraints import Constraints
from convsel.selection.selector import select
from convsel.selection.targets import OTHER_GPUS, registers_of, target_facts
from tests.cases import LAYOUTS, problem

MALI = target_facts("mali-g610")
LAYERS = [
    "src=1x64x56x56 filters=256x1x1",
    "src=1x64x56x56 filters=64x3x3 pad=1,1,1,1",
    "src=1x3x224x224 filters=64x7x7 stride=2x2 pad=3,3,3,3",
    "src=1x96x56x56 filters=96x3x3 groups=96 pad=1,1,1,1",
]


def chosen(p, facts=MALI, **limits):
    return select(p, facts, Constraints(**limits)).jobs[0]


@pytest.mark.parametrize("target", OTHER_GPUS)
def test_explain_takes_each_gpu_as_a_target(target):
    variant = convsel.explain(problem(LAYERS[0], "nhwc"), target=target).variant
    assert ("_mobile_" in variant) == (target == "adreno-740")


@pytest.mark.parametrize("text", LAYERS)
def test_a_gpu_with_128_registers_is_offered_no_tile_of_64_sums(text):
    def largest_tile(target):
        jobs = select(problem(text, "nhwc"), target_facts(target), Constraints()).jobs
        defines = [launch.program.defines for job in jobs for launch in job.plan.run]
        return max(each.get("TM", 0) * each.get("TN", 0) for each in defines)

    assert largest_tile("intel-xe") <= 32
    assert largest_tile("amd-rdna3") == 64 or "groups" in text


def test_registers_are_known_by_the_name_that_each_driver_gives():
    names = "Mali-G610 (Panfrost)", "QUALCOMM Adreno(TM) 740", "FD740", "Apple M2", "gfx1100"
    assert list(map(registers_of, names)) == [64, 64, 64, 112, 255]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("text", LAYERS)
def test_local_memory_is_not_used_where_it_is_global(text, layout):
    facts = replace(target_facts("amd-rdna3"), local_is_global=True)
    jobs = select(problem(text, layout), facts, Constraints()).jobs
    for launch in (each for job in jobs if job.method != "FFT" for each in job.plan.run):
        assert "barrier(" not in source_of(launch.program.path, launch.program.defines)


@pytest.mark.parametrize("text", LAYERS)
def test_8_bit_layers_of_any_kernel_use_dot_products_on_a_mali(text):
    assert "_dot4_" in chosen(problem(text, "nhwc", "int8")).name


@pytest.mark.parametrize("text", LAYERS[:3])
def test_half_arithmetic_needs_fast_math_and_a_device_that_has_it(text):
    exact, fast = (problem(f"{text} {flag}", "nhwc", "f16") for flag in ("", "fast_math"))
    assert "_half_" in chosen(fast).name
    assert "_half_" not in chosen(exact).name + chosen(fast, replace(MALI, halves=False)).name


def test_a_mali_still_runs_a_tile_in_local_memory_by_name():
    name = "indirect_gpu_64x64x16"
    assert chosen(problem(LAYERS[1]), variant=name).name == name


@pytest.mark.parametrize("text", LAYERS)
def test_a_resized_mobile_plan_is_the_one_that_planning_would_give(text):
    p, tried = problem(text, "nhwc"), 0
    other = p.replace(batch=3, height=23, width=45)
    for job in select(p, MALI, Constraints()).jobs:
        if job.variant.distribution(p, MALI, job.budget, other.out_extent):
            planned = job.variant.plan(other, MALI, job.budget)
            assert resized_plan(job, (other.batch, other.axes)).run == planned.run, job.name
            tried += 1
    assert tried
