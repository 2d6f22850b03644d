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
    """A convolution that is configured once and run many times, like ACL's `CLConvolutionLayer`.

    Threads may share a layer; their runs take turns. A layer cannot be pickled, so store its
    `problem` and `reshaped_weights` instead.

    Parameters
    ----------
    device : Device, str, or a pyopencl device or queue, optional
        The device to use when `configure` names none.

    Examples
    --------
    >>> import numpy as np
    >>> from convsel import ConvolutionLayer
    >>> layer = ConvolutionLayer().configure((1, 3, 8, 8), np.ones((4, 3, 3, 3), "f"))
    >>> layer.dst_info.shape
    (1, 4, 6, 6)
    >>> round(layer.run(np.full((1, 3, 8, 8), 2, "f")).max())
    54
    """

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
        """Check the arguments, choose a variant and build it, replacing any earlier configuration.

        The arguments and errors are those of `convsel.configure`. A call that fails changes
        nothing. With ``WeightsInfo(retain_internal_weights=True)`` the layer keeps its weights,
        and its biases unless new ones are given.

        Returns
        -------
        ConvolutionLayer
            This layer.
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
        """Read and pack the constant weights and biases now, rather than at the first `run`.

        Later changes to those arrays have no effect, unless they are passed to `run` again.

        Raises
        ------
        StateError
            If the layer is not configured, or has only descriptions of its weights or biases.
        """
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
        """Run the convolution.

        The call waits for the result only if the input or the output is on the host. It waits
        for the pyopencl events of its operands, and adds its own event to the output.

        Parameters
        ----------
        src : tensor, optional
            The input of this run only. The default is the configured input, as it is now.
        weights, biases : tensor, optional
            New values, which later runs use too.
        residual : tensor, optional
            The residual of this run only, for a layer that was configured with one.
        out : tensor, optional
            Where to write the output. It may overlap `src`.
        stream : CUDA stream or int, optional
            The stream for CUDA arrays. The default is the current stream of the input's library.

        Returns
        -------
        tensor
            `out`, or else the configured `dst`, or else a new tensor of the input's kind.

        Raises
        ------
        ArgumentError
            If a tensor does not have the configured shape and type, or is on another device.
        StateError
            If the layer is not configured, or has no values for one of its tensors.
        """
        if stream is not None:
            with on_stream(stream):
                return self.run(src, weights=weights, biases=biases, residual=residual, out=out)
        with self._guard():
            return self._configured("run").run(src, weights, biases, out, residual)

    def map(self, batches: Iterable[NDArray[Any]], *, depth: int = 4) -> Iterator[NDArray[Any]]:
        """Run the layer on each of a sequence of NumPy batches.

        On a GPU, the uploads, runs and downloads of several batches overlap. Configuring the
        layer again does not affect an iterator that has already been made.

        Parameters
        ----------
        batches : iterable of numpy.ndarray
            The inputs, each with the configured shape and type.
        depth : int, default 4
            The most batches that are in flight at once.

        Returns
        -------
        iterator of numpy.ndarray
            The results in order, each a new array.
        """
        configuration = self._configured("map")
        if not isinstance(depth, int) or depth < 1:
            raise ArgumentError(f"depth must be a positive whole number, not {depth!r}")

        def checked(batch: object) -> NDArray[Any]:
            if not isinstance(batch, np.ndarray):
                raise ArgumentError(f"map takes NumPy arrays, not {type(batch).__name__}")
            configuration.signature.array("src", batch)
            return batch

        def run(src: Operand, out: Operand) -> Any:
            with self._guard():
                return configuration.run(src, None, None, out)

        if configuration.pipeline:
            return configuration.pipeline.map(run, map(checked, batches), depth)
        return (
            run(x, new_output(x, configuration.signature.infos["dst"], NUMPY))
            for x in map(checked, batches)
        )

    def trace(self, src: Operand | None = None, *, residual: Operand | None = None) -> Trace:
        """Run launch by launch, and compare each intermediate buffer with the NumPy version's.

        Parameters
        ----------
        src, residual : tensor, optional
            As for `run`.

        Returns
        -------
        Trace
            Every launch, with its time and the buffers that it wrote.

        Raises
        ------
        ArgumentError
            On the NumPy device, or if the trace would hold more than 1 GiB.
        """
        with self._guard():
            return self._configured("trace").trace(src, residual)

    def reshaped_weights(self) -> tuple[NDArray[np.uint8], WeightsInfo]:
        """Return the packed weights in a form that can be stored. Every later release reads it.

        Returns
        -------
        packed : numpy.ndarray
            A `uint8` array with the packed and the original weights, but not the biases.
        weights_info : WeightsInfo
            What to pass to `configure` together with that array.
        """
        with self._guard():
            return self._configured("reshaped_weights").reshaped_weights()

    @property
    def method(self) -> MethodName:
        """The chosen method."""
        return self._configured("method").selection.method

    @property
    def selection(self) -> Selection:
        """The chosen variant, why it was chosen, and why the others were not."""
        return self._configured("selection").selection

    @property
    def problem(self) -> ConvProblem:
        """The convolution that was configured, as a `ConvProblem`."""
        return self._configured("problem").problem

    @property
    def device(self) -> Device:
        """The device that the layer runs on."""
        return self._configuration.device if self._configuration else find_device(self._device)

    @property
    def workspace_bytes(self) -> int:
        """The scratch memory that a run needs, in bytes. The layers of one queue share it."""
        return self._configured("workspace_bytes").job.plan.workspace_bytes

    @property
    def weights_bytes(self) -> int:
        """The bytes taken by the packed weights and by the layer's copy of the originals."""
        configuration = self._configured("weights_bytes")
        return configuration.job.demand.packed_bytes + configuration.problem.tensor_bytes["weights"]

    @property
    def dst_info(self) -> TensorInfo:
        """The description of the output, from which a `Tensor` can be made for it."""
        return self._configured("dst_info").signature.infos["dst"]

    def __reduce__(self) -> NoReturn:
        raise NotPicklableError(
            "a ConvolutionLayer holds kernels and memory on a device, and cannot be pickled or"
            " copied; keep its .problem and .reshaped_weights(), and configure one from those"
        )

    def __repr__(self) -> str:
        configuration = self._configuration
        state = (
            f"{configuration.selection.variant}: {configuration.problem}"
            if configuration
            else "(not configured)"
        )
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
    """Create a layer: check the arguments, choose a variant and build its kernels.

    The positional arguments are those of ACL's ``CLConvolutionLayer::configure``. A tensor may be
    a NumPy array, a pyopencl array, a `Tensor`, or anything with ``__dlpack__``. It is held by
    reference, and read at the first run. It may also be only described, by a `TensorInfo` or by a
    shape tuple, which means F32; its values are then passed to `run`. Nothing is cast, so the
    types must agree.

    Parameters
    ----------
    src : tensor or ConvProblem
        The input, such as (N, C, H, W), with any number of batch axes. A `ConvProblem` stands for
        all the tensors and settings, so only the options from `method` on may be given with it.
    weights : tensor
        The weights, OIHW or with channels last OHWI. A rank of 3 makes the convolution 1-D, and a
        rank of 5 makes it 3-D. They may also be the packed array from `reshaped_weights`.
    biases : tensor, optional
        One value for each output channel. They are `int32` for quantized data.
    dst : tensor, optional
        Where every run writes its output. A description alone is checked, and sets the output's
        type and quantization.
    conv_info : PadStrideInfo, Conv2dInfo or Conv3dInfo, optional
        The strides and padding. The default is a stride of 1 and no padding.
    weights_info : WeightsInfo, optional
        Says that the weights are packed, or that the layer keeps those that it has.
    dilation : Size2D or int, default 1
        The spacing of the kernel's taps. A tuple is refused, as its order would be ambiguous.
    act_info : ActivationLayerInfo, optional
        The fused activation.
    enable_fast_math : bool, default False
        Whether faster variants with a looser tolerance are allowed.
    num_groups : int, default 1
        The number of groups that the channels are divided into.
    **options
        The keyword-only arguments below.

    Other Parameters
    ----------------
    data_layout : DataLayout or str, optional
        The layout of arrays and shapes that do not state one. The default is NCHW.
    dst_quantization : QuantizationInfo, optional
        The scale and offset of a quantized output.
    transposed : bool, default False
        Whether it is a transposed convolution, whose weights are (in, out / groups, ...).
    output_padding : int, tuple of int, Size2D or Size3D, default 0
        The outputs that a transposed convolution adds at the end of each axis.
    padding_mode : {"zeros", "reflect", "symmetric", "replicate", "circular"}, default "zeros"
        What the padding holds.
    residual : tensor, optional
        A tensor like the output, which is added after the bias and before the activation.
    method : ConvolutionMethod, str or a collection of them, optional
        The methods to choose among. The default is all of them.
    variant : str, optional
        The name of one variant to use, as `explain` lists them.
    max_workspace : int, optional
        A limit on scratch memory, in bytes.
    tune : bool, TuningMode or str, default False
        Whether to time the candidates first, unless that was done before. True means NORMAL.
    device : Device, str, or a pyopencl device or queue, optional
        Where to run. A string is part of a device's name, "cuda:N" or "numpy". The default is
        the device of the tensors, or else the default device.

    Returns
    -------
    ConvolutionLayer
        The configured layer.

    Raises
    ------
    ArgumentError
        If the arguments do not describe a convolution.
    UnsupportedError
        If none of the allowed methods can run it.
    DeviceError
        If the device does not work, or a kernel does not build.

    Examples
    --------
    >>> import numpy as np
    >>> import convsel
    >>> x, w = np.ones((1, 3, 8, 8), "f"), np.ones((4, 3, 3, 3), "f")
    >>> layer = convsel.configure(x, w, conv_info=convsel.PadStrideInfo(1, 1, 1, 1))
    >>> y = layer.run()
    >>> y.shape, round(y[0, 0, 4, 4])
    ((1, 4, 8, 8), 27)
    """
    configs = (conv_info, weights_info, dilation, act_info, enable_fast_math, num_groups)
    layer = ConvolutionLayer(options.get("device"))
    return layer.configure(src, weights, biases, dst, *configs, **options)


def layer_of(request: Request) -> ConvolutionLayer:
    """A new layer for arguments that are checked already."""
    layer = ConvolutionLayer(request.device)
    layer._configuration = Configuration(request, None)
    return layer
