"""Networks in PyTorch, at their published sizes."""

# mypy: disable-error-code="misc"

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.nn import functional


def unit(
    src: int, dst: int, kernel: int = 1, stride: int = 1, groups: int = 1, act: Any = nn.ReLU
) -> Any:
    """A convolution, its batch norm and its activation."""
    conv = nn.Conv2d(src, dst, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(dst), act())


class Residual(nn.Module):
    """The sum of some layers and a shortcut."""

    def __init__(self, *layers: Any, shortcut: Any = None) -> None:
        super().__init__()
        self.body, self.shortcut = nn.Sequential(*layers), shortcut or nn.Identity()

    def forward(self, x: Any) -> Any:
        return self.body(x) + self.shortcut(x)


class Excite(nn.Module):
    """Squeeze and excitation."""

    def __init__(
        self, channels: int, narrow: int, act: Any = nn.SiLU, gate: Any = nn.Sigmoid
    ) -> None:
        super().__init__()
        down, up = nn.Conv2d(channels, narrow, 1), nn.Conv2d(narrow, channels, 1)
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), down, act(), up, gate())

    def forward(self, x: Any) -> Any:
        return x * self.gate(x)


def _classifier(layers: list[Any], channels: int) -> Any:
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))


def resnet50() -> Any:
    """Version 1.5, which strides in the 3x3."""
    layers, src = [unit(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)], 64
    for width, count in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for i in range(count):
            stride, dst = 2 if i == 0 and width > 64 else 1, 4 * width
            body = unit(src, width), unit(width, width, 3, stride)
            shortcut = unit(src, dst, 1, stride, act=nn.Identity) if i == 0 else None
            last = unit(width, dst, act=nn.Identity)
            layers += Residual(*body, last, shortcut=shortcut), nn.ReLU()
            src = dst
    return _classifier(layers, src)


def _inverted(stages: list[tuple[int, ...]], act: Any, excited: bool) -> Any:
    layers, src = [unit(3, 32, 3, 2, act=act)], 32
    for ratio, dst, count, first_stride, kernel in stages:
        for stride in (first_stride, *[1] * (count - 1)):
            wide = src * ratio
            body = [unit(src, wide, act=act)] if ratio > 1 else []
            body.append(unit(wide, wide, kernel, stride, wide, act))
            body += [Excite(wide, src // 4)] if excited else []
            body.append(unit(wide, dst, act=nn.Identity))
            layers.append((Residual if (stride, src) == (1, dst) else nn.Sequential)(*body))
            src = dst
    return _classifier([*layers, unit(src, 1280, act=act)], 1280)


def mobilenet_v2() -> Any:
    """At width 1."""
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2)]
    stages += [(6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]
    return _inverted([(*stage, 3) for stage in stages], nn.ReLU6, excited=False)


def efficientnet_b0() -> Any:
    """With symmetric padding."""
    early = [(1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 40, 2, 2, 5), (6, 80, 3, 2, 3)]
    late = [(6, 112, 3, 1, 5), (6, 192, 4, 2, 5), (6, 320, 1, 1, 3)]
    return _inverted([*early, *late], nn.SiLU, excited=True)


def mobilenet_v3_small() -> Any:
    """At width 1."""
    blocks = [(16, 3, 2, 8, 16), (72, 3, 2, 0, 24), (88, 3, 1, 0, 24), (96, 5, 2, 24, 40)]
    blocks += [*[(240, 5, 1, 64, 40)] * 2, (120, 5, 1, 32, 48), (144, 5, 1, 40, 48)]
    blocks += [(288, 5, 2, 72, 96), *[(576, 5, 1, 144, 96)] * 2]
    layers, src = [unit(3, 16, 3, 2, act=nn.Hardswish)], 16
    for wide, kernel, stride, narrow, dst in blocks:
        act = nn.ReLU if kernel == 3 else nn.Hardswish
        body = [unit(src, wide, act=act)] if wide > src else []
        body.append(unit(wide, wide, kernel, stride, wide, act))
        body += [Excite(wide, narrow, nn.ReLU, nn.Hardsigmoid)] if narrow else []
        body.append(unit(wide, dst, act=nn.Identity))
        layers.append((Residual if (stride, src) == (1, dst) else nn.Sequential)(*body))
        src = dst
    layers += unit(src, 576, act=nn.Hardswish), nn.AdaptiveAvgPool2d(1), nn.Conv2d(576, 1024, 1)
    return nn.Sequential(*layers, nn.Hardswish(), nn.Flatten(), nn.Linear(1024, 1000))


class Branches(nn.ModuleList):
    """The concatenation of what each branch makes of the input."""

    def forward(self, x: Any) -> Any:
        return torch.cat([branch(x) for branch in self], 1)


class DenseBlock(nn.ModuleList):
    """Each layer reads the concatenation of the input and of all earlier layers' outputs."""

    def forward(self, x: Any) -> Any:
        features = [x]
        for layer in self:
            features.append(layer(torch.cat(features, 1)))
        return torch.cat(features, 1)


def densenet121() -> Any:
    """With a growth rate of 32."""

    def normalized(src: int, dst: int, kernel: int = 1) -> list[Any]:
        conv = nn.Conv2d(src, dst, kernel, padding=kernel // 2, bias=False)
        return [nn.BatchNorm2d(src), nn.ReLU(), conv]

    layers, src = [unit(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)], 64
    for count in (6, 12, 24, 16):
        if src > 64:
            layers += *normalized(src, src // 2), nn.AvgPool2d(2)
            src //= 2
        widths = range(src, src + 32 * count, 32)
        steps = (nn.Sequential(*normalized(c, 128), *normalized(128, 32, 3)) for c in widths)
        layers.append(DenseBlock(steps))
        src += 32 * count
    return _classifier([*layers, nn.BatchNorm2d(src), nn.ReLU()], src)


def googlenet() -> Any:
    """As in torchvision: with batch norm, and 3x3 kernels in place of the paper's 5x5."""
    stages = [
        [(64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)],
        [
            (192, 96, 208, 16, 48, 64),
            (160, 112, 224, 24, 64, 64),
            (128, 128, 256, 24, 64, 64),
            (112, 144, 288, 32, 64, 64),
            (256, 160, 320, 32, 128, 128),
        ],
        [(256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)],
    ]
    layers = [unit(3, 64, 7, 2), nn.MaxPool2d(3, 2, ceil_mode=True), unit(64, 64), unit(64, 192, 3)]
    src = 192
    for window, stage in zip((3, 3, 2), stages, strict=True):
        layers.append(nn.MaxPool2d(window, 2, ceil_mode=True))
        for plain, first_narrow, first, second_narrow, second, pooled in stage:
            branches = (
                unit(src, plain),
                nn.Sequential(unit(src, first_narrow), unit(first_narrow, first, 3)),
                nn.Sequential(unit(src, second_narrow), unit(second_narrow, second, 3)),
                nn.Sequential(nn.MaxPool2d(3, 1, 1), unit(src, pooled)),
            )
            layers.append(Branches(branches))
            src = plain + first + second + pooled
    return _classifier(layers, src)


class ShuffleUnit(nn.Module):
    """Two branches, whose channels are then interleaved. Without a stride each takes half."""

    def __init__(self, src: int, dst: int, stride: int) -> None:
        super().__init__()
        half, self.stride = dst // 2, stride

        def separable(channels: int) -> list[Any]:
            return [
                unit(channels, channels, 3, stride, channels, nn.Identity),
                unit(channels, half),
            ]

        self.left = nn.Sequential(*separable(src)) if stride > 1 else nn.Identity()
        self.right = nn.Sequential(unit(src if stride > 1 else half, half), *separable(half))

    def forward(self, x: Any) -> Any:
        left, right = (x, x) if self.stride > 1 else x.chunk(2, 1)
        joined = torch.cat([self.left(left), self.right(right)], 1)
        batch, channels, height, width = joined.shape
        pairs = joined.view(batch, 2, channels // 2, height, width).transpose(1, 2)
        return pairs.reshape(batch, channels, height, width)


def shufflenet_v2() -> Any:
    """At width 1."""
    layers, src = [unit(3, 24, 3, 2), nn.MaxPool2d(3, 2, 1)], 24
    for dst, count in ((116, 4), (232, 8), (464, 4)):
        layers += [ShuffleUnit(dst if i else src, dst, 1 if i else 2) for i in range(count)]
        src = dst
    return _classifier([*layers, unit(src, 1024)], 1024)


def _silu(src: int, dst: int, kernel: int = 1, stride: int = 1) -> Any:
    return unit(src, dst, kernel, stride, act=nn.SiLU)


class CrossStage(nn.Module):
    """Half of the channels pass through bottlenecks, and every step is joined."""

    def __init__(self, src: int, dst: int, count: int = 1, block: Any = nn.Sequential) -> None:
        super().__init__()
        half = dst // 2
        self.first, self.last = _silu(src, dst), _silu((2 + count) * half, dst)
        pairs = ((_silu(half, half, 3), _silu(half, half, 3)) for _ in range(count))
        self.blocks = nn.ModuleList(block(*pair) for pair in pairs)

    def forward(self, x: Any) -> Any:
        steps = list(self.first(x).chunk(2, 1))
        for block in self.blocks:
            steps.append(block(steps[-1]))
        return self.last(torch.cat(steps, 1))


class Detector(nn.Module):
    """The layers of YOLOv8n, with the decoding of its boxes."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = _silu(3, 16, 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(_silu(c // 2, c, 3, 2), CrossStage(c, c, count, Residual))
            for c, count in ((32, 1), (64, 2), (128, 2), (256, 1))
        )
        self.narrow, self.pooled = _silu(256, 128), _silu(512, 256)
        self.up = nn.ModuleList([CrossStage(384, 128), CrossStage(192, 64)])
        self.shrink = nn.ModuleList([_silu(64, 64, 3, 2), _silu(128, 128, 3, 2)])
        self.down = nn.ModuleList([CrossStage(192, 128), CrossStage(384, 256)])
        self.heads = nn.ModuleList(
            nn.Sequential(_silu(c, width, 3), _silu(width, width, 3), nn.Conv2d(width, width, 1))
            for c in (64, 128, 256)
            for width in (64, 80)
        )
        self.expectation = nn.Conv2d(16, 1, 1, bias=False)
        sides = [torch.arange(640 // stride) + 0.5 for stride in (8, 16, 32)]
        self.anchors = torch.cat([torch.cartesian_prod(s, s).flip(1) for s in sides]).T[None]
        self.strides = torch.cat([torch.full([len(s) ** 2], 640 / len(s)) for s in sides])

    def forward(self, x: Any) -> Any:
        maps = [self.stem(x)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        pools = [self.narrow(maps[-1])]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        rising = [self.pooled(torch.cat(pools, 1))]
        for block, skip in zip(self.up, (maps[3], maps[2]), strict=True):
            larger = functional.interpolate(rising[-1], scale_factor=2.0)
            rising.append(block(torch.cat([larger, skip], 1)))
        levels = [rising[2]]
        for shrink, block, skip in zip(self.shrink, self.down, rising[1::-1], strict=True):
            levels.append(block(torch.cat([shrink(levels[-1]), skip], 1)))
        found = [
            torch.cat([self.heads[2 * i](level), self.heads[2 * i + 1](level)], 1).flatten(2)
            for i, level in enumerate(levels)
        ]
        boxes, classes = torch.cat(found, 2).split([64, 80], 1)
        bins = boxes.reshape(len(x), 4, 16, -1).transpose(1, 2).softmax(1)
        before, after = self.expectation(bins).reshape(len(x), 4, -1).chunk(2, 1)
        low, high = self.anchors - before, self.anchors + after
        boxes = torch.cat([(low + high) / 2, high - low], 1) * self.strides
        return torch.cat([boxes, classes.sigmoid()], 1)


class UNet(nn.Module):
    """Four levels from 32 channels, with transposed convolutions on the way up."""

    def __init__(self) -> None:
        super().__init__()
        widths = (32, 64, 128, 256, 512)

        def twice(src: int, dst: int) -> Any:
            return nn.Sequential(unit(src, dst, 3), unit(dst, dst, 3))

        self.down = nn.ModuleList(twice(*pair) for pair in pairwise((3, *widths)))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(c, c // 2, 2, 2) for c in widths[:0:-1])
        self.up = nn.ModuleList(twice(c, c // 2) for c in widths[:0:-1])
        self.last = nn.Conv2d(32, 1, 1)

    def forward(self, x: Any) -> Any:
        skips: list[Any] = []
        for block in self.down:
            skips.append(block(functional.max_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for grow, block in zip(self.grow, self.up, strict=True):
            x = block(torch.cat([grow(x), skips.pop()], 1))
        return self.last(x).sigmoid()


class ReceptiveFields(nn.Module):
    """HiFi-GAN's mean of three stacks of dilated convolutions."""

    def __init__(self, channels: int) -> None:
        super().__init__()

        def step(kernel: int, dilation: int) -> list[Any]:
            conv = nn.Conv1d(channels, channels, kernel, 1, kernel // 2 * dilation, dilation)
            return [nn.LeakyReLU(0.1), conv]

        self.stacks = nn.ModuleList(
            nn.Sequential(*(Residual(*step(k, d), *step(k, 1)) for d in (1, 3, 5)))
            for k in (3, 7, 11)
        )

    def forward(self, x: Any) -> Any:
        first, second, third = (stack(x) for stack in self.stacks)
        return (first + second + third) / 3


def hifigan() -> Any:
    """The generator V1."""
    layers = [nn.Conv1d(80, 512, 7, padding=3)]
    for src, rate in ((512, 8), (256, 8), (128, 2), (64, 2)):
        grow = nn.ConvTranspose1d(src, src // 2, 2 * rate, rate, rate // 2)
        layers += nn.LeakyReLU(0.1), grow, ReceptiveFields(src // 2)
    return nn.Sequential(*layers, nn.LeakyReLU(), nn.Conv1d(32, 1, 7, padding=3), nn.Tanh())


NETWORKS: dict[str, tuple[Callable[[], Any], tuple[int, ...]]] = {
    "resnet50": (resnet50, (3, 224, 224)),
    "mobilenet_v2": (mobilenet_v2, (3, 224, 224)),
    "efficientnet_b0": (efficientnet_b0, (3, 224, 224)),
    "detector": (Detector, (3, 640, 640)),
    "unet": (UNet, (3, 256, 256)),
    "hifigan": (hifigan, (80, 64)),
    "mobilenet_v3_small": (mobilenet_v3_small, (3, 224, 224)),
    "densenet121": (densenet121, (3, 224, 224)),
    "googlenet": (googlenet, (3, 224, 224)),
    "shufflenet_v2": (shufflenet_v2, (3, 224, 224)),
}
"""How to make each, and the shape of one input."""
