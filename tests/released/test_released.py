"""What was written against 65e1632, or stored with it, still works."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import convsel
from tests.released.program import TEXT, operands

HERE = Path(__file__).parent
FOUND = json.loads((HERE / "found.json").read_text())
CHANGED = {
    "convsel.ActivationLayerInfo(1: a = 0.0)",
    "convsel.ActivationLayerInfo(2: b = 0.0)",
    "records list.records[].kernels",
}
"""What has changed on purpose. CHANGELOG.md has the upgrade step for each."""


def test_its_program_finds_every_name_argument_flag_and_field(device, cache, tmp_path):
    printed = subprocess.check_output([sys.executable, HERE / "program.py", tmp_path], text=True)
    assert sorted(set(FOUND["api"]) - CHANGED - set(json.loads(printed)["api"])) == []


@pytest.mark.parametrize("method", convsel.ConvolutionMethod)
def test_its_packed_weights_give_the_right_result(device, method):
    x, w, b = operands()
    with np.load(HERE / "stored/packed.npz") as stored:
        packed, info = stored[method], convsel.WeightsInfo.from_json(str(stored[f"{method} info"]))
    layer = convsel.configure(x, packed, b, None, convsel.PadStrideInfo(1, 1, 1, 1), info)
    assert (
        "packed weights were considered" in layer.selection.reason
        or "redone" in layer.selection.reason
    )
    convsel.testing.assert_close(layer.run(), layer.problem, x, w, b)


def test_its_store_opens_whole_and_says_what_no_longer_holds(cache, tmp_path):
    shutil.copytree(HERE / "stored/tuning", cache / "tuning")
    (stored,) = (json.loads(path.read_text()) for path in cache.glob("tuning/*/*.json"))
    assert convsel.export_records(tmp_path / "again.json") == 1
    (before,), (after,) = (
        stored["records"],
        json.loads((tmp_path / "again.json").read_text())["records"],
    )
    assert after.pop("programs")["fft_numpy"] == {"*": before.pop("kernels")} and after == before
    selection = convsel.explain(convsel.ConvProblem.parse(TEXT), device="numpy")
    assert "another version of the kernel source" in selection.reason
