"""Which passes of a norm are left in an H100's plan. tests/on_cuda runs such plans."""

from collections import Counter
from dataclasses import replace

import pytest

from convsel.graph.assemble import assemble
from convsel.graph.fusion import fuse
from convsel.graph.norm_fusion import slab_pixels
from convsel.graph.target import Target
from convsel.problem.device_facts import CUDA
from convsel.selection.constraints import Constraints
from convsel.selection.selector import select
from convsel.selection.targets import target_facts
from tests.cases import problem
from tests.graph.normalized_chain import add_shift, chain


def passes(graph, target="nvidia-h100", **facts):
    plan = assemble(graph, Target(replace(target_facts(target), **facts)), str).plan
    kernels = Counter(launch.kernel for launch in plan.run)
    return [kernels[name] for name in ("find_moments", "find_statistics", "apply_statistics")]


def test_a_norm_between_large_convolutions_makes_no_pass_of_its_own():
    assert passes(chain((4, 512, 64, 64))) == [0, 2, 0]


def test_a_variant_that_can_take_a_norm_is_preferred_to_a_slightly_faster_one():
    graph, facts = chain((4, 128, 256, 256)), replace(target_facts("nvidia-h100"), platform=CUDA)
    alone = select(
        problem("src=4x128x256x256 filters=128x3x3 pad=1,1,1,1", "nhwc", "f16"),
        facts,
        Constraints(),
    )
    assert not slab_pixels(alone.jobs[0], 4)
    assert passes(graph, platform=CUDA)[0] == 0


def test_a_result_that_has_another_reader_is_stored():
    assert passes(chain((4, 512, 64, 64), shares_result=True)) == [0, 2, 1]


@pytest.mark.parametrize("across_batch", [False, True])
def test_no_slab_reaches_from_one_image_into_the_next(across_batch):
    assert passes(chain((4, 512, 63, 65), across_batch))[0] == (0 if across_batch else 2)


def test_a_term_for_each_image_and_channel_leaves_a_norm_fused():
    graph = chain((4, 512, 64, 64))
    addition = add_shift(graph)
    fuse(graph)
    assert addition not in graph.operators
    assert passes(graph) == [0, 2, 0]


def test_a_gpu_without_tensor_cores_keeps_every_pass():
    assert passes(chain((4, 64, 16, 16)), "amd-rdna3") == [2, 2, 2]
