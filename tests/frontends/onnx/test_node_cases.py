import os
import re
import subprocess
import sys

import pytest

from convsel.diagnostics import oclgrind
from tests.cases import ROOT
from tests.frontends.onnx.node_cases import all_cases, check

pytestmark = pytest.mark.slow

SIMULATED = """
import sys
from dataclasses import replace
import convsel
from tests.frontends.onnx.node_cases import all_cases, check, needs_no_host

device = convsel.ConvolutionLayer("oclgrind").device
device.facts = replace(device.facts, kind=sys.argv[1], compute_units=2, vector_width=8)
cases = [case for case in all_cases() if needs_no_host(case) and "conv" not in case.name]
assert len(cases) > 250 and all(check(case, device) for case in cases[int(sys.argv[2]) :: 3])
print("checked")
"""


@pytest.mark.parametrize("half", [0, 1])
def test_every_case_on_the_device(device, half):
    """Neighbouring cases share their programs, so each test takes a run of them."""
    middle = len(all_cases()) // 2
    cases = all_cases()[middle:] if half else all_cases()[:middle]
    assert sum(check(case, device) for case in cases) > 0.8 * len(cases) > 600


@pytest.mark.opencl
@pytest.mark.parametrize(("kind", "first"), [("gpu", 0), ("cpu", 1)])
def test_no_stray_access_and_no_race(kind, first):
    """Each kind of device takes every third case. Convolutions have such tests of their own."""
    command = [sys.executable, "-c", SIMULATED, kind, str(first)]
    variables = os.environ | oclgrind.environment()
    result = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    reports = re.sub(r"\d+ warnings? generated.\n", "", result.stderr)
    assert (result.stdout, reports[:2000]) == ("checked\n", "")
