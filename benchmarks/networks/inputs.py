"""The networks' ONNX files, which are exported when first needed, and inputs for them."""

import compileall
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

_FREE_SIZE = 224


def new_process() -> ProcessPoolExecutor:
    """Return a process that has none of this one's libraries or threads."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function in a process of its own."""
    with new_process() as process:
        return process.submit(function, *arguments).result()


def compile_bytecode() -> None:
    """Compile convsel's modules, as pip has the peer's. A checkout may have no bytecode."""
    spec = find_spec("convsel")
    assert spec and spec.origin
    compileall.compile_dir(Path(spec.origin).parent, quiet=1)


def exported(name: str, batch: int | None, folder: Path) -> Path:
    """Return a network's file. Its sizes are free if it is a trained one, or there is no batch."""
    path = folder / f"{name}-{batch or 'free'}.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        in_new_process(_write, name, batch or 1, path, not batch or "_trained" in name)
    return path


def _write(*arguments: Any) -> None:
    from benchmarks.networks.models import write  # PyTorch stays out of the caller's process

    write(*arguments)


def random_input(path: Path, batch: int) -> Any:
    """Return an input for a network's file."""
    import onnx

    axes = onnx.load(path).graph.input[0].type.tensor_type.shape.dim
    shape = batch, *(axis.dim_value or _FREE_SIZE for axis in axes[1:])
    return np.random.default_rng(0).standard_normal(shape, np.float32)
