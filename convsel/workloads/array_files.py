"""Reads NumPy's .npy and .npz files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convsel.errors import ArgumentError
from convsel.problem.data_types import DataType


def read_array(path: Path) -> NDArray[Any]:
    """Map a .npy file into memory, read-only."""
    with _damage_named(path, ".npy array"):
        array = np.asarray(np.lib.format.open_memmap(path, mode="r"))
    # The format has no name for bfloat16, and NumPy saves it as two raw bytes.
    return array.view(DataType.BF16.dtype) if array.dtype == "V2" else array


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """Load the arrays of a .npz file, by name."""
    with _damage_named(path, ".npz archive"), path.open("rb") as file, np.load(file) as archive:
        return {name: np.asarray(archive[name]) for name in archive}


@contextmanager
def _damage_named(path: Path, kind: str) -> Iterator[None]:
    """Report any failure to parse the file as an `ArgumentError`.

    NumPy parses a header as Python source, so a damaged one can raise nearly any exception.
    """
    try:
        yield
    except (FileNotFoundError, PermissionError, IsADirectoryError):
        raise
    except Exception as error:
        raise ArgumentError(
            f"{path} is truncated, has a damaged header, or is not a {kind}: {error}"
        ) from None
