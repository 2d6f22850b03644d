import os
import re
import subprocess
import sys

import pytest

from convsel.diagnostics import oclgrind
from tests.cases import ROOT
from tests.frontends.onnx.node_cases import cases, check

pytestmark = pytest.mark.slow

ON_THE_HOST = re.compile(
    r"(add|sub|mul|div|max|min)_u?int8|pow_types|_bool|where_long|empty|zero|out_of_bounds|blocked"
    r"|argmax|tf_crop|matmul_(1d|3d|4d|bcast|3D)|dropout.*mask"
)
SIMULATED = """
import sys
from dataclasses import replace
import convsel
from tests.frontends.onnx.test_node_cases import check_all

device = convsel.ConvolutionLayer("oclgrind").device
device.facts = replace(device.facts, kind=sys.argv[1], compute_units=2, vector_width=8)
check_all(device, int(sys.argv[2]), int(sys.argv[3]), "conv")
print("checked")
"""


def check_all(device, first, step, left_out="^$"):
    """Only the cases that docs/networks.md puts on the host may be there."""
    assert len(cases()) > 300
    for name, case in list(cases().items())[first::step]:
        if not re.search(left_out, name):
            reason = check(case, device)
            assert reason is None or ON_THE_HOST.search(name), f"{name} is {reason}"


def test_a_spread_of_the_cases_on_the_device(device):
    check_all(device, 0, 1 if os.environ.get("CONVSEL_ALL_NODE_CASES") else 24)


@pytest.mark.parametrize(("kind", "first"), [("gpu", 0), ("cpu", 1)])
def test_no_stray_access_and_no_race(kind, first):
    """Each kind of device takes every third case. Convolutions have such tests of their own."""
    command = [sys.executable, "-c", SIMULATED, kind, str(first), "3"]
    variables = os.environ | oclgrind.environment()
    result = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    reports = re.sub(r"\d+ warnings? generated.\n", "", result.stderr)
    assert (result.stdout, reports[:2000]) == ("checked\n", "")
