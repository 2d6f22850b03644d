"""Hardware that is not here, as its drivers describe it."""

from types import SimpleNamespace

import pyopencl as cl
import pytest

from convsel.runtime.opencl import drivers
from convsel.selection.candidates import eligible_jobs
from convsel.selection.constraints import Constraints
from tests.cases import problem

CPU, GPU, ACCELERATOR = cl.device_type.CPU, cl.device_type.GPU, cl.device_type.ACCELERATOR


def described(name, kind=GPU, platform="a platform", **answers):
    usual = {
        "vendor": "", "extensions": "", "driver_version": "1", "native_vector_width_float": 4,
        "max_compute_units": 8, "max_clock_frequency": 1000, "local_mem_size": 48 * 1024,
        "max_work_group_size": 1024, "max_work_item_sizes": [1024] * 3,
        "max_mem_alloc_size": 2**31, "global_mem_size": 2**33, "version": "OpenCL 1.2",
        "local_mem_type": cl.device_local_mem_type.LOCAL,
    }  # fmt: skip
    device = SimpleNamespace(name=name, type=kind, **usual | answers)
    device.platform = SimpleNamespace(name=platform, version="3.0", get_devices=lambda: [device])
    return device


def listed(monkeypatch, *devices):
    monkeypatch.setattr(cl, "get_platforms", lambda: [device.platform for device in devices])
    return [device.name for device in drivers.opencl_devices()]


def test_platforms_of_one_name_keep_their_devices_and_a_repeated_one_counts_once(monkeypatch):
    names = ["Intel(R) UHD Graphics", "Intel(R) Arc(TM) A770", "Intel(R) UHD Graphics"]
    devices = [described(name, platform="Intel(R) OpenCL Graphics") for name in names]
    assert listed(monkeypatch, *devices) == names[:2]


def test_emulators_come_after_real_hardware(monkeypatch):
    devices = [
        described("Intel(R) FPGA Emulation Device", ACCELERATOR),
        described("llvmpipe (LLVM 15.0.6, 256 bits)", CPU, "rusticl"),
        described("a signal processor", ACCELERATOR),
        described("pthread", CPU, "Portable Computing Language"),
        described("a CPU", CPU),
        described("a GPU"),
    ]
    order = [devices[i].name for i in (5, 4, 3, 2, 0, 1)]
    assert listed(monkeypatch, *devices) == order
    assert drivers.facts_of(devices[0]).kind == "cpu"


@pytest.mark.parametrize("clock", [0, 1, 1_500_000])
def test_a_nonsensical_clock_is_unknown(clock):
    assert drivers.facts_of(described("Adreno", max_clock_frequency=clock)).clock_mhz == 0


@pytest.mark.parametrize("major", [8, 12])
def test_nvidia_tiles_leave_the_driver_its_bytes_of_48_kib(major):
    nvidia = {"extensions": "cl_nv_device_attribute_query", "compute_capability_major_nv": major}
    facts = drivers.facts_of(described("GeForce", platform="NVIDIA CUDA", **nvidia))
    p = problem("src=8x128x28x28 filters=128x3x3", "nhwc", "f16")
    offered = " ".join(str(job.name) for job in eligible_jobs(p, facts, Constraints())[0])
    assert "nvidia" in offered
    assert "_128x64x32" not in offered and "_64x64x64" not in offered  # exactly 48 KiB each


def test_pyopencl_without_svm_names_runs(run):
    script = (
        "import numpy as np, pyopencl as cl, pyopencl.array\n"
        "for name in [name for name in vars(cl) if 'svm' in name.lower() and name[0] != '_']:\n"
        "    setattr(cl.Device, 'svm_capabilities', property()), delattr(cl, name)\n"
        "cl.get_cl_header_version = lambda: (1, 2)\n"
        "import convsel; x = np.ones((1, 1, 4, 4), 'f'); layer = convsel.configure(x, x)\n"
        "print(layer.run().item(), layer.device.name != 'numpy')"
    )
    result = run(script)
    assert result.stdout == "16.0 True\n", result.stderr
