"""`InferenceSession`: a whole ONNX model on a device."""

import copy
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import onnxruntime

from convsel import engine
from convsel.engine import Device, DeviceLike, Tensor, TensorView
from convsel.errors import ArgumentError, NotPicklableError
from convsel.frontends.onnx import feeds
from convsel.frontends.onnx.model.structure import NodeArg
from convsel.frontends.onnx.planner import Planner
from convsel.frontends.onnx.prepared import PreparedModel
from convsel.frontends.onnx.report import Report, report_of
from convsel.frontends.onnx.stages import Stage
from convsel.frontends.onnx.tensors import copy_like


class _KeywordOnlyError(ArgumentError, TypeError):
    """An argument stands where ONNX Runtime's session takes something else."""


class InferenceSession:
    """Run an ONNX model on a device, with the interface of ONNX Runtime's session.

    Nodes that have no kernel run on ONNX Runtime. A model of fixed sizes is planned and built here,
    and any other at its first run of each size. Threads may share a session.

    Parameters
    ----------
    path_or_bytes : str, os.PathLike, bytes, onnx.ModelProto or onnx_ir.Model
        The model. One with external data must be given by its path. The session copies what it
        reads, so the files may change afterwards.
    sess_options : onnxruntime.SessionOptions, optional
        Its `intra_op_num_threads` applies to the nodes on the host. The rest is not used.
    providers, provider_options : sequence, optional
        Accepted as ONNX Runtime accepts them, and not used: `device` says where the model runs.
    device : str or device, optional
        The device, such as ``"cpu"``, ``"cuda:0"`` or ``"numpy"``. By default it is the one that
        ``CONVSEL_DEVICE`` names, or else the best that is present.
    enable_fast_math : bool, default False
        Whether convolutions may use the faster methods that have a looser tolerance.

    Raises
    ------
    ArgumentError
        If the model is damaged, or `device` or `enable_fast_math` is passed by position.
    UnsupportedError
        If neither a kernel nor ONNX Runtime can run a node, or the model is too large.

    Examples
    --------
    >>> import numpy as np, onnx.parser
    >>> from convsel.onnx import InferenceSession
    >>> text = "relu (float[N] x) => (float[N] y) { y = Relu (x) }"
    >>> model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 19]>' + text)
    >>> session = InferenceSession(model)
    >>> session.run(None, {"x": np.array([-1, 2], np.float32)})
    [array([0., 2.], dtype=float32)]
    """

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        *,
        device: DeviceLike = None,
        enable_fast_math: bool = False,
    ) -> None:
        _check_positional(sess_options, providers, provider_options)
        self._device = engine.find_device(device)
        threads = (sess_options and sess_options.intra_op_num_threads) or engine.get_num_threads()
        self._model = PreparedModel(path_or_bytes, threads, self._device is not engine.NUMPY)
        self._planner = Planner(self._model, self._device, bool(enable_fast_math))
        self._latest: list[Stage] = []
        if all(
            each.dtype is not None
            and each.shape is not None
            and all(isinstance(size, int) for size in each.shape)
            for each in self._model.inputs
        ):
            self.prepare()

    @property
    def device(self) -> Device:
        """The device that the model runs on."""
        return self._device

    @property
    def report(self) -> Report:
        """How each node runs, at the sizes that were last run or prepared."""
        return report_of(self._model, self._device.name, self._latest, {})

    def get_inputs(self) -> list[NodeArg]:
        """Describe the inputs that `run` needs.

        Returns
        -------
        list of NodeArg
            The inputs in order. One that has an initializer is a constant, and is left out.
        """
        return list(self._model.inputs)

    def get_outputs(self) -> list[NodeArg]:
        """Describe the model's outputs.

        Returns
        -------
        list of NodeArg
            The outputs, in the order that `run` gives them.
        """
        return list(self._model.outputs)

    def prepare(
        self,
        shapes: Mapping[str, Sequence[int]] | None = None,
        *,
        dims: Mapping[str, int] | None = None,
    ) -> None:
        """Plan and build for inputs of some sizes, ahead of their first run.

        Parameters
        ----------
        shapes : mapping, optional
            The whole shape of some inputs, by name.
        dims : mapping, optional
            The values of the symbolic sizes of the other inputs, by symbol.

        Raises
        ------
        ArgumentError
            If a size is left open, or the model cannot take these sizes.
        """
        values = feeds.sized_inputs(self._model.inputs, dims or {}, shapes or {})
        self._latest = self._planner.plan_ahead(values)

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Any]:
        """Compute the model's outputs.

        Parameters
        ----------
        output_names : sequence of str or None
            The outputs to return. None means all of them.
        input_feed : mapping
            Each input by name, as a NumPy array, a `Tensor`, or an array of PyTorch, CuPy or JAX.
            A session on ``cuda:N`` reads CUDA arrays in place, on their current stream. Inputs
            are never cast.

        Returns
        -------
        list
            The outputs, each in memory of its own. A library's CUDA arrays give CUDA arrays of
            that library, `Tensor` inputs give `Tensor` outputs if the whole model is on the device,
            and otherwise they are NumPy arrays. Outputs on a device are not waited for.

        Raises
        ------
        ArgumentError
            If an input is missing or has the wrong type or shape, or a node fails on its data.
        """
        if isinstance(output_names, str):
            raise ArgumentError(f"output_names is a list or None; pass [{output_names!r}]")
        if output_names:
            feeds.check_names("output", output_names, self._model.outputs)
        data = feeds.checked_feed(self._model.inputs, input_feed, self._device)
        example = _device_input(data)
        stages = self._run(data, example)

        def result(name: str) -> Any:
            for stage in stages:
                if name in stage.lowered.graph.outputs:
                    return engine.unwrap(data[name])
            # What the device has not just made may be an input or a constant.
            found = stages[-1].on_host(name, data)
            if not isinstance(found, np.ndarray):
                return copy.deepcopy(found)
            return engine.unwrap(copy_like(example, found, self._device))

        return list(map(result, output_names or self._model.output_names))

    def profile(self, input_feed: Mapping[str, Any], rounds: int = 9) -> Report:
        """Measure the time of each node.

        Each node is run and waited for on its own, so the times add up to more than a run takes.

        Parameters
        ----------
        input_feed : mapping
            The inputs, as for `run`.
        rounds : int, default 9
            How often to run the model.

        Returns
        -------
        Report
            The report with each node's median time. A fused node's time is part of the time of
            the node that it is fused into.
        """
        if not isinstance(rounds, int) or rounds < 1:
            raise ArgumentError(f"rounds must be a positive whole number, not {rounds!r}")
        given, samples = feeds.checked_feed(self._model.inputs, input_feed, self._device), []
        for _ in range(rounds):
            samples.append(defaultdict[int, float](float))
            stages = self._run(dict(given), None, samples[-1])
        medians = {node: statistics.median(each[node] for each in samples) for node in samples[-1]}
        return report_of(self._model, self._device.name, stages, medians)

    def __reduce__(self) -> NoReturn:
        raise NotPicklableError(
            "an InferenceSession holds kernels and memory on a device, and cannot be pickled or"
            " copied; open another from the model"
        )

    def _run(
        self, data: dict[str, Any], example: Any, seconds: dict[int, float] | None = None
    ) -> list[Stage]:
        stages: list[Stage] = []
        while not stages or stages[-1].lowered.later:
            signature = self._planner.signature(data)
            stages.append(self._planner.next_stage(stages, signature, data))
            # `Tensor` inputs give `Tensor` outputs only if the whole model is on the device.
            if isinstance(example, Tensor) and (stages[-1].pieces or stages[-1].lowered.later):
                example = None
            stages[-1].run(data, example, seconds)
        self._latest = stages
        return stages


def _device_input(data: Mapping[str, Any]) -> Any:
    """Return the first input that is in a device's memory. The outputs will be of its kind."""
    for each in data.values():
        if isinstance(each, (Tensor, TensorView)):
            return each
    return None


def _check_positional(sess_options: Any, providers: Any, provider_options: Any) -> None:
    for name, value, kind, expected in (
        ("sess_options", sess_options, onnxruntime.SessionOptions, "an onnxruntime.SessionOptions"),
        ("providers", providers, list | tuple, "a list"),
        ("provider_options", provider_options, list | tuple, "a list"),
    ):
        if value is not None and not isinstance(value, kind):
            raise _KeywordOnlyError(
                f"{name} must be {expected} or None, not {value!r}; device and enable_fast_math are"
                " keyword-only, as in InferenceSession(model, device='cpu', enable_fast_math=True)"
            )
