import pyopencl as cl
import pytest

from convsel import DeviceError
from convsel.runtime import lookup
from convsel.runtime.opencl.device import OpenCLDevice

pytestmark = pytest.mark.opencl

EVERY_NAME = """
import os, warnings
import convsel, pyopencl as cl

listed = next(each for each in convsel.devices() if each.name == os.environ["WRONG"])
own = listed.queue.device
platform = cl.get_platforms().index(own.platform)
os.environ["PYOPENCL_CTX"] = f"{platform}:{own.platform.get_devices().index(own)}"
context = cl.Context([own])
for name in (None, listed, listed.name, own, listed.queue, cl.CommandQueue(context)):
    try:
        print(convsel.ConvolutionLayer(name).device)
    except convsel.DeviceError as error:
        print(error)
"""
WRONG_VECTORS = "-Dwzyx=xyzw"


def test_a_wrong_device_is_refused_however_it_is_named(device, run):
    result = run(EVERY_NAME, WRONG=device.name, PYOPENCL_BUILD_OPTIONS=WRONG_VECTORS)
    refusal = f"{device.name} computes wrongly: a test kernel failed at float vectors"
    assert [line.startswith(refusal) for line in result.stdout.splitlines()] == [True] * 6


def test_a_compiler_that_assumes_there_is_no_nan_is_refused(device, monkeypatch):
    if device.facts.kind != "cpu":
        pytest.skip("the option lets a compiler assume that, and only those for CPUs are known to")
    monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", "-cl-fast-relaxed-math")
    with pytest.raises(DeviceError, match="infinity and NaN"):
        OpenCLDevice(device.opencl).prove()


def test_passing_over_a_device_is_a_warning(device):
    class Wrong(OpenCLDevice):
        def prove(self):
            raise DeviceError("the first computes wrongly")

    with pytest.warns(RuntimeWarning, match="because the first computes wrongly"):
        assert lookup._first_working([Wrong(device.opencl), device]) is device


def test_the_proof_does_not_wait_for_the_callers_queue(device):
    queue = cl.CommandQueue(device.queue.context)
    later = cl.UserEvent(queue.context)
    cl.enqueue_barrier(queue, [later])
    try:
        (own := OpenCLDevice(queue.device, queue)).prove()
    finally:
        later.set_status(cl.command_execution_status.COMPLETE)
    assert own.facts == device.facts
