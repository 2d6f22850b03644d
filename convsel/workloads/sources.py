"""Reads the sources that a command is given: problem strings, logs, CSV files and models."""

import os
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from convsel.errors import ArgumentError
from convsel.problem.notations.descriptors import is_descriptor
from convsel.problem.problem import ConvProblem
from convsel.workloads.logs import read_lines
from convsel.workloads.model_formats import refuse_other_model_format
from convsel.workloads.model_sizes import Sizes
from convsel.workloads.shape_files import has_header, read_table
from convsel.workloads.text import MAX_TEXT_BYTES, decoded, read_text
from convsel.workloads.workload import Entry, Skipped, Workload

_OUR_WORD = re.compile(r"\w+=\S+|fast_math|dynamic_weights|transposed|residual|\w+_gradient")


ModelReader = Callable[[Path, Sizes], Workload]


def read_sources(
    words: Sequence[str], sizes: Sizes, read_model: ModelReader | None = None
) -> Workload:
    """Each word is a file, `-` for standard input, or all or part of a problem in some notation.

    `read_model` lists the convolutions of an .onnx file.
    """
    whole, sources = Workload(), _rejoined(words)
    for source in filter(_is_file, sources):
        refuse_other_model_format(source)
    if sizes.samples and not any(map(_is_model, sources)):
        raise ArgumentError("--sample is an input of a model, but no .onnx file is given")
    for i, source in enumerate(sources, 1):
        if _is_file(source):
            found = _read_file(source, sizes, read_model)
            prefix = f"{source}, " if len(sources) > 1 else ""
            found.skipped = [
                replace(each, name=prefix + each.name) if each.unread else each
                for each in found.skipped
            ]
        else:
            try:
                found = _read_argument(source)
            except ArgumentError as error:
                if len(sources) == 1:
                    raise
                found = Workload(skipped=[Skipped.of(f"argument {i}", error)])
        # A model gets its batch at its inputs, as it may fold other axes into it on the way.
        if sizes.batch and not _is_model(source):
            found.change(partial(replace, batch=sizes.batch))
        whole.entries += found.entries
        whole.skipped += found.skipped
    return whole


def _rejoined(words: Sequence[str]) -> list[str]:
    """Join the words of a problem string that the shell split because it was not quoted."""
    sources: list[str] = []
    for word in words:
        part = _OUR_WORD.fullmatch(word) and not os.path.exists(word)
        open_ended = sources and "=" in sources[-1] and not os.path.exists(sources[-1])
        if part and open_ended and not (word.startswith("src=") and "src=" in sources[-1]):
            sources[-1] += f" {word}"
        else:
            sources.append(word)
    return sources


def _is_model(source: str) -> bool:
    return source.lower().endswith(".onnx")


def _is_file(source: str) -> bool:
    """Whether a source is an existing file, or looks like the name of a missing one."""
    named = re.fullmatch(r"[^=,#]*\.[A-Za-z]\w{0,10}|[^=,\s]*/\S*", source)
    in_a_notation = is_descriptor(source.partition("n")[0]) or re.search(r"\s--?\w", source)
    return source == "-" or os.path.exists(source) or bool(named and not in_a_notation)


def _read_argument(text: str) -> Workload:
    """Read an argument as one problem or, failing that, as lines of a log."""
    try:
        if "\n" in text.strip():
            raise ArgumentError("the text holds no convolution")
        problem = ConvProblem.parse(text)
    except ArgumentError:
        found = read_lines(text)
        if found.entries or (found and "\n" in text.strip()):
            return found
        raise
    found = read_lines(text)  # a command may ask for several passes
    if len(found.entries) > 1:
        return found
    return Workload([Entry("", problem, found.entries[0].count if found.entries else 1)])


def _read_file(name: str, sizes: Sizes, read_model: ModelReader | None) -> Workload:
    if name == "-":
        name = "standard input"
        found = _read_text(decoded(sys.stdin.buffer.read(MAX_TEXT_BYTES + 1), name), name)
    elif not os.path.exists(name):
        raise ArgumentError(f"there is no file {name}")
    elif read_model and _is_model(name):
        found = read_model(Path(name), sizes)
    else:
        found = _read_text(read_text(Path(name)), name, Path(name))
    if not found:
        raise ArgumentError(f"{name} holds no convolution")
    return found


def _read_text(text: str, name: str, path: Path | None = None) -> Workload:
    if has_header(text):
        return read_table(text, name)
    found = read_lines(text, path)
    if not found and name.lower().endswith((".csv", ".tsv")):
        return read_table(text, name)  # which says what the header lacks
    return found
