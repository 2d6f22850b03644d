"""The five models, with seeded random weights."""

# mypy: disable-error-code="misc"

from itertools import pairwise
from typing import Any

import torch
from torch import nn

from benchmarks.networks.architectures import NETWORKS


class ChannelNorm(nn.LayerNorm):
    """Layer norm over the channels of each pixel."""

    def forward(self, x: Any) -> Any:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class NextBlock(nn.Module):
    """A depthwise 7x7, and two linear layers over the pixels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.spatial = nn.Conv2d(width, width, 7, padding=3, groups=width)
        up, down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.mix = nn.Sequential(nn.LayerNorm(width, 1e-6), up, nn.GELU(), down)
        self.scale = nn.Parameter(torch.full((width, 1, 1), 0.3))

    def forward(self, x: Any) -> Any:
        return self.scale * self.mix(self.spatial(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2) + x


def convnext_t() -> Any:
    """Without stochastic depth."""
    layers = [nn.Conv2d(3, 96, 4, 4), ChannelNorm(96, 1e-6)]
    for width, count in ((96, 3), (192, 3), (384, 9), (768, 3)):
        if width > 96:
            layers += ChannelNorm(width // 2, 1e-6), nn.Conv2d(width // 2, width, 2, 2)
        layers += [NextBlock(width) for _ in range(count)]
    head = nn.AdaptiveAvgPool2d(1), ChannelNorm(768, 1e-6), nn.Flatten(), nn.Linear(768, 1000)
    return nn.Sequential(*layers, *head)


def dcgan() -> Any:
    """The generator of 64x64 images."""
    layers: list[Any] = []
    for src, dst in pairwise((100, 512, 256, 128, 64)):
        steps = (1, 0) if src == 100 else (2, 1)
        layers += (
            nn.ConvTranspose2d(src, dst, 4, *steps, bias=False),
            nn.BatchNorm2d(dst),
            nn.ReLU(),
        )
    return nn.Sequential(*layers, nn.ConvTranspose2d(64, 3, 4, 2, 1, bias=False), nn.Tanh())


MODELS = {
    "resnet50": NETWORKS["resnet50"],
    "mobilenet_v2": NETWORKS["mobilenet_v2"],
    "convnext_t": (convnext_t, (3, 224, 224)),
    "unet": NETWORKS["unet"],
    "dcgan": (dcgan, (100, 1, 1)),
}
"""How to make each, and the shape of one input."""


def model_of(name: str) -> Any:
    """Its batch norms have seen one input, so values keep a trained network's scale."""
    torch.manual_seed(0)
    make, shape = (NETWORKS | MODELS)[name]
    model = make()
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.momentum = 1.0
            nn.init.uniform_(norm.weight, 0.3, 0.8)
            nn.init.normal_(norm.bias, 0.2, 0.2)
    with torch.no_grad():
        model(torch.randn(1, *shape))
    return model.eval(), shape
