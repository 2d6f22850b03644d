"""The cache folder, and atomic writing of files."""

import errno
import os
import shutil
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import platformdirs


def cache_folder() -> Path:
    """Return the folder that holds everything that the library writes."""
    return _folder(os.environ.get("CONVSEL_CACHE_DIR"))


@lru_cache(1)
def _folder(chosen: str | None) -> Path:
    return Path(chosen or platformdirs.user_cache_dir("convsel"))


def write_whole(path: Path, content: bytes | Callable[[BinaryIO], object]) -> None:
    """Write a file atomically. If that fails, any earlier file is left as it was."""
    write = content if callable(content) else lambda file: file.write(content)
    try:
        if path.exists() and not path.is_file():
            # A pipe or a device is written to, never replaced.
            with path.open("wb") as file:
                write(file)
        else:
            _replace(Path(os.path.realpath(path)), write)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None


def _replace(path: Path, write: Callable[[BinaryIO], object]) -> None:
    if (earlier := path.exists()) and not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            if earlier:
                shutil.copymode(path, draft)
            write(file)
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()
