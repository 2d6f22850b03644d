import os
import subprocess
import sys

import pytest

SCRIPT = (
    "import convsel, numpy; x = numpy.ones((1, 1, 4, 4), 'f'); print(convsel.conv2d(x, x).item())"
)


def run(device, cache):
    variables = {
        k: v for k, v in os.environ.items() if k not in ("POCL_CACHE_DIR", "CUDA_CACHE_PATH")
    }
    variables |= dict.fromkeys(("CONVSEL_CACHE_DIR", "XDG_CACHE_HOME"), str(cache))
    variables["CONVSEL_DEVICE"] = device.name
    return subprocess.check_output([sys.executable, "-W", "error", "-c", SCRIPT], env=variables)


@pytest.mark.slow
def test_truncated_and_unwritable_caches_only_cost_time(device, tmp_path):
    assert run(device, tmp_path) == b"16.0\n"
    for path in tmp_path.glob("programs/*"):
        path.write_bytes(path.read_bytes()[:500])
    assert run(device, tmp_path) == b"16.0\n"
    assert all(path.stat().st_size > 500 for path in tmp_path.glob("programs/*"))
    (tmp_path / "file").touch()
    assert run(device, tmp_path / "file" / "cache") == b"16.0\n"
