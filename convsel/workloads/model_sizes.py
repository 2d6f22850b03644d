"""`Sizes`: what the command line says about the sizes of a model's inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray


@dataclass(frozen=True)
class Sizes:
    """The values of `--batch`, `--dim`, `--shape` and `--sample`."""

    batch: int | None = None
    dims: Mapping[str, int] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    samples: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """Inputs to run the model on. The name of a model's only input may be left empty."""
