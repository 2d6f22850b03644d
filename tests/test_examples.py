import re
import subprocess
import sys

import pytest

from tests.cases import ROOT

pytestmark = pytest.mark.slow


def run(name, *arguments):
    return subprocess.check_output(
        [sys.executable, ROOT / "examples" / name, *arguments], text=True
    )


def test_demo(device, tmp_path):
    output = run("demo.py", "--out", tmp_path / "demo.png")
    assert len(set(re.findall(r"^(\w+) \(heuristic\)", output, re.M))) >= 3
    assert (tmp_path / "demo.png").stat().st_size > 100_000


@pytest.mark.download
@pytest.mark.parametrize("dtype", ["f32", "f16", "int8"])
def test_resnet18_sees_the_cat(device, dtype):
    output = run("resnet18.py", "--dtype", dtype)
    top = re.search(r"ImageNet class (\d+)", output)[1]
    expected, difference = re.search(
        r"top class is (\d+); the odds differ by (\S+)", output
    ).groups()
    assert top == expected and 281 <= int(top) <= 285
    assert len(re.findall(r"_(?:cpu|gpu|nvidia)", output)) == 21
    assert dtype != "f32" or float(difference) < 1e-3


@pytest.mark.download
def test_fine_tuning_follows_pytorchs_loss(device, tmp_path):
    output = run("fine_tune.py", "--steps", "20", "--out", tmp_path / "losses.png")
    first, last = map(float, re.search(r"convsel: loss (\S+) to (\S+)", output).groups())
    assert last < 0.8 * first and float(re.search(r"at most (\S+);", output)[1]) < 1e-2


def test_vessels(device, tmp_path):
    output = run("vessels.py", "--sigmas", "2", "--out", tmp_path / "vessels.png")
    assert float(re.search(r"Largest difference: (\S+)", output)[1]) < 1e-6
    assert re.search(r"by SciPy in \d+ ms\nFiltered by convsel in \d+ ms", output)
    assert device.name in output and (tmp_path / "vessels.png").stat().st_size > 100_000


def test_deblur(device, tmp_path):
    output = run("deblur.py", "--rounds", "10", "--out", tmp_path / "deblur.png")
    _, blurred, by_scipy, by_convsel = map(float, re.findall(r"RMS error (\S+)", output))
    assert by_convsel < 0.9 * blurred and by_convsel == pytest.approx(by_scipy, abs=2e-4)
    assert device.name in output and (tmp_path / "deblur.png").stat().st_size > 100_000
