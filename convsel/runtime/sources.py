"""Assembles a file of cl_kernels/, its headers and its defines into one source text."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

_INCLUDE = re.compile(r'#include "(.+)"')
_LINE = re.compile(r'#line (\d+) "(.+)"')


def source_of(path: str, defines: Mapping[str, int | str]) -> str:
    """Return a self-contained source, so that a driver's cache key covers all that matters."""
    text = "".join(f"#define {name} {value}\n" for name, value in defines.items())
    return text + _expanded(os.environ.get("CONVSEL_KERNEL_DIR"), path)


def kernels_digest() -> str:
    """Return a hash of the source of all the kernels."""
    return _digest(os.environ.get("CONVSEL_KERNEL_DIR"))


def program_digest(path: str) -> str | None:
    """Return a hash of one file with its headers, or None if there is no such file."""
    try:
        return _program_digest(os.environ.get("CONVSEL_KERNEL_DIR"), path)
    except OSError:
        return None


def origins(source: str) -> Iterator[tuple[str, int, str]]:
    """Yield the original file, line number and text of each line. Defines have no file."""
    file, number = "", 1
    for text in source.splitlines():
        if directive := _LINE.match(text):
            yield "", 0, text
            file, number = directive[2], int(directive[1])
        else:
            yield file, number, text
            number += 1


def _root(folder: str | None) -> Traversable:
    return Path(folder) if folder else files("convsel.cl_kernels")


@cache
def _digest(folder: str | None) -> str:
    texts = sorted(
        (f"{part.name}/{file.name}", file.read_text(encoding="utf-8"))
        for part in _root(folder).iterdir()
        if part.is_dir()
        for file in part.iterdir()
        if file.name.endswith((".cl", ".h"))
    )
    return hashlib.sha256(repr(texts).encode()).hexdigest()[:16]


@cache
def _program_digest(folder: str | None, path: str) -> str:
    return hashlib.sha256(_expanded(folder, path).encode()).hexdigest()[:16]


@cache
def _expanded(folder: str | None, path: str) -> str:
    """Return a file's text with each header inserted once, at its first `#include`."""
    seen = {path}

    def expand(name: str) -> str:
        # #line keeps the messages of compilers and of Oclgrind on the real lines.
        lines = [f'#line 1 "{_quotable(name)}"']
        text = _root(folder).joinpath(name).read_text(encoding="utf-8")
        for number, line in enumerate(text.splitlines(), start=1):
            if not (included := _INCLUDE.match(line)):
                lines.append(line)
            elif included[1] in seen:
                lines.append("")
            else:
                seen.add(included[1])
                lines += expand(included[1]), f'#line {number + 1} "{_quotable(name)}"'
        return "\n".join(lines)

    return expand(path) + "\n"


def _quotable(path: str) -> str:
    return path.replace("\\", "/").replace('"', "'")
