"""`InferenceSession`."""

import statistics
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from convsel.errors import ArgumentError, NotPicklableError, UnsupportedError
from convsel.frontends.onnx import feeds
from convsel.frontends.onnx.model import NodeArg
from convsel.frontends.onnx.report import Report, report_of
from convsel.frontends.onnx.source import Source
from convsel.frontends.onnx.stages import Stage, Stages
from convsel.runtime.cuda.device import CudaDevice
from convsel.runtime.device import Device
from convsel.runtime.lookup import DeviceLike, find_device
from convsel.runtime.opencl.device import OpenCLDevice


class InferenceSession:
    """An ONNX model as one plan on a device, used as ONNX Runtime's session is.

    A model of fixed sizes is planned and built here, and any other at its first run of each size.
    Threads may share a session.
    """

    def __init__(
        self, model_or_path: Any, device: DeviceLike = None, enable_fast_math: bool = False
    ) -> None:
        self._device = find_device(device)
        if isinstance(self._device, CudaDevice):
            raise UnsupportedError(
                f"a session runs through OpenCL, not on {self._device.name}; pass device='nvidia'"
            )
        self._source = Source(model_or_path, isinstance(self._device, OpenCLDevice))
        self._interface = self._source.interface
        self._stages = Stages(self._source, self._device, bool(enable_fast_math))
        self._latest: list[Stage] = []
        self._lock = threading.Lock()
        if all(
            each.dtype and each.shape is not None and all(isinstance(n, int) for n in each.shape)
            for each in self._interface.inputs
        ):
            self.prepare()

    @property
    def device(self) -> Device:
        """Where the model runs."""
        return self._device

    @property
    def report(self) -> Report:
        """What became of each node, at the sizes that were last run or prepared."""
        return self._report(self._latest, {})

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that `run` needs."""
        return list(self._interface.inputs)

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, in the order that `run` gives them."""
        return list(self._interface.outputs)

    def prepare(
        self,
        shapes: Mapping[str, Sequence[int]] | None = None,
        *,
        dims: Mapping[str, int] | None = None,
    ) -> None:
        """Plan and build for some inputs' shapes, or symbols' sizes, ahead of the first run."""
        values = feeds.sized(self._interface.inputs, dims or {}, shapes or {})
        with self._guard():
            self._latest = self._stages.ahead(values)

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Any]:
        """The named outputs, or all of them, each in memory of its own.

        `Tensor` inputs stay on the device, and so do the outputs, which are then not waited for.
        """
        if isinstance(output_names, str):
            raise ArgumentError(f"output_names is a list or None; pass [{output_names!r}]")
        feeds.check_names("output", output_names or (), self._interface.outputs)
        data = feeds.checked(self._interface.inputs, input_feed)
        last = self._run(data)[-1]
        made = last.loaded.outputs if last.loaded else {}

        def result(name: str) -> Any:
            found = data[name] if name in made else last.value_of(name, data)
            # What the device has not just made may be an input, a constant, or a view of one.
            return found.copy() if isinstance(found, np.ndarray) and name not in made else found

        return [result(name) for name in output_names or [o.name for o in self._interface.outputs]]

    def profile(self, input_feed: Mapping[str, Any], rounds: int = 9) -> Report:
        """The report with each node's median time. That of a fused node is in the other's.

        The device is waited for after each node, so the times add up to more than a run takes.
        """
        if not isinstance(rounds, int) or rounds < 1:
            raise ArgumentError(f"rounds must be a positive whole number, not {rounds!r}")
        given, samples = feeds.checked(self._interface.inputs, input_feed), []
        for _ in range(rounds):
            samples.append(defaultdict[int, float](float))
            stages = self._run(dict(given), samples[-1])
        return self._report(
            stages, {n: statistics.median(s[n] for s in samples) for n in samples[-1]}
        )

    def __reduce__(self) -> NoReturn:
        raise NotPicklableError(
            "an InferenceSession holds kernels and memory on a device, and cannot be pickled or"
            " copied; open another from the model"
        )

    def _run(self, data: dict[str, Any], seconds: dict[int, float] | None = None) -> list[Stage]:
        stages: list[Stage] = []
        while not stages or stages[-1].lowered.later:
            values = {name: feeds.described(each) for name, each in data.items()}
            with self._guard():
                stages.append(self._stages.following(stages, values, data))
            stages[-1].run(data, seconds)
        self._latest = stages
        return stages

    def _report(self, stages: list[Stage], seconds: Mapping[int, float]) -> Report:
        hosted = self._source.without_kernels
        return report_of(self._interface, self._device.name, stages, hosted, seconds)

    def _guard(self) -> "threading.Lock":
        self._device.queue  # noqa: B018 - it refuses a forked process, where the lock may be stuck
        return self._lock
