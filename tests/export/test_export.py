import os

import numpy as np
import onnx
import pytest

import convsel
from tests.export.programs import X, execute
from tests.frontends.onnx.graphs import assert_close, block, expected, model_of, shuffle_units
from tests.frontends.onnx.test_blocks import SQUEEZE_AND_EXCITE, channels_last

NAME = 'x"*/ ??/\n#error 名前 %n\\'


def run(folder, *files, device="pocl"):
    """Without a cache, for which PoCL would compile each kernel a second time."""
    return execute(folder / "run", *files, CONVSEL_DEVICE=device, CONVSEL_CACHE_DIR=os.devnull)


@pytest.mark.slow
@pytest.mark.parametrize("options", [("--device", "pocl"), ("--target", "mali-g76")])
def test_the_c_agrees_with_onnx_runtime_whatever_the_names(export, tmp_path, options):
    model = block()
    model.graph.input[0].name = model.graph.node[0].input[0] = model.graph.node[2].input[1] = NAME
    files = [tmp_path / f"{name}.bin" for name in ("x", "y", "scores")]
    result = run(export(model, "--dim", "N=1", *options), *files)
    assert (result.returncode, "Portable" in result.stdout) == (0, True), result.stderr
    wanted = expected(model, {NAME: X})
    assert_close([np.fromfile(file, "f") for file in files[1:]], [y.ravel() for y in wanted])


@pytest.mark.slow
def test_one_layer_and_every_way_to_fail(export, tmp_path):
    problem = convsel.ConvProblem.parse("src=1x8x6x6 filters=8x1x1")
    w, b = X.ravel()[:64].reshape(8, 8, 1, 1), X.ravel()[:8]
    np.save(tmp_path / "w.npy", w), np.save(tmp_path / "b.npy", b)
    options = "--weights", tmp_path / "w.npy", "--bias", tmp_path / "b.npy", "--device", "pocl"
    folder, x, y = export(str(problem), *options), tmp_path / "x.bin", tmp_path / "y.bin"
    assert run(folder, x, y).returncode == run(folder, "--check").returncode == 0
    wanted = convsel.testing.reference(problem, X, w, b).astype("f")
    assert_close([np.fromfile(y, "f")], [wanted.ravel()])

    def fails(message, *files, **device):
        result = run(folder, *files, **device)
        assert result.returncode in (1, 2) and message in result.stderr

    fails("input src: float32 1x8x6x6, 1152 bytes")
    fails("exactly 1152 bytes", tmp_path / "w.npy", y)
    fails("no OpenCL device has 'abacus'", x, y, device="abacus")
    weights = (folder / "weights.bin").read_bytes()
    (folder / "weights.bin").write_bytes(weights[::-1])
    fails("weights.bin is damaged", x, y)
    (folder / "weights.bin").write_bytes(weights[:-1])
    fails(f"should have {len(weights)}", x, y)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (model_of("(float[4] x) => (float[4] y) { r = Relu (x) y = Asinh (r) }"), "Asinh node 'y'"),
        (model_of("(float[4] x, int64[2] s) => (float y) { y = Reshape (x, s) }"), "Reshape node"),
        (block(), "give --dim N=N"),
    ],
)
def test_what_cannot_be_exported_is_named(cli, tmp_path, cache, model, message):
    onnx.save(model, path := tmp_path / "model.onnx")
    status, _, errors = cli("export", path, "--out", tmp_path / "c", "--target", "mali-g76")
    assert status == 2 and message in errors and not (tmp_path / "c").exists()


def test_only_an_earlier_export_is_written_over(cli, tmp_path, cache):
    onnx.save(block(1), path := tmp_path / "model.onnx")
    arguments = "export", path, "--target", "mali-g76", "--out"
    assert [cli(*arguments, tmp_path / "c")[0] for _ in range(2)] == [0, 0]
    (tmp_path / "main.c").write_text("precious")
    assert cli(*arguments, tmp_path)[0] == 2
    assert (tmp_path / "main.c").read_text() == "precious"


@pytest.fixture
def export_layer(cli, tmp_path, cache):
    def exported(filters, *options):
        np.save(weights := tmp_path / "w.npy", np.ones((filters, 8, 1, 1), "f"))
        source = f"src=1x8x6x6 filters={filters}x1x1", "--weights", weights
        return cli("export", *source, "--target", "mali-g76", "--out", tmp_path / "c", *options)

    return exported


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_an_edited_export_is_replaced_only_with_force(export_layer, tmp_path):
    folder = tmp_path / "c"
    assert export_layer(4)[0] == export_layer(8)[0] == 0
    original = contents(folder)
    (folder / "notes.txt").write_text("mine")
    for name, text in original.items():
        for edited in (text + b"/* mine */\n", b"/* mine */\n" + text):
            (folder / name).write_bytes(edited)
            before = contents(folder)
            status, _, errors = export_layer(4)
            assert status == 2 and f"edited files: {name};" in errors and "--force" in errors
            assert contents(folder) == before
        assert export_layer(8, "--force")[0] == 0
    assert contents(folder) == original | {"notes.txt": b"mine"}


def test_a_file_that_an_earlier_export_did_not_write_survives_force(export_layer, tmp_path):
    export_layer(4)
    plan = tmp_path / "c/plan.c"
    plan.write_text(plan.read_text().replace(" cache.h\n", " other.h\n"))
    status, _, errors = export_layer(8, "--force")
    assert status == 2 and "cache.h that no export wrote" in errors


def test_an_export_without_checksums_is_taken_to_be_edited(export_layer, tmp_path):
    export_layer(4)
    plan = tmp_path / "c/plan.c"
    plan.write_text(plan.read_text().partition("/* The SHA-256")[0])
    status, _, errors = export_layer(8)
    assert status == 2 and "may have been edited" in errors
    assert export_layer(8, "--force")[0] == 0


@pytest.mark.slow
def test_the_c_has_ranges_and_reordered_weights(export, tmp_path):
    model, files = shuffle_units(2, "Conv ({}, dense)"), (tmp_path / "in.bin", tmp_path / "y.bin")
    x = np.random.default_rng(0).standard_normal((2, 16, 5, 6), np.float32)
    x.tofile(files[0])
    result = run(export(model, "--device", "pocl"), *files)
    assert result.returncode == 0, result.stderr
    assert_close([np.fromfile(files[1], "f")], [expected(model, {"x": x})[0].ravel()])


@pytest.mark.slow
def test_the_c_runs_blocks(export, tmp_path):
    model, files = channels_last(SQUEEZE_AND_EXCITE), (tmp_path / "in.bin", tmp_path / "y.bin")
    x = np.random.default_rng(0).standard_normal((2, 13, 18, 20), np.float32)
    x.tofile(files[0])
    folder = export(model, "--device", "pocl")
    assert any("run_block" in file.read_text() for file in folder.glob("*.c"))
    result = run(folder, *files)
    assert result.returncode == 0, result.stderr
    assert_close([np.fromfile(files[1], "f")], [expected(model, {"pixels": x})[0].ravel()])
