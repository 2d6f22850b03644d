"""Fine-tune the first stage of ResNet-18 to tell textures apart, on convsel and on PyTorch."""

# mypy: disable-error-code="misc"

import argparse
import time
from pathlib import Path
from typing import Any

import skimage.data
import torch
from huggingface_hub import hf_hub_download
from matplotlib.figure import Figure
from rich.progress import track
from safetensors.torch import load_file
from torch import nn

import convsel.torch

MODEL = "timm/resnet18.a1_in1k"
PHOTOGRAPHS = ("brick", "grass", "gravel", "moon", "text", "coins")
SIDE, BATCH = 64, 16


class Block(nn.Module):
    """ResNet's basic block, under the names that the checkpoint has."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2 = (nn.Conv2d(64, 64, 3, padding=1, bias=False) for _ in range(2))
        self.bn1, self.bn2 = nn.BatchNorm2d(64), nn.BatchNorm2d(64)

    def forward(self, x: Any) -> Any:
        return (x + self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))).relu()


class Network(nn.Module):
    """The pretrained stem and first stage, and a new head."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(Block(), Block())
        checkpoint = load_file(hf_hub_download(MODEL, "model.safetensors"))
        self.load_state_dict({name: checkpoint[name] for name in self.state_dict()})
        self.head = nn.Linear(64, len(PHOTOGRAPHS))

    def forward(self, x: Any) -> Any:
        x = nn.functional.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        return self.head(self.layer1(x).mean((2, 3)))


def patches(count: int, half: int) -> tuple[Any, Any]:
    """Random squares from the left or the right half of the photographs, and their labels."""
    photos = [torch.tensor(getattr(skimage.data, name)()).chunk(2, 1)[half] for name in PHOTOGRAPHS]
    labels, squares = torch.randint(len(photos), (count,)), []
    for label in labels:
        top, left = (int(torch.randint(size - SIDE, ())) for size in photos[label].shape)
        squares.append(photos[label][top : top + SIDE, left : left + SIDE])
    return (torch.stack(squares)[:, None].repeat(1, 3, 1, 1) / 255 - 0.45) / 0.225, labels


def train(name: str, model: Any, images: Any, labels: Any) -> list[float]:
    """The loss at each step."""
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9), []
    for x, wanted in track([*zip(images.split(BATCH), labels.split(BATCH), strict=True)], name):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), wanted)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main() -> None:
    """Train both from the same weights on the same batches, and draw their losses."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--out", type=Path, default=Path("losses.png"))
    given = parser.parse_args()
    if given.steps < 1:
        parser.error("--steps must be positive")
    torch.manual_seed(0)
    model, seen, unseen = Network(), patches(given.steps * BATCH, 0), patches(96, 1)
    models = {"PyTorch": model, "convsel": convsel.torch.convert(model, trainable=True)}
    curves, figure = {}, Figure()
    axes = figure.add_subplot(xlabel="step", ylabel="loss")
    for (name, own), style in zip(models.items(), ("-", "--"), strict=True):
        start = time.perf_counter()
        curves[name] = losses = train(name, own, *seen)
        seconds = time.perf_counter() - start
        with torch.no_grad():
            right = (own.eval()(unseen[0]).argmax(1) == unseen[1]).float().mean()
        print(
            f"{name}: loss {losses[0]:.3f} to {losses[-1]:.3f} in {seconds:.1f} s, builds"
            f" included; {right:.0%} of unseen patches right"
        )
        axes.plot(losses, style, label=name)
    print(convsel.torch.report(models["convsel"]))
    gap = max(abs(a - b) for a, b in zip(*curves.values(), strict=True))
    axes.legend()
    figure.savefig(given.out)
    print(f"The losses differ by at most {gap:.1e}; {given.out} has both curves")


if __name__ == "__main__":
    main()
