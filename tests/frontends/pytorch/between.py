"""Models with much between their convolutions, for the tests on the host and on CUDA."""

import re

import torch
from torch import nn
from torch._inductor.utils import run_and_get_code
from torch.nn import functional

import convsel.torch
from tests.frontends.pytorch.models import agree, step


class Branches(nn.Module):
    """Splits, pools, upsamples and joins, and ends as a classifier does."""

    def __init__(self):
        super().__init__()
        self.first, self.small = nn.Conv2d(16, 32, 1), nn.Conv2d(16, 16, 3, padding=1)
        self.last = nn.Conv2d(48, 16, 1)
        self.head = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(16, 10)
        )

    def forward(self, x):
        kept, other = self.first(x).relu().chunk(2, 1)
        small = self.small(functional.max_pool2d(other, 3, 2, 1))
        large = functional.interpolate(small, scale_factor=2)
        return self.head(
            self.last(torch.cat([kept, large, functional.avg_pool2d(kept, 3, 1, 1)], 1))
        )


class Foreign(nn.Module):
    """Between its channels-last convolutions, Inductor computes values that are contiguous."""

    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(16, 16, 3, padding=1) for _ in range(3))

    def forward(self, x):
        y = self.convs[0](x.sin())
        y = y.contiguous().sin()
        y = self.convs[1](y) + y
        return self.convs[2](y.contiguous().sin()).contiguous().sin()


class Norms(nn.Module):
    """Each kind of norm, with and without a residual, and with several activations."""

    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(16, 16, 1) for _ in range(6))
        self.batch = nn.ModuleList(nn.BatchNorm2d(16, momentum=0.3) for _ in range(3))
        self.group, self.instance = nn.GroupNorm(4, 16), nn.InstanceNorm2d(16)
        for each in (*self.batch.parameters(), *self.group.parameters()):
            nn.init.uniform_(each, -1, 2)

    def forward(self, x):
        for conv, norm in zip(self.convs[:3], self.batch, strict=True):
            y = norm(conv(x))
            y += x
            x = functional.relu(y, inplace=True)
        y = self.group(self.convs[3](x))
        y = self.convs[4](y * torch.sigmoid(y))
        return self.convs[5](functional.leaky_relu(self.instance(y), 0.2))


class Conditioned(nn.Module):
    """Group norms with the elementwise work that diffusion and medical models put around them."""

    def __init__(self, width=16):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(5))
        self.norms = nn.ModuleList(nn.GroupNorm(4, width) for _ in range(4))
        self.slope = nn.PReLU(init=-0.5)
        for each in self.norms.parameters():
            nn.init.uniform_(each, -1, 2)

    def forward(self, x):
        shift, scale = (x[:, :, at, 0, None, None] * 3 for at in range(2))
        y = functional.silu(self.norms[0](self.convs[0](x) + shift))
        y = self.slope(self.norms[1]((self.convs[1](y) + x) / 1.0))
        y = functional.mish(self.norms[2](shift + self.convs[2](y)) * (1 + scale) + shift)
        return self.convs[4]((self.norms[3](self.convs[3](y)) + x).relu() - y)


class Padded(nn.Sequential):
    """Each mode of padding before a convolution, and activations with parameters."""

    def __init__(self):
        super().__init__(
            nn.Conv2d(16, 16, 1),
            nn.ZeroPad2d((0, 1, 2, 0)),
            nn.Conv2d(16, 16, 3, padding=(0, 1)),
            nn.PReLU(16),
            nn.Conv2d(16, 16, 3, padding=(2, 1), padding_mode="reflect"),
            nn.PReLU(),
            nn.ReplicationPad2d((1, 0, 0, 2)),
            nn.Conv2d(16, 16, 3, stride=2),
            nn.Mish(),
            nn.ReflectionPad2d(1),
            nn.Conv2d(16, 16, 3, padding=1),
        )
        nn.init.uniform_(self[3].weight, -1, 2)


class Stacked(nn.Sequential):
    """Two norms that each lie between two convolutions. It keeps its input's type."""

    autocasts = False

    def __init__(self, width):
        first, second, third = (
            nn.Conv2d(width, width, n, 1, n // 2, bias=False) for n in (3, 1, 3)
        )
        norms = nn.BatchNorm2d(width, momentum=0.3), nn.GroupNorm(4, width)
        super().__init__(first, norms[0], nn.SiLU(), second, norms[1], nn.SiLU(), third)

    def forward(self, x):
        with torch.autocast(x.device.type, torch.float16, enabled=self.autocasts):
            return super().forward(x).to(x.dtype)


def inference(fast, model, x, tolerance=1e-4):
    """Check a compiled model, and return a function that calls it again."""
    agree(fast, model, x, tolerance)
    return torch.no_grad()(lambda: fast(x))


def training(fast, model, x, tolerance=2e-4):
    """Check two steps and the running statistics, and return a function that makes another."""
    for _ in range(2):
        torch.compiler.cudagraph_mark_step_begin()
        found, expected = ((step(each, x), list(each.buffers())) for each in (fast, model))
        torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance)
    return lambda: step(fast, x)


def check_max_pools(device):
    """Whole numbers give many ties, and the gradients are exact."""
    weight = torch.randint(-1, 2, (8, 2, 1, 1), device=device).float().requires_grad_()

    def model(x):
        y = functional.conv2d(x, weight)
        pooled = functional.max_pool2d(y, 3, 2, 1)
        volume = functional.max_pool3d(y.view(2, 2, 4, 9, 10), (2, 2, 3), (1, 3, 2), ceil_mode=True)
        return torch.cat([pooled.flatten(), volume.flatten()])

    def results(function):
        y = function(x)
        return y, torch.autograd.grad(y, x, torch.arange(len(y), device=device) % 7.0)

    x = torch.randint(-2, 3, (2, 2, 9, 10), device=device).float().requires_grad_()
    fast = torch.compile(model, backend=convsel.torch.backend, fullgraph=True)
    torch.testing.assert_close(results(fast), results(model), atol=1e-4, rtol=0)
    assert operators_of(lambda: results(fast)).count("convsel::max_pool_gradient") == 2


def operators_of(call):
    """The names of the operators that a call runs."""
    with torch.profiler.profile(acc_events=True) as profile:
        call()
    return [event.name for event in profile.events()]


def count_copies(model, x, is_training):
    """The kernels that only copy: those within convsel's operators, and Inductor's own."""
    model.to(memory_format=torch.channels_last)
    fast = torch.compile(model, backend=convsel.torch.backend, options={"fx_graph_cache": False})
    call, sources = run_and_get_code(training if is_training else inference, fast, model, x)
    with torch.profiler.profile(acc_events=True) as profile:
        call()
    inner = [
        event
        for event in profile.events()
        if event.name == "aten::copy_" and any(n.startswith("convsel::") for n in _callers(event))
    ]
    kernels = {name for source in sources for name in re.findall(r"_fused_(\w+)_\d+ = ", source)}
    assert kernels
    moves = {"clone", "permute", "copy", "compiled", "convolution", "partition"}
    return len(inner) + sum(moves >= {*name.split("_")} for name in kernels)


def _callers(event):
    while event := event.cpu_parent:
        yield event.name
