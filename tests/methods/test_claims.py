"""A CPU's work-items take over each other's pieces, which must not show in any result."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest

from convsel import TensorInfo
from convsel.methods.common.planner import Planner
from convsel.methods.common.work_stealing import Pieces, choose_pieces
from convsel.plan.compose import sliced
from convsel.plan.plan import Buffer, Plan, Program, Role, View
from convsel.reference.accuracy import Contract
from convsel.reference.hard_data import hard_data
from convsel.runtime.dispatch import build_plan
from convsel.runtime.jobs import feed
from tests.cases import cpu_job, data, jobs, other_cpu, problem, slow

pytestmark = pytest.mark.opencl

COUNTS = (101, 7, 3)
VISITOR = """
#include "common/claims.h"

// Notes each thing's visits and its last visitor. Work-item 0 idles before it starts,
// until its first thing is visited or it gives up.
kernel void visit(global int2* log, const int idling CLAIM_PARAMETERS) {
  for (int i = 0; i < idling && own_slot() == 0 && !*(volatile global int*)log; ++i) continue;
  FOR_EACH_CLAIM(work, 101, 7, 3)
    for (int i = work.along[0].begin; i < work.along[0].end; ++i)
      for (int j = work.along[1].begin; j < work.along[1].end; ++j)
        for (int k = work.along[2].begin; k < work.along[2].end; ++k) {
          global int* entry = (global int*)(log + (i * 7 + j) * 3 + k);
          atomic_inc(entry);
          atomic_xchg(entry + 1, own_slot());
        }
}
"""


@pytest.fixture(scope="module")
def visitor(tmp_path_factory):
    (path := tmp_path_factory.mktemp("claims") / "visitor.cl").write_text(VISITOR)
    return Program(str(path), {"CPU": 1, "VEC": 1})


def visits(device, program, grid, cut, runs=1, idling=0, seconds=0):
    """(visits, last visitor) of each thing."""
    planner, size = (
        Planner(problem("src=1x1x1x1 filters=1x1x1"), device.facts),
        8 * math.prod(COUNTS),
    )
    launch = planner.launch_work_stealing(
        program, "visit", grid, cut, log=View("log"), idling=idling
    )
    own = ("log", "idling", "claims", "cut_axis", "cut_pieces")
    launch = replace(launch, arguments={name: launch.arguments[name] for name in own})
    buffers = planner.buffers[-1], Buffer("log", size, Role.PARAMETER, bytes(size))
    executable = build_plan(device, sliced(Plan(buffers, (), (launch,)), 0, seconds))
    memory = executable.new_weights()
    for _ in range(runs):
        executable.launch([0], memory)
    return memory.array("log", TensorInfo((size // 8, 2), "s32")).get().T


@pytest.mark.parametrize("grid", [(1, 1, 1), (2, 1, 1), (3, 2, 2), (1, 9, 1), (128, 1, 1)])
@pytest.mark.parametrize("cut", [Pieces(0, 1), Pieces(0, 32), Pieces(1, 3), Pieces(2, 32)])
@pytest.mark.parametrize("seconds", [0, 0.9])
def test_each_thing_is_claimed_once_in_every_run(device, visitor, grid, cut, seconds):
    count, _ = visits(device, visitor, grid, cut, runs=51, seconds=seconds)
    assert (count == 51).all()


def test_one_work_item_does_the_share_of_another_that_is_late(device, visitor):
    """Whether they run side by side or one after the other."""
    _, visitors = visits(device, visitor, (2,), Pieces(0, 32), idling=10**8)
    assert len(set(visitors)) == 1


def test_the_cut_is_along_the_first_dimension_with_enough_pieces():
    assert choose_pieces(500, 900, 1) == Pieces(0, 32)
    assert choose_pieces(2, 5, 1) == Pieces(1, 5)
    assert choose_pieces(0, 0, 0) == Pieces(0, 1)


def output_of_every_cut(device, job, *tensors):
    """Which must be one and the same."""
    p, outputs = job.problem, []
    assert job.plan.having(Role.COUNTERS), job.name
    for axis, pieces in (0, 1), (0, 32), (1, 32), (2, 2):
        cut = {"cut_axis": axis, "cut_pieces": pieces}
        run = [
            replace(each, arguments={n: cut.get(n, v) for n, v in each.arguments.items()})
            for each in job.plan.run
        ]
        executable = build_plan(device, replace(job.plan, run=tuple(run)))
        inputs = feed(weights := executable.new_weights(), p, *tensors)
        outputs.append(np.zeros(p.dst_shape, p.dst_type.dtype))
        executable.prepare(weights)
        executable.run(inputs, outputs[-1:], weights)
    assert len({y.tobytes() for y in outputs}) == 1, job.name
    return outputs[0]


@pytest.mark.parametrize(
    ("text", "layout", "dtype", "only"),
    [
        (
            "src=2x10x13x11 filters=144x3x3 pad=1,1,1,1 groups=2",
            "nchw",
            "f32",
            "^(gemm|indirect|wino)",
        ),
        ("src=1x24x9x12 filters=136x3x3 pad=1,1,1,1", "nhwc", "int8", "^(gemm|wino)"),
        ("src=3x5x20x21 filters=5x5x5 pad=2,2,2,2 groups=5", "nchw", "f32", "^(direct|fft)"),
    ],
)
def test_the_bits_do_not_depend_on_the_cut(device, text, layout, dtype, only):
    p = problem(text, layout, dtype)
    x, w, b = data(p) if dtype == "int8" else hard_data(p, "non-finite", 1)
    facts = other_cpu(device, compute_units=3)
    chosen = [job for job in jobs(p, facts) if re.search(f"(?={only}).*_cpu", job.name)]
    assert chosen
    contract = Contract(p, x, w, b)
    for job in chosen:
        contract.check(output_of_every_cut(device, job, x, w, b))


ATROUS = "filters=40x3x3 pad=7,7,7,6 dilation=7x7"


def sorting_job(device, p):
    job = cpu_job(device, p, "indirect_cpu")
    assert job.plan.run[-1].program.defines["SORTED"]
    return job


@pytest.mark.parametrize(
    ("text", "layout", "dtype"),
    [
        (f"src=2x70x15x13 {ATROUS}", "nhwc", "f32"),
        (f"src=2x300x15x13 {ATROUS} act=relu", "nchw", "f32"),
        ("src=9x64x4x4 filters=64x3x3 pad=1,1,1,1", "nhwc", "f16"),
        slow(f"src=2x140x15x13 {ATROUS} groups=2", "nhwc", "int8"),
        slow(f"src=1x3700x15x13 {ATROUS}", "nhwc", "f32"),
        slow("src=2x64x4x5x6 filters=9x3x2x5 pad=1,1,0,1,4,4 dilation=1x1x2", "nchw", "f64"),
    ],
)
def test_indirect_with_rows_sorted_by_their_padding(device, text, layout, dtype):
    p = problem(text, layout, dtype)
    x, w, b = data(p)
    Contract(p, x, w, b).check(output_of_every_cut(device, sorting_job(device, p), x, w, b))


def test_sorted_rows_multiply_no_padding_by_an_infinite_weight(device):
    p = problem(f"src=2x70x15x13 {ATROUS}", "nhwc")
    x, w, b = data(p)
    w.flat[0] = np.inf
    y = output_of_every_cut(device, sorting_job(device, p), x, w, b)
    reached = np.zeros(p.dst_shape, bool)
    reached[:, 7:, 7:, 0] = True
    np.testing.assert_array_equal(~np.isfinite(y), reached)
