"""Where the library writes, and how."""

import os
import uuid
from functools import lru_cache
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """Where all that the library writes goes."""
    return _folder(os.environ.get("CONVSEL_CACHE_DIR"))


@lru_cache(1)
def _folder(chosen: str | None) -> Path:
    return Path(chosen or platformdirs.user_cache_dir("convsel"))


def write_whole(path: Path, content: bytes) -> None:
    """Write a file that other processes see whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{uuid.uuid4().hex}.part")
    draft.write_bytes(content)
    draft.replace(path)
