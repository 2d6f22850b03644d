"""Measure every CPU table of docs/performance.md on this machine, and write them as Markdown.

Each measurement is a command of its own, whose output is kept. One that has finished is not run
again, so an interrupted run continues. Delete the folder to start afresh.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from tabulate import tabulate

_SHAPES = Path(__file__).parent / "shapes"
LAYERS = {
    "networks.csv": ["networks.csv"],
    "networks.csv on PoCL": ["networks.csv", "--device", "pocl"],
    "grouped.txt": ["grouped.txt"],
    "large_kernels.csv": ["large_kernels.csv"],
    "transposed.txt": ["transposed.txt"],
    "volumes.txt": ["volumes.txt"],
    "ResNet-50 in 8 bits": ["networks.csv", "--set", "resnet50", "--dtype", "int8"],
}
"""The arguments of `benchmarks.compare` for each row of the table of single layers."""
COMMANDS = {
    "Whole networks in F32": ["benchmarks.networks"],
    "Whole networks in 8 bits": ["benchmarks.networks", "--int8"],
    "Whole networks in BF16": ["benchmarks.networks", "--bf16"],
    "The PyTorch backend": ["benchmarks.networks", "--backend"],
    "Other data types": ["benchmarks.data_types"],
    "Overheads": ["benchmarks.overheads"],
    "First results": ["benchmarks.networks.first_result"],
    "Selection": ["benchmarks.regret", "--layers", "24"],
}
_COLUMNS = ("mean", "worst row", "mean, NCHW against NCHW", "mean, NumPy in to NumPy out")


def _file_of(title: str, folder: Path) -> Path:
    return folder / "".join(each if each.isalnum() else "_" for each in title.lower())


def output_of(title: str, command: list[str], folder: Path) -> str | None:
    """Return what a module prints, from an earlier run if there was one, or None if it fails."""
    path = _file_of(title, folder).with_suffix(".txt")
    if not path.exists():
        print(f"{title}: python -m {' '.join(command)}", file=sys.stderr, flush=True)
        done = subprocess.run([sys.executable, "-m", *command], stdout=subprocess.PIPE, check=False)
        if done.returncode:
            return None
        path.write_bytes(done.stdout)
    return path.read_text("utf-8")


def layer_summary(title: str, folder: Path) -> dict[str, float] | None:
    """Return the summary of one run of `benchmarks.compare`, or None if it fails."""
    (shapes, *options), stem = LAYERS[title], _file_of(title, folder)
    command = ["benchmarks.compare", str(_SHAPES / shapes), *options, "--out", str(stem)]
    if output_of(title, [*command, "--rounds", "7"], folder) is None:
        return None
    summary: dict[str, float] = json.loads(stem.with_suffix(".json").read_bytes())["summary"]
    return summary


def layer_tables(summaries: dict[str, dict[str, float]]) -> str:
    """Return the table of means, and that of each network's total."""
    rows: list[list[Any]] = [[title, *map(each.get, _COLUMNS)] for title, each in summaries.items()]
    totals = {k: [v] for k, v in summaries.get("networks.csv", {}).items() if k.endswith(" total")}
    means = tabulate(rows, ("", *_COLUMNS), "github", ".2f")
    return f"{means}\n\n{tabulate(totals, 'keys', 'github', '.2f')}\n"


def main() -> None:
    """The command. It measures all that it can, and then fails if anything could not be."""
    parser = argparse.ArgumentParser("python -m benchmarks.tables", description=__doc__)
    parser.add_argument("--only", default="", help="the measurements whose titles contain this")
    parser.add_argument("--out", type=Path, default=Path("results/tables"), help="a folder")
    options = parser.parse_args()
    if not (wanted := [t for t in (*LAYERS, *COMMANDS) if options.only.lower() in t.lower()]):
        parser.error(f"the titles are: {'; '.join((*LAYERS, *COMMANDS))}")
    options.out.mkdir(parents=True, exist_ok=True)
    summaries = {t: s for t in wanted if t in LAYERS and (s := layer_summary(t, options.out))}
    sections = {"Single layers": layer_tables(summaries)} if summaries else {}
    for title in (each for each in wanted if each in COMMANDS):
        if text := output_of(title, COMMANDS[title], options.out):
            sections[title] = text
    page = "\n".join(f"## {title}\n\n{text}" for title, text in sections.items())
    (options.out / "tables.md").write_text(page, "utf-8")
    print(page)
    if failed := [each for each in wanted if each not in summaries and each not in sections]:
        sys.exit(f"These could not be measured: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
