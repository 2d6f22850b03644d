"""Put one photograph through four very different convolutions, and save a picture of them."""

import argparse
import statistics
import timeit
from pathlib import Path
from typing import Any

import numpy as np
import skimage.data
from matplotlib.figure import Figure
from numpy.typing import NDArray

import convsel
from convsel import ActivationFunction, ActivationLayerInfo, ConvolutionLayer, PadStrideInfo

Array = NDArray[Any]


def oriented_filters(count: int, size: int) -> Array:
    """Gabor filters that respond to stripes at `count` angles."""
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    angles = np.linspace(0, np.pi, count, endpoint=False)[:, None, None]
    waves = np.sin(4 * (x * np.cos(angles) + y * np.sin(angles))) * np.exp(-2 * (x * x + y * y))
    return np.asarray(np.repeat(waves[:, None], 3, axis=1) / size**2, np.float32)


def show(title: str, x: Array, w: Array, layer: ConvolutionLayer) -> Array:
    """Run a layer, and print its choice, time and error."""
    y: Array = layer.run()
    seconds = statistics.median(timeit.repeat(lambda: layer.run(out=y), number=1, repeat=15))
    expected = convsel.testing.reference(layer.problem, x, w)
    convsel.testing.assert_close(y, layer.problem, x, w)
    print(f"\n{title}: {layer.problem}\n{layer.selection}")
    error = abs(y - expected).max() / abs(expected).max()
    print(f"  took {seconds * 1e3:.2f} ms; error {error:.1e} of the largest output")
    return y


def main() -> None:
    """The demo."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("demo.png"))
    path = parser.parse_args().out
    print("Device:", ConvolutionLayer().device.name)
    photo = np.ascontiguousarray(skimage.data.astronaut().transpose(2, 0, 1), np.float32) / 255
    relu = ActivationLayerInfo(ActivationFunction.RELU)

    laplacian = np.tile(np.array([[0, -4, 0], [-4, 16, -4], [0, -4, 0]], np.float32), (3, 1, 1, 1))
    layer = convsel.configure(
        photo, laplacian, conv_info=PadStrideInfo(1, 1, 1, 1), num_groups=3, act_info=relu
    )
    panels = [("Edges, 3x3", layer, show("Edges", photo, laplacian, layer))]

    disc = np.hypot(*np.mgrid[-15:16, -15:16]) <= 15
    lens = np.tile(disc / disc.sum(), (3, 1, 1, 1)).astype(np.float32)
    layer = convsel.configure(photo, lens, conv_info=PadStrideInfo(1, 1, 15, 15), num_groups=3)
    panels.append(("Lens blur, 31x31", layer, show("Lens blur", photo, lens, layer)))

    bank = oriented_filters(64, 7)
    layer = convsel.configure(photo, bank, conv_info=PadStrideInfo(2, 2, 3, 3), act_info=relu)
    features = show("Filter bank", photo, bank, layer)
    panels.append(("64 filters, 7x7, stride 2", layer, 12 * features[::22]))

    # Each output channel blurs the responses at nearby angles, as a network's hidden layer might.
    nearness = np.cos(np.subtract.outer(np.arange(64), np.arange(64)) * np.pi / 64) ** 8
    mixer = np.multiply.outer(nearness, np.ones((3, 3)) / 150).astype(np.float32)
    layer = convsel.configure(features, mixer, conv_info=PadStrideInfo(1, 1, 1, 1))
    panels.append(
        ("64 to 64 channels, 3x3", layer, 16 * show("Hidden layer", features, mixer, layer)[::22])
    )

    figure = Figure(figsize=(15, 4), layout="constrained")
    pictures = [("Photograph (NASA)", photo)]
    pictures += [(f"{title}\n{layer.method}", image) for title, layer, image in panels]
    for place, (title, image) in enumerate(pictures, start=1):
        axes = figure.add_subplot(1, len(pictures), place, title=title, xticks=[], yticks=[])
        axes.imshow(np.clip(image.transpose(1, 2, 0), 0, 1))
    figure.savefig(path, dpi=90)
    print("\nSaved", path)


if __name__ == "__main__":
    main()
