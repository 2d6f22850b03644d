"""Where a launch takes a tensor map, and what that describes. The kernels' tests are in on_cuda."""

from dataclasses import replace

import pytest

from convsel.methods.common.ranges import on_ranges
from convsel.methods.multiply.window_map import window_map_of
from convsel.plan.places import Place
from convsel.problem.device_facts import CUDA
from convsel.selection.targets import target_facts
from tests.cases import jobs, problem

THROUGH_OPENCL = target_facts("nvidia-h100")
THROUGH_CUDA = replace(THROUGH_OPENCL, platform=CUDA)


def mapped(p, facts=THROUGH_CUDA):
    found = jobs(p, facts, every_tile=True)
    return {job.name: job for job in found if any(map(window_map_of, job.plan.run))}


def test_a_map_has_the_first_and_the_last_window_of_each_axis():
    p = problem("src=3x128x23x30 filters=64x3x4 stride=3x2 pad=2,0,5,1", "nhwc", "f16")
    plan = mapped(p)["indirect_nvidia_f16wg_128x64x64"].plan
    found = window_map_of(plan.run[0])
    assert (found.sizes, found.strides) == ([128, 30, 23, 3], [1, 2, 3, 1])
    assert found.pitches == [256, 256 * 30, 256 * 30 * 23]
    assert (found.first_window, found.last_window) == ([-5, -2], [27 - 29, 19 - 22])
    assert (found.channels, found.pixels, found.offset) == (64, 128, 0)
    placed = on_ranges(plan, p, [Place(offset=32, run=128, pitch=192), Place()])
    moved = window_map_of(placed.run[0])
    assert (moved.offset, moved.pitches[0], moved.sizes) == (64, 384, found.sizes)


def test_shifted_windows_run_on_through_the_padding_of_each_row():
    p = problem("src=2x48x9x20 filters=64x3x5 pad=1,1,2,3", "nhwc", "f16")
    found = window_map_of(mapped(p)["indirect_shifted_nvidia_f16wg_128x64x64"].plan.run[0])
    assert (found.first_window, found.last_window, found.pixels) == ([-2, -1], [3, -1], 136)


@pytest.mark.parametrize(
    "text",
    [
        "src=2x64x9x9 filters=64x3x3 pad=1,1,1,1 border=reflect",
        "src=2x64x40x40 filters=64x3x3 stride=9x9",
        "src=2x64x9x9 filters=64x3x3 pad=0,0,130,0",
        "src=2x64x9x9 filters=60x3x3",
        "src=2x96x9x9 filters=64x3x3 groups=2",
        "src=2x64x9x9 filters=64x4x4 stride=2x2 transposed",
    ],
)
def test_what_a_map_cannot_describe_takes_none(text):
    assert not mapped(problem(text, "nhwc", "f16"))


def test_no_launch_through_opencl_takes_a_map():
    p = problem("src=2x64x9x9 filters=64x3x3", "nhwc", "f16")
    assert mapped(p) and not mapped(p, THROUGH_OPENCL)
