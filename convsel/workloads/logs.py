"""Convolutions in lines of text: problem strings, descriptors, and oneDNN's and MIOpen's logs."""

import re
from collections import Counter
from collections.abc import Iterator

from convsel.errors import ArgumentError, UnsupportedError
from convsel.notations import miopen, onednn
from convsel.problem.problem import ConvProblem
from convsel.workloads.workload import Layer, Skipped, Workload


def read_lines(text: str, source: str) -> Workload:
    """Each distinct problem once, counted by its runs. Lines in no notation are a log's noise."""
    names: dict[ConvProblem | str, str] = {}
    runs = Counter[ConvProblem | str]()
    parsed: dict[str, ConvProblem | str] = {}
    options = ""
    for number, line in _joined_lines(text):
        if re.fullmatch(r"\s*(--[\w-]+(=\S*)?\s+)+", f"{line} "):
            # In a batch file of benchdnn's, options hold for the descriptors that follow.
            options = f"{options} {line}".rpartition("--reset")[2]
            continue
        if options and onednn.is_whole_descriptor(line):
            line = f"{options} {line}"
        if not (found := _convolution_on(line.strip())):
            continue
        key, name, is_run = found
        if key not in parsed:
            try:
                parsed[key] = ConvProblem.parse(line)
            except UnsupportedError as error:
                parsed[key] = f"{error}: {name or key:.160}"
            except ArgumentError as error:
                if not onednn.log_columns(line):
                    raise ArgumentError(f"{source}, line {number}: {error}") from None
                # The log of a program that ran can still hold what is no problem of ours.
                parsed[key] = f"{error}: {name or key:.160}"
        own = name if name and onednn.is_descriptor(line) else f"line {number}"
        names.setdefault(parsed[key], own)
        runs[parsed[key]] += is_run
    return Workload(
        [Layer(name, p, max(1, runs[p])) for p, name in names.items() if not isinstance(p, str)],
        [Skipped(name, reason) for reason, name in names.items() if isinstance(reason, str)],
    )


def _joined_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line with its number. As in a shell script, a backslash joins it to the next."""
    number = 1
    for line in re.split(r"(?<!\\)\n", text):
        yield number, line.replace("\\\n", " ")
        number += 1 + line.count("\n")


def _convolution_on(line: str) -> tuple[str, str, bool] | None:
    """What identifies the line's convolution, its name if it has one, and whether it was run."""
    if line.startswith("#"):
        return None
    if columns := onednn.log_columns(line):
        kinds = [i for i, each in enumerate(columns) if each in ("convolution", "deconvolution")]
        stages = [each for each in columns if each.startswith(("exec", "create"))]
        # Lines on why an implementation was passed over describe no layer of their own.
        if not kinds or any(each.endswith((":dispatch", ":check")) for each in stages):
            return None
        ends = [i for i, each in enumerate(columns) if onednn.is_descriptor(each)]
        last = ends[-1] if ends else len(columns) - 1
        created = bool(stages) and stages[0].startswith("create")
        return ",".join(columns[kinds[0] : last + 1]), columns[last], not created
    if command := miopen.command_name(line):
        return (
            (line[line.index(command) :], "", True)
            if command.startswith(("conv", "CB", "CA"))
            else None
        )
    if onednn.is_whole_descriptor(line):
        return line, onednn.descriptor_name(line), True
    words = line.lower().split()
    ours = (
        words
        and ("=" in words[0] or "_" in words[0])
        and any(w.startswith(("src=", "filters=")) for w in words)
    )
    return (line, "", True) if ours else None
