"""These tests need an NVIDIA GPU, PyTorch, CuPy and JAX: `pytest tests/on_cuda`."""

import gc
import os

import pytest

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture
def collect_garbage():
    """Freeing an earlier test's CUDAGraph during a capture would spoil it.

    A compiled model's graphs become garbage only once the model has been collected.
    """

    def collect():
        for _ in range(4):
            if not gc.collect():
                break

    return collect


@pytest.fixture
def torch(collect_garbage):
    import torch

    collect_garbage()
    torch.manual_seed(0)
    return torch


@pytest.fixture
def tensors(torch):
    return [torch.randn(shape, device="cuda") for shape in ((4, 32, 18, 17), (24, 32, 3, 3), (24,))]


@pytest.fixture
def close(torch):
    """Holds a result of any library to PyTorch's own in doubles, on the host."""

    def check(y, x, w, b=None):
        x, w, b = (t if t is None else torch.as_tensor(t).double().cpu() for t in (x, w, b))
        expected = torch.conv2d(x, w, b)
        torch.testing.assert_close(torch.from_dlpack(y).double().cpu(), expected, rtol=0, atol=2e-3)

    return check
