import pyopencl as cl
import pytest

import convsel
from convsel import ArgumentError, ConvolutionLayer

RUN = (
    "import numpy as np, convsel; x = np.ones((1, 1, 4, 4), 'f'); layer = convsel.configure(x, x)\n"
)


@pytest.mark.opencl
def test_devices_are_listed_once_with_numpy_last(device):
    found = convsel.devices()
    assert device in found and found == convsel.devices()
    assert (found[-1].name, found[-1].queue) == ("numpy", None)


@pytest.mark.opencl
def test_a_device_can_be_named_in_every_way(device):
    for name in (device, device.name.upper(), device.queue, device.queue.device):
        assert ConvolutionLayer(name).device is device
    with pytest.raises(ArgumentError, match=r"no device matches 'abacus'.*numpy"):
        _ = ConvolutionLayer("abacus").device


@pytest.mark.opencl
def test_an_out_of_order_queue_is_refused(device):
    unordered = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    with pytest.raises(ArgumentError, match="in-order"):
        _ = ConvolutionLayer(cl.CommandQueue(device.queue.context, properties=unordered)).device


def test_convsel_device_comes_before_pyopencl_ctx(run):
    script = RUN + "print(layer.device.name)"
    assert run(script, CONVSEL_DEVICE="NumPy", PYOPENCL_CTX="abacus").stdout == "numpy\n"
    assert "PYOPENCL_CTX='abacus' names no device" in run(script, PYOPENCL_CTX="abacus").stderr


def test_devices_that_compile_nothing_give_numpy_and_one_warning(run):
    script = RUN + "print(layer.device.name, layer.run().item(), convsel.conv2d(x, x).item())"
    result = run(script, PYOPENCL_BUILD_OPTIONS="-Dglobal=broken")
    assert result.stdout == "numpy 16.0 16.0\n"
    assert result.stderr.count("pocl-opencl-icd") == 1


def test_the_cache_variable_moves_all_that_is_written(run, device, tmp_path):
    (home := tmp_path / "home").mkdir()
    variables = {
        "HOME": str(home),
        "CONVSEL_CACHE_DIR": str(tmp_path / "cache"),
        "CONVSEL_DEVICE": device.name,
    }
    result = run(RUN + "print(layer.run().item())", **variables)
    assert (result.stdout, result.stderr) == ("16.0\n", "")
    # pyopencl keeps its own generated Python in pytools' folder, whoever calls it.
    assert not [
        path for path in home.rglob("*") if path.is_file() and path.parent.name != "pytools"
    ]
    assert [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
