"""The tests that are installed with SciPy, run on our functions."""

import os
import re
import subprocess
import sys

import pytest

from tests.cases import ROOT

SUITES = {
    "ndimage": (
        ["scipy.ndimage.tests.test_filters"],
        "TestNdimageFilters TestThreading",
        "convolve or correlate or gauss or uniform or sobel or prewitt or laplace or _modes",
    ),
    "signal": (
        [
            f"scipy.signal.tests.test_{name}"
            for name in ("signaltools", "upfirdn", "savitzky_golay", "bsplines")
        ],
        "Test*Convolve* TestCorrelate* TestLinearFilterFloat* TestLinearFilterComplex* TestFiltFilt"
        " TestDecimate TestResample TestUpfirdn TestSepfir2d",
        "convolve or correlate or choose_conv or LinearFilter or lfilter or filtfilt or decimate or"
        " resample or upfirdn or sg_filter or sepfir2d",
    ),
}
"""The modules, classes and names to collect. Collecting all would take longer than these run."""


@pytest.mark.slow
@pytest.mark.parametrize("suite", SUITES)
def test_they_pass_and_use_the_device(device, suite, tmp_path):
    modules, classes, names = SUITES[suite]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=line", "--pyargs", *modules]
    command += ["-k", names, "-m", "not slow and not xslow", "-o", f"python_classes={classes}"]
    command += ["-p", "tests.frontends.scipy.in_place_of_scipy", "-p", "no:cacheprovider"]
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    result = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-2000:]
    assert int(re.search(r"(\d+) calls ran on the device", result.stdout)[1]) > 500
    assert f"never on the device, of {suite}: []" in result.stdout, result.stdout[-500:]
