import json

import numpy as np
import onnx
import pytest

from tests.frontends.onnx.graphs import assert_close, block, expected

X = np.ones((1, 8, 6, 6), np.float32)


@pytest.fixture
def model(tmp_path, cache):
    model = block()
    model.graph.node[0].name = "<script>"
    onnx.save(model, tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", X)
    return tmp_path / "model.onnx"


def test_run_writes_a_models_outputs(cli, device, model, tmp_path):
    x, out = tmp_path / "x.npy", tmp_path / "y.npz"
    assert cli("run", model, x, "-o", out)[0] == 0
    with np.load(out) as results:
        assert_close([results["y"], results["scores"]], expected(block(), {"x": X}))
    assert "inputs were random" in cli("run", model, "--dim", "N=1")[1]
    assert "must be an .npz" in cli("run", model, x, "-o", tmp_path / "y.npy")[2]
    assert "also an input" in cli("run", model, "--input", f"x={x}", "-o", x)[2]
    assert "--dim N=N" in cli("run", model)[2]


def test_bench_times_each_node_of_the_whole_model(cli, device, model, tmp_path):
    status, text, _ = cli("bench", model, "--batch", 1, "--json", "--html", tmp_path / "page.html")
    found, page = json.loads(text), (tmp_path / "page.html").read_text()
    assert status == 0 and len(found["layers"]) == 1 and found["network"]["difference"] < 1e-5
    times = {each["name"]: each["seconds"] for each in found["network"]["nodes"] if each["seconds"]}
    assert {"<script>", "y", "m", "scores"} <= times.keys()
    assert all(f"{seconds * 1e3:.3f} ms" in page for seconds in times.values())
    assert "<script>" not in page and "fused into &lt;script&gt;" in page
