import io
import json
import resource
import subprocess
import sys
from dataclasses import replace
from importlib.metadata import version

import numpy as np
import pytest
from rich.text import Text

import convsel
from convsel.cli.main import main
from convsel.workloads.findings import Findings, Row
from convsel.workloads.workload import Entry

L = "src=1x4x8x8 filters=6x3x3"
HEADER = "name,in_channels,height,width,out_channels,kernel_h,kernel_w\n"


@pytest.fixture
def network(tmp_path):
    rows = "".join(f"畳み込み{k},4,8,8,64,{k},{k}\n" for k in (1, 3, 5))
    (path := tmp_path / "net.csv").write_text(HEADER + rows, "utf-8")
    return path


def test_the_version_is_printed(cli):
    assert cli("--version") == (0, f"convsel {version('convsel')}\n", "")


def test_a_name_that_the_terminal_cannot_show_is_spelt_out(network, monkeypatch):
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "latin-1"))
    with pytest.raises(SystemExit, match="0"):
        main(["explain", str(network), "--target", "cpu"])
    terminal.seek(0)
    assert terminal.read().count("\\u7573") == 3


@pytest.mark.parametrize("columns", [60, 80, 300])
def test_a_network_gets_tables_that_fit_and_one_notice(cli, network, device, monkeypatch, columns):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", str(columns))
    out = Text.from_ansi(cli("explain", network)[1]).plain
    reason = json.loads(cli("explain", network, "--json")[1])["layers"][0]["reason"]
    assert out.count("calibrat") == reason.count("calibrat")
    rules = [line for line in out.splitlines() if "─" in line]
    assert len(rules) == 2 and max(map(len, rules)) <= columns
    assert "share" in out and ("wider terminal" in out) == (columns < 300)


def test_a_notice_on_the_device_is_said_once():
    entry = Entry("a", convsel.ConvProblem.parse(L))
    notice = "this device has no profile, so that of X (2 cores) is scaled; `convsel calibrate`"
    selection = replace(convsel.explain(entry.problem, target="cpu"), reason=f"best ({notice})")
    findings = Findings([Row(entry, selection)] * 2, [], "cpu")
    assert findings.rows[0].reason.endswith(": best") and findings.notes == [
        f"Estimates: {notice}."
    ]


def test_scales_by_channel_are_counted_and_an_estimate_says_so(cli, network, tmp_path):
    arguments = ("--target", "cpu", "--type", "int8")
    out = cli("explain", network, *arguments, "--html", tmp_path / "r.html")[1]
    for text in (out, (tmp_path / "r.html").read_text("utf-8")):
        assert "weights_q=[64 values]" in text and "ms, estimated" in text
    assert "[6 values]" in cli("explain", L, *arguments)[1]
    (layer,) = json.loads(cli("explain", L, *arguments, "--json")[1])["layers"]
    assert len(convsel.ConvProblem.parse(layer["problem"]).weights_quantization.scales) == 6


def test_bench_says_that_it_checked(cli):
    assert "Checked: " in cli("bench", L, "--device", "numpy")[1]
    assert "Checked: " not in cli("explain", L, "--device", "numpy")[1]


@pytest.mark.parametrize(("line", "status"), [("conv -H", 2), ("conv -Z 1", 0)])
def test_the_exit_status_tells_unread_from_unsupported(cli, tmp_path, line, status):
    (log := tmp_path / "run.log").write_text(f"{L}\nMIOpenDriver {line}\n")
    code, out, errors = cli("explain", log, "--target", "cpu", "--json")
    found = json.loads(out)
    assert code == status and len(found["layers"]) == 1 and ("line 2" in errors) == bool(status)
    assert [each["unread"] for each in found["unsupported"]] == [bool(status)]


@pytest.mark.parametrize(
    ("old", "new"),
    [(b"}", b" "), (b"(1,", b"((1"), (b"<f4", b"<?9"), (b"'shape'", b"['sha']"), (b"(1,", b"(9,")],
)
def test_a_damaged_array_is_named(cli, tmp_path, old, new):
    np.save(path := tmp_path / "x.npy", np.ones((1, 1, 3, 3), "f"))
    path.write_bytes(path.read_bytes().replace(old, new))
    status, _, errors = cli("run", path, path, "-o", tmp_path / "y.npy")
    assert status == 2 and errors.count("\n") == 1 and str(path) in errors


@pytest.mark.parametrize("command", ["records", "explain", "run"])
def test_a_failed_write_keeps_the_earlier_file(cache, tmp_path, command):
    (folder := tmp_path / "out").mkdir()
    (out := folder / "earlier.html").write_text("precious")
    np.save(x := tmp_path / "x.npy", np.ones((1, 1, 3, 3), "f"))
    arguments = {
        "records": ("export", out),
        "explain": (L, "--target", "mali-g76", "--html", out),
        "run": (x, x, "--device", "numpy", "-o", out),
    }[command]
    done = subprocess.run(
        [sys.executable, "-B", "-m", "convsel", command, *arguments],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4, 4)),
    )
    assert done.returncode == 1 and f"too large: '{out}'" in done.stderr
    assert list(folder.iterdir()) == [out] and out.read_text() == "precious"
