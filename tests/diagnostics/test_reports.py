import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest

import convsel
from convsel.errors import Fault
from convsel.plan.plan import Launch
from convsel.reference.hard_data import hard_data
from convsel.runtime import reports
from convsel.runtime.reports import read_report
from convsel.selection.constraints import Constraints
from convsel.selection.selector import select
from tests.cases import DATA, ROOT, data, problem

P = problem("src=1x9x6x5 filters=10x3x3 pad=1,1,1,1", "nhwc")
LOOP = "for (int ky = 0; ky < KERNEL_ROWS; ++ky)"


def run(device, **changed):
    x, w, b = data(P)
    layer = convsel.configure(P, method="direct", device=device)
    return layer.run(**{"src": x, "weights": w, "biases": b} | changed)


def written(device, fault):
    job = select(P, device.facts, Constraints(frozenset(["DIRECT"]))).jobs[0]
    return reports.write_report(device.facts, job, fault, data=("random", 0))


def test_a_failed_build_leaves_a_whole_report(device, plant):
    plant("direct/dense.cl", LOOP, "for (int ky = 0; ky < NO_SUCH_NAME; ++ky)")
    with pytest.raises(convsel.KernelFault, match="convsel diagnose") as caught:
        run(device)
    folder = caught.value.report
    report = json.loads((folder / "report.json").read_text())
    assert (report["problem"], report["method"]) == (str(P), "DIRECT")
    assert report["device"]["driver"] == device.facts.driver
    assert "NO_SUCH_NAME" in report["fault"]["log"]
    launch = report["launches"][-1]
    assert "NO_SUCH_NAME" in (folder / launch["source"]).read_text() and launch["global_size"]
    with pytest.raises(convsel.KernelFault, match="build fault"):
        convsel.replay(folder)


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.opencl
def test_a_failed_launch_leaves_a_report(device, cache, monkeypatch, resident):
    x = data(P)[0]
    src = convsel.Tensor.from_numpy(x, data_layout="nhwc", device=device) if resident else x
    sizes = property(lambda launch: (2**20 if launch.kernel == "convolve" else launch.group_size,))
    monkeypatch.setattr(Launch, "local_size", sizes)
    with pytest.raises(convsel.KernelFault, match="INVALID_WORK") as caught:
        run(device, src=src)
    assert reports.read_report(caught.value.report)[0].fault.kernel == "convolve"


def test_checking_passes_good_runs_and_leaves_nothing(device, cache, monkeypatch):
    plain = run(device)
    monkeypatch.setenv("CONVSEL_CHECK", "1")
    np.testing.assert_array_equal(run(device), plain)
    x, w, _ = data(P)
    assert convsel.conv2d(x[:0], w, data_layout="nhwc", device=device).size == 0
    assert not list(cache.glob("faults/*"))


@pytest.mark.parametrize("asked", [False, True])
def test_checking_catches_a_wrong_result_and_keeps_tensors_only_on_request(
    device, plant, monkeypatch, asked
):
    plant("direct/dense.cl", LOOP, LOOP.replace("ky = 0", "ky = 1"))
    monkeypatch.setenv("CONVSEL_CHECK", "1")
    monkeypatch.setenv("CONVSEL_REPORT_TENSORS", str(int(asked)))
    with pytest.raises(convsel.KernelFault, match="outputs are wrong") as caught:
        run(device)
    assert (caught.value.report / "tensors.npz").exists() == asked
    with pytest.raises(convsel.KernelFault, match="outputs are wrong"):
        convsel.replay(caught.value.report)


@pytest.mark.parametrize("words", ["type=bf16 residual", "input_gradient"])
def test_a_report_of_another_form_replays_its_tensors(device, plant, monkeypatch, words):
    plant("direct/dense.cl", LOOP, LOOP.replace("ky = 0", "ky = 1"))
    monkeypatch.setenv("CONVSEL_CHECK", "1")
    monkeypatch.setenv("CONVSEL_REPORT_TENSORS", "1")
    p = problem(f"src=1x9x6x5 filters=10x3x3 {words}", "nhwc")
    tensors = dict(
        zip(("src", "weights", "biases", "residual"), hard_data(p, "random", 0), strict=False)
    )
    with pytest.raises(convsel.KernelFault, match="outputs are wrong") as caught:
        convsel.configure(p, method="direct", device=device).run(**tensors)
    with pytest.raises(convsel.KernelFault, match=re.escape(caught.value.fault.error)):
        convsel.replay(caught.value.report)


def test_data_that_the_contract_does_not_cover_is_bad_input(device, cache, monkeypatch):
    monkeypatch.setenv("CONVSEL_CHECK", "1")
    with pytest.raises(convsel.KernelFault) as caught:
        run(device, weights=np.full(P.weights_shape, np.inf, "f"), src=np.ones(P.src_shape, "f"))
    assert convsel.diagnose(caught.value.report).verdict == "bad input"


@pytest.mark.parametrize(
    ("scales", "tiny"), [((1e30, 1e-42), "weights"), ((1e-43, 1e30), "inputs")]
)
def test_tiny_values_are_named_as_outside_the_contract(device, cache, monkeypatch, scales, tiny):
    monkeypatch.setenv("CONVSEL_CHECK", "1")
    candidates = convsel.explain(P, method="winograd", device=device).candidates
    variant = max(each.variant for each in candidates)  # F(4,3), whose transforms have fractions
    x, w = (each * np.float32(scale) for each, scale in zip(data(P), scales, strict=False))
    with pytest.raises(convsel.KernelFault) as caught:
        convsel.configure(P, variant=variant, device=device).run(x, weights=w)
    diagnosis, limit = convsel.diagnose(caught.value.report), f"the {tiny} are below 1e-30"
    assert diagnosis.verdict == "bad input" and limit in str(diagnosis)
    with pytest.raises(convsel.AccuracyError, match=limit):
        convsel.testing.assert_close(np.zeros(P.dst_shape, "f"), P, x, w)


def test_old_reports_are_pruned(device, cache, monkeypatch):
    monkeypatch.setattr(reports, "REPORTS_KEPT", 3)
    folders = [written(device, Fault("launch", str(n))) for n in range(5)]
    assert sorted(cache.glob("faults/*")) == folders[2:]


def test_version_1_opens_whole_and_a_damaged_report_is_named(tmp_path):
    text = (DATA / "fault_v1/report.json").read_text()
    opened = json.loads(reports.read_report(DATA / "fault_v1")[0].model_dump_json())
    stored = json.loads(text)
    assert opened.pop("device").items() >= stored.pop("device").items() and opened == stored
    for damaged, cause in (
        (text[:99], "JSON"),
        (text.replace('"version": 1', '"version": 2'), "upgrade"),
    ):
        (tmp_path / "report.json").write_text(damaged)
        with pytest.raises(convsel.ArgumentError, match=cause):
            convsel.diagnose(tmp_path)


@pytest.mark.slow
def test_a_report_survives_a_segmentation_fault(device, plant, cache):
    plant(
        "direct/dense.cl",
        "    int pending = 0;",
        "    int pending = 0; dst[(long)layer.batch << 44] = 1;",
    )
    script = "import convsel; from tests.diagnostics.test_reports import run; run(None)"
    variables = os.environ | {"CONVSEL_CHECK": "1"}
    assert subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, env=variables, capture_output=True
    ).returncode
    (folder,) = cache.glob("faults/*")
    # A GPU reports the stray write as a failed launch, and the process lives to say so.
    assert reports.read_report(folder)[0].fault.kind == (
        "crash" if device.facts.kind == "cpu" else "launch"
    )
    assert subprocess.run([sys.executable, folder / "repro.py"], capture_output=True).returncode


@pytest.mark.slow
@pytest.mark.parametrize(
    ("error", "verdict"),
    [("OUT_OF_RESOURCES", "exhausted resources"), ("INVALID_COMMAND_QUEUE", "not reproduced")],
)
def test_a_fault_that_does_not_recur(device, cache, cli, error, verdict):
    folder = written(device, Fault("launch", f"clFinish failed: {error}"))
    assert json.loads(cli("diagnose", folder, "--json")[1])["verdict"] == verdict
    assert b"did not recur" in subprocess.check_output([sys.executable, folder / "repro.py"])


def test_a_stored_reports_activation_keeps_its_parameters_of_zero(tmp_path):
    stored = json.loads((DATA / "fault_v1/report.json").read_text())
    stored["problem"] = "src=1x1x4x4 filters=1x1x1 layout=nchw type=f32 act=tanh"
    (tmp_path / "report.json").write_text(json.dumps(stored))
    p = convsel.ConvProblem.parse(read_report(tmp_path)[0].problem)
    assert p.act_info == convsel.ActivationLayerInfo("tanh", 0, 0)
