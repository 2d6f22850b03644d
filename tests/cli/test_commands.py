import json
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest

import convsel
from tests.cases import ROOT, data, problem

SMALL = "src=2x5x9x8 filters=6x3x3 pad=1,1,1,1"
HEADER = "set,in_channels,height,width,out_channels,kernel_h,kernel_w,stride_h,stride_w\n"
HOSTILE = "<script>alert(1)</script>[bold]\x1b[2J"


def test_flags_and_every_notation_give_the_same_answer(cli):
    forms = [
        [SMALL],
        ["--src", "2x5x9x8", "--filters", "6x3x3", "--pad", "1"],
        ["ic5oc6ih9kh3ph1iw8kw3pw1"],
        ["MIOpenDriver conv -n 2 -c 5 -H 9 -W 8 -k 6 -p 1 -q 1"],
    ]
    (answer,) = {cli("explain", *form, "--target", "nvidia-h100", "--json") for form in forms}
    (layer,) = json.loads(answer[1])["layers"]
    assert layer["problem"] == str(problem(SMALL)) and layer["seconds"] > 0
    assert layer["variant"] == convsel.explain(problem(SMALL), target="nvidia-h100").variant


def test_a_report_is_self_contained_and_names_stay_text(cli, tmp_path):
    (file := tmp_path / "net.csv").write_text(
        f"{HEADER}{HOSTILE},16,20,20,16,3,3,1,1\nb,3,9,9,4,3,3,3,1\n"
    )
    status, out, _ = cli(
        "explain", file, "--target", "cpu", "--method", "winograd", "--html", tmp_path / "r.html"
    )
    assert status == 0 and "[bold]\\x1b[2J" in out and "unsupported: b: WINOGRAD" in out
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page := (tmp_path / "r.html").read_text("utf-8"))
    assert "&lt;script&gt;" in page and not {"script", "link", "img"} & {tag for tag, _ in tags}
    assert sum(tag == "td" for tag, _ in tags) == 81
    assert sum(own.get("class") == "bar WINOGRAD" for _, own in tags) > 2


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("model.onnx", b"\x08\x07\x3a\x7f\x0a", "truncated"),
        ("run.log", b"onednn_verbose,exec,cpu,reorder,jit\n", "holds no convolution"),
        ("shapes.csv", HEADER.replace("width", "notes").encode(), "lacks the column width"),
        ("shapes.csv", b"a,b\n1,2\n", "no header"),
        ("only.log", b"MIOpenDriver conv -Z 1\n", "vectorised"),
        ("missing.csv", None, "no file"),
    ],
)
def test_a_bad_file_gets_one_line(cli, tmp_path, name, content, cause):
    if content:
        (tmp_path / name).write_bytes(content)
    status, _, errors = cli("explain", tmp_path / name, "--target", "mali-g76")
    assert status == 2 and errors.count("\n") == 1 and cause in errors


def test_a_report_never_overwrites_another_kind_of_file(cli, tmp_path):
    (model := tmp_path / "a.onnx").write_text("precious")
    assert (
        "overwrite" in cli("explain", "--html", model, SMALL)[2] and model.read_text() == "precious"
    )


def test_bench_and_tune_measure_and_only_tune_stores(cli, cache, device, tmp_path):
    arguments = (SMALL, "--method", "gemm", "--method", "indirect", "--json")
    (layer,) = json.loads(cli("bench", *arguments, "--all")[1])["layers"]
    assert {c["method"] for c in layer["candidates"] if c["measured_seconds"]} == {
        "GEMM",
        "INDIRECT",
    }
    assert json.loads(cli("records", "list", "--json")[1]) == {"records": []}
    assert (
        json.loads(cli("tune", *arguments, "--mode", "rapid")[1])["layers"][0]["source"] == "tuned"
    )
    assert "RAPID" in cli("records", "list")[1]
    assert "wrote 1 " in cli("records", "export", tmp_path / "out.json")[1]
    assert "added 0 " in cli("records", "merge", tmp_path / "out.json")[1]


def test_run_convolves_files_and_spares_its_inputs(cli, device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, w, b = data(p := problem(SMALL))
    for name, array in (("x", x), ("w", w), ("b", b), ("double", x.astype(float))):
        np.save(name, array)
    for settings in (("--pad", 1), ("--problem", SMALL)):
        assert cli("run", "x.npy", "w.npy", "--bias", "b.npy", *settings, "-o", "y.npy")[0] == 0
        convsel.testing.assert_close(np.load("y.npy"), p, x, w, b)
    (tmp_path / "short.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:200])
    for src, out, cause in (
        ("x", "x", "destroy"),
        ("double", "y", "astype"),
        ("short", "y", "truncated"),
    ):
        status, _, errors = cli("run", f"{src}.npy", "w.npy", "-o", f"{out}.npy")
        assert status == 2 and cause in errors
    np.testing.assert_array_equal(np.load("x.npy"), x)


def test_inspect_prints_stages_and_windows(cli, device):
    arguments = ("inspect", SMALL, "--method", "gemm")
    assert "Every stage agrees" in cli(*arguments)[1]
    assert json.loads(cli(*arguments, "--json")[1])["stages"][0]["kernel"] == "pack_weights"
    whole = np.array(json.loads(cli(*arguments, "--buffer", "dst", "--json")[1])["values"], "f")
    window = ("--buffer", "dst", "--offset", 3, "--count", 2, "--as", "uint32", "--json")
    assert json.loads(cli(*arguments, *window)[1])["values"] == list(whole.view("u4").flat[3:5])
    assert "only packed" in cli(*arguments, "--buffer", "nothing")[2]
    assert "runs past" in cli(*arguments, "--buffer", "dst", "--offset", 9999)[2]


@pytest.mark.opencl
def test_probe_says_why_a_device_is_unusable(cli, device, monkeypatch, cache):
    monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", "-Dtouch=1")
    status, out, errors = cli("probe", "--device", device.name)
    assert status == 1 and "unusable: " in out and "BUILD_PROGRAM_FAILURE" in out
    assert "no OpenCL device works" in errors


@pytest.mark.slow
def test_probe_measures(cli, device, cache):
    (found,) = json.loads(cli("probe", "--device", device.name, "--json")[1])["devices"]
    assert found["roofline"]["flops"] > 1e9 and found["roofline"]["bandwidth"] > 1e8
    assert all(cost["first"] > 0 < cost["steady"] for cost in found["seconds"].values())


@pytest.mark.slow
def test_calibrate_gives_the_device_its_own_profile(device, cache):
    def command(*arguments):
        return subprocess.check_output(
            [sys.executable, "-m", "convsel", *arguments], cwd=ROOT, text=True
        )

    assert json.loads(command("calibrate", "--seconds", "40", "--json"))["problems"] > 0
    assert "by this device's calibration" in command("explain", SMALL)


TFLITE = b"\x1c\0\0\0TFL3" + bytes(100)


@pytest.mark.parametrize(
    "command",
    [
        *("explain", "bench", "tune", "inspect", "debug --break a.cl:1", "diagnose"),
        *("run", "run x.npy -o y.npy", "export -o c --target mali-g76", "records merge"),
    ],
)
def test_every_command_names_the_format_of_a_tflite_model(cli, tmp_path, command):
    (path := tmp_path / "model.tflite").write_bytes(TFLITE)
    words = command.split()
    place = 1 + (words[0] == "records")
    status, _, errors = cli(*words[:place], path, *words[place:])
    assert status == 2 and "TensorFlow Lite" in errors and "tf2onnx" in errors


@pytest.mark.parametrize(
    ("name", "content", "named"),
    [
        ("renamed.onnx", TFLITE, "TensorFlow Lite"),
        ("model.PT", b"PK\3\4", "torch.onnx.export"),
        ("model.keras", b"PK\3\4", "Keras"),
        ("model.safetensors", b"\0", "safetensors"),
        ("model.xml", b'<?xml version="1.0"?>\n<net name="a">', "OpenVINO"),
        ("saved/saved_model.pb", b"\0", "--saved-model"),
        ("model.mlpackage/Manifest.json", b"{}", "Core ML"),
    ],
)
def test_other_model_formats_are_named(cli, tmp_path, name, content, named):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(content)
    status, _, errors = cli("explain", tmp_path / name.split("/")[0])
    assert status == 2 and named in errors and "ONNX" in errors


def test_an_activation_option_without_parameters_is_the_plain_function(cli, tmp_path):
    x = np.linspace(-2, 2, 8, dtype="f").reshape(1, 1, 8)
    np.save(tmp_path / "x.npy", x), np.save(tmp_path / "w.npy", np.ones((1, 1, 1), "f"))
    command = "run", tmp_path / "x.npy", tmp_path / "w.npy", "-o", tmp_path / "y.npy"
    assert cli(*command, "--device", "numpy", "--act", "tanh")[0] == 0
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), np.tanh(x), rtol=1e-6)
    status, _, errors = cli(*command, "--act", "bounded_relu")
    assert status == 2 and "bounded_relu,6" in errors
