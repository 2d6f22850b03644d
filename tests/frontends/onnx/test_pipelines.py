"""RapidOCR and Piper on real inputs, with only the session's class replaced."""

import subprocess
import sys
from importlib.resources import files

import numpy as np
import onnxruntime
import pytest

from benchmarks.networks import pipelines
from convsel.onnx import InferenceSession
from tests.cases import ROOT
from tests.frontends.onnx.graphs import assert_close

pytestmark = pytest.mark.slow


@pytest.fixture
def sessions(device, monkeypatch):
    """The sessions that `sessions.open` has made, with the default placement."""
    monkeypatch.delenv("CONVSEL_PLACEMENT")

    class Sessions(list):
        def open(self, *arguments, **keywords):
            self.append(InferenceSession(*arguments, **keywords))
            return self[-1]

    return Sessions()


def test_rapidocr_reads_pages_of_several_sizes(sessions):
    read = pipelines.reader(sessions.open)
    lines = ["Invoice number 20417", "Seven green parrots", "Total due before March"]
    for count, width, height in ((3, 800, 600), (2, 700, 760)):
        found = read(pipelines.draw_page(lines[:count], width, height))
        assert [x.replace(" ", "") for x in found] == [x.replace(" ", "") for x in lines[:count]]
    assert len(sessions) == 3 and not any(each.report.on_host for each in sessions)
    # The example needs the same kernels, which are built by now.
    output = subprocess.check_output([sys.executable, ROOT / "examples/read_text.py"], text=True)
    assert output.count("Both read") == 3 and "segmentation" in output


def test_piper_speaks_as_it_does_on_onnx_runtime(sessions):
    ours, theirs = map(pipelines.speaker, (sessions.open, onnxruntime.InferenceSession))
    for text in ("The quick brown fox jumps over the dog.", "People walk to work every morning."):
        samples = ours(text)
        assert samples.size > 22050 and np.std(samples) > 0.01
        assert_close([samples], [theirs(text)], 1e-3)
    (session,) = sessions
    places = {row.name: row.place for row in session.report}
    assert places["/dec/conv_pre/Conv"] == "device"
    if session.device.facts.kind == "cpu":
        assert places["/enc_p/proj/Conv"] == "host"
        assert {row.piece for row in session.report.on_host} == {1}


def test_the_recogniser_can_be_exported(cli, tmp_path):
    model = files("rapidocr_onnxruntime") / "models/ch_PP-OCRv4_rec_infer.onnx"
    options = "--target", "mali-g76", "--shape", "x=1x3x48x320", "--out", tmp_path / "c"
    status, _, errors = cli("export", model, *options)
    assert not status, errors
    assert "void matmul(" in (tmp_path / "c/kernels.cl").read_text()
