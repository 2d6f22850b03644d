"""These need PyTorch, which `make test` does without; CI and `make test-all` run them."""

import pytest


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


@pytest.fixture
def on_numpy(torch, monkeypatch):
    """For tests of PyTorch's machinery, which need not wait for kernels to be built."""
    from convsel import engine

    monkeypatch.setenv("CONVSEL_DEVICE", "numpy")
    engine.clear_cache()
    yield
    engine.clear_cache()


@pytest.fixture
def with_gpu_kernels(torch, monkeypatch):
    monkeypatch.setattr("convsel.frontends.torch.backend.examples.GPU_TYPES", {"cpu"})
