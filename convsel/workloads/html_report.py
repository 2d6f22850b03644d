"""Renders a workload as one HTML page: candidates, times, and a map of the winning methods."""

from collections.abc import Callable
from importlib.resources import files

from convsel.errors import ArgumentError
from convsel.problem.problem import ConvProblem
from convsel.selection.result import Candidate, Selection, best_per_method
from convsel.workloads.findings import Findings, brief

_KERNELS = (1, 3, 5, 7, 9, 11, 15, 21, 31)
_CHANNELS = (1, 3, 8, 16, 32, 64, 128, 256, 512)
_MAP_SIDE = 56
_BARS = 8


def render(
    findings: Findings, explain: Callable[[ConvProblem], Selection] | None, network: str = ""
) -> str:
    """The page. Its texts are escaped, and it loads and runs nothing. `explain` fills the map.

    `network` is the HTML of a section on a whole model.
    """
    import jinja2

    source = files("convsel.workloads").joinpath("report.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template.filters["brief"] = brief
    rows = findings.rows
    base = _map_problem(rows[0].entry.problem, 1, 1) if rows and explain else None
    return template.from_string(source).render(
        network=network,
        rows=rows,
        findings=findings,
        longest=max((row.seconds or 0 for row in rows), default=0),
        bars=_bars,
        base=base,
        kernels=_KERNELS,
        winners={
            c: [_winner(base, k, c, explain) for k in _KERNELS]
            for c in _CHANNELS
            if base and explain
        },
    )


def _bars(selection: Selection) -> list[tuple[Candidate, float]]:
    """Each method's best and the next few, with the length of their bars as a percentage."""
    best = best_per_method(selection.candidates).values()
    others = [each for each in selection.candidates if each not in best][: _BARS - len(best)]
    shown = [each for each in selection.candidates if each in best or each in others]
    times = [each.seconds or 0.0 for each in shown]
    # One hopeless variant must not flatten all the others.
    full = min(max(times), 6 * times[0]) or 1.0
    return [(each, min(100.0, 100 * t / full)) for each, t in zip(shown, times, strict=True)]


def _map_problem(like: ConvProblem, kernel: int, channels: int) -> ConvProblem:
    return ConvProblem(
        batch=min(max(like.batch, 1), 256),
        in_channels=channels,
        height=_MAP_SIDE,
        width=_MAP_SIDE,
        out_channels=channels,
        kernel_h=kernel,
        kernel_w=kernel,
        pad_top=kernel // 2,
        pad_bottom=kernel // 2,
        pad_left=kernel // 2,
        pad_right=kernel // 2,
        data_layout=like.data_layout.of_rank(2),
        data_type=like.data_type,
        enable_fast_math=like.enable_fast_math,
    )


def _winner(
    like: ConvProblem, kernel: int, channels: int, explain: Callable[[ConvProblem], Selection]
) -> Selection | None:
    try:
        return explain(_map_problem(like, kernel, channels))
    except ArgumentError:
        return None
