"""The properties of a device that methods and selection may use, as plain data."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

CUDA = "CUDA"
"""The platform of a GPU whose kernels are launched through CUDA."""
MOBILE_REGISTERS = 64
"""A Mali's registers for one work-item, which the kernels for mobile GPUs are written to fit."""
MOST_REGISTERS = 255
"""Those of NVIDIA's and AMD's GPUs, and of any that is not known to have fewer."""


class Dot(NamedTuple):
    """A dot-product instruction, in the terms of cl_kernels/dots/instructions.h."""

    kind: str
    spelling: str

    @property
    def per_word(self) -> int:
        """The products that one lane adds at once."""
        return 4 if self.kind.endswith("BYTES") else 2

    @property
    def defines(self) -> dict[str, int | str]:
        """The preprocessor defines that select this instruction in a kernel."""
        return {"DOT": self.kind, "SPELLING": self.spelling}


@dataclass(frozen=True)
class DeviceFacts:
    """The properties of a device, which may be present or known only from a profile."""

    name: str
    kind: Literal["cpu", "gpu", "numpy"]
    compute_units: int = 1
    clock_mhz: int = 0
    """0 where the driver does not say."""
    platform: str = ""
    driver: str = ""
    vector_width: int = 4
    """Floats in one SIMD register of a CPU."""
    vector_registers: int = 16
    local_bytes: int = 0
    """The memory that a work-group can share."""
    max_group_size: int = 256
    max_buffer_bytes: int = 2**62
    memory_bytes: int = 2**62
    tensor_cores: bool = False
    """Whether this is an NVIDIA GPU of compute capability 8.0 or later."""
    warpgroups: bool = False
    """Whether it also has `wgmma`, which is compute capability 9.0's alone."""
    mali_target: str | None = None
    """ACL's `GPUTarget`, such as "G76", for a Mali GPU."""
    max_loop_rounds: int | None = None
    """The rounds, over all its loops, after which the driver cuts a work-item's loops short."""
    doubles: bool = True
    dot_extension: Literal["", "KHR", "ARM"] = ""
    """Whose extension for the dot product of four bytes the GPU variants can use."""
    dots: tuple[Dot, ...] = ()
    """Those of a CPU that are known to work; see `Device.facts_for`."""
    registers: int = MOST_REGISTERS
    """The 32-bit registers that one work-item of a GPU can have without spilling."""
    local_is_global: bool = False
    """Whether a GPU's local memory is ordinary memory, so that staging in it gains nothing."""
    halves: bool = False
    """Whether it has half arithmetic that keeps subnormal values."""

    @property
    def is_mobile(self) -> bool:
        """Whether this is a GPU for the kernels that need few registers and no local memory."""
        return self.kind == "gpu" and (self.local_is_global or self.registers <= MOBILE_REGISTERS)

    @property
    def has_few_registers(self) -> bool:
        """Whether this is a GPU on which the largest tiles would spill."""
        return self.kind == "gpu" and self.registers < MOST_REGISTERS

    @property
    def identity(self) -> str:
        """The key of this device's measurements. Machines with the same key share them."""
        return f"{self.name} x{self.compute_units} ({self.platform or self.kind})"

    def with_thread_limit(self, threads: int | None) -> "DeviceFacts":
        """Return the facts of a CPU that uses at most so many threads. No other device changes."""
        if self.kind == "cpu" and threads and threads < self.compute_units:
            return replace(self, compute_units=threads)
        return self


NUMPY_FACTS = DeviceFacts("numpy", "numpy")
