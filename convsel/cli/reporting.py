"""The output and the exit status of explain, tune and bench."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from convsel.cli import output
from convsel.cli.networks import Measured
from convsel.errors import ArgumentError
from convsel.problem.problem import ConvProblem
from convsel.runtime.folders import write_whole
from convsel.selection.result import Selection
from convsel.workloads import html_report
from convsel.workloads.findings import CHECKED, Findings, Row, brief

Explainer = Callable[[ConvProblem], Selection]

_HEADER = (
    *("layer", "count", "problem", "method", "variant"),
    *("workspace KiB", "ms", "GFLOP/s", "reason"),
)
_OPTIONAL = ("reason", "workspace KiB", "GFLOP/s", "variant")


def report(
    findings: Findings,
    explainer: Explainer | None,
    html: Path | None,
    json: bool,
    network: Measured | None = None,
) -> None:
    """Show the findings, and then raise an error if some input could not be read."""
    if json:
        _show_json(findings, {"network": network.fields()} if network else {})
    else:
        _show(findings)
        if network:
            network.show()
    if html:
        page = html_report.render(findings, explainer, network.html() if network else "")
        write_whole(html, page.encode(errors="backslashreplace"))
    if unread := [each for each in findings.skipped if each.unread]:
        more = f" (and {len(unread) - 1} more)" if len(unread) > 1 else ""
        raise ArgumentError(f"could not read {unread[0].name}{more}: {unread[0].reason}")
    if not (findings.rows or network):
        raise ArgumentError(f"none of the convolutions can be run: {findings.skipped[0].reason}")


def _show_json(findings: Findings, more: dict[str, object]) -> None:
    layers = [
        {"name": row.entry.name, "count": row.entry.count, "problem": str(row.entry.problem)}
        | {"workspace_bytes": row.selection.candidates[0].workspace_bytes}
        | {"seconds": row.selection.candidates[0].seconds}
        | asdict(row.selection)
        for row in findings.rows
    ]
    output.show_json(
        {"version": 1, "device": findings.device, "checked": findings.checked}
        | {"layers": layers, "unsupported": findings.skipped}
        | more
    )


def _show(findings: Findings) -> None:
    rows = findings.rows
    if len(rows) == 1:
        entry = rows[0].entry
        title = entry.name + f", {entry.count} times" * (entry.count > 1)
        output.show(f"{title}\n{brief(entry.problem)}\non {findings.device}".lstrip())
        output.show(f"{rows[0].selection}" + f"\n{CHECKED}" * findings.checked)
    elif rows:
        output.show_table(_HEADER, map(_cells, rows), _OPTIONAL)
        output.show("")
        _show_summary(findings)
    for each in findings.skipped:
        output.show(
            brief(f"{'unread' if each.unread else 'unsupported'}: {each.name}: {each.reason}")
        )


def _cells(row: Row) -> tuple[object, ...]:
    entry, selection, chosen = row.entry, row.selection, row.selection.candidates[0]
    mark = "~" * row.is_estimate
    return (
        entry.name,
        entry.count,
        brief(entry.problem),
        selection.method,
        selection.variant,
        f"{chosen.workspace_bytes / 1024:,.0f}",
        mark + output.milliseconds(chosen.seconds),
        f"{mark}{entry.problem.flops / chosen.seconds / 1e9:,.0f}" if chosen.seconds else "",
        row.reason,
    )


def _show_summary(findings: Findings) -> None:
    """Show each method's share of the total time, the largest first."""
    by_method: dict[str, list[Row]] = {}
    for row in findings.rows:
        by_method.setdefault(row.selection.method, []).append(row)
    times = {method: sum(row.seconds or 0 for row in rows) for method, rows in by_method.items()}
    lines = []
    for method in sorted(times, key=times.__getitem__, reverse=True):
        rows, seconds = by_method[method], times[method]
        mark = "~" * any(row.is_estimate for row in rows)
        time = (mark + output.milliseconds(seconds), f"{seconds / (findings.seconds or 1):.0%}")
        lines.append((method, len(rows), *(time if seconds else ("", ""))))
    output.show_table(("method", "layers", "ms", "share"), lines)
    total = f": in all {findings.total}" if findings.seconds else ""
    output.show(f"{len(findings.rows)} layers on {findings.device}{total}")
    for note in findings.notes:
        output.show(note)
