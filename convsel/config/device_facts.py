"""What methods and selection may know of a device, as plain data."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class DeviceFacts:
    """A device that is present, or the profile of one that is not."""

    name: str
    kind: Literal["cpu", "gpu", "numpy"]
    compute_units: int = 1
    vector_width: int = 4
    """Floats in one SIMD register of a CPU."""
    vector_registers: int = 16
    local_bytes: int = 0
    """Fast memory that a work-group can share; 0 where local memory is ordinary memory."""
    max_group_size: int = 256
    max_buffer_bytes: int = 2**62
    tensor_cores: bool = False
    """Whether this is an NVIDIA GPU of compute capability 8.0 or later."""
    warpgroups: bool = False
    """Whether it also has `wgmma`, which is compute capability 9.0's alone."""
    mali_target: str | None = None
    """ACL's `GPUTarget`, such as "G76", for a Mali GPU."""


NUMPY_FACTS = DeviceFacts("numpy", "numpy")
