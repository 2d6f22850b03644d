"""A session uses the bytes that it was opened with, and nothing else on the disk."""

import os
import subprocess
import sys

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnxruntime.datasets import get_example

from convsel import ArgumentError
from convsel.onnx import InferenceSession
from tests.frontends.onnx.graphs import assert_close, expected, model_of

pytestmark = pytest.mark.lowest_versions

TEXT = "(float[N,32] x) => (float[N,32] y) { p = MatMul (x, w) a = Atan (p) y = Pow (b, a) }"
FEED = {"x": np.ones((2, 32), "f")}


def small_model(factor=1):
    w = np.linspace(-1, 1, 1024, dtype="f").reshape(32, 32) * factor
    return model_of(TEXT, w=w, b=np.linspace(1, 2, 32, dtype="f") * factor)


def save(model, folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "weights").unlink(missing_ok=True)
    path = folder / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=64)
    return path


def check(session, factor=1):
    assert_close(session.run(None, FEED), expected(small_model(factor), FEED))


@pytest.mark.parametrize("change", ["replace", "overwrite", "truncate", "delete"])
def test_a_session_keeps_what_it_read(device, tmp_path, change):
    path, data = save(small_model(), tmp_path), tmp_path / "weights"
    sessions = [InferenceSession(path, device=each) for each in (device, "numpy")]
    if change == "replace":
        save(small_model(2), tmp_path)
    elif change == "overwrite":
        with data.open("r+b") as file:
            file.write(bytes(data.stat().st_size))
    elif change == "truncate":
        os.truncate(data, 0)
    else:
        data.unlink()
        path.unlink()
    for session in sessions:
        check(session)
    if change == "replace":
        check(InferenceSession(path, device=device), 2)
    elif change == "truncate":
        with pytest.raises(ArgumentError, match="weights is truncated"):
            InferenceSession(path, device=device)


def test_a_session_does_not_share_a_model_in_memory(device):
    proto, model = small_model(), ir.from_proto(small_model())
    weights = model.graph.initializers["w"]
    weights.const_value = ir.tensor(array := weights.const_value.numpy().copy(), name="w")
    sessions = [InferenceSession(each, device=device) for each in (proto, model)]
    assert proto == small_model() and len(model.graph.initializers) == 2
    proto.graph.initializer[0].raw_data = bytes(4096)
    array[:] = 0
    for session in sessions:
        check(session)


def test_no_model_is_cached_and_no_file_is_touched(device, tmp_path, cache):
    (cache / "networks").mkdir()
    (mine := cache / "networks" / "mine").write_text("notes")
    check(InferenceSession(save(small_model(), tmp_path), device=device))
    assert list((cache / "networks").iterdir()) == [mine]


@pytest.mark.parametrize("store", ["models--a/blobs", "blobs/7f"])
def test_external_data_opens_as_hugging_face_stores_it(device, tmp_path, store):
    path = save(small_model(), tmp_path / "models--a/snapshots/1/onnx")
    for file, blobs in ((path, "models--a/blobs"), (path.with_name("weights"), store)):
        (tmp_path / blobs).mkdir(parents=True, exist_ok=True)
        blob = file.rename(tmp_path / blobs / f"hash{len(file.name)}")
        file.symlink_to(os.path.relpath(blob, file.parent))
    check(InferenceSession(path, device=device))


def test_external_data_opens_through_a_linked_folder_and_a_hard_link(device, tmp_path):
    path = save(small_model(), tmp_path / "real")
    os.link(path.with_name("weights"), tmp_path / "second name")
    (tmp_path / "link").symlink_to(path.parent)
    check(InferenceSession(tmp_path / "link/model.onnx", device=device))


@pytest.mark.parametrize("location", ["../weights", "absolute", "link"])
def test_a_model_cannot_read_files_outside_its_folder(tmp_path, location):
    model = onnx.load(save(small_model(), tmp_path), load_external_data=False)
    (folder := tmp_path / "inner").mkdir()
    (folder / "link").symlink_to(tmp_path / "weights")
    entry = model.graph.initializer[0].external_data[0]
    entry.value = str(tmp_path / "weights") if location == "absolute" else location
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ArgumentError, match="outside the model's folder"):
        InferenceSession(folder / "model.onnx", device="numpy")


def test_external_data_needs_the_models_path(tmp_path):
    with pytest.raises(ArgumentError, match="give the model by its path"):
        InferenceSession(save(small_model(), tmp_path).read_bytes(), device="numpy")


def test_a_sparse_initializer_is_read():
    model = model_of("(float[2,2] x) => (float[2,2] y) { y = Add (x, w) }")
    values = onnx.numpy_helper.from_array(np.array([5], "f"), "w")
    indices = onnx.numpy_helper.from_array(np.array([[1, 0]]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2, 2]))
    (y,) = InferenceSession(model, device="numpy").run(None, {"x": np.zeros((2, 2), "f")})
    assert y.tolist() == [[0, 0], [5, 0]]


def test_another_format_is_named_but_any_name_may_hold_onnx(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(b"\x1c\0\0\0TFL3" + bytes(64))
    with pytest.raises(ArgumentError, match="TensorFlow Lite"):
        InferenceSession(path, device="numpy")
    (path := tmp_path / "model.pb").write_bytes(small_model().SerializeToString())
    check(InferenceSession(path, device="numpy"))


def test_a_model_of_onnx_ir_reads_its_external_data(device, tmp_path):
    check(InferenceSession(ir.load(save(small_model(), tmp_path)), device=device))


def test_nodes_may_be_out_of_order(device, tmp_path):
    model = small_model()
    model.graph.node.reverse()
    check(InferenceSession(save(model, tmp_path), device=device))


@pytest.mark.parametrize("nodes", ["y = Abs (x) y = Neg (x)", "a = Abs (y) y = Add (a, x)"])
def test_a_tensor_that_is_given_twice_or_by_itself_is_refused(nodes):
    with pytest.raises(ArgumentError, match="not a valid model"):
        InferenceSession(model_of(f"(float[2] x) => (float[2] y) {{ {nodes} }}"), device="numpy")


def test_a_model_of_one_sorted_graph_does_not_wait_for_onnx_ir_to_load(tmp_path):
    script = f"""
import sys, numpy as np, convsel.onnx
session = convsel.onnx.InferenceSession({str(save(small_model(), tmp_path))!r}, placement="device")
session.run(None, {{"x": np.ones((2, 32), "f")}})
sys.exit("onnx_ir" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("name", [b"alpha", b"example"])
def test_a_name_that_is_not_text_is_refused(name):
    model = model_of("(float[2] x) => (float[2] y) { y = Elu <alpha = 2.0> (x) }")
    model.opset_import.add(domain="example", version=1)
    damaged = model.SerializeToString().replace(name, b"\xff" + name[1:])
    with pytest.raises(ArgumentError, match="is not text"):
        InferenceSession(damaged, device="numpy")


def test_an_output_may_be_a_sequence_of_maps():
    session = InferenceSession(get_example("logreg_iris.onnx"), device="numpy")
    _, probabilities = session.run(None, {session.get_inputs()[0].name: np.ones((3, 2), "f")})
    assert session.get_outputs()[1].type == "seq(map(int64,tensor(float)))"
    assert sum(probabilities[0].values()) == pytest.approx(1)
