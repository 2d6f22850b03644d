"""Time a model's first result in a new process: with an empty cache of kernels, and a full one."""

import argparse
import os
import tempfile
import time
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

from tabulate import tabulate

from benchmarks.networks.inputs import exported, in_new_process, random_input
from benchmarks.networks.stream import run_side

MODELS = ("ocr", "mobilenet_v2", "efficientnet_b0", "resnet50")


def first_seconds(side: str, path: Path, x: Any) -> float:
    """Return the time to import a library, open a model and run one input. OCR has its own."""
    if x is None:
        return run_side(side, "ocr", 0, path).first_seconds
    start = time.perf_counter()
    import_module(side).InferenceSession(path).run(None, {"x": x})
    return time.perf_counter() - start


def measure(name: str, models: Path) -> dict[str, Any]:
    """Return a model's row."""
    path = models if name == "ocr" else exported(name, 1, models)
    x = None if name == "ocr" else random_input(path, 1)
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, CONVSEL_CACHE_DIR=cache):
        cold, warm, theirs = (
            in_new_process(first_seconds, side, path, x)
            for side in ("convsel.onnx", "convsel.onnx", "onnxruntime")
        )
    return {"model": name, "empty cache, s": cold, "warm cache, s": warm, "onnxruntime, s": theirs}


def main() -> None:
    """The benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=MODELS, help=", ".join(MODELS))
    parser.add_argument("--models", type=Path, default=Path("results/models"), help="a cache")
    options = parser.parse_args()
    rows = [measure(name, options.models) for name in options.names]
    print(tabulate(rows, "keys", "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
