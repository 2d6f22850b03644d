"""Time the CPU kernels for arrays on random shapes, and fit their prices in a shipped profile."""

import argparse
import math
import random
import time
from collections.abc import Iterator

import numpy as np
import scipy.optimize

from benchmarks.fit_profile import ROOT
from convsel.engine.arrays.estimates import seconds_of
from convsel.engine.arrays.running import compile_variant
from convsel.methods.arrays.direct import DirectArrays
from convsel.methods.arrays.fft import fft_variants
from convsel.methods.arrays.shape import ArrayShape, Numerics
from convsel.methods.arrays.variant import ArrayVariant
from convsel.methods.common.costs import flattened
from convsel.problem.correlation import FLOAT32, FLOAT64, DType
from convsel.runtime.device import Device
from convsel.runtime.lookup import find_device
from convsel.selection.profiles import Profile, load_profile, nearest_name, nearest_profile
from convsel.tuning.store import profile_json

_LARGEST_KERNELS = {1: 3000, 2: 300, 3: 32}
_VARIANTS_TIMED, _REPEATS = 6, 3
_FITS, _DRIFT = 5, 0.8
"""This share of the error that a shape's timings have in common is put down to the machine."""
_PRIOR_PULL = 2.0
"""How hard a price is held to its present value. Some counts rise together, so it is needed."""
_CONTENDING = 1.6
"""Only variants that are estimated within this factor of the best are timed."""

Timing = tuple[dict[str, float], float]
"""A run's counts and its seconds."""


def random_shape(rng: random.Random) -> ArrayShape:
    """Up to four million values in 1-D to 3-D, with outputs of the input's size."""
    rank, channels = rng.choice([1, 2, 2, 3, 3]), rng.choice([1] * 8 + [2, 3, 24])
    side = (10 ** rng.uniform(5, 6.6) / channels) ** (1 / rank)
    size = [int(side * rng.uniform(0.8, 1.25)) for _ in range(rank)]
    taps = int(3 * (_LARGEST_KERNELS[rank] / 3) ** rng.random())
    kernel = [min(taps, length) for length in size]
    if rank == 2 and rng.random() < 0.1:
        kernel[1], channels = 1, 1
    sizes, kernels = (1, 1, *size)[-3:], (1, 1, *kernel)[-3:]
    before = tuple([length // 2 for length in kernels])
    return ArrayShape(sizes, kernels, before, sizes, channels=channels, zero_padded=True)


def timings_of(device: Device, s: ArrayShape, real: DType, rng: random.Random) -> Iterator[Timing]:
    """Those of some variants of a shape. Half of the kernels have a zero, which rules out tiles."""
    facts, taps = device.facts, math.prod(s.kernel) - rng.randrange(2)
    variants: list[ArrayVariant] = [DirectArrays(True), *fft_variants(s, real, facts)]
    costs = {variant: variant.array_costs(s, real, facts, taps) for variant in variants}
    seconds = {variant: seconds_of(own, facts) for variant, own in costs.items()}
    near = [each for each in variants if seconds[each] <= _CONTENDING * min(seconds.values())]
    x = np.random.default_rng(0).random(s.elements(s.size), real)
    y, weights = np.empty_like(x), np.ones(math.prod(s.kernel), real)
    weights[taps:] = 0
    numerics = Numerics(real, real, real, skips_zeros=True)
    for variant in near[:1] + rng.sample(near[1:], min(len(near), _VARIANTS_TIMED) - 1):
        run, times = compile_variant(device, facts, variant, s, numerics), []
        for _ in range(_REPEATS):
            start = time.perf_counter()
            run(x, weights, y)
            times.append(time.perf_counter() - start)
        host = {"host_arrays.call": 1.0, "host_arrays.byte": 2.0 * x.nbytes}
        yield flattened(costs[variant]) | host, min(times)


def fitted_prices(shapes: list[list[Timing]], prior: Profile) -> dict[str, float]:
    """The prices, none negative, that give the least relative errors on each shape's timings."""
    timings = [timing for own in shapes for timing in own]
    owners = np.repeat(np.arange(len(shapes)), list(map(len, shapes)))
    names = sorted({name for counts, _ in timings for name, count in counts.items() if count})
    shares = np.array([[counts.get(name, 0) / t for name in names] for counts, t in timings])
    scales, paces = shares.max(axis=0), np.ones(len(shapes))
    pull = _PRIOR_PULL * np.eye(len(names))
    targets = np.append(np.ones(len(timings)), pull @ (scales * [prior.prices[n] for n in names]))
    for _ in range(_FITS):
        rows = np.vstack([shares / scales / paces[owners, None], pull])
        prices = scipy.optimize.nnls(rows, targets)[0] / scales
        logs = np.bincount(owners, np.log(shares @ prices)) / np.bincount(owners)
        paces = np.exp(_DRIFT * (logs - logs.mean()))
    errors = np.abs(np.log(shares @ prices))
    print(f"{len(timings)} timings; median error {np.median(errors):.0%}, worst {errors.max():.0%}")
    return {name: float(f"{price:.4g}") for name, price in zip(names, prices, strict=True)}


def main() -> None:
    """The command."""
    parser = argparse.ArgumentParser("python -m benchmarks.fit_array_prices", description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="how long to time")
    parser.add_argument("--device", help="part of a CPU device's name")
    options = parser.parse_args()
    device, rng, timings = find_device(options.device), random.Random(0), list[list[Timing]]()
    end = time.monotonic() + options.seconds
    while time.monotonic() < end:
        timings.append(
            [*timings_of(device, random_shape(rng), rng.choice([FLOAT32, FLOAT64]), rng)]
        )
    name = nearest_name(device.facts)
    shipped, scaled = load_profile(name), nearest_profile(device.facts)
    # A profile's prices are those at its own clock.
    prices = {
        key: price * (shipped.prices[key] / scaled.prices[key] if scaled.prices[key] else 1)
        for key, price in fitted_prices(timings, scaled).items()
    }
    profile = Profile(shipped.facts, shipped.prices | prices)
    (ROOT / "heuristics" / "profiles" / f"{name}.json").write_text(profile_json(profile), "utf-8")


if __name__ == "__main__":
    main()
