"""Writes an export's folder: fixed C that runs any plan, and this plan as tables for it."""

import re
from importlib.resources import files
from pathlib import Path
from shutil import move
from tempfile import TemporaryDirectory
from typing import Any

from convsel.errors import ArgumentError
from convsel.export.checksums import MARK, record_checksums, refuse_edited, refuse_foreign
from convsel.export.contents import Export
from convsel.export.tables import Tables
from convsel.problem.device_facts import DeviceFacts

FORMAT = 2
DEFAULT_NAME = "convsel"
_FIXED = (
    *("network.h", "network.c", "device.c", "files.c", "internal.h", "opencl.h"),
    *("buffers.h", "cache.h", "loader.h", "programs.h"),
    *("main.c", "bench.h", "check.h", "Makefile"),
)
_GENERATED = ("kernels.cl", "weights.bin", "check.bin", "plan.c")
_OWN_PREFIX = re.compile(
    r"\bconvsel(?=_(?!(?:status|error|tensor|layer|memory|options)\b))|(?<=NAME = )convsel"
)
"""Where a template has the export's name. The types of network.h are the same for every name."""
_FUNCTION_OR_OPENCL_TYPE = re.compile(r"\w+(?=\()|\bcl_\w+")


def check_name(name: str) -> None:
    """Refuse a name that cannot start the names of C functions."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
        raise ArgumentError(
            f"--name starts the C functions' names, so it must be a letter and then up to 63"
            f" letters, digits or underscores, not {name!r}"
        )
    code = " ".join(_template(each, DEFAULT_NAME) for each in _FIXED)
    words = set(re.findall(r"\w+", code))
    renamed = {new for word in words if (new := _OWN_PREFIX.sub(name, word)) != word}
    if taken := sorted(renamed.intersection(_FUNCTION_OR_OPENCL_TYPE.findall(code))):
        raise ArgumentError(f"--name {name} would make {taken[0]}, a name that the C already uses")


def write_folder(
    export: Export, facts: DeviceFacts, out: Path, name: str = DEFAULT_NAME, force: bool = False
) -> None:
    """Write the export. Nothing in `out` changes unless all of it could be written.

    Only the files of an earlier export are replaced, and those that were edited only with `force`.
    """
    names = (*_FIXED, *_GENERATED)
    existing = [each for each in names if (out / each).exists()]
    refuse_foreign(out, existing)
    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=out, prefix=".") as temporary:
        draft = Path(temporary)
        _write_plan(export, facts, draft, name)
        for each in _FIXED:
            (draft / each).write_bytes(_template(each, name).encode())
        record_checksums(draft, names)
        if not force:
            refuse_edited(out, existing, replacement=draft)
        for each in names:
            move(draft / each, out / each)


def _write_plan(export: Export, facts: DeviceFacts, folder: Path, name: str) -> None:
    import jinja2

    page = jinja2.Environment(trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True)
    page.filters |= {"literal": literal, "initializer": initializer}
    is_portable = all(section.is_portable for section in export.network.sections)
    with (folder / "weights.bin").open("wb") as weights, (folder / "check.bin").open("wb") as check:
        tables = Tables(export, weights, check)
        text = page.from_string(_template("plan.c.jinja", name)).render(
            plan=tables,
            facts=facts,
            needs_its_platform=facts.tensor_cores and not is_portable,
            mark=f"{MARK}, in format {FORMAT}",
        )
    (folder / "kernels.cl").write_bytes(tables.kernels.getvalue())
    (folder / "plan.c").write_text(text, encoding="ascii")


def _template(file: str, name: str) -> str:
    """Return a template's text, in which every symbol that the linker sees starts with `name`."""
    text = files(__package__).joinpath("templates", file).read_text(encoding="utf-8")
    return _OWN_PREFIX.sub(name, text).replace("CONVSEL_NETWORK_H", f"CONVSEL_NETWORK_H_{name}")


def literal(text: str | bytes) -> str:
    """Quote a C string, escaping whatever could end it, start a comment or form a trigraph."""
    raw = text.encode(errors="backslashreplace")[:1000] if isinstance(text, str) else text
    plain = (chr(c) if bytes([c]).isalnum() or c in b" _.-()" else f"\\{c:03o}" for c in raw)
    return f'"{"".join(plain)}"'


def initializer(value: Any) -> str:
    """Write a number, a string, None, or a nested sequence of those, as C."""
    if isinstance(value, tuple | list):
        return f"{{{', '.join(map(initializer, value))}}}"
    if isinstance(value, str | bytes):
        return literal(value)
    return "NULL" if value is None else str(value)
