"""The device and the precision with which a tensor is convolved."""

from typing import Any

import torch

from convsel import engine

_PRECISIONS = {"conv": torch.backends.cudnn.conv, "matmul": torch.backends.cuda.matmul}

_given_devices: dict[str, engine.Device] = {}
"""Those that were passed as objects. An operator's schema can carry only their names."""


def name_for(device: engine.DeviceLike) -> str:
    """Return the name that stands for a device in `Settings`, once the device is known to work."""
    if device is None:
        return ""
    found = engine.find_device(device)
    if isinstance(device, str):
        return device
    name = found.name
    while _given_devices.setdefault(name, found) is not found:  # as with two queues of one device
        name += "'"
    return name


def device_of(place: Any, name: str) -> engine.Device:
    """Return the device for tensors on the `torch.device` `place`. `name` is for host tensors."""
    if place.type == "cuda":
        return engine.cuda_device(place.index)
    return _given_devices.get(name) or engine.find_device(name.rstrip("'") or None)


def is_fast(math: str, tensor: Any) -> bool:
    """Return whether `Settings.math` allows fast math for a tensor. On a GPU that is TF32."""
    if math == "fast":
        return True
    if not tensor.is_cuda or tensor.dtype is not torch.float32:
        return False
    return bool(_PRECISIONS[math].fp32_precision == "tf32")


def precision_settings() -> tuple[str, ...]:
    """Return those of PyTorch's settings that `is_fast` depends on."""
    return tuple(each.fp32_precision for each in _PRECISIONS.values())
