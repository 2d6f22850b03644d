"""The tests that are installed with SciPy, run on our functions."""

import os
import re
import subprocess
import sys

import pytest

from tests.cases import ROOT

SUITES = {
    "scipy.signal.tests.test_signaltools": "Test*Convolve* TestCorrelate*",
    "scipy.ndimage.tests.test_filters": "TestNdimageFilters TestThreading",
}
"""The classes to collect. Collecting the others would take longer than running these."""


@pytest.mark.slow
@pytest.mark.parametrize("module", SUITES)
def test_they_pass_and_use_the_device(device, module, tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=line", "--pyargs", module]
    command += ["-k", "convolve or correlate or choose_conv", "-m", "not slow and not xslow"]
    command += ["-o", f"python_classes={SUITES[module]}"]
    command += ["-p", "tests.frontends.scipy.in_place_of_scipy", "-p", "no:cacheprovider"]
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    result = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-2000:]
    assert int(re.search(r"(\d+) calls ran on the device", result.stdout)[1]) > 500
