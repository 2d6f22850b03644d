"""A program in a CUDA context, and the calls of its kernels."""

import ctypes
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self

from convsel.methods.multiply.window_map import WindowMap, window_map_of
from convsel.plan.plan import Argument, Launch, View
from convsel.runtime.cuda.driver import api, aside, call, failure
from convsel.runtime.cuda.memory import release_with
from convsel.runtime.cuda.ptx import for_cuda, overlaps
from convsel.runtime.cuda.tensor_maps import TensorMap


class Module:
    """The OpenCL compiler's PTX, loaded."""

    def __init__(self, context: int, ptx: str, sliced: bool) -> None:
        self.context, self.overlaps = context, overlaps(ptx)
        text = ctypes.create_string_buffer(for_cuda(ptx, sliced).encode())
        with aside(context):
            self.handle = call("cuModuleLoadData", ctypes.addressof(text))
        release_with(self, context, "cuModuleUnload", self.handle)
        self._functions: dict[str, Any] = {}

    def function(self, name: str) -> Any:
        """Return the handle of a kernel."""
        if name not in self._functions:
            with aside(self.context):
                self._functions[name] = call("cuModuleGetFunction", self.handle, name.encode())
        return self._functions[name]


class KernelCall:
    """A kernel with its sizes and arguments. One thread at a time may start it.

    `slices` has the first work-item and the number of work-groups of each piece of a sliced launch.
    `windows` describes the first argument, for a kernel that takes a tensor map of it.
    """

    def __init__(
        self,
        module: Module,
        kernel: str,
        groups: Sequence[int],
        group_size: int,
        arguments: Sequence[Argument],
        paired: bool = False,
        slices: Sequence[tuple[int, int]] = (),
        windows: WindowMap | None = None,
    ) -> None:
        self.kernel, self.module, self.slices = kernel, module, slices
        arguments = [*arguments, 0] if slices else arguments
        # The driver reads as many bytes as the kernel declares, so an int may lie in a long.
        self._values: list[Any] = [
            ctypes.create_string_buffer(each)
            if isinstance(each, bytes)
            else ctypes.c_int64(each if isinstance(each, int) else 0)
            for each in arguments
        ]
        pointers = [*map(ctypes.addressof, self._values)]
        self._map = TensorMap(windows) if windows else None
        if self._map:
            pointers.append(self._map.pointer)
        self._pointers = (ctypes.c_void_p * len(pointers))(*pointers)
        self._views = [
            (value, each.buffer, each.offset)
            for value, each in zip(self._values, arguments, strict=True)
            if isinstance(each, View) and isinstance(value, ctypes.c_int64)
        ]
        self._config = config = api().CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = (*groups, 1, 1)[:3]
        config.blockDimX, config.blockDimY, config.blockDimZ = group_size, 1, 1
        self._stream = 0
        self._node: Any = None
        given = config, module.function(kernel), ctypes.addressof(self._pointers), 0
        self._launch = partial(api().cuLaunchKernelEx, *given)
        if module.overlaps:
            attributes = [_early(), _in_pairs()] if paired and not slices else [_early()]
            config.attrs, config.numAttrs = attributes, len(attributes)

    @classmethod
    def of(cls, module: Module, launch: Launch) -> Self:
        """Return the call for a launch whose program is loaded as `module`."""
        size, arguments = launch.group_size, [*launch.arguments.values()]
        pieces = launch.pieces() if "SLICES" in launch.program.defines else ()
        slices = [(offset[0], items[0] // size) for offset, items in pieces]
        given = launch.kernel, launch.groups, size, arguments, launch.paired, slices
        return cls(module, *given, window_map_of(launch))

    @property
    def buffers(self) -> list[str]:
        """The names of the buffers that it takes."""
        return [buffer for _, buffer, _ in self._views]

    def node_parameters(self, addresses: Mapping[str, int]) -> Any:
        """Return the launch as a CUDA graph's node has it. It is valid until the next use."""
        self._point_at(addresses)
        if self._node is None:
            node, config = api().CUDA_KERNEL_NODE_PARAMS(), self._config
            node.func = self.module.function(self.kernel)
            for name in (f"{kind}Dim{axis}" for kind in ("grid", "block") for axis in "XYZ"):
                setattr(node, name, getattr(config, name))
            node.kernelParams = ctypes.addressof(self._pointers)
            self._node = node
        return self._node

    def _point_at(self, addresses: Mapping[str, int]) -> None:
        for value, buffer, offset in self._views:
            value.value = addresses[buffer] + offset
        if self._map:
            self._map.point_at(self._values[0].value)

    def start(self, addresses: Mapping[str, int], stream: int) -> None:
        """Launch, with each buffer at its address. The module's context must be current."""
        self._point_at(addresses)
        if stream != self._stream:
            self._config.hStream = self._stream = stream
        if status := self._launch()[0]:
            raise failure("cuLaunchKernelEx", status)

    def start_slices(self, addresses: Mapping[str, int], stream: int) -> Iterator[None]:
        """Launch one slice at each step. A launch that is not sliced takes one step."""
        if not self.slices:
            self.start(addresses, stream)
            yield
        offset = self._values[-1]
        for first, groups in self.slices:
            offset.value, self._config.gridDimX = first, groups
            self.start(addresses, stream)
            yield


def _early() -> Any:
    attribute = api().CUlaunchAttribute()
    attribute.id = api().CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    attribute.value.programmaticStreamSerializationAllowed = 1
    return attribute


def _in_pairs() -> Any:
    """A cluster lies on one side of the second-level cache, so what it reads is there only once.

    Larger ones would leave compute units idle, as those do not come in groups of four.
    """
    attribute = api().CUlaunchAttribute()
    attribute.id = api().CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    size = attribute.value.clusterDim
    size.x, size.y, size.z = 2, 1, 1
    return attribute
