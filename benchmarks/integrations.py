"""A converted ResNet-50 against PyTorch on the CPU."""

import statistics
import timeit
from collections.abc import Callable
from functools import partial

import skimage
import torch
import transformers

import convsel
from benchmarks.turns import wait_until_idle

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


if __name__ == "__main__":
    resnet()
