"""Small models for the tests on the host and on CUDA."""

import torch
from torch import nn


def norm(channels):
    module = nn.BatchNorm2d(channels)
    for tensor in (module.weight, module.bias, module.running_mean, module.running_var):
        nn.init.uniform_(tensor, 0.5, 1.5)
    return module


class Block(nn.Module):
    """A residual block as torchvision writes one, then an upsampling, a pool and a view."""

    def __init__(self):
        super().__init__()
        self.first, self.first_norm = nn.Conv2d(16, 16, 3, padding=1, bias=False), norm(16)
        self.second, self.second_norm = nn.Conv2d(16, 16, 3, padding=1), norm(16)
        self.grow, self.grow_norm = nn.ConvTranspose2d(16, 32, 2, 2, groups=2), norm(32)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        out = self.second_norm(self.second(self.relu(self.first_norm(self.first(x)))))
        out += x
        out = nn.functional.avg_pool2d(self.grow_norm(self.grow(self.relu(out))), 2)
        return out.view(len(out), -1)


def step(model, x, scale=1):
    """The output, and the gradients of the input and of every parameter, times a `scale`."""
    y = model(x := x.clone().requires_grad_())
    return y, torch.autograd.grad(y.square().mean() * scale, [x, *model.parameters()])


def agree(changed, original, x, tolerance=1e-4):
    with torch.no_grad():
        y, expected = changed(x), original(x)
    torch.testing.assert_close(y, expected, atol=tolerance, rtol=tolerance)
    return y


class Doubled(nn.Conv1d):
    """A subclass that saved models refer to by this name."""

    def forward(self, x):
        return 2 * super().forward(x)
