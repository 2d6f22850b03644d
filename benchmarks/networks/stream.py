"""Time streams of inputs that each have another size: `InferenceSession` against ONNX Runtime."""

import argparse
import resource
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tabulate import tabulate

from benchmarks.networks import pipelines
from benchmarks.networks.inputs import compile_bytecode, exported, in_new_process

STREAMS = ("ocr", "piper", "resnet50")
_TOLERANCE = 1e-3
"""As a share of the largest output."""


class Measured(NamedTuple):
    """One side's pass over a stream. The times leave out the first input."""

    seconds: float
    """Inside the sessions' `run`."""
    program_seconds: float
    """With what the program does before and after."""
    first_seconds: float
    """To open the models and run the first input."""
    peak_mib: float
    results: list[Any]


def make_input(name: str, number: int) -> Any:
    """Return one of a stream's inputs."""
    rng, step = np.random.default_rng(number), number * 37 % 101
    if name == "ocr":
        lines = [pipelines.words(rng, int(rng.integers(2, 7))) for _ in range(rng.integers(3, 9))]
        return pipelines.draw_page(lines, 760 + 5 * step, int(rng.integers(500, 1100)))
    if name == "piper":
        return pipelines.words(rng, 6 + step // 5) + "."
    return rng.standard_normal((1, 3, 192 + step, int(rng.integers(192, 320))), np.float32)


def open_program(name: str, session_class: Any, models: Path) -> Callable[[Any], Any]:
    """Return the function from an input to its result."""
    if name != "resnet50":
        return (pipelines.reader if name == "ocr" else pipelines.speaker)(session_class)
    session = session_class(exported(name, None, models))
    return lambda x: session.run(None, {"x": x})[0]


def run_side(side: str, name: str, count: int, models: Path) -> Measured:
    """Run a stream. This is the only work of its process."""
    start, spent = time.perf_counter(), list[float]()
    base: Any = import_module(side).InferenceSession

    class TimedSession(base):  # type: ignore[misc]
        def run(self, *arguments: Any) -> Any:
            before = time.perf_counter()
            outputs = super().run(*arguments)
            spent.append(time.perf_counter() - before)
            return outputs

    program = open_program(name, TimedSession, models)
    results, total = [program(make_input(name, 0))], 0.0
    first = time.perf_counter() - start
    spent.clear()
    for number in range(1, count + 1):
        given, start = make_input(name, number), time.perf_counter()
        results.append(program(given))
        total += time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return Measured(sum(spent), total, first, peak, results)


def agree(ours: Any, theirs: Any) -> bool:
    """Whether two results are the same text, or nearly the same numbers."""
    if isinstance(ours, list):
        return bool(ours and ours == theirs)
    limit = _TOLERANCE * abs(theirs).max()
    return bool(ours.shape == theirs.shape and abs(ours - theirs).max() <= limit)


def measure(name: str, options: argparse.Namespace) -> dict[str, Any]:
    """Return a stream's row: the medians over rounds in which the sides take turns."""
    if name == "resnet50":
        exported(name, None, options.models)
    sides: dict[str, list[Measured]] = {"convsel.onnx": [], "onnxruntime": []}
    for _ in range(options.rounds):
        for side, passes in sides.items():
            passes.append(in_new_process(run_side, side, name, options.inputs, options.models))
        if not all(map(agree, *(passes[-1].results for passes in sides.values()))):
            raise SystemExit(f"{name} differs from ONNX Runtime")
    ours, theirs = (
        Measured._make([*np.median([each[:-1] for each in passes], axis=0), []])
        for passes in sides.values()
    )
    return {
        "stream": name,
        "ms per input": 1e3 * ours.seconds / options.inputs,
        "onnxruntime / convsel": theirs.seconds / ours.seconds,
        "whole program": theirs.program_seconds / ours.program_seconds,
        "first result, s": f"{ours.first_seconds:.1f} ({theirs.first_seconds:.1f})",
        "peak MiB": f"{ours.peak_mib:.0f} ({theirs.peak_mib:.0f})",
    }


def main() -> None:
    """The benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=STREAMS, help=", ".join(STREAMS))
    parser.add_argument("--inputs", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--models", type=Path, default=Path("results/models"), help="a cache")
    options = parser.parse_args()
    if unknown := set(options.names) - set(STREAMS):
        parser.error(f"there is no stream {min(unknown)!r}")
    compile_bytecode()
    print(tabulate([measure(name, options) for name in options.names], "keys", floatfmt=".2f"))
    print("ONNX Runtime's figures are in brackets.")


if __name__ == "__main__":
    main()
