"""`Signature`: the tensors that a convolution takes, and checking a call against them."""

from copy import copy
from typing import Any

from convsel import engine
from convsel.engine import AnyArray, Device, Operand
from convsel.frontends.acl.request import Request


class Signature:
    """The description of each tensor, and the device that the tensors must suit."""

    def __init__(self, request: Request, device: Device) -> None:
        self.problem = request.problem
        self.problem.check_runnable()
        self.infos, self.channels_last = request.infos(), request.channels_last
        self._place(device)

    def on(self, device: Device) -> "Signature":
        """The same tensors on another device."""
        other = copy(self)
        other._place(device)
        return other

    def _place(self, device: Device) -> None:
        device.queue  # noqa: B018 - an OpenCL device's context must exist to be compared
        self.device = device
        self._src_key = engine.tensor_key(self.infos["src"], device)
        self._dst_key = engine.tensor_key(self.infos["dst"], device)

    def as_operand(self, name: str, operand: object) -> Any:
        """Another library's array as an operand, in the layout of the problem."""
        return engine.as_operand(name, operand, self.channels_last)

    def array(self, name: str, operand: object) -> AnyArray:
        """The checked memory of an input."""
        return engine.array_of(name, self.as_operand(name, operand), self.infos[name], self.device)

    def resident_source(self, src: object) -> AnyArray | None:
        """The memory of a source that is a `Tensor` of exactly the right kind on the device."""
        return engine.resident_array(src, self._src_key)

    def source(self, src: Operand) -> tuple[Operand, AnyArray]:
        """The source as an operand, and its checked memory."""
        if (array := engine.resident_array(src, self._src_key)) is None:
            src = self.as_operand("src", src)
            array = engine.array_of("src", src, self.infos["src"], self.device)
        return src, array

    def destination(self, out: Operand | None, src: Operand) -> tuple[Operand, AnyArray]:
        """The output that is about to be written, or a new one like `src`, and its memory."""
        if out is None:
            out = engine.new_output(src, self.infos["dst"], self.device)
            return out, engine.array_of("out", out, self.infos["dst"], self.device)
        if (array := engine.resident_array(out, self._dst_key)) is None:
            out = self.as_operand("out", out)
            array = engine.writable_array_of("out", out, self.infos["dst"], self.device)
            engine.mark_written(out)
        return out, array
