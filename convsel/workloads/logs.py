"""Reads convolutions from lines of text: problem strings, benchdnn's files and libraries' logs."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

from convsel.errors import ArgumentError, UnsupportedError
from convsel.problem.notations import benchdnn, descriptors, miopen, onednn
from convsel.problem.notations.description import Description
from convsel.problem.problem import ConvProblem
from convsel.workloads.text import MAX_TEXT_BYTES, read_text
from convsel.workloads.workload import Entry, Skipped, Workload, described_problem

_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_RECORD = re.compile(rf"(?={onednn.PREFIX}|MIOpen\(\w+\))")
_ANY_NOTATION = re.compile(r"conv|dnn|miopen|src=|filters=|(?:ic|mb|g)\d|^\s*--", re.IGNORECASE)
"""Most of a log is noise, which this passes over quickly."""
_WRAPPED = re.compile(r"\s*(-[A-Za-z_]|--\w+)\s+\w")
_OUR_KEY = re.compile("src=|filters=", re.IGNORECASE)
_OURS = re.compile(
    r"(?:\b(?:\w+=[^\s\"'`]+|fast_math|dynamic_weights|transposed|residual|\w+_gradient)\s+){0,20}"
    r"(?:\b(?:src|filters)=\d+x|^(?:src|filters)=)[^#\"'`|;]*",
    re.IGNORECASE,
)


def read_lines(text: str, path: Path | None = None) -> Workload:
    """Return each distinct problem once, with its number of runs. Other lines are ignored."""
    reader = _Reader()
    reader.read(text, [path.resolve()] if path else [])
    return reader.tally.workload()


class _Tally:
    """Counts the distinct problems. Each is named after the first line that has it."""

    def __init__(self) -> None:
        self._names: dict[ConvProblem, str] = {}
        self._skipped: dict[object, Skipped] = {}
        self._counts = Counter[tuple[ConvProblem, str]]()
        self._problem = cache(described_problem)

    def add(
        self,
        name: str,
        stage: str,
        text: str,
        read: Callable[[], list[Description]],
        times: int = 1,
    ) -> None:
        """Count the problems that `read` returns, or record why they are skipped.

        `stage` is "run", "create" or "find" for a log's line, and "asked" for a command.
        """
        try:
            descriptions = read()
        except ArgumentError as error:
            self.skip(name, text, error)
            return
        for each in descriptions:
            try:
                self.count(name, stage, self._problem(each), times)
            except ArgumentError as error:
                self.skip(name, text, error)

    def count(self, name: str, stage: str, problem: ConvProblem, times: int = 1) -> None:
        self._names.setdefault(problem, name)
        self._counts[problem, stage] += times

    def skip(self, name: str, text: str, error: ArgumentError) -> None:
        unread = not isinstance(error, UnsupportedError)
        skipped = Skipped(name, f"{error}: {text.strip():.160}", unread)
        self._skipped.setdefault(skipped if unread else (str(error), text), skipped)

    def workload(self) -> Workload:
        """Return the totals. A driver echoes its command before its runs, so runs take priority."""
        entries = [
            Entry(name, p, self._counts[p, "run"] or self._counts[p, "asked"] or 1)
            for p, name in self._names.items()
        ]
        return Workload(entries, list(self._skipped.values()))


class _Reader:
    """Reads one text, and the files that it includes."""

    def __init__(self) -> None:
        self.tally = _Tally()
        self._options: benchdnn.Options = {}
        self._included_bytes = 0
        self._columns, self._command = cache(onednn.read_columns), cache(miopen.read_command)

    def read(self, text: str, files: list[Path], label: str = "") -> None:
        """Read a text. `files` is the chain of includes that led to it, ending with its file."""
        for number, line in _joined_lines(_COLOUR.sub("", text)):
            # Threads that share a log can put several records on one line.
            for record in filter(_ANY_NOTATION.search, _RECORD.split(line)):
                place = f"{label}line {number}"
                if not self._log_record(record, place) and benchdnn.uncommented(record).strip():
                    self._typed_line(record.strip(), place, files)

    def _log_record(self, text: str, place: str) -> bool:
        if columns := onednn.log_columns(text):
            if stage := onednn.log_stage(columns):
                try:
                    layer = onednn.problem_columns(columns)
                except ArgumentError as error:
                    self.tally.skip(place, text, error)
                else:
                    self.tally.add(place, stage, layer[-1], partial(self._columns, layer))
            return True
        if stage := miopen.log_stage(text):
            self._driver_command(text, place, stage)
        return bool(stage)

    def _driver_command(self, text: str, place: str, stage: str) -> None:
        start = miopen.command_start(text)
        shown = text[start.start(1) :] if start else text
        self.tally.add(place, stage, shown, partial(self._command, text))

    def _typed_line(self, text: str, place: str, files: list[Path]) -> None:
        if miopen.command_start(text):
            for command in re.split(r"(?=MIOpenDriver)", text):
                if miopen.command_start(command):
                    self._driver_command(command, place, "asked")
        elif _OUR_KEY.search(text) and (
            ours := [each[0] for each in _OURS.finditer(benchdnn.uncommented(text))]
        ):
            for each in ours:
                try:
                    self.tally.count(place, "asked", ConvProblem.parse(each.rstrip(" \t,.")))
                except ArgumentError as error:
                    self.tally.skip(place, each, error)
        elif words := list(benchdnn.words(text)):
            self._benchdnn_line(text, words, place, files)

    def _benchdnn_line(self, text: str, words: list[str], place: str, files: list[Path]) -> None:
        """Read a line. Its options carry over to later lines only in an input file."""
        if all(word.startswith("--") for word in words) and not re.match(r"--|.*benchdnn", text):
            return
        before, whole = self._options, any(map(benchdnn.is_driver, words))
        if whole:
            self._options = {}
        for word in words:
            if word.startswith("--batch="):
                self._include(word.partition("=")[2], place, files)
            elif word.startswith("--"):
                self._options = benchdnn.with_option(self._options, word)
            else:
                read = partial(benchdnn.read_problems, word, self._options)
                name = descriptors.descriptor_name(word) or place
                self.tally.add(name, "asked", word, read, descriptors.repeat_count(word))
        if not text.startswith(("--", words[0])):
            self._options = before

    def _include(self, name: str, place: str, files: list[Path]) -> None:
        folders = [*(each.parent for each in reversed(files)), Path()]
        path = next((f / name for f in folders if os.path.isfile(f / name)), None)
        if path:
            # Even an empty file takes time, and files can include each other many times over.
            self._included_bytes += max(path.stat().st_size, 4096)
        if self._included_bytes > MAX_TEXT_BYTES:
            raise ArgumentError(f"--batch includes more than the limit of {MAX_TEXT_BYTES:,} bytes")
        try:
            if path is None:
                raise ArgumentError("there is no such file")
            if path.resolve() in files or len(files) > 50:
                raise ArgumentError("the file includes itself")
            text = read_text(path)
        except (ArgumentError, OSError) as error:
            self.tally.skip(place, f"--batch={name}", ArgumentError(error))
        else:
            self.read(text, [*files, path.resolve()], f"{name}, ")


def _joined_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield numbered lines, joining those continued by a backslash or by a wrapped command."""
    first, parts, is_command = 1, [""], False
    for number, line in enumerate(text.split("\n"), 1):
        last = parts[-1].rstrip()
        if last.endswith("\\") and benchdnn.uncommented(last) == last and not _RECORD.search(line):
            # benchdnn goes on with the same word, and a shell does unless there is a space.
            start = last[:-1]
            listing = start.rstrip().endswith((",", "+", ":", "=")) and line.lstrip()[:1] != "-"
            parts[-1:] = (start.rstrip(), line.lstrip()) if listing else (start, line)
        elif _WRAPPED.match(line) and (is_command or miopen.command_start("".join(parts))):
            parts[-1:], is_command = (last.rstrip("^`"), f" {line}"), True
        else:
            yield first, "".join(parts)
            first, parts, is_command = number, [line], False
    yield first, "".join(parts)
