"""Reading whatever a command is given: strings, logs, CSV files and models."""

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from convsel.errors import ArgumentError
from convsel.notations.onednn import is_whole_descriptor
from convsel.problem.describe import argument_errors
from convsel.problem.problem import ConvProblem
from convsel.workloads.logs import read_lines
from convsel.workloads.onnx_models import Sizes, read_model
from convsel.workloads.shape_files import has_header, read_table
from convsel.workloads.text import MAX_TEXT_BYTES, decoded, read_text
from convsel.workloads.workload import Layer, Workload


def read_sources(words: Sequence[str], sizes: Sizes) -> Workload:
    """Each word is a file, `-` for standard input, or all or part of a problem in some notation."""
    whole = Workload()
    for source in _rejoined(words):
        found = _read(source, sizes)
        # A model gets its batch at its inputs, as it may fold other axes into it on the way.
        if sizes.batch and not _is_model(source):
            with argument_errors():
                found.layers = [
                    replace(each, problem=replace(each.problem, batch=sizes.batch))
                    for each in found.layers
                ]
        whole.layers += found.layers
        whole.skipped += found.skipped
    return whole


def _rejoined(words: Sequence[str]) -> list[str]:
    """A shell splits an unquoted problem string at its spaces."""
    sources: list[str] = []
    for word in words:
        part = re.fullmatch(r"\w+=\S+|fast_math|dynamic_weights", word) and not os.path.exists(word)
        open_ended = sources and "=" in sources[-1] and not os.path.exists(sources[-1])
        if part and open_ended and not (word.startswith("src=") and "src=" in sources[-1]):
            sources[-1] += f" {word}"
        else:
            sources.append(word)
    return sources


def _is_model(source: str) -> bool:
    return source.lower().endswith(".onnx")


def _read(source: str, sizes: Sizes) -> Workload:
    path, name = Path(source), source
    if source == "-":
        name = "standard input"
        found = _read_text(decoded(sys.stdin.buffer.read(MAX_TEXT_BYTES + 1), name), name)
    elif os.path.exists(source):
        found = read_model(path, sizes) if _is_model(source) else _read_text(read_text(path), name)
    elif re.fullmatch(r"[^=,]*\.[A-Za-z]\w{0,4}|[^=,\s]*/\S*", source) and not is_whole_descriptor(
        source
    ):
        raise ArgumentError(f"there is no file {source}")
    elif "\n" in source.strip():
        found = read_lines(source, name := "the text")
    else:
        return Workload([Layer("", ConvProblem.parse(source))])
    if not found.layers and not found.skipped:
        raise ArgumentError(f"{name} holds no convolution")
    return found


def _read_text(text: str, name: str) -> Workload:
    if has_header(text):
        return Workload(read_table(text, name))
    found = read_lines(text, name)
    if not found.layers and not found.skipped and name.lower().endswith((".csv", ".tsv")):
        return Workload(read_table(text, name))  # which says what the header lacks
    return found
