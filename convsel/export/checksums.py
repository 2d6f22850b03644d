"""Finding edits in an earlier export, from the checksums in a comment at the end of plan.c."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from convsel.errors import ArgumentError

MARK = "Written by convsel export"
_LEDGER = "plan.c"
_ENTRY = re.compile(rb"^ \* ([0-9a-f]{64}) (\S+)$", re.MULTILINE)
_OWN_DIGEST = re.compile(rb"[0-9a-f]{64}(?= plan\.c$)", re.MULTILINE)


def refuse_foreign(folder: Path, names: Sequence[str]) -> None:
    """Refuse to replace a file that no export wrote. One without checksums may have written any."""
    ledger = folder / _LEDGER
    written = _recorded(folder) if ledger.is_file() else {}
    if not written and ledger.is_file() and MARK.encode() in ledger.read_bytes():
        return
    if foreign := [name for name in names if name not in written]:
        raise ArgumentError(
            f"{folder} has a {foreign[0]} that no export wrote; choose another folder"
        )


def record_checksums(folder: Path, names: Sequence[str]) -> None:
    """Append the checksum of each file to plan.c. Its own covers all of it but that checksum."""
    ledger = folder / _LEDGER
    lines = [f" * {_digest(folder / name)} {name}\n" for name in names]
    heading = "\n/* The SHA-256 of each file, by which a later export notices edits.\n"
    ledger.write_bytes(ledger.read_bytes() + "".join([heading, *lines, " */\n"]).encode())
    ledger.write_bytes(_OWN_DIGEST.sub(_digest(ledger).encode(), ledger.read_bytes()))


def refuse_edited(folder: Path, names: Sequence[str], replacement: Path) -> None:
    """Refuse to replace a file that is neither as it was exported nor equal to its replacement."""
    recorded = _recorded(folder) if names else {}
    edited = [
        name
        for name in names
        if _digest(folder / name) not in (recorded.get(name), _digest(replacement / name))
    ]
    if edited:
        state = "edited files" if recorded else "no checksums, so these files may have been edited"
        raise ArgumentError(
            f"the export in {folder} has {state}: {', '.join(edited)}; pass --force to replace"
            " them, or choose another folder"
        )


def _recorded(folder: Path) -> dict[str, str]:
    entries = _ENTRY.findall((folder / _LEDGER).read_bytes())
    return {name.decode(errors="replace"): digest.decode() for digest, name in entries}


def _digest(path: Path) -> str:
    if path.name == _LEDGER:
        return hashlib.sha256(_OWN_DIGEST.sub(b"", path.read_bytes())).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
