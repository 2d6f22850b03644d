"""Time whole networks: against OpenVINO and ONNX Runtime on a CPU, and PyTorch on a GPU."""

import argparse
import statistics
import sys
from pathlib import Path
from typing import Any

from tabulate import tabulate

import convsel
from benchmarks.networks.floor import network_flops
from benchmarks.networks.inputs import exported, random_input
from benchmarks.networks.sides import SIDES, Side, Task
from convsel.runtime.measuring.roofline import measure_roofline
from convsel.runtime.opencl.device import OpenCLDevice

NETWORKS = (
    *("resnet50", "mobilenet_v2", "efficientnet_b0", "detector", "unet", "hifigan"),
    *("resnet50_trained", "efficientnet_b0_trained", "mobilenet_v3_small_trained"),
    *("densenet121", "googlenet", "shufflenet_v2"),
)
_TOLERANCE = {"f32": 1e-4, "fast": 1e-2, "bf16": 1e-1, "int8": 5e-2}
"""As a share of the largest output. 8-bit layers round differently near ties, and that spreads."""


def task_of(name: str, options: argparse.Namespace) -> Task:
    """Return a network with a random input."""
    path = exported(name, options.batch, options.models)
    x = random_input(path, options.batch)
    settings = options.device, options.gpu, options.fast_math, options.bf16, options.has_vnni
    return Task(name, path, x, *settings)


def _error(found: Any, expected: Any) -> float:
    return float(abs(found - expected).max() / abs(expected).max())


def _outputs(task: Task, sides: list[Side]) -> dict[Side, Any]:
    """Load a network on every side. One between the first and the last may refuse it."""
    found = {}
    for side, wait in [(side, side.open(task)) for side in sides]:
        try:
            found[side] = wait()
        except RuntimeError as error:
            if side in (sides[0], sides[-1]):
                raise
            print(
                f"{task.name}: {side.name} cannot run it: {str(error).splitlines()[0]}", flush=True
            )
    return found


def checked_sides(task: Task, sides: list[Side], options: argparse.Namespace) -> list[Side]:
    """Return the sides that run a network, once their outputs agree with the last side's.

    In 8 bits the sides may also differ by as much as quantization changed the output. A peer that
    differs by more is only reported, since OpenVINO's sums saturate on a CPU without VNNI.
    """
    quantized, outputs = task.name.endswith("_int8"), _outputs(task, sides)
    kind = "int8" if quantized else "bf16" if task.bf16 else "fast" if task.fast_math else "f32"
    expected, allowed = outputs[sides[-1]], _TOLERANCE[kind]
    errors = {side: _error(output, expected) for side, output in outputs.items()}
    if quantized and max(errors.values()) > allowed:
        floats = task_of(task.name.removesuffix("_int8"), options)
        allowed = max(allowed, _error(expected, sides[-1].open(floats)()))
        sides[-1].open(task)()
    for side, error in errors.items():
        if not error <= allowed:
            message = f"{task.name}: {side.name} differs from {sides[-1].name} by {error:.1e}"
            if side is sides[0] or not quantized:
                raise SystemExit(f"{message} of the largest output")
            print(f"{message} of the largest output", flush=True)
    return list(outputs)


def measure(name: str, sides: list[Side], options: argparse.Namespace) -> dict[str, Any]:
    """Return a network's row, from the medians over rounds in which the sides take turns."""
    task = task_of(name, options)
    sides = checked_sides(task, sides, options)
    row: dict[str, Any] = {"network": name}
    if not options.rounds:
        return row
    samples = [[side.seconds(options.span) for side in sides] for _ in range(options.rounds)]
    times = [statistics.median(each) for each in zip(*samples, strict=True)]
    row |= {f"{side.name}, ms": 1e3 * seconds for side, seconds in zip(sides, times, strict=True)}
    row["ratio"] = min(times[1:]) / times[0]
    if options.peak and not name.endswith("_int8"):
        floor = network_flops(task.path, task.x.shape) / options.peak
        row |= {"floor, ms": 1e3 * floor, "floor / convsel": floor / times[0]}
    return row


def main() -> None:
    """The benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NETWORKS, help="NAME_int8 is NAME in 8 bits")
    parser.add_argument("--int8", action="store_true", help="quantize all of them statically")
    parser.add_argument("--bf16", action="store_true", help="convsel's and OpenVINO's precision")
    parser.add_argument("--peer", action="append", choices=SIDES)
    parser.add_argument("--backend", action="store_true", help="time that of torch.compile")
    parser.add_argument("--device")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--fast-math", action="store_true")
    parser.add_argument("--rounds", type=int, default=7, help="0 only builds and checks")
    parser.add_argument("--span", type=float, default=0.1, help="seconds for a side in a round")
    parser.add_argument("--models", type=Path, default=Path("results/models"), help="a cache")
    options = parser.parse_args()
    device = convsel.ConvolutionLayer(options.device).device
    options.gpu, options.peak = device.facts.kind == "gpu", None
    dots = device.facts_for(convsel.DataType.QASYMM8).dots
    options.has_vnni = any(dot.kind == "BYTES" for dot in dots)
    has_floor = not (options.gpu or options.bf16 or options.backend)
    if options.rounds and has_floor and isinstance(device, OpenCLDevice):
        options.peak = measure_roofline(device).flops
    ours, *peers = ("convsel", "torch") if options.gpu else ("convsel", "openvino", "onnxruntime")
    if options.backend:
        ours, *peers = "backend", "torch", "torch.compile"
    sides = [Side(name) for name in (ours, *(options.peer or peers))]
    rows = []
    for name in options.names:
        rows.append(measure(name + "_int8" * options.int8, sides, options))
        print(*rows[-1].values(), file=sys.stderr, flush=True)
    if options.rounds and len(rows) > 1:
        keys = [key for key in ("ratio", "floor / convsel") if all(key in row for row in rows)]
        means = {key: statistics.geometric_mean(row[key] for row in rows) for key in keys}
        rows.append({"network": "Geometric mean"} | means)
    print(f"{device.name}, batch {options.batch}. The ratio is to the fastest peer.\n")
    print(tabulate(rows, "keys", "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
