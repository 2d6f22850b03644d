"""`convsel.scipy` against the same call of SciPy, NumPy in to NumPy out, and against OpenCV."""

import argparse
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import scipy.ndimage
import scipy.signal

import convsel
from convsel.plan.steps import Array

Function = Callable[[Array, Array], Array]
_RNG = np.random.default_rng(0)
_SIZES = {1: (2_000_000,), 2: (1200, 1600), 3: (96, 128, 128)}
_SECONDS_PER_TURN, _TURNS = 0.02, 3


class Job(NamedTuple):
    """A function of either library, by its name, and the shapes of its arrays."""

    name: str
    size: tuple[int, ...]
    kernel: tuple[int, ...]
    data: str = "uniform"
    """Or "normal", or "spiked": uniform with a hot pixel in every thousand."""

    def __str__(self) -> str:
        shapes = ("x".join(map(str, shape)) for shape in (self.size, self.kernel))
        return " ".join([self.name, *shapes, self.data])

    @property
    def keywords(self) -> dict[str, Any]:
        """For outputs of the input's size."""
        return {"mode": "same"} if "signal" in self.name else {}

    def of(self, library: Any) -> Function:
        """The call, but for its arrays."""
        return partial(attrgetter(self.name)(library), **self.keywords)


def jobs(name: str, size: tuple[int, ...], *sides: int) -> list[Job]:
    """One for each side of kernel."""
    return [Job(name, size, (side,) * (1 if "1d" in name else len(size))) for side in sides]


def usual_jobs() -> list[Job]:
    """Those where SciPy is at its best: it chooses a method, or transforms, or has one axis."""
    found = jobs("ndimage.convolve1d", _SIZES[2], 3, 31, 301)
    for name in ("signal.convolve", "signal.fftconvolve", "signal.oaconvolve"):
        found += jobs(name, _SIZES[1], 3, 15, 63, 301) + jobs(name, _SIZES[2], 3, 15, 63, 301)
        found += jobs(name, _SIZES[3], 3, 9, 31)
    return [*found, Job("signal.fftconvolve", (*_SIZES[2], 3), (15, 15, 1))]


def window_jobs() -> list[Job]:
    """Those that SciPy sums directly."""
    found = jobs("ndimage.convolve", (1024, 1024), 5, 9, 15)
    return (
        found
        + jobs("ndimage.convolve", (96,) * 3, 5)
        + jobs("signal.convolve2d", (1024, 1024), 5, 9, 15)
    )


def guarded_jobs(data: str) -> list[Job]:
    """Those that SciPy sums directly and convsel transforms, on data that makes FFT's test work."""
    found = jobs("signal.convolve", _SIZES[1], 301) + jobs("signal.convolve", (30_000,), 301)
    for name in ("ndimage.convolve", "signal.convolve2d"):
        found += jobs(name, (512, 512), 15)
    return [job._replace(data=data) for job in found]


def small_jobs() -> Iterator[Job]:
    """From tiny arrays up through the sizes at which the device takes over."""
    for name in ("signal.convolve", "signal.fftconvolve", "ndimage.convolve1d"):
        for length in (16, 3000, 30_000, 100_000, 300_000):
            yield from jobs(name, (length,), 3, 15)
    for name in ("signal.convolve", "signal.oaconvolve", "signal.convolve2d", "ndimage.convolve"):
        for side in (8, 48, 96, 160):
            yield from jobs(name, (side, side), 3, 7)


def random(shape: tuple[int, ...], dtype: str, data: str = "uniform") -> Array:
    """Values of one of the kinds that `Job.data` names."""
    values = _RNG.standard_normal(shape) if data == "normal" else _RNG.random(shape)
    if data == "spiked":
        values.flat[::997] = 1e12
    return values.astype(dtype)


def ratio(job: Job, dtype: str, peer: Function | None = None) -> float:
    """The peer's median time over convsel's, in turns. Each call has another kernel."""
    x, kernels = random(job.size, dtype, job.data), [random(job.kernel, dtype) for _ in range(2)]
    sides = peer or job.of(scipy), job.of(convsel.scipy)
    expected, found = (side(x, kernels[0]) for side in sides)
    np.testing.assert_allclose(found, expected, 0, 200 * np.finfo(dtype).eps * expected.max())
    times: tuple[list[float], ...] = [], []
    for _ in range(_TURNS):
        for side, own in zip(sides, times, strict=True):
            end = time.perf_counter() + _SECONDS_PER_TURN / (1 if x.size > 500_000 else 5)
            while (start := time.perf_counter()) < end:
                side(x, kernels[len(own) % 2])
                own.append(time.perf_counter() - start)
    theirs, ours = map(statistics.median, times)
    way = convsel.scipy.explain(attrgetter(job.name)(scipy), x, kernels[0], **job.keywords).method
    print(
        f"  {job!s:58}{theirs * 1e3:9.3f}{ours * 1e3:8.3f} ms {theirs / ours:7.2f} {way or 'SciPy'}"
    )
    return theirs / ours


def summarize(title: str, ratios: list[float]) -> None:
    """The geometric mean, and the worst."""
    print(f"{title}: {statistics.geometric_mean(ratios):.2f}, and at worst {min(ratios):.2f}")


def unseen_sizes() -> None:
    """Single calls on a 512x512 image, with whatever they build, after ten other sizes."""
    x, sides, totals = random((512, 512), "float32"), range(5, 65, 3), []
    for library in (scipy, convsel.scipy):
        for own in (sides[::2], sides[1::2]):
            kernels, start = [random((side, side), "float32") for side in own], time.perf_counter()
            for kernel in kernels:
                library.signal.fftconvolve(x, kernel, "same")
        totals.append(time.perf_counter() - start)
    print(f"Ten unseen sizes: {totals[0] / totals[1]:.2f} ({totals[1] * 1e3:.1f} ms)")


def against_opencv() -> None:
    """`filter2D` is `ndimage.correlate`, here with a border that both have."""
    import cv2

    def peer(x: Array, w: Array) -> Array:
        return np.asarray(cv2.filter2D(x, -1, w, borderType=cv2.BORDER_REFLECT))

    own = jobs("ndimage.correlate", _SIZES[2], 3, 5, 7, 11, 15, 31, 63, 151, 301)
    summarize("Against OpenCV", [ratio(job, "float32", peer) for job in own])


def main() -> None:
    """The parts that are asked for."""
    groups: dict[str, Callable[[], Iterable[Job]]] = {
        "usual": usual_jobs,
        "windows": window_jobs,
        "small": small_jobs,
    }
    groups |= {data: partial(guarded_jobs, data) for data in ("normal", "spiked")}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(groups)}, unseen and opencv")
    parser.add_argument("--dtype", action="append", choices=["float32", "float64"])
    arguments = parser.parse_args()
    for part in arguments.parts or ["unseen", *groups, "opencv"]:
        if part not in groups:
            {"unseen": unseen_sizes, "opencv": against_opencv}[part]()
            continue
        for dtype in arguments.dtype or ["float32", "float64"]:
            summarize(f"{part}, {dtype}", [ratio(job, dtype) for job in groups[part]()])


if __name__ == "__main__":
    main()
