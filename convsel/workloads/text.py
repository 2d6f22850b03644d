"""Reads users' text files."""

from pathlib import Path

import charset_normalizer

from convsel.errors import ArgumentError

MAX_TEXT_BYTES = 64 * 2**20


def read_text(path: Path) -> str:
    """Read a text file. One that is over the size limit is refused without being read."""
    with path.open("rb") as file:
        too_large = path.stat().st_size > MAX_TEXT_BYTES
        return decoded(None if too_large else file.read(MAX_TEXT_BYTES + 1), str(path))


def decoded(data: bytes | None, name: str) -> str:
    """Decode text in any encoding, and normalise its line ends."""
    if data is None or len(data) > MAX_TEXT_BYTES:
        raise ArgumentError(f"{name} is larger than the limit of {MAX_TEXT_BYTES:,} bytes")
    # The library takes some short UTF-8 for a code page, which garbles the names in it.
    plain = data.decode("utf-8-sig", "replace")
    is_utf8 = "\0" not in plain and "\ufffd" not in plain
    if (text := plain if is_utf8 else charset_normalizer.from_bytes(data).best()) is None:
        raise ArgumentError(f"{name} is not text; the name of a model must end in .onnx")
    return str(text).replace("\r\n", "\n").replace("\r", "\n")
