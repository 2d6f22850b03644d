"""The fuzzer passes the real kernels, and catches bugs planted in copies of them."""

import json
import math
import re
import subprocess
import sys
from dataclasses import replace

import pytest

import convsel
from convsel.diagnostics.fuzz import FORMS
from convsel.diagnostics.fuzzing.layer_fuzzer import LayerFuzzer
from convsel.diagnostics.shrink import shrink
from convsel.diagnostics.trials import Outcome, Trial
from convsel.errors import Fault
from convsel.problem.device_facts import NUMPY_FACTS
from convsel.selection.constraints import Constraints
from convsel.selection.selector import select
from convsel.selection.targets import target_facts
from tests.cases import ROOT, problem

slow = pytest.mark.slow
SEED = 3
"""Its first layers are small, so they build and shrink quickly."""
DENSE = {"variant": "direct_gpu_4x4", "data_type": "f32", "data_layout": "nhwc", "form": "plain"}
BUGS = {
    "wrong border": (
        "direct/dense.cl",
        "!checked || has_column(conv, x + i * SW)",
        "!checked || (x + i * SW > 0 && has_column(conv, x + i * SW))",
        DENSE,
    ),
    "dropped last channel": (
        "direct/dense.cl",
        "c < c0 + count;",
        "c < min(c0 + count, max(CIN - 1, 1));",
        DENSE,
    ),
    "write past the end": (
        "direct/dense.cl",
        "    int pending = 0;",
        "    int pending = 0; dst[output_pixels(&conv) * DST_CHANNELS] = 1;",
        DENSE,
    ),
    "unwritten scratch": (
        "winograd/transforms.h",
        "for (int i = 0; i < POINTS_H; ++i) to[",
        "for (int i = j == 0; i < POINTS_H; ++i) to[",
        {"method": "winograd", "variant": "_gpu_32x32", "data_type": "f32", "form": "plain"},
    ),
    "missing barrier": (
        "direct/rows.cl",
        "    SYNC();\n    PATCH_SPACE",
        "    PATCH_SPACE",
        {"variant": "direct_rows_gpu_16x", "data_type": "f32", "form": "plain"},
    ),
}


def test_a_seed_fixes_the_run_and_the_command_reports_it(cli):
    result = convsel.fuzz(cases=10, seed=3, form="plain", device="numpy")
    status, out, _ = cli(
        "fuzz",
        "--cases",
        10,
        "--seed",
        3,
        "--form",
        "plain",
        "--device",
        "numpy",
        "--jobs",
        2,
        "--json",
    )
    assert result and (status, result.cases) == (0, 10) and result.runs >= 30
    assert json.loads(out)["variants"] == result.variants
    assert 0 < max(result.worst.values()) < 0.5 and "GEMM" in str(result)
    assert json.loads(out)["layers"] == result.layers == 2 < result.problems <= 10
    assert f"{result.problems} distinct problems, of 2 distinct layers" in str(result)


def test_a_few_variants_of_each_layer_can_stand_for_all():
    result = convsel.fuzz(
        cases=4, cases_per_layer=4, variants_per_layer=2, form="plain", device="numpy"
    )
    assert result and list(result.variants.values()) == [4, 4]


@pytest.mark.parametrize("form", ["3d", "transposed", "weight_gradient", "border"])
def test_the_cases_of_a_layer_keep_the_form_that_is_asked_for(form):
    fuzzer = LayerFuzzer(0, FORMS[form], Constraints(), "", None, None, 1, math.inf)
    problems = [case[0] for case in fuzzer.cases(0, 4, NUMPY_FACTS, simulated=True)]
    word = {"3d": "layout=n(cdhw|dhwc)"}.get(form, form)
    assert all(re.search(word, str(p)) for p in problems) and len(set(problems)) > 1
    assert convsel.FuzzResult(tried=frozenset(problems)).layers == 1


@pytest.mark.parametrize(
    "variant",
    ["winograd_f3x4s2_f6x3_cpu", "along_depth", "direct_gpu_4x4_wg64", "fft_320x224_tall_cpu"],
)
def test_a_problem_is_found_for_a_rare_variant(variant):
    facts = target_facts("cpu")
    fuzzer = LayerFuzzer(0, {"data_type": "F32"}, Constraints(), variant, None, None, 1, math.inf)
    ((p, _, _),) = fuzzer.cases(0, 1, facts, simulated=False)
    assert p.data_type == "F32" and variant in fuzzer._jobs(p, facts, None)[0].name


def test_the_command_runs_a_rare_variant_and_ends_with_a_summary(cli):
    name = "winograd_f4x5_f5x4_numpy_transposed"
    status, out, _ = cli("fuzz", "--cases", 2, "--variant", name, "--device", "numpy")
    assert status == 0 and re.search(r"Variants covered: \d of WINOGRAD\nNo failure", out)


def test_a_variant_that_does_not_exist_gets_the_nearest_names(monkeypatch):
    monkeypatch.setattr("convsel.diagnostics.fuzzing.targeting._STEPS", 30)
    fuzzer = LayerFuzzer(0, {}, Constraints(), "gemm_nunpy", None, None, 1, math.inf)
    with pytest.raises(convsel.UnsupportedError, match="nearest names were gemm_numpy"):
        fuzzer.cases(0, 1, NUMPY_FACTS, simulated=False)


def test_a_failure_sheds_the_forms_that_have_no_part_in_it():
    text = "src=2x4x5x6x7 filters=6x2x3x3 pad=1,1,1,1,2,2 border=reflect layout=ndhwc residual"
    trial = Trial(convsel.ConvProblem.parse(text), "gemm_numpy", ("random", 0), NUMPY_FACTS)
    fault = Fault("wrong-result", "planted")

    def attempt(trial):
        return Outcome(
            fault if trial.problem.border == "REFLECT" and trial.problem.pad_left else None
        )

    least = "src=1x1x1x1 filters=1x1x1 pad=0,0,1,0 border=reflect"
    assert shrink(trial, fault, attempt, 10)[0].problem == convsel.ConvProblem.parse(least)


def test_a_failure_in_doubles_shrinks_among_the_variants_that_doubles_have():
    p, facts = (
        problem("src=1x5x9x9 filters=48x3x3 type=f64"),
        replace(target_facts("cpu"), doubles=True),
    )
    variant = select(p, facts, Constraints(frozenset(["WINOGRAD"]))).selection.variant
    fault = Fault("wrong-result", "planted")

    def attempt(trial):
        return Outcome(fault if trial.job().problem.data_type == "F64" else None)

    least = shrink(Trial(p, variant, ("random", 0), facts), fault, attempt, 10)[0].problem
    assert (least.in_channels, least.out_channels, least.data_type) == (1, 1, "F64")


@slow
def test_a_short_run_finds_nothing(device, cache):
    result = convsel.fuzz(cases=8, seed=4, device=device)  # a layer of few variants
    assert result and len(result.variants) > 5, str(result)


@slow
def test_a_short_run_under_oclgrind_finds_nothing(cache):
    result = convsel.fuzz(cases=2, seed=1, cases_per_layer=1, device="oclgrind", timeout=600)
    assert result and len(result.variants) > 3, str(result)


@slow
@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught_shrunk_and_diagnosed(device, plant, monkeypatch, bug):
    # How far it shrinks must not depend on how busy the machine is.
    monkeypatch.setattr("convsel.diagnostics.fuzzing.layer_fuzzer._SHRINKING_SECONDS", 900)
    file, old, new, only = BUGS[bug]
    line = plant(file, old, new)
    (failure,) = convsel.fuzz(cases=80, seed=SEED, device=device, **only).failures
    assert failure.problem.flops < 5000 and failure.problem.batch == 1
    diagnosis = convsel.diagnose(failure.report)
    assert diagnosis.verdict == "kernel bug", str(diagnosis)
    assert diagnosis.file.split("/")[0] == file.split("/")[0]
    if bug == "write past the end":
        assert "of dst was written" in failure.cause and (diagnosis.file, diagnosis.line) == (
            file,
            line,
        )
    if bug == "unwritten scratch":
        assert "first stage to depart is transform_inputs" in str(diagnosis)
    if bug == "missing barrier":
        assert "data race" in str(diagnosis)


@slow
def test_a_fault_of_the_device_alone_is_the_drivers(device, plant, monkeypatch):
    monkeypatch.setenv("OCLGRIND_BUILD_OPTIONS", "-DSIMULATED")
    plant("direct/dense.cl", "int ky = 0;", "int ky = 1\n#ifdef SIMULATED\n- 1\n#endif\n;")
    (failure,) = convsel.fuzz(seed=SEED, device=device, **DENSE).failures
    assert convsel.diagnose(failure.report).verdict == "compiler or driver bug"


@slow
@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("dst[(long)layer.batch << 44] = 1;", "crash|launch"),
        # Not every GPU can be interrupted, so there the loop ends by itself, in about a minute.
        (
            "for (long i = 0; ON_A_CPU || i < 1 << 28; ++i) *(volatile global dst_t*)dst += 1;",
            "hang",
        ),
    ],
)
def test_a_crash_or_a_hang_is_a_finding(device, plant, monkeypatch, statement, cause):
    monkeypatch.setattr("convsel.diagnostics.fuzzing.layer_fuzzer._SHRINKING_SECONDS", 0)
    statement = statement.replace("ON_A_CPU", str(int(device.facts.kind == "cpu")))
    plant("direct/dense.cl", "    int pending = 0;", f"    int pending = 0; {statement}")
    (failure,) = convsel.fuzz(seed=SEED, device=device, timeout=15, **DENSE).failures
    assert failure.cause.split()[0] in cause.split("|") and failure.report.exists()


@slow
def test_the_debugger_stops_at_a_line_and_shows_variables_and_memory(device):
    lines = (ROOT / "cl_kernels/direct/rows.cl").read_text().splitlines()
    line = next(n for n, text in enumerate(lines, 1) if "const Share own = {group_index" in text)
    command = [sys.executable, "-m", "convsel", "debug", "src=1x2x5x7 filters=2x3x3"]
    command += ["--variant", "direct_rows_gpu_8x8x2", "--break", f"rows.cl:{line}"]
    typed = "print across\nlmem 1000000000000 4\ngmem 1000000000000 4\nquit\n"
    out = subprocess.run(command, input=typed, capture_output=True, text=True, cwd=ROOT).stdout
    assert "Breakpoint 1 hit" in out and "group_index" in out and "across = 1" in out
    assert out.count("1000000000000:") == 2
