"""The portable kernels in a simulator that reports stray accesses and data races."""

import os
import re
import subprocess
import sys

import pytest

from convsel.diagnostics import oclgrind
from tests.cases import LAYOUTS, ROOT

SCRIPT = """
import sys
from dataclasses import replace
import convsel
from convsel.reference.hard_data import hard_data
from tests.cases import check, problem

device = convsel.ConvolutionLayer("oclgrind").device
text, layout, only, kind = sys.argv[1:]
device.facts = replace(device.facts, kind=kind, compute_units=2 if kind == "cpu" else 32)
device.facts = replace(device.facts, local_bytes=48 * 1024, max_group_size=256, vector_width=8)
p = problem(text, layout)
check(device, p, only=f"(?={only}).*_{kind}", every_tile=kind == "gpu")
if "fft" in only:
    check(device, p, *hard_data(p, "non-finite", 1), only=f"^(winograd|fft).*_{kind}")
print("checked")
"""
CASES = [
    ("src=1x17x4x5 filters=66x3x3 pad=1,0,1,1", "^(gemm|indirect)"),
    ("src=1x5x5x6 filters=6x3x3 pad=1,0,1,1", "^(winograd|fft|direct)"),
    ("src=2x6x5x7 filters=6x3x3 pad=1,1,1,1 groups=6", "^(direct|fft)"),
    ("src=1x520x1x3 filters=9x1x1", "^gemm"),
    ("src=1x16x3x9 filters=16x5x5 pad=2,2,2,2 groups=16 act=swish,1", "^direct"),
    ("src=1x2x1x90 filters=2x1x9", "^fft"),
    ("src=1x2x3x3x4 filters=1x2x2x2 pad=1,0,0,1,1,0 border=reflect", "^fft"),
]
WEIGHT_GRADIENTS = [
    ("src=3x5x9x10 filters=9x3x3 pad=1,0,1,1 weight_gradient", "^(gemm|winograd)"),
    ("src=4x12x13x9 filters=12x3x3 pad=1,1,1,1 groups=12 weight_gradient", "^direct"),
]
PLANE_PAST_LOCAL_MEMORY = ("src=1x1x48x48 filters=1x46x46", "^fft_48x48")
MOBILE = """
import convsel
from tests.cases import data, problem
from tests.methods.test_mobile import check

device = convsel.ConvolutionLayer("oclgrind").device
for text, layout, dtype in [
    ("src=1x16x3x5 filters=6x3x3 pad=1,1,1,1", "nhwc", "f32"),
    ("src=1x16x2x3 filters=6x1x1", "nhwc", "u8*u8"),
    ("src=1x3x3x5 filters=5x3x3 pad=1,0,1,1", "nchw", "f32"),
]:
    p = problem(text, layout, dtype)
    check(device, p, data(p))
print("checked")
"""
SMALL_DEVICE = """
import sys
import convsel
from tests.cases import check, check_methods, problem

device = convsel.ConvolutionLayer("oclgrind").device
assert (device.facts.max_group_size, device.facts.local_bytes) == (64, 16384)
text, layout, only = sys.argv[1:]
p = problem(text, layout)
check(device, p, only=only, every_tile=True)
if "winograd" in only:
    assert len(check_methods(device, p)) == 5
print("checked")
"""
BLOCKS = """
from dataclasses import replace
import convsel
from tests.frontends.onnx.graphs import checked
from tests.frontends.onnx.test_blocks import SQUEEZE_AND_EXCITE, blocks_of, channels_last
from tests.frontends.onnx.test_blocks import grouped_unit

device = convsel.ConvolutionLayer("oclgrind").device
device.facts = replace(device.facts, kind="cpu", compute_units=2, vector_width=4)
assert len(blocks_of(checked(channels_last(SQUEEZE_AND_EXCITE, "1,5,6"), device))) >= 3
rows = checked(grouped_unit(device.facts.vector_width, sizes="1,3,9"), device)
assert "grouped" in "".join(blocks_of(rows))
print("checked")
"""


def simulate(script, *arguments, **limits):
    command = [sys.executable, "-c", script, *arguments]
    variables = os.environ | oclgrind.environment() | limits
    result = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    reports = re.sub(r"\d+ warnings? generated.\n", "", result.stderr)  # the compiler's tally
    assert (result.stdout, reports[:2000]) == ("checked\n", "")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gpu", "cpu"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("text", "only"), CASES + WEIGHT_GRADIENTS)
def test_no_stray_access_and_no_race(text, only, layout, kind):
    simulate(SCRIPT, text, layout, only, kind, OCLGRIND_LOCAL_MEM_SIZE="49152")


@pytest.mark.slow
def test_no_stray_access_and_no_race_in_blocks():
    simulate(BLOCKS)


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_stray_access_with_sorted_rows(layout):
    text = "src=1x64x13x9 filters=9x1x3 pad=0,0,6,6 dilation=1x6"
    simulate(SCRIPT, text, layout, "^indirect", "cpu", OCLGRIND_LOCAL_MEM_SIZE="49152")


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("text", "only"), [*CASES, PLANE_PAST_LOCAL_MEMORY])
def test_every_method_runs_on_a_small_device(text, only, layout):
    limits = {"OCLGRIND_MAX_WGSIZE": "64", "OCLGRIND_LOCAL_MEM_SIZE": "16384"}
    simulate(SMALL_DEVICE, text, layout, only, **limits)


@pytest.mark.slow
def test_no_stray_access_in_the_kernels_for_mobile_gpus():
    simulate(MOBILE)
