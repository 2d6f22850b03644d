import subprocess
import sys

import pytest

from convsel.runtime.opencl import environment

UNCHANGED = """
import linecache, os, sys
import pyopencl as cl

listings, list_platforms = [], cl.get_platforms
cl.get_platforms = lambda: listings.append(1) or list_platforms()
before = dict(os.environ), set(linecache.cache)
import convsel, convsel.cli.main

assert (dict(os.environ), set(linecache.cache)) == before and not listings
assert not [name for name in ("onnx", "torch", "pyopencl.invoker") if name in sys.modules]

import numpy as np
x = np.ones((1, 1, 4, 4), "f")
assert convsel.conv2d(x, x).item() == 16 and listings
assert dict(os.environ) == before[0]
"""


@pytest.mark.parametrize("variables", [{}, {"PYOPENCL_NO_CACHE": "1", "OCL_ICD_FILENAMES": ""}])
def test_importing_and_running_change_nothing_outside(run, variables):
    assert run(UNCHANGED, **variables).stderr == ""


def test_pyopencl_keeps_its_caches_when_convsel_comes_first(run):
    script = "import convsel, pyopencl.invoker; print(hasattr(pyopencl.invoker, 'invoker_cache'))"
    assert run(script).stdout == "True\n"


def test_variables_are_put_back_after_an_exception(monkeypatch):
    monkeypatch.setenv("CONVSEL_THEIRS", "theirs")
    before = dict(environment.os.environ)
    with pytest.raises(KeyError), environment.variables({"CONVSEL_THEIRS": "a", "CONVSEL_B": "b"}):
        raise KeyError(environment.os.environ["CONVSEL_B"])
    assert environment.os.environ == before


@pytest.mark.slow
def test_nvidias_library_is_found_without_its_icd_file(run, tmp_path):
    """PoCL's library stands in for it."""
    maps = run("import convsel; convsel.devices(); print(open('/proc/self/maps').read())").stdout
    library = next(word for word in maps.split() if "libpocl.so" in word)
    (tmp_path / "libnvidia-opencl.so.1").symlink_to(library)
    script = "import convsel, pyopencl as cl; convsel.devices(); print(cl.get_platforms())"
    folders = {"OCL_ICD_VENDORS": str(tmp_path), "LD_LIBRARY_PATH": str(tmp_path)}
    assert "Portable Computing Language" in run(script, **folders, OCL_ICD_FILENAMES="").stdout


def test_only_bf16_waits_for_ml_dtypes_to_load():
    script = "import sys, convsel; convsel.explain((1, 4, 8, 8), (4, 4, 3, 3), target='mali-g76')"
    script += "; sys.exit('ml_dtypes' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_what_few_programs_need_is_imported_at_first_use(run):
    script = """
import sys, convsel
late = "convsel.diagnostics", "convsel.scipy", "convsel.testing", "rich", "filelock"
assert not [name for name in late if name in sys.modules]
assert set(convsel.__all__) <= set(dir(convsel))
from convsel import *
print(diagnose.__name__, fuzz.__name__, scipy.ndimage.convolve.__name__)
"""
    assert run(script).stdout == "diagnose fuzz convolve\n"
