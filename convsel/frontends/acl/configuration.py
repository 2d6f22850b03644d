"""One configuration of a layer: its tensors, its choice and its executor."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convsel.engine.problems import check_bias_range
from convsel.errors import ArgumentError, StateError
from convsel.frontends.acl.choose import build
from convsel.frontends.acl.parameters import Parameter
from convsel.frontends.acl.request import Request
from convsel.problem.data_types import DataType
from convsel.problem.enums import Gradient
from convsel.problem.infos import TensorInfo, WeightsInfo
from convsel.problem.weight_format import WeightFormat
from convsel.runtime.executors.pipeline import Pipeline
from convsel.runtime.jobs import make_executor
from convsel.runtime.opencl.device import OpenCLDevice
from convsel.runtime.reports import is_set
from convsel.runtime.tensors.arrays import AnyArray, to_host
from convsel.runtime.tensors.foreign import adopt, handed_back
from convsel.runtime.tensors.operands import (
    Operand,
    array_of,
    cuda_device_of,
    data_of,
    device_for,
    new_output,
    writable_array_of,
)
from convsel.runtime.tensors.tensor import is_watched, resident_array, tensor_key
from convsel.runtime.trace import Trace, trace


class Arguments:
    """A request whose tensors are known to fit it and its device. Nothing is built yet."""

    def __init__(self, request: Request) -> None:
        self.problem = request.problem
        self.problem.check_runnable()
        self.device = device_for(request.device, request.tensors)
        if isinstance(self.device, OpenCLDevice):
            self.device.queue  # noqa: B018 - its context must exist to be compared
        self.infos, self.channels_last = request.infos(), request.channels_last
        self.src, self.dst = data_of(request.tensors["src"]), data_of(request.tensors["dst"])
        self.residual = data_of(request.tensors["residual"])
        self.array("src", self.src)
        self.array("residual", self.residual)
        if self.dst is not None:
            writable_array_of("dst", self.dst, self.infos["dst"], self.device)

        biases = request.tensors["biases"]
        self.biases = Parameter(
            "biases",
            self.infos["biases"],
            self.array("biases", data_of(biases)),
            loaded=biases is None,
        )
        check_bias_range(self.problem, self.biases.unread)
        self.weights = Parameter(
            "weights", self.infos["weights"], packing=request.constraints.packing
        )
        weights, info = data_of(request.tensors["weights"]), request.weights_info
        if not (stored := WeightFormat.of(info)):
            self.weights.unread = self.array("weights", weights)
        elif weights is not None:
            held: Any = getattr(weights, "array", weights)
            array = to_host(held)
            self.weights.unread, self.weights.packed = stored.split(info.weight_format or "", array)

    def array(self, name: str, operand: object) -> AnyArray | None:
        """The checked memory of an operand, if there is one."""
        if operand is None:
            return None
        operand = adopt(name, operand, self.channels_last)
        return array_of(name, operand, self.infos[name], self.device)


class Configuration(Arguments):
    """A configuration that is ready to run."""

    def __init__(self, request: Request, retained: "Configuration | None") -> None:
        super().__init__(request)
        if retained:
            self._retain(retained)
        self.selection, self.job, self.executor = build(request, self.device)
        self.infos["packed"] = TensorInfo((self.job.demand.packed_bytes,), DataType.QASYMM8)
        self.weights.keep_packing_if(self.job.packing, self.job.demand.packed_bytes)
        self._src_key = tensor_key(self.infos["src"], self.device)
        self._dst_key = tensor_key(self.infos["dst"], self.device)
        self._placed = request.device is not None

    @cached_property
    def pipeline(self) -> Pipeline | None:
        """What overlaps transfers with runs, where there are transfers."""
        if (
            isinstance(self.device, OpenCLDevice)
            and self.device.facts.kind == "gpu"
            and self.problem.batch
        ):
            return Pipeline(self.device, self.infos["src"], self.infos["dst"])
        return None

    def prepare(self) -> None:
        """Give the executor whatever values it has not read yet."""
        weights, biases = self.weights, self.biases
        if weights.unread is None and biases.unread is None and weights.loaded and biases.loaded:
            return
        weights.check_present()
        if self.problem.gradient is Gradient.WEIGHT:  # its "weights" are an input of each run
            return
        biases.check_present()
        if biases.unread is not None:
            check_bias_range(self.problem, biases.unread)
            if biases.info.are_values_constant:
                self.executor.load("bias", biases.unread)
            else:
                self.executor.lend("bias", biases.unread, prepares=False)
            biases.mark_loaded()
        self._load_weights()

    def run(
        self,
        src: Operand | None,
        weights: object,
        biases: object,
        out: Operand | None,
        residual: object = None,
    ) -> Any:
        """Check every operand before any of them takes effect, and convolve."""
        if src is None:
            src = self._configured_src()
        if (src_array := resident_array(src, self._src_key)) is None:
            src = adopt("src", src, self.channels_last)
            self._follow(src)
            src_array = array_of("src", src, self.infos["src"], self.device)
        if out is None:
            out = new_output(src, self.infos["dst"], self.device) if self.dst is None else self.dst
        if (dst_array := resident_array(out, self._dst_key)) is None:
            out = adopt("out", out, self.channels_last)
            dst_array = writable_array_of("out", out, self.infos["dst"], self.device)
        inputs = (
            (src_array,)
            if residual is None and not self.problem.residual
            else (src_array, self._residual(residual))
        )
        if weights is not None or biases is not None:
            new_weights, new_biases = self.array("weights", weights), self.array("biases", biases)
            check_bias_range(self.problem, new_biases)
            for parameter, values in ((self.weights, new_weights), (self.biases, new_biases)):
                if values is not None:
                    parameter.replace(values)
        self.prepare()
        if self.problem.gradient is Gradient.WEIGHT:
            inputs = (src_array, self._held("weights")) if self.problem.batch else self._no_images()
        self.executor.run(inputs, (dst_array,), is_watched(out))
        return handed_back(out)

    def reshaped_weights(self) -> tuple[NDArray[np.uint8], WeightsInfo]:
        """The weights in their stored form."""
        if self.problem.gradient is Gradient.WEIGHT:
            raise StateError("a weight gradient packs nothing, so it has no reshaped weights")
        self.weights.check_present()
        self._load_weights()
        stored = WeightFormat(
            _meaning(self.weights.info), self.job.packing, self.job.demand.packed_bytes
        )
        p = self.problem
        info = WeightsInfo(True, p.kernel_w, p.kernel_h, p.out_channels, weight_format=str(stored))
        return stored.join(to_host(self._held("weights")), to_host(self._held("packed"))), info

    def trace(self, src: Operand | None, residual: object = None) -> Trace:
        """Run on a copy of everything, so that the layer's own state is left as it is."""
        x = self.array("src", self._configured_src() if src is None else src)
        assert x is not None
        self.prepare()
        tensors = [x, self._held("weights"), self._held("biases")]
        if residual is not None or self.problem.residual:
            tensors.append(self._residual(residual))
        return trace(self.device, self.job, *map(to_host, tensors))

    def _follow(self, src: object) -> None:
        """A layer whose device was left to the default goes over to CUDA with its first input."""
        gpu = cuda_device_of(src)
        if gpu is None or self._placed or gpu.compiler.facts != self.device.facts:
            return
        executor = make_executor(gpu, self.job, checked=is_set("CONVSEL_CHECK"))
        kept = () if self.problem.gradient is Gradient.WEIGHT else ("weights", "packed", "bias")
        for buffer in kept:
            executor.load(buffer, to_host(self._held("biases" if buffer == "bias" else buffer)))
        self.device, self.executor, self.pipeline = gpu, executor, None
        self._src_key, self._dst_key = (tensor_key(self.infos[n], gpu) for n in ("src", "dst"))

    def _held(self, name: str) -> AnyArray:
        """The executor's own copy of a tensor, if it keeps one."""
        if name == "weights" and self.problem.gradient is Gradient.WEIGHT:
            assert self.weights.unread is not None
            return self.weights.unread
        return self.executor.array("bias" if name == "biases" else name, self.infos[name])

    def _no_images(self) -> tuple[AnyArray, AnyArray]:
        """An empty batch has a weight gradient, of zeros. Its job is that of one image."""
        p = self.job.problem
        return np.zeros(p.src_shape, p.data_type.dtype), np.zeros(
            p.weights_shape, p.data_type.dtype
        )

    def _residual(self, given: object) -> AnyArray:
        if not self.problem.residual:
            raise ArgumentError("the layer has no residual; configure it with residual= first")
        if (array := self.array("residual", self.residual if given is None else given)) is None:
            raise StateError(
                "the layer was configured without values for its residual;"
                " pass them as run(residual=...)"
            )
        return array

    def _configured_src(self) -> Operand:
        if self.src is None:
            raise StateError("the layer was configured without values for src; pass them to run()")
        return self.src

    def _load_weights(self) -> None:
        weights = self.weights
        if weights.unread is None:
            return
        if weights.packed is not None:
            self.executor.load("weights", weights.unread)
            self.executor.load("packed", weights.packed)
        elif weights.info.are_values_constant:
            self.executor.load("weights", weights.unread)
            self.executor.prepare()
        else:
            self.executor.lend("weights", weights.unread, prepares=True)
        weights.mark_loaded()

    def _retain(self, old: "Configuration") -> None:
        """Take over the last configuration's weights, and its biases unless there are new ones."""
        if _meaning(self.weights.info) != _meaning(old.weights.info):
            raise ArgumentError(
                f"retain_internal_weights keeps weights of {old.weights.info!r:.200},"
                f" but this configuration describes {self.weights.info!r:.200}"
            )

        def moved(array: AnyArray | None) -> AnyArray | None:
            return array if array is None or self.device is old.device else to_host(array)

        if old.weights.unread is None and old.weights.loaded:
            self.weights.unread = moved(old._held("weights"))
            self.weights.packed, self.weights.packing = moved(old._held("packed")), old.job.packing
        else:
            self.weights.unread, self.weights.packed = moved(old.weights.unread), None
        if self.biases.unread is None:
            kept = old.biases.unread
            if kept is None and old.biases.loaded:
                kept = old._held("biases")
            self.biases = Parameter("biases", old.biases.info, moved(kept))


def _meaning(info: TensorInfo) -> TensorInfo:
    return replace(info, are_values_constant=True)
