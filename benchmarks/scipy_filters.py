"""The Gaussian, uniform, derivative and FIR filters against SciPy, OpenCV and `cupyx.scipy`."""

import argparse
import importlib
import math
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, product
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import scipy.ndimage
import scipy.signal

import convsel
from benchmarks.scipy_calls import random, summarize

Shape = tuple[int, ...]
Side = Callable[[int], Any]
"""Makes a call. Each number gives it another kernel, where the function has an argument for one."""

_SMALL = [(50_000,), (256, 256), (40, 40, 40)]
_LARGE = [(2_000_000,), (1200, 1600), (96, 128, 128)]
_LARGE_ON_GPU = [(2**24,), (4096, 4096), (256, 256, 256)]
_SECONDS_PER_TURN = 0.002
_MILLION = 10**6


class Job(NamedTuple):
    """A function by its name, with a width that sets the size of its kernel."""

    name: str
    shape: Shape
    width: int = 0

    def __str__(self) -> str:
        return f"{self.name} {'x'.join(map(str, self.shape))} {self.width or ''}"

    def arguments(
        self, x: Any, kernels: list[Any], number: int
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments of one call."""
        name, width, w = self.name.partition(".")[2], self.width, kernels[number % 2]
        if name.startswith("gaussian"):
            return (x, _varied(width, number)), {}
        if name.startswith("uniform"):
            return (x, width), {}
        if "convolve" in name or "correlate" in name:
            return (x, w), {"mode": "same"} if "signal" in self.name else {}
        calls: dict[str, tuple[tuple[Any, ...], dict[str, Any]]] = {
            "upfirdn": ((w, x, 3, 2), {}),
            "resample_poly": ((x, 2, width, -1, ("kaiser", _varied(5, number))), {}),
            "decimate": ((x, width), {"ftype": "fir"}),
            "savgol_filter": ((x, width, 2), {}),
            "sepfir2d": ((x, w, w), {}),
            "lfilter": ((w, kernels[2], x), {}),
            "filtfilt": ((w, kernels[2], x), {"padlen": min(3 * width, self.shape[-1] - 1)}),
        }
        return calls.get(name, ((x,), {}))

    def kernels(self, dtype: str) -> list[Any]:
        """Two that take turns, and the denominator of an FIR filter."""
        is_dense = self.name.endswith(("convolve", "correlate", "2d")) and "sepfir" not in self.name
        shape = (self.width or 1,) * (len(self.shape) if is_dense else 1)
        return [random(shape, dtype), random(shape, dtype), np.ones(1, dtype)]

    def side(self, library: Any, x: Any, kernels: list[Any], **more: Any) -> Side:
        """The calls of one library's function."""
        function = attrgetter(self.name)(library)

        def call(number: int) -> Any:
            args, keywords = self.arguments(x, kernels, number)
            return function(*args, **keywords, **more)

        return call


def _varied(value: float, number: int) -> float:
    return value * (1 + 1e-9 * number)


_WIDTHS = {
    "ndimage.gaussian_filter": (1, 6),
    "ndimage.gaussian_filter1d": (1, 6),
    "ndimage.gaussian_laplace": (1, 4),
    "ndimage.gaussian_gradient_magnitude": (1, 4),
    "ndimage.uniform_filter": (3, 25),
    "ndimage.uniform_filter1d": (3, 25),
    "ndimage.sobel": (0,),
    "ndimage.prewitt": (0,),
    "ndimage.laplace": (0,),
    "signal.upfirdn": (13, 97),
    "signal.resample_poly": (1, 5),
    "signal.decimate": (2, 8),
    "signal.savgol_filter": (5, 31),
    "signal.sepfir2d": (3, 31),
    "signal.lfilter": (5, 33),
    "signal.filtfilt": (5, 33),
}
_CONVOLUTIONS = ["signal.convolve", "signal.fftconvolve", "signal.oaconvolve", "signal.convolve2d"]
_CONVOLUTIONS += ["ndimage.convolve", "ndimage.convolve1d"]
_KERNEL_SIDES = {1: (5, 301), 2: (3, 15), 3: (3, 7)}


def jobs(shapes: list[Shape], with_convolutions: bool = False) -> Iterator[Job]:
    """Each function on each shape that it takes, with a small and a large kernel."""
    for name, shape in product([*_WIDTHS, *_CONVOLUTIONS * with_convolutions], shapes):
        rank = 2 if name.endswith("2d") else 1 if name == "signal.convolve" else len(shape)
        if len(shape) == rank:  # cupyx cannot sum `convolve` directly in more dimensions
            widths = _WIDTHS.get(name) or (3, 31) * ("1d" in name) or _KERNEL_SIDES[len(shape)]
            yield from (Job(name, shape, width) for width in widths)


class Comparison:
    """Times two sides in turns, and keeps the peer's median time over convsel's for each job."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options, self._numbers = options, count(0, 0 if options.same_kernel else 1)
        self.ratios: dict[Job, float] = {}

    def add(self, job: Job, peer: Side, ours: Side, wait: Callable[[], Any] | None = None) -> None:
        """Check and time one job. On a GPU, calls are made back to back, with one `wait`."""
        expected, found = peer(0), ours(0)
        error, scale = (float(abs(each).max()) for each in (found - expected, expected))
        assert error <= 1e-4 * max(scale, 1), f"{job} is off by {error}"
        times: tuple[list[float], ...] = [], []
        # A turn has enough calls to fill its time, going by a first one.
        sides = [(side, self._turn(side, 1, wait)) for side in (peer, ours) if self._options.rounds]
        for _ in range(self._options.rounds):
            for (side, seconds), own in zip(sides, times, strict=True):
                own.append(self._turn(side, math.ceil(_SECONDS_PER_TURN / seconds), wait))
        if self._options.rounds:
            theirs, own_time = map(statistics.median, times)
            self.ratios[job] = theirs / own_time
            print(
                f"  {job!s:56}{theirs * 1e3:9.3f}{own_time * 1e3:8.3f} ms {theirs / own_time:7.2f}"
            )

    def _turn(self, side: Side, calls: int, wait: Callable[[], Any] | None) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            side(next(self._numbers))
        if wait:
            wait()
        return (time.perf_counter() - start) / calls


def against_scipy(job: Job, dtype: str, comparison: Comparison) -> None:
    """NumPy in to NumPy out."""
    x, kernels = random(job.shape, dtype), job.kernels(dtype)
    comparison.add(job, job.side(scipy, x, kernels), job.side(convsel.scipy, x, kernels))


def against_opencv(job: Job, dtype: str, comparison: Comparison) -> None:
    """With fast math, since OpenCV sums in floats. A signal is an image of one row."""
    import cv2

    x, width, border = random(job.shape, dtype), job.width, {"borderType": cv2.BORDER_REFLECT}
    image, rank = x.reshape(-1, x.shape[-1]), len(job.shape)

    def peer(number: int) -> Any:
        if "gaussian" in job.name:
            size = 8 * width + 1, 8 * width + 1 if rank > 1 else 1
            return cv2.GaussianBlur(image, size, _varied(width, number), **border)
        if "uniform" in job.name:
            return cv2.blur(image, (width, width if rank > 1 else 1), **border)
        return cv2.Sobel(image, -1, 1, 0, ksize=3 if rank > 1 else 1, **border)

    comparison.add(job, peer, job.side(convsel.scipy, x, job.kernels(dtype), enable_fast_math=True))


def against_cupyx(job: Job, dtype: str, comparison: Comparison) -> None:
    """CuPy arrays in and out. The kernels are CuPy arrays too."""
    cupy = importlib.import_module("cupy")
    importlib.import_module(f"cupyx.scipy.{job.name.partition('.')[0]}")
    x, kernels = cupy.random.random(job.shape, dtype), [*map(cupy.asarray, job.kernels(dtype))]
    libraries = importlib.import_module("cupyx.scipy"), convsel.scipy
    peer, ours = (job.side(library, x, kernels) for library in libraries)
    comparison.add(job, peer, ours, cupy.cuda.Device().synchronize)


def opencv_jobs() -> Iterator[Job]:
    """OpenCV has no filter of volumes."""
    like = "ndimage.gaussian_filter", "ndimage.uniform_filter", "ndimage.sobel"
    return (job for job in jobs([*_SMALL[:2], *_LARGE[:2]]) if job.name in like)


Part = tuple[Callable[[Job, str, Comparison], None], Callable[[], Iterator[Job]], list[str]]
PARTS: dict[str, Part] = {
    "scipy": (against_scipy, partial(jobs, _SMALL + _LARGE), ["float32", "float64"]),
    "opencv": (against_opencv, opencv_jobs, ["float32"]),
    "cupyx": (against_cupyx, partial(jobs, _SMALL + _LARGE_ON_GPU, True), ["float32"]),
}


def main() -> None:
    """The parts that are asked for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--only", default="", help="a part of the jobs' names")
    parser.add_argument("--dtype", action="append", choices=["float32", "float64"])
    parser.add_argument("--rounds", type=int, default=7, help="0 only builds and checks")
    parser.add_argument("--same-kernel", action="store_true", help="repeat each call as it is")
    options = parser.parse_args()
    compare, make_jobs, dtypes = PARTS[options.part]
    for dtype in options.dtype or dtypes:
        comparison = Comparison(options)
        for job in make_jobs():
            if options.only in str(job):
                compare(job, dtype, comparison)
        ratios = comparison.ratios
        if ratios:
            summarize(f"{options.part}, {dtype}", list(ratios.values()))
        if large := [ratio for job, ratio in ratios.items() if np.prod(job.shape) >= _MILLION]:
            summarize("  from a million values", large)


if __name__ == "__main__":
    main()
