"""What a product needs of the exported C: its cache, its names, and the caller's own objects."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from convsel.export.layer import layer_export
from convsel.export.target import ExportTarget, exported_facts
from convsel.frontends.onnx.exporting import model_export
from convsel.selection.targets import target_facts
from tests.cases import problem
from tests.export.programs import SANITIZERS, STRICT, WARNINGS, X, execute, pointwise
from tests.frontends.onnx.graphs import assert_close, expected, model_of

HERE = Path(__file__).parent
ON_POCL = "--device", "pocl"


def compiled_count(folder, **variables):
    result = execute(folder / "run", "--check", **variables)
    assert (result.returncode, "y: right" in result.stdout) == (0, True), result.stderr
    return int(re.search(r"compiled (\d+) of", result.stdout)[1])


@pytest.mark.slow
def test_programs_come_from_the_cache_unless_it_is_damaged_or_outdated(export, cache, tmp_path):
    folder = export(pointwise(), *ON_POCL)
    count = compiled_count(folder)
    entries = sorted((cache / "exported").iterdir())
    assert len(entries) == count > 1 and compiled_count(folder) == 0
    whole = entries[0].read_bytes()
    middle = len(whole) // 2
    for damaged in (
        b"",
        whole[:middle],
        whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :],
        whole.replace(b"PoCL", b"PoCk", 1),  # as if another driver had written it
        entries[1].read_bytes(),
    ):
        entries[0].write_bytes(damaged)
        assert compiled_count(folder) == 1
    assert compiled_count(folder) == 0 and sorted((cache / "exported").iterdir()) == entries

    # A file stands where each folder would be, so only the export's own can hold the cache.
    blocked = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "LOCALAPPDATA"), str(tmp_path / "x.bin"))
    blocked["POCL_CACHE_DIR"] = str(cache / "pocl")
    assert compiled_count(folder, CONVSEL_CACHE_DIR=blocked["HOME"]) == count
    assert [compiled_count(folder, CONVSEL_CACHE_DIR="", **blocked) for _ in "12"] == [count, 0]
    assert len(list((folder / "cache").iterdir())) == count


@pytest.mark.slow
def test_two_models_link_together_and_share_the_callers_queue_and_buffers(export, tmp_path):
    models = {"first": pointwise(), "second": pointwise("Abs")}
    folders = [
        export(model, *ON_POCL, "--name", name, out=name, goals=(STRICT, "library"))
        for name, model in models.items()
    ]
    libraries = [folder / f"lib{folder.name}.a" for folder in folders]
    for name, library in zip(models, libraries, strict=True):
        listed = subprocess.check_output(["nm", "-gj", "--defined-only", library], text=True)
        assert all(name in each for each in listed.split() if not each.endswith(":"))
    flags = f"-std=c99 {WARNINGS} {SANITIZERS}".split()
    sources = HERE / "two_models.c", *libraries, "-l:libOpenCL.so.1"
    subprocess.run(["cc", *flags, "-I", tmp_path, *sources, "-o", tmp_path / "both"], check=True)
    with (tmp_path / "x.bin").open() as x:
        result = execute(tmp_path / "both", *folders, tmp_path / "y.bin", stdin=x)
    assert result.returncode == 0, result.stderr
    (y,) = expected(models["second"], {"x": expected(models["first"], {"x": X})[0]})
    assert_close([np.fromfile(tmp_path / "y.bin", "f")], [y.ravel()])


@pytest.mark.slow
def test_a_program_for_the_first_release_still_builds_from_the_same_files(export, tmp_path):
    folder = export(pointwise(), *ON_POCL, goals=())
    own = [folder / f"{name}.c" for name in ("network", "device", "files", "plan")]
    sources = HERE.parent / "released/exported.c", *own, "-l:libOpenCL.so.1"
    subprocess.run(["cc", "-std=c99", "-I", folder, *sources, "-o", tmp_path / "old"], check=True)
    printed = np.array(execute(tmp_path / "old", folder).stdout.split(), "f")
    assert_close([printed], [expected(pointwise(), {"x": np.ones_like(X)})[0].ravel()])


@pytest.mark.slow
def test_check_finds_a_faulty_kernel_and_bench_times_each_layer(export, plant, tmp_path):
    np.save(tmp_path / "x.npy", X)
    plant("network/formulas.h", "1.0f / (1.0f + exp(-x))", "1.0f / (1.002f + exp(-x))")
    text = "(float[N,8,6,6] x) => (float[N,8,6,6] y, bool[N,8,6,6] z) {"
    model = model_of(text + " y = Sigmoid (x) n = Neg (x) z = Less (x, n) }")
    # As on Android, the library is found at run time.
    goals = STRICT, "OPENCL=-ldl -pthread", "CPPFLAGS=-DCONVSEL_DLOPEN"
    folder = export(model, *ON_POCL, "--sample", tmp_path / "x.npy", goals=goals)
    result = execute(folder / "run", "--check", "--bench")
    assert result.returncode == 1 and "the results are wrong" in result.stderr
    assert "y: WRONG" in result.stdout and "z: right" in result.stdout
    layers = re.findall(r"^ +(\d+\.\d+)  elementwise +(\w+)$", result.stdout, re.MULTILINE)
    assert [name for _, name in layers] == ["y", "n"] and "a whole run" in result.stdout
    assert (folder / "check.bin").read_bytes().startswith(X.tobytes())
    (folder / "check.bin").write_bytes((folder / "check.bin").read_bytes()[::-1])
    assert "check.bin is damaged" in execute(folder / "run", "--check").stderr


@pytest.mark.parametrize(
    ("abi", "triple"),
    [("arm64-v8a", "aarch64-linux-android21"), ("armeabi-v7a", "armv7a-linux-androideabi21")],
)
def test_the_makefile_uses_the_ndks_tools_and_links_no_opencl(export, tmp_path, abi, triple):
    folder = export(pointwise(), "--target", "mali-g76", "--no-check", goals=())
    (tools := tmp_path / "ndk/toolchains/llvm/prebuilt/linux-x86_64/bin").mkdir(parents=True)
    (tools / "clang").write_text('#!/bin/sh\necho "${1#--target=}"\n')
    (tools / "clang").chmod(0o755)
    make = "make", "-nsC", folder, f"ANDROID_NDK={tmp_path / 'ndk'}", f"ANDROID_ABI={abi}"
    link, *_, archive = subprocess.check_output([*make, "run", "library"], text=True).splitlines()
    assert link.startswith(f"{tools}/clang --target={triple} ") and "OpenCL" not in link
    assert archive.startswith(f"{tools}/llvm-ar ")
    shutil.rmtree(tmp_path / "ndk/toolchains")
    assert "is no NDK" in subprocess.run(make, capture_output=True, text=True).stderr


def test_every_node_that_needs_the_host_is_listed(cli, tmp_path, cache):
    chain = " ".join(f"a{i + 1} = Asinh (a{i})" for i in range(60))
    text = f"""(float[4] a0, int64[2] s) => (float y, int64 whole) {{
        {chain}
        r = Relu (a60)
        shaped = Reshape (r, s)
        y = Neg (shaped)
        found = NonZero (r)
        whole = Add (found, found)
    }}"""
    onnx.save(model_of(text), path := tmp_path / "model.onnx")
    status, _, errors = cli("export", path, "--out", tmp_path / "c", "--target", "mali-g76")
    listed = re.findall(r"^note: \w+ node '(\w+)'", errors, re.MULTILINE)
    assert status == 2 and "63 of the model's nodes" in errors
    assert listed == [*(f"a{i + 1}" for i in range(60)), "shaped", "found", "whole"]


@pytest.mark.parametrize("name", ["", "2x", "a-b", "a\n", "名", "a" * 65])
def test_a_name_must_suit_c(cli, tmp_path, name):
    status, _, errors = cli("export", "model.onnx", "--out", tmp_path / "c", "--name", name)
    assert status == 2 and "--name starts the C functions' names" in errors


@pytest.mark.parametrize("name", ["start", "read", "cl"])
def test_a_name_must_not_collide_with_one_in_the_c(cli, tmp_path, name):
    status, _, errors = cli("export", "model.onnx", "--out", tmp_path / "c", "--name", name)
    assert status == 2 and "already uses" in errors


def test_a_sample_that_would_prove_little_is_pointed_out(tmp_path):
    text = "(float[9] x) => (float[9] y) { a = Sub (x, far) y = Sigmoid (a) }"
    onnx.save(model_of(text, far=np.float32(30)), path := tmp_path / "model.onnx")
    with pytest.warns(UserWarning, match="too small or too unsteady"):
        model_export(path, {}, {}, ExportTarget(target_facts("mali-g76")), {})


@pytest.mark.parametrize(("target", "most"), [("cpu", 2.2), ("cpu-pocl", 2.2), ("mali-g610", 1.1)])
def test_8_bit_weights_are_not_widened_to_floats(target, most):
    weights = np.ones((256, 256, 3, 3), np.int8)
    p = problem("src=1x256x7x7 filters=256x3x3 pad=1,1,1,1", "nchw", "int8")
    planned = layer_export(
        p, weights, None, ExportTarget(exported_facts(target_facts(target), None)), False
    )
    assert planned.network.plan.buffer("0.packed").size <= most * weights.size


@pytest.mark.exhaustive
def test_a_lower_precision_halves_the_weights_and_still_checks(export):
    whole = export(pointwise(), *ON_POCL, out="f32", goals=()) / "check.bin"
    folder = export(pointwise(), *ON_POCL, "--precision", "f16")
    assert compiled_count(folder) and (folder / "check.bin").read_bytes() == whole.read_bytes()
    weights = onnx.numpy_helper.to_array(pointwise().graph.initializer[0])
    assert weights.astype("e").tobytes() in (folder / "weights.bin").read_bytes()
