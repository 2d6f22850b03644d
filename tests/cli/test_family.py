"""Every command takes every form of convolution."""

import json

import numpy as np
import pytest

import convsel
from convsel import ConvProblem
from convsel.reference.hard_data import hard_data

PLANE = "--src 1x4x6x5 --filters 2x3x3"
VOLUME = "src=1x4x5x6x7 filters=2x2x3x3 stride=2x1x1 pad=1,1,0,0,2,2"
FORMS = {
    "--src 1x4x5x6x7 --filters 2x2x3x3 --stride 2x1x1 --pad 1x0x2 --layout nhwc --type bf16": (
        f"{VOLUME} layout=ndhwc type=bf16"
    ),
    "--src 2x4x9 --filters 2x3 --pad 1,2 --type f64": (
        "src=2x4x1x9 filters=2x1x3 pad=0,0,1,2 type=f64"
    ),
    f"{PLANE} --transposed --stride 2 --output-pad 1x0": (
        "src=1x4x6x5 filters=2x3x3 stride=2x2 transposed output_pad=1x0"
    ),
    f"{PLANE} --pad 2 --border reflect --residual": (
        "src=1x4x6x5 filters=2x3x3 pad=2,2,2,2 border=reflect residual"
    ),
    f"{PLANE} --gradient input": "src=1x4x6x5 filters=2x3x3 input_gradient",
    f"{PLANE} --gradient weight": "src=1x4x6x5 filters=2x3x3 weight_gradient",
}


@pytest.mark.parametrize("flags", FORMS)
def test_flags_state_a_form_that_is_explained_timed_and_tuned(cli, cache, tmp_path, flags):
    for command in (
        ("explain", "--html", tmp_path / "r.html"),
        ("bench",),
        ("tune", "--mode", "rapid"),
    ):
        status, out, errors = cli(*command, *flags.split(), "--device", "numpy", "--json")
        assert status == 0, errors
        (layer,) = json.loads(out)["layers"]
        assert ConvProblem.parse(layer["problem"]) == ConvProblem.parse(FORMS[flags])
    assert layer["source"] == "tuned" and layer["problem"] in (tmp_path / "r.html").read_text(
        "utf-8"
    )


@pytest.mark.parametrize("text", FORMS.values())
def test_a_form_is_inspected(cli, device, text):
    status, out, errors = cli("inspect", text, "--json")
    assert status == 0, out + errors
    dst = json.loads(out)["stages"][-1]["buffers"]["dst"]
    assert tuple(dst["shape"]) == ConvProblem.parse(text).dst_shape


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (f"{VOLUME} type=bf16 act=relu", "--stride 2x1x1 --pad 1x0x2 --act relu"),
        ("src=2x4x1x9 filters=2x1x3 pad=0,0,1,2", "--pad 1,2"),
        (
            "src=1x4x6x5 filters=2x3x3 stride=2x2 transposed output_pad=1x0",
            "--transposed --stride 2 --output-pad 1x0",
        ),
        (
            "src=1x4x6x5 filters=2x3x3 pad=2,2,2,2 border=circular residual",
            "--pad 2 --border circular",
        ),
        (f"{VOLUME} input_gradient", None),
        (f"{VOLUME} weight_gradient", None),
    ],
)
def test_a_form_is_run_on_files(cli, tmp_path, monkeypatch, text, flags):
    monkeypatch.chdir(tmp_path)
    p = ConvProblem.parse(text)
    tensors = hard_data(p, "random", 0)
    for name, array in zip("xwbr", tensors, strict=False):
        np.save(name, array[:, :, 0] if p.is_flat and array.ndim > 1 else array)
    arguments = flags.split() if flags else ["--problem", text]
    arguments += ["--bias", "b.npy"] * (not p.gradient) + ["--residual", "r.npy"] * p.residual
    status, _, errors = cli("run", "x.npy", "w.npy", *arguments, "--device", "numpy", "-o", "y.npy")
    assert status == 0, errors
    y = np.load("y.npy").view(p.dst_type.dtype).reshape(p.dst_shape)
    convsel.testing.assert_close(y, p, *tensors)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--src 1x4x5x6x7 --filters 2x3x3", "--filters takes 4"),
        (f"{PLANE} --stride 1x2x2", "--stride takes 1 or 2"),
        (f"{PLANE} --output-pad 1", "transposed"),
        (f"{PLANE} --border mirror", "REFLECT"),
        (f"{PLANE} --gradient bias", "WEIGHT"),
        (f"{PLANE} --gradient input --type int8", "floating-point"),
        (f"{VOLUME} --transposed", "--src and --filters"),
    ],
)
def test_flags_that_do_not_go_together_are_named(cli, flags, cause):
    status, _, errors = cli("explain", *flags.split(), "--target", "cpu")
    assert status == 2 and cause in errors
