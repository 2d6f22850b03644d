"""Time first results in new processes: with no kernels built, the other models', and its own."""

import argparse
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

from tabulate import tabulate

from benchmarks.networks.inputs import compile_bytecode, exported, in_new_process, random_input
from benchmarks.networks.stream import run_side

MODELS = ("ocr", "mobilenet_v2", "efficientnet_b0", "resnet50")


def first_seconds(side: str, path: Path, x: Any) -> float:
    """Return the time to import a library, open a model and run one input. OCR has its own."""
    if x is None:
        return run_side(side, "ocr", 0, path).first_seconds
    start = time.perf_counter()
    import_module(side).InferenceSession(path).run(None, {"x": x})
    return time.perf_counter() - start


def measure(side: str, name: str, models: Path, cache: Path) -> float:
    """Return the time to a model's first result in a new process, with some cache of kernels."""
    path = models if name == "ocr" else exported(name, 1, models)
    x = None if name == "ocr" else random_input(path, 1)
    with patch.dict(os.environ, CONVSEL_CACHE_DIR=str(cache)):
        return float(in_new_process(first_seconds, side, path, x))


def rows(names: list[str], models: Path, caches: Path) -> Iterator[dict[str, Any]]:
    """Yield each model's row. Its first run fills a cache, which the other models' rows copy."""
    cold = {name: measure("convsel.onnx", name, models, caches / name) for name in names}
    for name in names:
        of_others = caches / f"not {name}"
        for other in set(names) - {name}:
            shutil.copytree(caches / other, of_others, dirs_exist_ok=True)
        yield {
            "model": name,
            "empty cache, s": cold[name],
            "after the others, s": measure("convsel.onnx", name, models, of_others),
            "warm cache, s": measure("convsel.onnx", name, models, caches / name),
            "onnxruntime, s": measure("onnxruntime", name, models, caches / name),
        }


def main() -> None:
    """The benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=MODELS, help=", ".join(MODELS))
    parser.add_argument("--models", type=Path, default=Path("results/models"), help="a cache")
    options = parser.parse_args()
    compile_bytecode()
    with tempfile.TemporaryDirectory() as caches:
        table = list(rows(options.names, options.models, Path(caches)))
    print(tabulate(table, "keys", "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
