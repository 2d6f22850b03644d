"""`TensorMap`: the driver's description of a tensor for the copy engine, as a kernel's argument."""

import ctypes

from convsel.methods.multiply.window_map import WindowMap
from convsel.runtime.cuda.driver import api, call

_BYTES, _ALIGNMENT = 128, 64


class TensorMap:
    """The map is encoded at its first use, and after that only its tensor's address changes."""

    def __init__(self, windows: WindowMap) -> None:
        self._windows = windows
        self._storage = ctypes.create_string_buffer(_BYTES + _ALIGNMENT)
        self.pointer = (start := ctypes.addressof(self._storage)) + -start % _ALIGNMENT
        self._handle = api().CUtensorMap(self.pointer)
        self._address: int | None = None

    def point_at(self, address: int) -> None:
        """Describe the tensor of the buffer at an address. A context must be current."""
        if self._address is None:
            self._encode(address + self._windows.offset)
        elif address != self._address:
            call("cuTensorMapReplaceAddress", self._handle, address + self._windows.offset)
        self._address = address

    def _encode(self, address: int) -> None:
        driver, windows = api(), self._windows
        bits = f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * windows.element_bytes}"
        encoded = call(
            "cuTensorMapEncodeIm2col",
            getattr(driver.CUtensorMapDataType, bits),
            len(windows.sizes),
            address,
            [*map(driver.cuuint64_t, windows.sizes)],
            [*map(driver.cuuint64_t, windows.pitches)],
            windows.first_window,
            windows.last_window,
            windows.channels,
            windows.pixels,
            [*map(driver.cuuint32_t, windows.strides)],
            driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
            driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
        ctypes.memmove(self.pointer, encoded.getPtr(), _BYTES)
