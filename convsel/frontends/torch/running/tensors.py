"""Checking, laying out and allocating the tensors that kernels use."""

import ctypes
import math
import mmap
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch

from convsel.frontends.torch.errors import TorchArgumentError
from convsel.frontends.torch.private_api import cuda_allocator

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_ALIGNMENT = 64
"""What PyTorch's allocators give. The engine would stage a less aligned tensor, which is slower."""
_HUGE_BYTES = 4 * 2**20
"""The size from which a result asks for huge pages, as NumPy's arrays do."""


def check_alike(**tensors: Any) -> None:
    """Refuse tensors of different types or devices. Any but the first may be None."""
    (first, like), *others = tensors.items()
    for name, tensor in others:
        if tensor is not None and (tensor.dtype, tensor.device) != (like.dtype, like.device):
            raise TorchArgumentError(
                f"the {first} is {like.dtype} on {like.device}, but the {name} is {tensor.dtype}"
                f" on {tensor.device}"
            )


def check_allocated(tensor: Any) -> None:
    """Refuse a tensor whose storage was freed, as sharded training does between uses."""
    if not tensor.untyped_storage().nbytes() and tensor.numel():
        raise TorchArgumentError(
            f"a tensor of shape {tuple(tensor.shape)} has no memory: its storage was resized to 0"
        )


def dense(tensor: Any, channels_last: bool) -> Any:
    """Return a tensor, or a copy of it, that is dense in a format and aligned."""
    check_allocated(tensor)
    tensor = in_format(tensor, channels_last)
    return tensor.clone() if tensor.data_ptr() % _ALIGNMENT else tensor


def in_format(tensor: Any, channels_last: bool) -> Any:
    """Return a tensor that is dense in a format, by operators that a compiler can fuse."""
    if not channels_last:
        return tensor.contiguous()
    if (rank := tensor.dim()) == 3:
        return tensor.mT.contiguous().mT
    return tensor.contiguous(memory_format=_CHANNELS_LAST[rank])


def memory_of(tensor: Any) -> Any:
    """Return the memory from a tensor's first element to its last, which PyTorch checks."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    count = 1 + sum((size - 1) * stride for size, stride in steps) if tensor.numel() else 0
    return tensor.as_strided((count,), (1,))


def strides_of(shape: Sequence[int], channels_last: bool) -> tuple[int, ...]:
    """Return the strides of a dense tensor. Its sizes may be symbols."""
    axes = range(len(shape))
    strides, step = [0] * len(shape), 1
    for axis in (1, *axes[:1:-1], 0) if channels_last else axes[::-1]:
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def allocator_for(
    shape: Sequence[int], strides: Sequence[int], dtype: Any, place: Any
) -> Callable[[], Any]:
    """Return a function that allocates uninitialised tensors of one kind."""
    if place.type == "cuda":
        return cuda_allocator(tuple(shape), tuple(strides), dtype, place)
    empty = partial(torch.empty_strided, shape, strides, dtype=dtype, device=place)
    is_huge = math.prod(shape) * dtype.itemsize >= _HUGE_BYTES and hasattr(mmap, "MADV_HUGEPAGE")
    return partial(_in_huge_pages, empty) if is_huge else empty


def _in_huge_pages(empty: Callable[[], Any]) -> Any:
    """Touching small pages for the first time can take longer than a layer does."""
    tensor = empty()
    skipped = -tensor.data_ptr() % mmap.PAGESIZE
    length = (tensor.nbytes - skipped) // mmap.PAGESIZE * mmap.PAGESIZE
    start = ctypes.c_void_p(tensor.data_ptr() + skipped)
    _libc().madvise(start, ctypes.c_size_t(length), mmap.MADV_HUGEPAGE)
    return tensor


@cache
def _libc() -> Any:
    return ctypes.CDLL(None)
