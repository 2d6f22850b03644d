"""Seeded random programs give eager PyTorch's values and strides, however they are partitioned."""

import random

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")]


def random_program(torch, seed):
    """Every value has the input's shape, so that any two can be combined."""
    from tests.frontends.pytorch.models import norm

    draw, nn = random.Random(seed), torch.nn
    convs = [nn.Conv2d(16, 16, 1), nn.Conv2d(16, 16, 3, padding=1, groups=16, bias=False)]
    linear, batch_norm = nn.Linear(16, 16), norm(16).eval()
    factors = nn.Parameter(torch.rand(16, 1, 1) + 0.5)
    unpadded, functional = nn.Conv2d(16, 16, 3), nn.functional
    norms = nn.GroupNorm(4, 16), nn.InstanceNorm2d(16, eps=0.1)
    slopes = nn.PReLU(), nn.PReLU(16, init=-0.5)
    operators = [
        *(
            lambda a, b, mode=mode: unpadded(functional.pad(a, (2, 0, 1, 1), mode))
            for mode in ("constant", "reflect", "replicate")
        ),
        *(lambda a, b, layer=layer: layer(a) for layer in norms * 2 + slopes),
        lambda a, b: norms[0](a + b[:, :, :1, :1]),
        lambda a, b: functional.mish(a) / 1,
        *(lambda a, b, conv=conv: conv(a) for conv in convs * 3),
        lambda a, b: linear(a.permute(0, 2, 3, 1)).permute(0, 3, 1, 2),
        lambda a, b: batch_norm(a),
        lambda a, b: a + b,
        lambda a, b: b + a,
        lambda a, b: a - b * factors,
        lambda a, b: a / factors + 0.5,
        lambda a, b: a * b.mean((2, 3), keepdim=True).sigmoid(),
        lambda a, b: a.relu(),
        lambda a, b: a.clone().mul_(2).clamp_(-1, 3),
        lambda a, b: (a.permute(3, 2, 0, 1).tanh() + b.permute(3, 2, 0, 1)).permute(2, 3, 1, 0),
        lambda a, b: a.flip(2),
        lambda a, b: a.contiguous().view(len(a), -1).view(a.shape),
    ]
    steps = [(draw.choice(operators), draw.randint(0, n), draw.random() < 0.7) for n in range(12)]
    kept = draw.sample(range(1, 12), 2)

    def program(x):
        values = [x]
        for operator, other, follows in steps:
            values.append(operator(values[-1 if follows else other // 2], values[other]))
        return values[-1], values[kept[0]], values[kept[1]]

    return program


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(6, 60))]
)
def test_a_random_program_agrees_with_eager_pytorch(torch, device, request, seed):
    if seed % 4:
        request.getfixturevalue("with_gpu_kernels")
    torch.compiler.reset()
    program, dynamic = random_program(torch, seed), seed % 3 == 0
    fast = torch.compile(
        program, backend="convsel", options={"inductor": False}, fullgraph=True, dynamic=dynamic
    )
    memory_format = torch.channels_last if seed % 2 else torch.contiguous_format
    for shape in [(2, 16, 5, 6), (3, 16, 7, 4)][: 1 + dynamic]:
        x = torch.randn(shape).contiguous(memory_format=memory_format)
        with torch.no_grad():
            torch.testing.assert_close(fast(x), program(x), atol=1e-4, rtol=1e-4, check_stride=True)
