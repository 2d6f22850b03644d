import subprocess

import onnx
import pytest

from tests.export.programs import STRICT, X


@pytest.fixture
def export(cli, tmp_path, cache):
    """Exports a model or a problem to the folder `out`, and makes `goals` there."""

    def compiled(source, *options, out="c", goals=(STRICT,)):
        if not isinstance(source, str):
            onnx.save(source, source := tmp_path / "model.onnx")
        status, _, errors = cli("export", source, "--out", tmp_path / out, *options)
        assert (status, errors) == (0, "")
        if goals:
            subprocess.run(["make", "-sC", tmp_path / out, *goals], check=True)
        X.tofile(tmp_path / "x.bin")
        return tmp_path / out

    return compiled
