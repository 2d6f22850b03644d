"""The nine models, with seeded random weights."""

# mypy: disable-error-code="misc"

from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from benchmarks.networks.architectures import NETWORKS, Residual, unit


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


def resnext50() -> Any:
    """With 32 groups, of 4 channels in the first stage."""
    layers, src = [unit(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)], 64
    for width, count in ((128, 3), (256, 4), (512, 6), (1024, 3)):
        for i in range(count):
            stride, dst = 2 if i == 0 and width > 128 else 1, 2 * width
            body = unit(src, width), unit(width, width, 3, stride, 32)
            shortcut = unit(src, dst, 1, stride, act=nn.Identity) if i == 0 else None
            last = unit(width, dst, act=nn.Identity)
            layers += Residual(*body, last, shortcut=shortcut), nn.ReLU()
            src = dst
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(src, 1000))


class Attention(nn.Module):
    """One head over all the pixels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(32, width, 1e-6)
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))

    def forward(self, x: Any) -> Any:
        pixels = self.norm(x).flatten(2).mT
        heads = (layer(pixels).unsqueeze(1) for layer in (self.query, self.key, self.value))
        mixed = self.out(functional.scaled_dot_product_attention(*heads).squeeze(1))
        return x + mixed.mT.reshape(x.shape)


def latent_decoder() -> Any:
    """The decoder of Stable Diffusion's autoencoder."""

    def step(src: int, dst: int) -> list[Any]:
        return [nn.GroupNorm(32, src, 1e-6), nn.SiLU(), nn.Conv2d(src, dst, 3, padding=1)]

    def block(src: int, dst: int) -> Any:
        shortcut = nn.Conv2d(src, dst, 1) if src != dst else None
        return Residual(*step(src, dst), *step(dst, dst), shortcut=shortcut)

    layers = [nn.Conv2d(4, 512, 3, padding=1), block(512, 512), Attention(512), block(512, 512)]
    for src, dst in pairwise((512, 512, 512, 256, 128)):
        layers += block(src, dst), block(dst, dst), block(dst, dst)
        if dst > 128:
            layers += nn.Upsample(scale_factor=2), nn.Conv2d(dst, dst, 3, padding=1)
    return nn.Sequential(*layers, *step(128, 3))


class VolumeUNet(nn.Module):
    """Five levels in the manner of nnU-Net: instance norms, leaky ReLUs and strided layers."""

    def __init__(self) -> None:
        super().__init__()
        widths = (32, 64, 128, 256, 320)

        def twice(src: int, dst: int, stride: int = 1) -> Any:
            layers: list[Any] = []
            for conv in nn.Conv3d(src, dst, 3, stride, 1), nn.Conv3d(dst, dst, 3, padding=1):
                layers += conv, nn.InstanceNorm3d(dst, affine=True), nn.LeakyReLU(inplace=True)
            return nn.Sequential(*layers)

        self.down = nn.ModuleList([twice(1, 32), *(twice(*pair, 2) for pair in pairwise(widths))])
        self.grow = nn.ModuleList(nn.ConvTranspose3d(*p, 2, 2) for p in pairwise(widths[::-1]))
        self.up = nn.ModuleList(twice(2 * width, width) for width in widths[-2::-1])
        self.last = nn.Conv3d(32, 4, 1)

    def forward(self, x: Any) -> Any:
        skips = []
        for block in self.down:
            skips.append(x := block(x))
        for grow, block, skip in zip(self.grow, self.up, skips[-2::-1], strict=True):
            x = block(torch.cat([grow(x), skip], 1))
        return self.last(x)


MODELS = {
    "resnet50": NETWORKS["resnet50"],
    "mobilenet_v2": NETWORKS["mobilenet_v2"],
    "convnext_t": (convnext_t, (3, 224, 224)),
    "unet": NETWORKS["unet"],
    "dcgan": (dcgan, (100, 1, 1)),
    "efficientnet_b0": NETWORKS["efficientnet_b0"],
    "resnext50": (resnext50, (3, 224, 224)),
    "latent_decoder": (latent_decoder, (4, 32, 32)),
    "unet3d": (VolumeUNet, (1, 64, 64, 64)),
}
"""How to make each, and the shape of one input."""


def model_of(name: str, device: str = "cpu") -> Any:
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
        model.to(device)(torch.randn(1, *shape).to(device))
    return model.eval(), shape
