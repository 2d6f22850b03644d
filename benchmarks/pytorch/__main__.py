"""Times inference or a training step of whole models, once they agree with PyTorch.

This is for a CPU, in float32; `benchmarks.pytorch.gpu` is for CUDA. `compile` and the backend have
freezing on for inference, except in the side `backend-unfrozen`.
"""

import argparse
import copy
import statistics
import time
from typing import Any

import torch

import convsel.torch
from benchmarks.pytorch.calls import call_of, error_of
from benchmarks.pytorch.models import MODELS, model_of
from benchmarks.turns import wait_until_idle

_ALLOWED = 1e-3
"""The error of an output, as a share of its norm."""
_GRADIENTS_ALLOWED = 3e-2
"""More, as a sum that rounds to the other side of a ReLU changes a gradient outright."""


def side_of(name: str, model: Any, training: bool) -> Any:
    """One of the ways to run a model."""
    if name == "convert":
        return convsel.torch.convert(model, trainable=training)
    if name == "convert-frozen":
        return convsel.torch.convert(model, freezing=True)
    model = copy.deepcopy(model)
    if name == "compile":
        return torch.compile(model, dynamic=False, options={"freezing": not training})
    if name.startswith("backend"):
        freezing = not training and name != "backend-unfrozen"
        options = {"linear": name != "backend-no-linear", "freezing": freezing}
        return torch.compile(model, dynamic=False, backend=convsel.torch.backend, options=options)
    return model


def seconds_of(calls: dict[str, Any], budget: float) -> dict[str, float]:
    """The median of each side's turns."""
    samples: dict[str, list[float]] = {name: [] for name in calls}

    def turn(call: Any, repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        return (time.perf_counter() - start) / repeats

    once, end = {name: turn(call, 1) for name, call in calls.items()}, time.perf_counter() + budget
    while time.perf_counter() < end or len(samples[next(iter(calls))]) < 2:
        for name, call in calls.items():
            wait_until_idle()
            if once[name] < 0.2:
                call()
            samples[name].append(turn(call, max(int(0.1 / once[name]), 1)))
    return {name: statistics.median(times) for name, times in samples.items()}


def measure(name: str, given: argparse.Namespace) -> dict[str, float]:
    """Print a model's line, and return the peer's time over that of each other side."""
    torch.compiler.reset()
    model, shape = model_of(name)
    last = torch.channels_last if len(shape) == 3 else torch.contiguous_format
    x = torch.randn(given.batch, *shape)
    model = model.train(given.train)
    best = copy.deepcopy(model).to(memory_format=last), x.to(memory_format=last)
    expected = call_of(side_of("eager", best[0], given.train), best[1], given.train)()
    calls, errors = {}, {}
    for side in given.sides:
        own, image = (model, x) if given.plain and side != given.sides[0] else best
        calls[side] = call_of(side_of(side, own, given.train), image, given.train)
        found = calls[side]()
        errors[side] = [error_of(found[:1], expected[:1])]
        assert errors[side][0] < _ALLOWED, f"{name}, {side}: output {errors[side]}"
        if given.train:
            errors[side].append(error_of(found[1:], expected[1:]))
            assert errors[side][1] < _GRADIENTS_ALLOWED, f"{name}, {side}: {errors}"
    if not given.seconds:
        print(name, errors, flush=True)
        return {}
    times = seconds_of(calls, given.seconds)
    peer, *others = given.sides
    ratios = {side: times[peer] / times[side] for side in others}
    cells = [
        f"{side} {times[side] * 1e3:.2f} ms, {ratios[side]:.2f}"
        f" (error {', '.join(f'{each:.0e}' for each in errors[side])})"
        for side in others
    ]
    print(f"{name}: {peer} {times[peer] * 1e3:.2f} ms; {'; '.join(cells)}", flush=True)
    return ratios


def main() -> None:
    """Each side's time, the peer's over that, and the errors of the output and the gradients."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS)[:5])
    parser.add_argument("--train", action="store_true")
    parser.add_argument("--batch", type=int, help="1, or 16 to train")
    parser.add_argument("--plain", action="store_true", help="only the peer is channels-last")
    parser.add_argument("--seconds", type=float, default=3, help="for each model; 0 only checks")
    sides = ["eager", "compile", "convert", "convert-frozen"]
    sides += "backend", "backend-unfrozen", "backend-no-linear"
    parser.add_argument("--sides", nargs="+", choices=sides, help="the first is the peer")
    given = parser.parse_args()
    given.batch = given.batch or (16 if given.train else 1)
    given.sides = given.sides or ["eager", "convert", "backend"]
    rows = [measure(name, given) for name in given.models]
    for side in rows[0]:
        print(f"{side}: geometric mean {statistics.geometric_mean(row[side] for row in rows):.2f}")


if __name__ == "__main__":
    main()
