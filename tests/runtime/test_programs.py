import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from convsel.runtime.opencl import programs

SCRIPT = (
    "import convsel, numpy; x = numpy.ones((1, 1, 4, 4), 'f'); print(convsel.conv2d(x, x).item())"
)


@pytest.fixture
def convolves(run, device):
    def convolves(**folders):
        variables = {name: str(folder) for name, folder in folders.items()}
        result = run(SCRIPT, CONVSEL_DEVICE=device.name, PYTHONWARNINGS="error", **variables)
        assert (result.stdout, result.stderr) == ("16.0\n", "")

    return convolves


@pytest.mark.slow
def test_truncated_and_unwritable_caches_only_cost_time(convolves, tmp_path):
    convolves(CONVSEL_CACHE_DIR=tmp_path)
    for path in tmp_path.glob("programs/*"):
        path.write_bytes(path.read_bytes()[:500])
    convolves(CONVSEL_CACHE_DIR=tmp_path)
    assert all(path.stat().st_size > 500 for path in tmp_path.glob("programs/*"))
    (tmp_path / "file").touch()
    convolves(CONVSEL_CACHE_DIR=tmp_path / "file" / "cache")


@pytest.mark.slow
@pytest.mark.opencl
def test_pyopencls_database_may_be_damaged_or_unwritable(convolves, run, device, tmp_path):
    convolves(XDG_CACHE_HOME=tmp_path)
    (path,) = tmp_path.glob("pytools/*invoker*.sqlite")
    with closing(sqlite3.connect(path)) as database, database:
        assert database.execute("UPDATE dict SET key_value = x'8004'").rowcount
    refusal = run(SCRIPT, CONVSEL_DEVICE=device.name, XDG_CACHE_HOME=str(tmp_path)).stderr
    assert f"delete {path.parent}, or set PYOPENCL_NO_CACHE=1" in refusal.splitlines()[-1]
    convolves(XDG_CACHE_HOME=tmp_path, PYOPENCL_NO_CACHE=1)
    path.write_bytes(b"no database" * 100)
    convolves(XDG_CACHE_HOME=tmp_path)
    convolves(XDG_CACHE_HOME=path / "below a file")


def test_wgmma_is_patched_into_the_binary_of_the_device_that_runs_it(monkeypatch):
    first, second = (
        SimpleNamespace(name=name, type=0, platform=SimpleNamespace(name="")) for name in "ab"
    )

    class Program:
        """As NVIDIA's, built for the second device of two."""

        def __init__(self, context, source_or_devices, binaries=None):
            self.devices = source_or_devices if binaries else [first, second]
            self.binaries = binaries or [b"", b".target sm_90\n//sm_90a wgmma.fence;"]

        def get_info(self, question):
            return len(self.devices)

        def build(self, options=None, devices=None):
            assert devices == [second]
            return self

    monkeypatch.setattr(programs.cl, "Program", Program)
    program = programs._compile(None, second, "#define WARPGROUPS 1\n")
    assert program.binaries == [b".target sm_90a\nwgmma.fence;"]
