"""A check of the backend's comparison of weights, for the tests on the host and on CUDA."""

import torch

from convsel.frontends.torch.backend.snapshot import Snapshot


def check_snapshot(device, size=2**20 + 37):
    """One bit is flipped at each end of tensors that are aligned and not, and within them."""
    memory = torch.randint(256, (2 * size + 5,), dtype=torch.uint8, device=device)
    tensors = [memory[:size], memory[:0], memory[size : 2 * size], memory[2 * size :]]
    for tensor in tensors:
        for index in {0, len(tensor) // 2, len(tensor) - 1} if len(tensor) else ():
            snapshot = Snapshot(tensors)
            assert not snapshot.start_comparison(tensors)()
            assert not snapshot.start_comparison([each.clone() for each in tensors])()
            tensor[index] ^= 128
            assert snapshot.start_comparison(tensors)()
