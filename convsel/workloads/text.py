"""The text of users' files."""

from pathlib import Path

import charset_normalizer

from convsel.errors import ArgumentError

MAX_TEXT_BYTES = 64 * 2**20


def read_text(path: Path) -> str:
    """A file's text. Past the limit it is refused unread."""
    with path.open("rb") as file:
        too_large = path.stat().st_size > MAX_TEXT_BYTES
        return decoded(None if too_large else file.read(MAX_TEXT_BYTES + 1), str(path))


def decoded(data: bytes | None, name: str) -> str:
    """Text in any encoding, with plain line ends."""
    if data is None or len(data) > MAX_TEXT_BYTES:
        raise ArgumentError(f"{name} is larger than the limit of {MAX_TEXT_BYTES:,} bytes")
    # The library takes some short UTF-8 for a code page, which garbles the names in it.
    plain = data.decode("utf-8-sig", "replace")
    is_utf8 = "\0" not in plain and "\ufffd" not in plain
    if (text := plain if is_utf8 else charset_normalizer.from_bytes(data).best()) is None:
        raise ArgumentError(f"{name} is not text; the name of a model must end in .onnx")
    return str(text).replace("\r\n", "\n").replace("\r", "\n")
