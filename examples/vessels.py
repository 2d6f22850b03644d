"""Trace the blood vessels of a retina, with SciPy and then with only the import changed."""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
import scipy.ndimage
import skimage.data
from matplotlib.figure import Figure
from numpy.typing import NDArray

import convsel

Array = NDArray[Any]


def ridges(ndimage: Any, image: Array, sigmas: list[float]) -> tuple[Array, float]:
    """How much each pixel lies on a dark line, and the seconds that the filters took.

    That is the larger eigenvalue of the Hessian, at the scale where it is greatest. `ndimage` is
    either library's module.
    """
    strongest, seconds = np.zeros_like(image), 0.0
    for sigma in sigmas:
        start = time.perf_counter()
        yy, xy, xx = [ndimage.gaussian_filter(image, sigma, (2 - n, n)) for n in range(3)]
        seconds += time.perf_counter() - start
        across = (xx + yy) / 2 + np.hypot((xx - yy) / 2, xy)
        np.maximum(strongest, sigma**2 * across, out=strongest)
    return strongest, seconds


def main() -> None:
    """The example."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("vessels.png"))
    parser.add_argument("--sigmas", type=float, nargs="+", default=[1.5, 2.5, 4, 6])
    arguments = parser.parse_args()

    photo = skimage.data.retina()
    green = photo[..., 1] / np.float32(255)  # where blood absorbs the most
    print(convsel.scipy.explain(scipy.ndimage.gaussian_filter, green, 1))
    # The rim of the eye is a ridge too. This first call also builds the program.
    inside = (
        convsel.scipy.ndimage.gaussian_filter(
            np.float32(1) * (photo[..., 0] > 30), 10, mode="constant"
        )
        > 0.99
    )

    figure = Figure(figsize=(15, 5.4), layout="constrained")
    figure.add_subplot(1, 3, 1, title="Photograph (Mikael Häggström)", xticks=[], yticks=[]).imshow(
        photo
    )
    results = []
    for name, ndimage in (("SciPy", scipy.ndimage), ("convsel", convsel.scipy.ndimage)):
        vessels, seconds = ridges(ndimage, green, arguments.sigmas)
        results.append(vessels)
        print(title := f"Filtered by {name} in {seconds * 1e3:.0f} ms")
        axes = figure.add_subplot(1, 3, 1 + len(results), title=title, xticks=[], yticks=[])
        axes.imshow(vessels * inside, cmap="magma", vmax=0.04)
    print(f"Largest difference: {np.abs(results[0] - results[1]).max():.1e}")
    figure.savefig(arguments.out, dpi=90)
    print("Saved", arguments.out)


if __name__ == "__main__":
    main()
