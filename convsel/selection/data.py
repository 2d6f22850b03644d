"""Reading the tables and profiles that ship in heuristics/."""

from importlib.resources import files
from typing import TypeVar

from pydantic import TypeAdapter

_Shape = TypeVar("_Shape")


def read_data(path: str, shape: type[_Shape]) -> _Shape:
    """One JSON file, checked against the type that it should have."""
    return TypeAdapter(shape).validate_json(files("convsel.heuristics").joinpath(path).read_bytes())


def read_folder(path: str, shape: type[_Shape]) -> list[_Shape]:
    """Every JSON file of a folder, each checked against the type that it should have."""
    adapter, found = TypeAdapter(shape), files("convsel.heuristics").joinpath(path).iterdir()
    return [adapter.validate_json(f.read_bytes()) for f in found if f.name.endswith(".json")]
