"""The stored form of packed weights: a `weight_format` string and an array of bytes.

Version 1 of the string is `convsel/1 ` and then JSON. The array is a little-endian CRC-32 of the
string and the rest of the array, the original weights (little-endian, C order), and the packing.
Users keep both, so every later release must read this version.
"""

import math
import zlib
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeInt, ValidationError
from pydantic.dataclasses import dataclass

from convsel.errors import ArgumentError
from convsel.problem.data_types import DataType
from convsel.problem.infos import CLOSED, Config, TensorInfo, WeightsInfo

_PREFIX = "convsel/1 "
_CHECKSUM_BYTES = 4


@dataclass(frozen=True, config=CLOSED)
class WeightFormat(Config):
    """The description of the array that `reshaped_weights` returns."""

    weights: TensorInfo
    packing: str
    packed_bytes: NonNegativeInt

    @classmethod
    def of(cls, info: WeightsInfo) -> Self | None:
        """The format that a `WeightsInfo` names, or None for plain weights."""
        text = info.weight_format
        if not info.are_reshaped and text is None:
            return None
        if not info.are_reshaped or text is None:
            raise ArgumentError(
                "are_reshaped and weight_format go together; pass the WeightsInfo that"
                " reshaped_weights() returned"
            )
        if not text.startswith(_PREFIX):
            raise ArgumentError(
                f"weight_format {text[:20]!r} is unknown; this release reads {_PREFIX.strip()}"
            )
        try:
            return cls.from_json(text.removeprefix(_PREFIX))
        except ValidationError:
            raise ArgumentError("weight_format is damaged; pack the weights again") from None

    def __str__(self) -> str:
        return _PREFIX + self.to_json()

    @property
    def _packing_start(self) -> int:
        size = math.prod(self.weights.shape) * self.weights.data_type.dtype.itemsize
        return _CHECKSUM_BYTES + size

    def check_description(self, array: TensorInfo) -> None:
        """Refuse an array of the wrong type or size for this format."""
        size = self._packing_start + self.packed_bytes
        if array.shape != (size,) or array.data_type is not DataType.QASYMM8:
            raise ArgumentError(
                f"the packed weights do not fit their weight_format: it describes {size} bytes"
                f" of uint8, but they are {array.data_type.dtype} of shape {array.shape}"
            )

    def join(self, original: NDArray[Any], packed: NDArray[Any]) -> NDArray[np.uint8]:
        """Build the stored array: the checksum, the original weights and the packed weights."""
        body = original.astype(original.dtype.newbyteorder("<")).tobytes() + packed.tobytes()
        return np.frombuffer(_checksum(str(self), body) + body, np.uint8).copy()

    def split(self, text: str, array: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.uint8]]:
        """Check a stored array, and return its original and its packed weights.

        `text` is the format string exactly as it was stored, which the checksum covers.
        """
        data = array.tobytes()
        if data[:_CHECKSUM_BYTES] != _checksum(text, data[_CHECKSUM_BYTES:]):
            raise ArgumentError(
                "the packed weights do not fit their weight_format: the checksum differs, so they"
                " are damaged or belong to another layer"
            )
        dtype = self.weights.data_type.dtype.newbyteorder("<")
        original = np.frombuffer(data[_CHECKSUM_BYTES : self._packing_start], dtype)
        packed = np.frombuffer(data, np.uint8, offset=self._packing_start)
        return original.reshape(self.weights.shape), packed


def _checksum(text: str, body: bytes) -> bytes:
    return zlib.crc32(body, zlib.crc32(text.encode())).to_bytes(_CHECKSUM_BYTES, "little")
