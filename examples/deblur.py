"""Deblur a photograph by Richardson-Lucy, with SciPy and then with only the import changed."""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
import scipy.signal
import skimage.data
from matplotlib.figure import Figure
from numpy.typing import NDArray

import convsel

Array = NDArray[Any]
_RADIUS = 6


def richardson_lucy(signal: Any, blurred: Array, psf: Array, rounds: int) -> Array:
    """The likeliest sharp image under Poisson noise. `signal` is either library's module."""
    estimate = np.pad(blurred, [(_RADIUS, _RADIUS)] * 2 + [(0, 0)], mode="edge")
    seen = signal.fftconvolve(np.ones_like(blurred), np.flip(psf), "full") + np.float32(1e-3)
    for _ in range(rounds):
        ratio = blurred / signal.fftconvolve(estimate, psf, "valid")
        estimate *= (signal.fftconvolve(ratio, np.flip(psf), "full") + np.float32(1e-3)) / seen
    return estimate[_RADIUS:-_RADIUS, _RADIUS:-_RADIUS]


def main() -> None:
    """The example."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("deblur.png"))
    parser.add_argument("--rounds", type=int, default=100)
    arguments = parser.parse_args()

    # A lens out of focus, and a sensor that counts photons.
    photo = (skimage.data.astronaut() + np.float32(5)) / 260
    disc = np.hypot(*np.mgrid[-_RADIUS : _RADIUS + 1, -_RADIUS : _RADIUS + 1]) <= _RADIUS
    psf = (disc / disc.sum()).astype(np.float32)[..., None]
    light = convsel.scipy.signal.fftconvolve(photo, psf, "valid")
    blurred = (np.random.default_rng(0).poisson(light * 50_000) / 50_000).astype(np.float32)
    sharp = photo[_RADIUS:-_RADIUS, _RADIUS:-_RADIUS]
    print(convsel.scipy.explain(scipy.signal.fftconvolve, photo, psf, "valid"))

    pictures = {"Photograph (NASA)": sharp, "Out of focus": blurred}
    for name, signal in (("SciPy", scipy.signal), ("convsel", convsel.scipy.signal)):
        start = time.perf_counter()
        restored = richardson_lucy(signal, blurred, psf, arguments.rounds)
        pictures[f"Restored by {name} in {time.perf_counter() - start:.2f} s"] = restored

    figure = Figure(figsize=(16, 4.4), layout="constrained")
    for place, (title, image) in enumerate(pictures.items(), start=1):
        print(f"{title}: RMS error {np.sqrt(np.mean((image - sharp) ** 2)):.4f}")
        axes = figure.add_subplot(1, len(pictures), place, title=title, xticks=[], yticks=[])
        axes.imshow(np.clip(image, 0, 1))
    figure.savefig(arguments.out, dpi=90)
    print("Saved", arguments.out)


if __name__ == "__main__":
    main()
