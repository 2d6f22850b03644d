import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("CONVSEL_CACHE_DIR", str(Path(tempfile.gettempdir()) / "convsel-tests"))
# The tests' models are so small that a CPU would leave them to ONNX Runtime.
os.environ.setdefault("CONVSEL_PLACEMENT", "device")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

FOLDER_MARKERS = {
    "pocl": ("methods", "frontends/acl", "frontends/functional"),
    "lowest_versions": ("cli", "problem", "reference", "runtime", "workloads"),
}
"""The markers that every test in some folders has."""


def pytest_itemcollected(item):
    for marker, folders in FOLDER_MARKERS.items():
        if any(item.path.is_relative_to(Path(__file__).parent / each) for each in folders):
            item.add_marker(marker)
    if item.get_closest_marker("exhaustive") or item.get_closest_marker("download"):
        item.add_marker("slow")


def pytest_collection_modifyitems(config, items):
    if os.environ.get("CONVSEL_DEVICE", "").startswith("cuda:"):
        config.hook.pytest_deselected(items=[t for t in items if t.get_closest_marker("opencl")])
        items[:] = [each for each in items if not each.get_closest_marker("opencl")]


@pytest.fixture(scope="session")
def device():
    """The OpenCL device under test. Without one, kernel tests fail."""
    import convsel

    found = convsel.ConvolutionLayer().device
    assert found.name != "numpy", "the tests need an OpenCL device, not NumPy"
    found.facts_for(convsel.DataType.QASYMM8)
    return found


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache folder, which still shares the built kernels of the other tests."""
    shared, own = Path(os.environ["CONVSEL_CACHE_DIR"]), tmp_path / "cache"
    own.mkdir()
    for built in ("programs", "pocl", "nvidia"):
        (shared / built).mkdir(parents=True, exist_ok=True)
        (own / built).symlink_to(shared / built)
    monkeypatch.setenv("CONVSEL_CACHE_DIR", str(own))
    return own


@pytest.fixture
def plant(tmp_path, monkeypatch, cache):
    """Replaces some text in a copy of the real kernels, and returns the line that it was on."""
    copy = shutil.copytree(Path(__file__).parent.parent / "cl_kernels", tmp_path / "kernels")

    def edit(file, old, new):
        text = (copy / file).read_text()
        assert text.count(old) == 1
        (copy / file).write_text(text.replace(old, new))
        monkeypatch.setenv("CONVSEL_KERNEL_DIR", str(copy))
        return text[: text.index(old)].count("\n") + 1

    return edit


@pytest.fixture
def cli(capsys):
    """Runs the command in this process, and returns its status, output and errors."""
    from convsel.cli.main import main

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(each) for each in arguments])
        return stop.value.code, *capsys.readouterr()

    return run
