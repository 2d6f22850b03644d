"""From timings to ratios, a table and a chart."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from tabulate import tabulate

_LAYOUTS = ("nchw", "nhwc")


@dataclass(frozen=True)
class Timing:
    """The median time of one side."""

    library: str
    layout: str
    detail: str
    seconds: float


@dataclass(frozen=True)
class Row:
    """All the timings of one problem."""

    set: str
    count: int
    problem: str
    flops: int
    roofline_seconds: float
    timings: list[Timing]

    def ours(self, *layouts: str) -> Timing | None:
        """convsel's best among these layouts."""
        return self._best(lambda t: t.library == "convsel" and t.layout in layouts)

    def theirs(self, *layouts: str, library: str | None = None) -> Timing | None:
        """The best peer's, or one library's, among these layouts."""
        return self._best(
            lambda t: (
                t.library != "convsel" and library in (None, t.library) and t.layout in layouts
            )
        )

    def _best(self, wanted: Callable[[Timing], bool]) -> Timing | None:
        return min(filter(wanted, self.timings), key=lambda t: t.seconds, default=None)


def ratio(theirs: Timing | None, ours: Timing | None) -> float | None:
    """Peer time over convsel time; above 1, convsel is faster."""
    return theirs.seconds / ours.seconds if theirs and ours else None


def headline(row: Row) -> float | None:
    """The ratio with each side at its best layout."""
    return ratio(row.theirs(*_LAYOUTS), row.ours(*_LAYOUTS))


def summary(rows: list[Row]) -> dict[str, float]:
    """Geometric means, the worst row, and each set's total weighted by `count`."""
    series = {
        "mean": [headline(row) for row in rows],
        "mean, NCHW against NCHW": [ratio(row.theirs("nchw"), row.ours("nchw")) for row in rows],
        "mean, NHWC against NHWC": [ratio(row.theirs("nhwc"), row.ours("nhwc")) for row in rows],
        "mean, NumPy in to NumPy out": [
            ratio(row.theirs(*_LAYOUTS), row.ours("numpy")) for row in rows
        ],
        "mean, through OpenCL": [ratio(row.theirs(*_LAYOUTS), row.ours("opencl")) for row in rows],
        "speed with changing weights, over constant ones": [
            ratio(row.ours(*_LAYOUTS), row.ours("changing")) for row in rows
        ],
    }
    for library in sorted({t.library for row in rows for t in row.timings} - {"convsel"}):
        series[f"mean against {library}"] = [
            ratio(row.theirs(*_LAYOUTS, library=library), row.ours(*_LAYOUTS)) for row in rows
        ]
    known = {name: [each for each in values if each] for name, values in series.items()}
    figures = {name: statistics.geometric_mean(values) for name, values in known.items() if values}
    if known["mean"]:
        figures["worst row"] = min(known["mean"])
    for name in dict.fromkeys(row.set for row in rows):
        own = [
            (row.count, row.ours(*_LAYOUTS), row.theirs(*_LAYOUTS))
            for row in rows
            if row.set == name
        ]
        ours = sum(count * timing.seconds for count, timing, _ in own if timing)
        if all(theirs for _, _, theirs in own):
            figures[f"{name} total"] = sum(count * t.seconds for count, _, t in own if t) / ours
        figures[f"{name} total, ms"] = ours * 1e3
    return figures


def table(rows: list[Row]) -> str:
    """A Markdown table of the rows, and then the summary."""
    lines = []
    for row in rows:
        ours, theirs = row.ours(*_LAYOUTS), row.theirs(*_LAYOUTS)
        assert ours is not None
        lines.append(
            {
                "set": row.set.replace("|", "/"),
                "problem": row.problem.partition(" layout")[0],
                "variant": f"{ours.detail} {ours.layout}",
                "ms": round(ours.seconds * 1e3, 3),
                "GFLOP/s": round(row.flops / ours.seconds / 1e9),
                "of roofline": f"{row.roofline_seconds / ours.seconds:.0%}",
                "fastest peer": theirs and f"{theirs.library} {theirs.layout}",
                "ratio": (value := headline(row)) and round(value, 2),
            }
        )
    figures = tabulate(summary(rows).items(), ("figure", "value"), "github", floatfmt=".2f")
    return f"{tabulate(lines, 'keys', 'github')}\n\n{figures}\n"


def draw_chart(rows: list[Row], title: str, path: Path) -> None:
    """One bar per row, coloured by the method that convsel chose."""
    with matplotlib.rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(10, 3.8), layout="constrained")
        axes = figure.subplots()
        bars = [(i, headline(row), row.ours(*_LAYOUTS)) for i, row in enumerate(rows)]
        for colour, method in enumerate(("gemm", "direct", "indirect", "winograd", "fft")):
            own = {
                i: value - 1 for i, value, t in bars if value and t and t.detail.startswith(method)
            }
            if own:
                axes.bar(
                    list(own),
                    list(own.values()),
                    bottom=1,
                    color=f"C{colour}",
                    label=method.upper(),
                )
        starts = [i for i, row in enumerate(rows) if i == 0 or row.set != rows[i - 1].set]
        axes.set_xticks(
            [i - 0.5 for i in starts], [rows[i].set for i in starts], ha="left", rotation=-15
        )
        axes.set_yscale("log", base=2)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.axhline(1, color="black", linewidth=0.8)
        axes.grid(alpha=0.3)
        axes.set(title=title, ylabel="fastest peer's time / convsel's")
        if axes.containers:
            figure.legend(loc="outside right upper", frameon=False)
        figure.savefig(path, dpi=110)
