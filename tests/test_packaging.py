import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.cases import ROOT


@pytest.mark.slow
def test_a_wheel_built_from_the_sdist_runs_outside_the_checkout(device, tmp_path):
    source = shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "*.egg-info")
    )
    subprocess.check_output([sys.executable, "-m", "build", "--outdir", tmp_path, source])
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = wheel.namelist()
        wheel.extractall(tmp_path / "site")
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"convsel"}
    for pattern in (
        "convsel/**/*.py",
        "cl_kernels/*/*.cl",
        "cl_kernels/*/*.h",
        "heuristics/**/*.json",
        "convsel/**/*.html",
    ):
        for path in ROOT.glob(pattern):
            assert "convsel/" + str(path.relative_to(ROOT)).removeprefix("convsel/") in names
    script = (
        "import convsel, convsel.cl_kernels, numpy; x = numpy.ones((1, 1, 4, 4), 'f');"
        "print(convsel.conv2d(x, x).item(), convsel.cl_kernels.__file__)"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    output = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True
    )
    assert output.startswith(f"16.0 {tmp_path / 'site'}")
