"""`ConvolutionLayer` and `configure`."""

import threading
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn, Self, Unpack

import numpy as np
from numpy.typing import NDArray

from convsel.engine import (
    NUMPY,
    Device,
    DeviceLike,
    Operand,
    Trace,
    claim_process,
    find_device,
    new_output,
    on_stream,
)
from convsel.errors import ArgumentError, NotPicklableError, StateError
from convsel.frontends.acl.configuration import Configuration
from convsel.frontends.acl.request import Options, Request, TensorLike, conv2d_info_of
from convsel.problem.enums import MethodName
from convsel.problem.geometry import ConvInfo
from convsel.problem.infos import (
    NO_ACTIVATION,
    NO_DILATION,
    NO_PADDING,
    PLAIN_WEIGHTS,
    ActivationLayerInfo,
    Size2D,
    TensorInfo,
    WeightsInfo,
)
from convsel.problem.problem import ConvProblem
from convsel.selection.result import Selection


class ConvolutionLayer:
    """ACL's `CLConvolutionLayer`: configure once, run many times. Threads may share one."""

    def __init__(self, device: DeviceLike = None) -> None:
        self._device = device
        self._configuration: Configuration | None = None
        self._lock = threading.Lock()

    def configure(
        self,
        src: TensorLike | ConvProblem,
        weights: TensorLike | None = None,
        biases: TensorLike | None = None,
        dst: TensorLike | None = None,
        conv_info: ConvInfo = NO_PADDING,
        weights_info: WeightsInfo = PLAIN_WEIGHTS,
        dilation: Size2D | int = NO_DILATION,
        act_info: ActivationLayerInfo = NO_ACTIVATION,
        enable_fast_math: bool = False,
        num_groups: int = 1,
        **options: Unpack[Options],
    ) -> Self:
        """Check the arguments, choose a variant and build it. A failure changes nothing.

        The keyword-only options are `data_layout`, `dst_quantization`, `transposed`,
        `output_padding`, `padding_mode`, `residual`, `method`, `variant`, `max_workspace`, `tune`
        and `device`. Tensors are held by reference and read later.
        """
        arguments: dict[str, Any] = {
            "biases": biases,
            "dst": dst,
            "conv_info": conv_info,
            "weights_info": weights_info,
            "dilation": dilation,
            "act_info": act_info,
            "enable_fast_math": enable_fast_math,
            "num_groups": num_groups,
            **options,
        }
        if arguments.get("device") is None:
            arguments["device"] = self._device
        with self._guard():
            retained = None
            if conv2d_info_of(arguments).weights_info.retain_internal_weights:
                retained = self._configured("retain_internal_weights")
                weights = retained.weights.info if weights is None else weights
                arguments["device"] = arguments["device"] or retained.device
            self._configuration = Configuration(Request.of(src, weights, arguments), retained)
        return self

    def prepare(self) -> None:
        """Read and pack the weights and biases. The first `run` does this if need be."""
        with self._guard():
            self._configured("prepare").prepare()

    def run(
        self,
        src: Operand | None = None,
        *,
        weights: Operand | None = None,
        biases: Operand | None = None,
        residual: Operand | None = None,
        out: Operand | None = None,
        stream: object = None,
    ) -> Any:
        """Convolve `src`, or the configured input, and return the output.

        That is `out`, else the configured `dst`, else a new tensor of the input's kind. The call
        waits only if the input or output is a host array. New `weights` and `biases` stay in force.
        CUDA memory is used on `stream`, or else on the current stream of its library.
        """
        if stream is not None:
            with on_stream(stream):
                return self.run(src, weights=weights, biases=biases, residual=residual, out=out)
        with self._guard():
            return self._configured("run").run(src, weights, biases, out, residual)

    def map(self, batches: Iterable[NDArray[Any]], *, depth: int = 4) -> Iterator[NDArray[Any]]:
        """The results of a stream of NumPy batches, in order, each a new array.

        On a GPU, the transfers and runs of up to `depth` batches overlap. The stream keeps the
        configuration that it started with.
        """
        own = self._configured("map")
        if not isinstance(depth, int) or depth < 1:
            raise ArgumentError(f"depth must be a positive whole number, not {depth!r}")

        def checked(batch: object) -> NDArray[Any]:
            if not isinstance(batch, np.ndarray):
                raise ArgumentError(f"map takes NumPy arrays, not {type(batch).__name__}")
            own.signature.array("src", batch)
            return batch

        def run(src: Operand, out: Operand) -> Any:
            with self._guard():
                return own.run(src, None, None, out)

        if own.pipeline:
            return own.pipeline.map(run, map(checked, batches), depth)
        return (
            run(x, new_output(x, own.signature.infos["dst"], NUMPY)) for x in map(checked, batches)
        )

    def trace(self, src: Operand | None = None, *, residual: Operand | None = None) -> Trace:
        """Run stage by stage, keeping every intermediate buffer and comparing it with NumPy's."""
        with self._guard():
            return self._configured("trace").trace(src, residual)

    def reshaped_weights(self) -> tuple[NDArray[np.uint8], WeightsInfo]:
        """The packed weights, and the `WeightsInfo` with which `configure` takes them back."""
        with self._guard():
            return self._configured("reshaped_weights").reshaped_weights()

    @property
    def method(self) -> MethodName:
        """The chosen method."""
        return self._configured("method").selection.method

    @property
    def selection(self) -> Selection:
        """Why this method was chosen, and why not the others."""
        return self._configured("selection").selection

    @property
    def problem(self) -> ConvProblem:
        """The convolution in its canonical form."""
        return self._configured("problem").problem

    @property
    def device(self) -> Device:
        """Where the layer runs."""
        return self._configuration.device if self._configuration else find_device(self._device)

    @property
    def workspace_bytes(self) -> int:
        """The scratch that a run needs, which the layers of one queue share."""
        return self._configured("workspace_bytes").job.plan.workspace_bytes

    @property
    def weights_bytes(self) -> int:
        """The memory of the packed weights, and of the layer's copy of the originals."""
        own = self._configured("weights_bytes")
        return own.job.demand.packed_bytes + own.problem.tensor_bytes["weights"]

    @property
    def dst_info(self) -> TensorInfo:
        """The output's description."""
        return self._configured("dst_info").signature.infos["dst"]

    def __reduce__(self) -> NoReturn:
        raise NotPicklableError(
            "a ConvolutionLayer holds kernels and memory on a device, and cannot be pickled or"
            " copied; keep its .problem and .reshaped_weights(), and configure one from those"
        )

    def __repr__(self) -> str:
        own = self._configuration
        state = f"{own.selection.variant}: {own.problem}" if own else "(not configured)"
        return f"<ConvolutionLayer {state}>"

    def _guard(self) -> "threading.Lock":
        """The layer's lock, which after a fork could be held by a thread that is gone."""
        if self._configuration and self._configuration.device is not NUMPY:
            claim_process()
        return self._lock

    def _configured(self, what: str) -> Configuration:
        if self._configuration is None:
            raise StateError(f"{what} needs a configured layer; call configure() on it first")
        return self._configuration


def configure(
    src: TensorLike | ConvProblem,
    weights: TensorLike | None = None,
    biases: TensorLike | None = None,
    dst: TensorLike | None = None,
    conv_info: ConvInfo = NO_PADDING,
    weights_info: WeightsInfo = PLAIN_WEIGHTS,
    dilation: Size2D | int = NO_DILATION,
    act_info: ActivationLayerInfo = NO_ACTIVATION,
    enable_fast_math: bool = False,
    num_groups: int = 1,
    **options: Unpack[Options],
) -> ConvolutionLayer:
    """A new layer, configured as by `ConvolutionLayer.configure`."""
    configs = (conv_info, weights_info, dilation, act_info, enable_fast_math, num_groups)
    layer = ConvolutionLayer(options.get("device"))
    return layer.configure(src, weights, biases, dst, *configs, **options)


def layer_of(request: Request) -> ConvolutionLayer:
    """A new layer for arguments that are checked already."""
    layer = ConvolutionLayer(request.device)
    layer._configuration = Configuration(request, None)
    return layer
