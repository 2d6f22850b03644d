"""`InferenceSession`: a whole ONNX model on a device."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NoReturn, TypeVar

import onnxruntime

from convsel import engine
from convsel.engine import Device, DeviceLike, Tensor
from convsel.errors import ArgumentError, NotPicklableError
from convsel.frontends.onnx import feeds
from convsel.frontends.onnx.host.onnx_runtime import HostError
from convsel.frontends.onnx.model.structure import ModelMetadata, NodeArg
from convsel.frontends.onnx.placement import nodes_for_host
from convsel.frontends.onnx.prepared import PreparedModel, checked_model
from convsel.frontends.onnx.report import Report, with_precision
from convsel.frontends.onnx.runners import HostRunner, Runner, StagedRunner
from convsel.graph.precision import precision_type, speeds_up_products

_T = TypeVar("_T")
_RUNNERS_KEPT = 4
_NOTHING_FED = frozenset[str]()


class _KeywordOnlyError(ArgumentError, TypeError):
    """An argument stands where ONNX Runtime's session takes something else."""


class InferenceSession:
    """Run an ONNX model on a device, with the interface of ONNX Runtime's session.

    Nodes that have no kernel run on ONNX Runtime, and so on a CPU do the parts that the kernels
    would not speed up. A model of fixed sizes is planned and built here, and any other at its first
    run. Threads may share a session.

    Parameters
    ----------
    path_or_bytes : str, os.PathLike, bytes, onnx.ModelProto or onnx_ir.Model
        The model. One with external data must be given by its path. The session copies what it
        reads, so the files may change afterwards.
    sess_options : onnxruntime.SessionOptions, optional
        Its `intra_op_num_threads` limits ONNX Runtime and a CPU device, and ``ORT_DISABLE_ALL``
        keeps ONNX Runtime's graph optimizations off. The rest is not used.
    providers, provider_options : sequence, optional
        Accepted as ONNX Runtime accepts them, and not used: `device` says where the model runs.
    device : str or device, optional
        The device, such as ``"cpu"``, ``"cuda:0"`` or ``"numpy"``. By default it is the one that
        ``CONVSEL_DEVICE`` names, or else the best that is present.
    enable_fast_math : bool, default False
        Whether convolutions may use the faster methods that have a looser tolerance.
    precision : {"f16", "bf16", "f32"}, optional
        With ``"f16"`` or ``"bf16"``, a float32 model's convolutions and matrix products on the
        device store and multiply their tensors in that type, and sum in float32. The inputs and
        outputs stay float32. By default every tensor has the type that the model gives it.
    placement : {"auto", "device"}, optional
        With ``"device"``, every node that has a kernel runs on the device, even on a CPU. By
        default it is what ``CONVSEL_PLACEMENT`` says, or else ``"auto"``.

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
        precision: Literal["f16", "bf16", "f32"] | None = None,
        placement: Literal["auto", "device"] | None = None,
    ) -> None:
        _check_positional(sess_options, providers, provider_options)
        self._precision = precision_type(precision)
        chosen = placement or os.environ.get("CONVSEL_PLACEMENT") or "auto"
        if chosen not in ("auto", "device"):
            name = "placement" if placement else "CONVSEL_PLACEMENT"
            raise ArgumentError(f"{name} must be 'auto' or 'device', not {chosen!r}")
        self._device, self._enable_fast_math = engine.find_device(device), bool(enable_fast_math)
        options = sess_options or onnxruntime.SessionOptions()
        self._threads = max(options.intra_op_num_threads, 0) or engine.get_num_threads()
        self._optimize = options.graph_optimization_level.name != "ORT_DISABLE_ALL"
        self._model, self._runners = checked_model(path_or_bytes), engine.Cache(_RUNNERS_KEPT)
        self._overridable = frozenset(each.name for each in self._model.overridable)
        is_cpu = self._device.facts.kind == "cpu" and not engine.is_checking(self._device)
        self._by_cost = chosen == "auto" and is_cpu
        try:
            self._usual = self._latest = self._new_runner(_NOTHING_FED, self._by_cost)
        except ArgumentError:
            if not self._by_cost:
                raise
            # The kernels run some nodes that ONNX Runtime refuses, and name a fault more clearly.
            self._by_cost = False
            self._usual = self._latest = self._new_runner(_NOTHING_FED, False)

    @property
    def device(self) -> Device:
        """The device that the model runs on."""
        return self._device

    @property
    def report(self) -> Report:
        """How each node runs, at the sizes that were last run or prepared."""
        return with_precision(self._latest.report(), self._precision)

    def get_inputs(self) -> list[NodeArg]:
        """Describe the inputs that `run` needs.

        Returns
        -------
        list of NodeArg
            The inputs in order. One that has an initializer is left out.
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

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Describe the inputs that have a default, and that `run` may also be given.

        Returns
        -------
        list of NodeArg
            The initializers that the model lists as inputs. The model is compiled once more for
            each set of them that is fed.
        """
        return list(self._model.overridable)

    def get_modelmeta(self) -> ModelMetadata:
        """Return what the model says of itself.

        Returns
        -------
        ModelMetadata
            Its names, descriptions, version and custom entries.
        """
        return copy.deepcopy(self._model.metadata)

    def get_providers(self) -> list[str]:
        """Name the providers of ONNX Runtime that the session uses.

        Returns
        -------
        list of str
            Always ``["CPUExecutionProvider"]``. `device` says where the kernels run.
        """
        return ["CPUExecutionProvider"]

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
        self._attempt({}, lambda runner: runner.prepare(values))

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """Compute the model's outputs.

        Parameters
        ----------
        output_names : sequence of str or None
            The outputs to return. None means all of them.
        input_feed : mapping
            Each input by name, as a NumPy array, a `Tensor`, or an array of PyTorch, CuPy or JAX.
            A session on ``cuda:N`` reads CUDA arrays in place, on their current stream. Inputs
            are never cast.
        run_options : onnxruntime.RunOptions, optional
            Setting its `terminate` ends the run before its next stage.

        Returns
        -------
        list
            The outputs, each in memory of its own. A library's CUDA arrays give CUDA arrays of
            that library, `Tensor` inputs give `Tensor` outputs if the whole model is on the device,
            and otherwise they are NumPy arrays. Outputs on a device are not waited for.

        Raises
        ------
        ArgumentError
            If an input is missing or has the wrong type or shape, a node fails on its data, or the
            run is terminated.
        """
        if isinstance(output_names, str):
            raise ArgumentError(f"output_names is a list or None; pass [{output_names!r}]")
        if output_names:
            feeds.check_names("output", output_names, self._model.outputs)
        if run_options is not None and not isinstance(run_options, onnxruntime.RunOptions):
            raise ArgumentError(f"run_options is a RunOptions or None, not {run_options!r:.40}")
        names = output_names or self._model.output_names
        return self._attempt(input_feed, lambda runner: runner.run(names, input_feed, run_options))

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
        report = self._attempt(input_feed, lambda runner: runner.profile(input_feed, rounds))
        return with_precision(report, self._precision)

    def __reduce__(self) -> NoReturn:
        raise NotPicklableError(
            "an InferenceSession holds kernels and memory on a device, and cannot be pickled or"
            " copied; open another from the model"
        )

    def _attempt(self, feed: Mapping[str, Any], use: Callable[[Runner], _T]) -> _T:
        """Use the runner that suits a feed. What ONNX Runtime fails at is tried on the kernels."""
        if not isinstance(feed, (dict, Mapping)):
            raise ArgumentError(
                f"the inputs go in a dict by their names, not a {type(feed).__name__}"
            )
        fed = self._overridable and self._overridable.intersection(feed)
        # Inputs that are on the device keep the model there, so that its outputs can stay too.
        by_cost = self._by_cost and Tensor not in map(type, feed.values())
        try:
            return self._use(fed, by_cost, use)
        except HostError:
            if not (by_cost and self._usual.leaves_kernels_unused):
                raise
        return self._use(fed, False, use)

    def _use(self, fed: frozenset[str], by_cost: bool, use: Callable[[Runner], _T]) -> _T:
        runner = self._usual
        if fed or by_cost != self._by_cost:
            runner = self._runners.get((fed, by_cost), partial(self._new_runner, fed, by_cost))
        result = use(runner)
        self._latest = runner
        return result

    def _new_runner(self, fed: frozenset[str], by_cost: bool) -> Runner:
        """Compile the model with the initializers in `fed` as inputs."""
        model = self._model.with_fed(fed)
        in_pairs = by_cost and speeds_up_products(self._precision, self._device)
        for_host = nodes_for_host(model, in_pairs) if by_cost else {}
        optimize = self._optimize and bool(for_host)
        if for_host and len(for_host) == len(model.nodes):
            return HostRunner(model, self._device, self._threads, for_host, optimize)
        if self._device is engine.NUMPY:
            for_host = dict.fromkeys(model.nodes, "the NumPy device has no kernels")
        prepared = PreparedModel(model, self._threads, for_host, optimize, self._precision)
        runner = StagedRunner(prepared, self._device, self._enable_fast_math)
        if prepared.has_fixed_sizes:
            runner.prepare(feeds.sized_inputs(model.inputs, {}, {}))
        return runner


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
