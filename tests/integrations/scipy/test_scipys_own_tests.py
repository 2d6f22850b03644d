"""The tests that are installed with SciPy, run on our functions."""

import os
import re
import subprocess
import sys

import pytest

from tests.cases import ROOT

SUITES = {
    "scipy.signal.tests.test_signaltools": "onvolve or orrelate or choose_conv",
    "scipy.ndimage.tests.test_filters": "convolve or correlate",
}


@pytest.mark.slow
@pytest.mark.parametrize("module", SUITES)
def test_they_pass_and_use_the_device(device, module, tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--pyargs", module]
    command += ["-k", f"({SUITES[module]}) and not deconvolve", "-m", "not slow and not xslow"]
    command += ["-p", "tests.integrations.scipy.in_place_of_scipy", "-p", "no:cacheprovider"]
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    result = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-2000:]
    assert int(re.search(r"(\d+) calls ran on the device", result.stdout)[1]) > 500
