"""Plans are closed data: they are checked, compared, pickled, joined and cut up."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import convsel
from convsel.plan.compose import Part, join, sliced
from convsel.plan.plan import Buffer, Launch, Plan, Program, Role, View
from convsel.runtime.dispatch import build_plan
from convsel.runtime.guarded import POISONS, GuardedPlan
from convsel.selection.constraints import Constraints
from convsel.selection.selector import select
from tests.cases import data, jobs, problem, run_job

FIRST = problem("src=2x5x9x8 filters=6x3x3 pad=1,1,1,1")
SECOND = problem("src=2x6x9x8 filters=3x4x4 act=relu")
PROGRAM = Program("direct/dense.cl")


def plan_of(p, facts, method):
    return select(p, facts, Constraints(frozenset([method]))).jobs[0].plan


def two_layers(facts):
    first, second = plan_of(FIRST, facts, "WINOGRAD"), plan_of(SECOND, facts, "FFT")
    parts = Part("a", first, {"dst": View("middle")}), Part("b", second, {"src": View("middle")})
    return join(parts, [Buffer("middle", FIRST.tensor_bytes["dst"], Role.SCRATCH)]), first, second


@pytest.mark.parametrize("kind", ["opencl", "guarded", "numpy"])
@pytest.mark.opencl
def test_two_layers_are_joined_pickled_and_run(device, kind):
    own = convsel.ConvolutionLayer("numpy").device if kind == "numpy" else device
    joined = two_layers(own.facts)[0]
    plan = pickle.loads(pickle.dumps(joined))
    assert plan == joined and "input a.src" in str(plan) and "output b.dst" in str(plan)
    (x, w1, b1), (_, w2, b2) = data(FIRST), data(SECOND, 1)
    executable = build_plan(own, plan)
    memory = GuardedPlan(own, plan) if kind == "guarded" else executable.new_weights()
    for name, values in {"a.weights": w1, "a.bias": b1, "b.weights": w2, "b.bias": b2}.items():
        memory.load(name, values)
    if kind == "guarded":
        assert len(list(memory.steps([x], POISONS[0]))) == len(plan.prepare + plan.run)
        y = memory.read(View("b.dst")).view(np.float32).reshape(SECOND.dst_shape)
    else:
        executable.prepare(memory)
        executable.run([x], [y := np.empty(SECOND.dst_shape, np.float32)], memory)
    middle = convsel.testing.reference(FIRST, x, w1, b1).astype(np.float32)
    convsel.testing.assert_close(y, SECOND, middle, w2, b2)


def test_joined_plans_share_their_scratch_and_join_again(device):
    joined, first, second = two_layers(device.facts)
    alone = first.workspace_bytes + second.workspace_bytes + FIRST.tensor_bytes["dst"]
    assert joined.workspace_bytes < alone
    twice = join([Part("x", joined), Part("y", joined)])
    assert twice.workspace_bytes == joined.workspace_bytes
    assert [each.name for each in twice.having(Role.INPUT)] == ["x.a.src", "y.a.src"]
    assert twice.run[-1].part == "y.b"


@pytest.mark.parametrize(
    ("view", "role", "cause"),
    [
        (View("other"), Role.SCRATCH, "'other', which the plan lacks"),
        (View("own", 0, 9000), Role.SCRATCH, "has 8,192 bytes"),
        (View("own", 64), Role.PREPARED, "multiple of 4096"),
        (View("own"), Role.INPUT, "prepares"),
    ],
)
def test_a_launch_with_a_bad_view_is_refused_when_the_plan_is_made(view, role, cause):
    with pytest.raises(ValueError, match=cause):
        Plan((Buffer("own", 8192, role),), (Launch(PROGRAM, "k", {"to": view}),), ())


def test_a_link_to_too_small_a_buffer_or_from_none_is_refused(device):
    plan, small = plan_of(FIRST, device.facts, "DIRECT"), [Buffer("middle", 8, Role.SCRATCH)]
    for links, cause in (({"dst": View("middle")}, "has 8 bytes"), ({"y": View("middle")}, "'y'")):
        with pytest.raises(ValueError, match=cause):
            join([Part("a", plan, links)], small)


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    ["src=2x5x19x18 filters=6x3x3 pad=1,1,1,1", "src=1x4x40x41 filters=4x9x9 stride=2x2 groups=4"],
)
def test_launches_that_are_cut_up_give_the_same_bits(device, text):
    p = problem(text, "nhwc")
    tensors = data(p)
    for job in jobs(p, device.facts):
        if "groups" in text and job.method in ("GEMM", "INDIRECT"):
            continue
        cut = replace(job)
        cut.plan = sliced(job.plan, 0, 3.0 * len(job.plan.run))
        assert cut.plan.paced and any(
            launch.slices > 1 or not launch.shares for launch in cut.plan.run
        )
        whole, pieces = (run_job(device, each, *tensors) for each in (job, cut))
        np.testing.assert_array_equal(pieces, whole, job.name)
