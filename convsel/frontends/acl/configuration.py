"""One configuration of a layer: its tensors, its executable and its packed weights."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convsel import engine
from convsel.engine import AnyArray, Operand, PackedWeights, ProblemExecutable, original_of, to_host
from convsel.errors import ArgumentError, StateError
from convsel.frontends.acl.parameters import Parameter
from convsel.frontends.acl.request import Request
from convsel.frontends.acl.signature import Signature
from convsel.problem.data_types import DataType
from convsel.problem.enums import Gradient
from convsel.problem.infos import TensorInfo, WeightsInfo
from convsel.problem.weight_format import WeightFormat


class Arguments:
    """A request whose tensors are known to fit it and its device. Nothing is built yet."""

    def __init__(self, request: Request) -> None:
        self.problem, self.device = (
            request.problem,
            engine.device_for(request.device, request.tensors),
        )
        self.signature = signature = Signature(request, self.device)
        given = {name: engine.data_of(each) for name, each in request.tensors.items()}
        stored = WeightFormat.of(request.weights_info)
        for name, operand in given.items():
            if operand is None or (name == "weights" and stored):
                continue
            if name == "dst":
                engine.writable_array_of(name, operand, signature.infos[name], self.device)
            elif name == "biases":
                engine.check_bias_range(self.problem, signature.array(name, operand))
            else:
                signature.array(name, operand)
        self.src, self.dst, self.residual, weights, biases = (
            original_of(given[name]) for name in ("src", "dst", "residual", "weights", "biases")
        )
        has_none = request.tensors["biases"] is None
        self.biases = Parameter("biases", signature.infos["biases"], biases, loaded=has_none)
        self.weights = Parameter("weights", signature.infos["weights"], weights)
        self.weights.packing = request.constraints.packing
        if stored and weights is not None:
            held: Any = getattr(given["weights"], "array", weights)
            text = request.weights_info.weight_format or ""
            originals, self.weights.packed = stored.split(text, to_host(held))
            self.weights.given = engine.in_layout(originals)


class Configuration(Arguments):
    """A configuration that is ready to run."""

    def __init__(self, request: Request, retained: "Configuration | None") -> None:
        super().__init__(request)
        if retained:
            self._retain(retained)
        self.executable = engine.compile_problem(
            self.problem,
            self.device,
            request.constraints,
            tune=request.tune,
            bias_input=not self.biases.info.are_values_constant,
        )
        self.selection, self.job = self.executable.selection, self.executable.job
        self.weights.keep_packing_if(self.job.packing, self.job.demand.packed_bytes)
        self._memory = self.executable.new_weights()
        self._placed = (
            request.device is not None
            or engine.is_cuda(self.device)
            or self.device.facts.kind != "gpu"
        )
        """Whether the layer stays on its device, whatever memory its inputs are in."""

    @cached_property
    def pipeline(self) -> engine.Pipeline | None:
        """What overlaps transfers with runs, where there are transfers."""
        infos = self.signature.infos
        if self.device.queue and self.device.facts.kind == "gpu" and self.problem.batch:
            return engine.Pipeline(self.device, infos["src"], infos["dst"])
        return None

    def prepare(self) -> None:
        """Copy and pack whatever constant values have not been read yet."""
        self.weights.check_present()
        self.biases.check_present()
        self._load_pending([])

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
        if (src_array := self.signature.resident_source(src)) is None:
            if not self._placed:
                self._follow(src := self.signature.as_operand("src", src))
            src, src_array = self.signature.source(src)
        signature, executable = self.signature, self.executable
        inputs = [src_array]
        if residual is not None or self.problem.residual:
            inputs.append(self._residual(residual))
        out, dst_array = signature.destination(self.dst if out is None else out, src)
        arrays = {} if weights is biases is None else self._replace(weights, biases)
        if self.weights.given is not None or self.biases.given is not None:
            self.weights.check_present()
            self.biases.check_present()
            executable = self._load_pending([src_array, dst_array])
            for parameter in (self.weights, self.biases):
                if parameter.given is not None:
                    known = arrays.get(parameter.name)
                    inputs.append(self._given(parameter) if known is None else known)
        elif not (self.weights.loaded and self.biases.loaded):
            self.prepare()  # which names what is missing
        executable.run(inputs, (dst_array,), self._memory, engine.needs_event(out))
        return engine.unwrap(out)

    def reshaped_weights(self) -> tuple[NDArray[np.uint8], WeightsInfo]:
        """The weights in their stored form."""
        if self.problem.gradient is Gradient.WEIGHT:
            raise StateError("a weight gradient packs nothing, so it has no reshaped weights")
        self.weights.check_present()
        self._load_pending([])
        memory, job, p = self._memory, self.job, self.problem
        if self.weights.given is not None:
            memory = self.executable.rebuilt(False, False).pack(self._given(self.weights))
        stored = WeightFormat(_meaning(self.weights.info), job.packing, job.demand.packed_bytes)
        info = WeightsInfo(True, p.kernel_w, p.kernel_h, p.out_channels, weight_format=str(stored))
        weights = memory.array("weights", self.weights.info)
        return stored.join(to_host(weights), to_host(self._packed_in(memory))), info

    def trace(self, src: Operand | None, residual: object = None) -> engine.Trace:
        """Run on a copy of everything, so that the layer's own state is left as it is."""
        x = self.signature.array("src", self._configured_src() if src is None else src)
        self.prepare()
        tensors = [x, self._values(self.weights), self._values(self.biases)]
        if residual is not None or self.problem.residual:
            tensors.append(self._residual(residual))
        return engine.trace(self.device, self.job, *map(to_host, tensors))

    def _replace(self, weights: object, biases: object) -> dict[str, AnyArray]:
        """Check new values, and only then take them."""
        new = [(p, v) for p, v in ((self.weights, weights), (self.biases, biases)) if v is not None]
        arrays = {p.name: self.signature.array(p.name, values) for p, values in new}
        engine.check_bias_range(self.problem, arrays.get("biases"))
        for parameter, values in new:
            if parameter is self.weights or self.problem.gradient is not Gradient.WEIGHT:
                parameter.replace(original_of(values))
        return arrays

    def _load_pending(self, operands: list[AnyArray]) -> ProblemExecutable:
        """Load the constant values that are new, and return the executable for the next run.

        Nothing is really done while a CUDA graph is captured. CUDA values then stay pending, and
        that run takes them as inputs.
        """
        pending = {p.name: self._given(p) for p in (self.biases, self.weights) if p.is_pending}
        if not pending:
            return self.executable
        with engine.stream_of_run(self.device, operands, [*pending.values()]) as capturing:
            for name, values in pending.items():
                parameter = self.weights if name == "weights" else self.biases
                if capturing and isinstance(values, engine.CudaArray):
                    continue
                if capturing and parameter.loaded:
                    raise StateError(
                        "the layer has new values to take in, which cannot be done while a CUDA"
                        " graph is being captured; run it once before"
                    )
                self._load(parameter, values)
        if self.weights.is_pending or self.biases.is_pending:
            inputs = self.weights.given is not None, self.biases.given is not None
            return self.executable.rebuilt(*inputs)
        return self.executable

    def _load(self, parameter: Parameter, values: AnyArray) -> None:
        if parameter is self.biases:
            self._memory.load("bias", values)
        elif parameter.packed is None:
            self.executable.pack(values, into=self._memory)
        else:
            self._memory.load("weights", values)
            self._memory.load("packed", parameter.packed)
        parameter.mark_loaded()

    def _follow(self, src: object) -> None:
        """A layer whose device was left to the default goes over to CUDA with its first input."""
        gpu = engine.cuda_device_of(src)
        if gpu is None or gpu.compiler.facts != self.device.facts:
            return
        old, signature = self.executable, self.signature.on(gpu)
        executable = old.rebuilt(old.weights_input, old.bias_input, gpu)
        memory = executable.new_weights()
        if self.weights.loaded:
            memory.load("weights", to_host(self._memory.array("weights", self.weights.info)))
            memory.load("packed", to_host(self._packed_in(self._memory)))
        if self.biases.loaded:
            memory.load("bias", to_host(self._memory.array("bias", self.biases.info)))
        self.device, self.signature, self.pipeline, self._placed = gpu, signature, None, True
        self.executable, self._memory = executable, memory

    def _given(self, parameter: Parameter) -> AnyArray:
        """The memory of the caller's tensor, as it is now."""
        array = self.signature.array(parameter.name, parameter.given)
        if parameter is self.biases:
            engine.check_bias_range(self.problem, array)
        return array

    def _values(self, parameter: Parameter) -> AnyArray:
        """The values that are in force, whoever holds them."""
        if parameter.given is not None:
            return self._given(parameter)
        name = "bias" if parameter is self.biases else "weights"
        array: AnyArray = self._memory.array(name, parameter.info)
        return array

    def _packed_in(self, memory: PackedWeights) -> AnyArray:
        info = TensorInfo((self.job.demand.packed_bytes,), DataType.QASYMM8)
        array: AnyArray = memory.array("packed", info)
        return array

    def _residual(self, given: object) -> AnyArray:
        if not self.problem.residual:
            raise ArgumentError("the layer has no residual; configure it with residual= first")
        if given is None and (given := self.residual) is None:
            raise StateError(
                "the layer was configured without values for its residual;"
                " pass them as run(residual=...)"
            )
        return self.signature.array("residual", given)

    def _configured_src(self) -> Any:
        if self.src is None:
            raise StateError("the layer was configured without values for src; pass them to run()")
        return self.src

    def _retain(self, old: "Configuration") -> None:
        """Take over the last configuration's weights, and its biases unless there are new ones."""
        if _meaning(self.weights.info) != _meaning(old.weights.info):
            raise ArgumentError(
                f"retain_internal_weights keeps weights of {old.weights.info!r:.200},"
                f" but this configuration describes {self.weights.info!r:.200}"
            )

        def moved(array: AnyArray) -> AnyArray:
            return array if self.device is old.device else to_host(array)

        def kept(parameter: Parameter) -> object:
            if parameter.given is None:
                return engine.in_layout(moved(old._values(parameter))) if parameter.loaded else None
            is_alike = (self.device, self.signature.channels_last) == (
                old.device,
                old.signature.channels_last,
            )
            return parameter.given if is_alike else engine.in_layout(moved(old._given(parameter)))

        self.weights.replace(kept(old.weights))
        if old.weights.given is None and old.weights.loaded:
            self.weights.packed = moved(old._packed_in(old._memory))
            self.weights.packing = old.job.packing
        if self.biases.given is None:
            self.biases = Parameter("biases", old.biases.info, kept(old.biases))


def _meaning(info: TensorInfo) -> TensorInfo:
    return replace(info, are_values_constant=True)
