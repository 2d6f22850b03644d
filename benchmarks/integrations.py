"""A converted ResNet-50 against PyTorch, and `convsel.signal` against SciPy, on the CPU."""

import statistics
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.signal
import skimage
import torch
import transformers

import convsel
from benchmarks.compare import wait_until_idle

_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def in_turns(calls: dict[str, Callable[[], object]], rounds: int, repeats: int) -> dict[str, float]:
    """The median seconds of each call, after a first call that is not counted."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            wait_until_idle()
            samples[name] += timeit.repeat(call, number=1, repeat=1 + repeats)[1:]
    return {name: statistics.median(times) for name, times in samples.items()}


def resnet() -> None:
    """The whole model on a photograph, in both memory formats."""
    model = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    photo = (skimage.transform.resize(skimage.data.chelsea(), (224, 224)) - _MEAN) / _DEVIATION
    for memory_format in (torch.contiguous_format, torch.channels_last):
        x = torch.tensor(photo, dtype=torch.float32).permute(2, 0, 1)[None]
        x, model = x.contiguous(memory_format=memory_format), model.to(memory_format=memory_format)
        converted = convsel.torch.convert(model)
        with torch.no_grad():
            expected, logits = model(x).logits, converted(x).logits
            times = in_turns({"torch": partial(model, x), "convsel": partial(converted, x)}, 9, 4)
        label, error = model.config.id2label[int(logits.argmax())], (logits - expected).abs().max()
        print(f"ResNet-50, {memory_format}: {label}, with logits within {error:.1e}")
        show(times)


def show(times: dict[str, float]) -> None:
    """Each side's time, and its ratio to convsel's."""
    for name, seconds in times.items():
        print(f"  {name}: {seconds * 1e3:.0f} ms, {seconds / times['convsel']:.2f} times convsel's")


def signal() -> None:
    """A 2048x2048 image and a 31x31 kernel, in float32 on every side."""
    rng = np.random.default_rng(0)
    image, kernel = (rng.standard_normal((side, side), np.float32) for side in (2048, 31))
    functions: dict[str, Callable[..., object]] = {
        "convsel": convsel.signal.convolve,
        "fftconvolve": scipy.signal.fftconvolve,
        "oaconvolve": scipy.signal.oaconvolve,
    }
    expected = scipy.signal.fftconvolve(image.astype(float), kernel.astype(float))
    np.testing.assert_allclose(convsel.signal.convolve(image, kernel), expected, atol=1e-3)
    print("2048x2048 with 31x31")
    show(in_turns({n: partial(f, image, kernel) for n, f in functions.items()}, 5, 2))


if __name__ == "__main__":
    signal()
    resnet()
