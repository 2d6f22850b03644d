"""The kernels whose windows are brought by the copy engine, through a tensor map."""

from dataclasses import replace

import numpy as np
import pytest

import convsel
from convsel.graph.resizing import resized_plan
from convsel.methods.common.ranges import on_ranges
from convsel.methods.multiply.window_map import window_map_of
from convsel.plan.places import Place
from convsel.plan.plan import View
from convsel.reference.accuracy import Contract
from convsel.runtime.guarded import POISONS, GuardedPlan
from convsel.runtime.lookup import find_device
from tests.cases import data, jobs, problem, run_job

TYPES = {"f16": ("f16", ""), "tf32": ("f32", " fast_math"), "split": ("f32", "")}
CASES = {
    "many blocks": "src=37x64x29x31 filters=200x3x2 pad=1,0,2,1 act=relu residual",
    "no residual": "src=37x64x29x31 filters=168x1x2 act=relu",
    "few filters": "src=37x48x29x31 filters=56x2x3 pad=1,0,2,1 act=relu",
    "narrow image": "src=9x40x19x3 filters=40x1x2",
    "few channels": "src=5x24x19x11 filters=168x1x1",
    "many channels": "src=2x576x9x11 filters=72x3x2 pad=1,1,1,0",
    "one pixel": "src=1x64x1x1 filters=64x3x3 pad=1,1,1,1",
    "strided": "src=3x128x23x30 filters=96x3x4 stride=3x2 dilation=1x2 pad=2,0,5,1 groups=2",
    "wide padding": "src=2x64x5x7 filters=64x2x2 pad=100,3,0,90",
    "volume": "src=2x64x5x9x8 filters=48x3x2x3 stride=2x1x1 pad=1,2,0,1,1,0",
    "signal": "src=2x40x1x900 filters=40x1x7 dilation=1x5 pad=0,0,15,15",
    "ragged channels": "src=3x80x17x33 filters=96x3x3 stride=2x1 pad=1,1,1,1",
    "input gradient": "src=2x48x30x28 filters=64x3x3 pad=1,1,1,1 input_gradient",
}


@pytest.fixture
def gpu():
    return find_device("cuda:0")


def mapped_jobs(p, gpu):
    found = [job for job in jobs(p, gpu.facts, every_tile=True) if window_map_of(job.plan.run[-1])]
    assert found
    return found


@pytest.mark.parametrize(
    ("case", "kind"),
    [(case, "f16") for case in CASES]
    + [(case, kind) for case in ("many blocks", "strided", "volume") for kind in ("tf32", "split")]
    + [("no residual", "tf32"), ("few filters", "tf32")],
)
def test_mapped_windows_hold_the_contract_and_keep_infinities_local(gpu, case, kind):
    dtype, flag = TYPES[kind]
    p = problem(CASES[case] + flag, "ndhwc" if case == "volume" else "nhwc", dtype)
    tensors = data(p)
    tensors[0][0, ..., -1, 0, 5] = np.inf
    contract, found = Contract(p, *tensors), mapped_jobs(p, gpu)
    swapped = [job for job in found if job.name.endswith("s")]
    for job in found if (case, kind) == ("many blocks", "f16") else found[::-3] + swapped[:4]:
        assert not contract.violation(run_job(gpu, job, *tensors)), job.name


@pytest.mark.parametrize("name", ["indirect_nvidia_f16wg_128x64", "shifted_nvidia_f16wg_128x64"])
def test_a_map_follows_a_new_size_and_a_range_of_channels(gpu, name):
    p = problem("src=1x64x9x9 filters=64x3x3 pad=1,1,1,1", "nhwc", "f16")
    job = next(each for each in mapped_jobs(p, gpu) if name in each.name)
    other = p.replace(batch=3, height=13, width=22)
    x, w, b = data(other)
    whole = np.pad(x, [(0, 0)] * 3 + [(16, 32)], constant_values=np.nan)
    places = Place(offset=16, run=64, pitch=112), Place()
    plan = on_ranges(resized_plan(job, (other.batch, other.axes)), other, places)
    buffers = (
        replace(each, size=whole.nbytes) if each.name == "src" else each for each in plan.buffers
    )
    memory = GuardedPlan(gpu, replace(plan, buffers=tuple(buffers)))
    memory.load("weights", w)
    memory.load("bias", b)
    for _ in memory.steps([whole], POISONS[0]):
        pass
    y = memory.read(View("dst")).view(np.float16).reshape(other.dst_shape)
    Contract(other, x, w, b).check(y)


def test_a_map_follows_its_input_to_another_address(torch):
    w = torch.randn(64, 64, 3, 3, device="cuda").half() / 24
    inputs = [torch.randn(2, 64, 20, 20, device="cuda").half() for _ in range(3)]
    inputs = [each.contiguous(memory_format=torch.channels_last) for each in inputs]
    layer = convsel.configure(inputs[0], w, variant="indirect_nvidia_f16wg_128x64x64")
    for x in inputs:
        exact = torch.nn.functional.conv2d(x.float(), w.float())
        torch.testing.assert_close(layer.run(x).float(), exact, atol=5e-3, rtol=2e-3)
