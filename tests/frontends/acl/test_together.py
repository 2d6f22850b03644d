import numpy as np
import pytest

import convsel
from convsel.reference.accuracy import Contract
from convsel.selection.candidates import eligible_jobs
from convsel.selection.constraints import Constraints
from tests.cases import data, other_cpu, problem, run_job

TEXT = "src=1x4x6x6 filters=8x1x1"


def test_each_form_of_problem_gives_its_layer(device):
    p = problem(TEXT)
    x, w, b = data(p)
    given = [p, TEXT, {"src": x, "weights": w, "biases": b, "device": "numpy"}]
    first, second, third = convsel.configure_all(iter(given), device=device)
    assert (first.device, second.device, third.device.name) == (device, device, "numpy")
    for y in (first.run(x, weights=w, biases=b), second.run(x, weights=w, biases=b), third.run()):
        Contract(p, x, w, b).check(np.asarray(y))
    assert convsel.configure_all([]) == []


@pytest.mark.parametrize("bad", [3, "src=1x4", {"weights": (1, 1, 1, 1)}])
def test_a_bad_problem_is_named_by_its_number(bad):
    with pytest.raises(convsel.ArgumentError, match="in problem 1 of configure_all"):
        convsel.configure_all([TEXT, bad], device="numpy")


def test_a_lone_problem_is_refused():
    with pytest.raises(convsel.ArgumentError, match="takes a list"):
        convsel.configure_all(TEXT)


@pytest.mark.parametrize(
    ("layout", "kernel", "variant"),
    [
        ("nchw", "1x1", "gemm_planar_cpu"),
        ("nchw", "3x3", "gemm_cpu"),
        ("nhwc", "1x1", "gemm_pointwise_cpu"),
        ("nhwc", "3x3", "indirect_cpu"),
        ("nchw", "3x3", "winograd_f2x3_cpu"),
    ],
)
def test_wide_layers_share_their_programs_on_a_cpu(device, layout, kernel, variant):
    facts, programs = other_cpu(device, vector_width=8, vector_registers=16), []
    for channels, filters in ((64, 192), (320, 768)):
        p = problem(f"src=1x{channels}x7x7 filters={filters}x{kernel}", layout)
        offered = eligible_jobs(p, facts, Constraints())[0]
        job = next(each for each in offered if each.name.startswith(variant))
        Contract(p, *data(p)).check(run_job(device, job, *data(p)))
        programs.append([launch.program for launch in job.plan.prepare + job.plan.run])
    assert programs[0] == programs[1]
