"""The libraries that run a whole network, each in a process of its own."""

import ctypes
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import convsel
from benchmarks.networks.inputs import new_process
from benchmarks.turns import wait_until_idle
from convsel.runtime.measuring.measure import seconds_per_call


@dataclass(frozen=True)
class Task:
    """A network with its input, and how every side is to run it."""

    name: str
    path: Path
    x: Any
    device: str | None = None
    gpu: bool = False
    fast_math: bool = False
    bf16: bool = False
    has_vnni: bool = False


Runner = tuple[Callable[[], Any], Callable[[], object]]
"""A call that gives the output, and one that waits for it."""


def _session(task: Task) -> Any:
    from convsel.onnx import InferenceSession

    precision: dict[str, Any] = {"precision": "bf16"} if task.bf16 else {}
    session = InferenceSession(
        task.path, device=task.device, enable_fast_math=task.fast_math, **precision
    )
    session.run(None, {"x": task.x})
    if session.report.on_host:
        print(f"{task.name}: {session.report.summary}", flush=True)
    return session


def convsel_session(task: Task) -> Runner:
    """With default settings. A GPU's tensors are resident."""
    session = _session(task)
    src = convsel.Tensor.from_numpy(task.x, device=session.device) if task.gpu else task.x
    return lambda: session.run(None, {"x": src})[0], session.device.sync


def onnx_runtime(task: Task) -> Runner:
    """With all its optimizations and all cores. It is told any sizes that the model leaves free."""
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 3
    # Without this, its 8-bit sums saturate on a CPU that lacks VNNI. With VNNI it only costs time.
    if not task.has_vnni:
        settings.add_session_config_entry("session.x64quantprecision", "1")
    for name, size in zip(("batch", "channels", "height", "width"), task.x.shape, strict=False):
        settings.add_free_dimension_override_by_name(name, size)
    session = onnxruntime.InferenceSession(task.path, settings, ["CPUExecutionProvider"])
    return lambda: session.run(None, {"x": task.x})[0], lambda: None


def open_vino(task: Task) -> Runner:
    """Compiled for latency and for the input's size, and copying neither input nor output."""
    import openvino

    core = openvino.Core()
    model = core.read_model(task.path)
    model.reshape(list(task.x.shape))
    precision = "bf16" if task.bf16 else "f32"
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer([task.x], share_inputs=True, share_outputs=True)[0], lambda: None


def pytorch(task: Task, backend: str | None = None) -> Runner:
    """In channels-last, eagerly or frozen by a backend. TF32 goes with fast math."""
    import torch

    from benchmarks.networks.models import module_of

    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = task.fast_math
    torch.set_grad_enabled(False)
    torch.compiler.reset()
    place = {"device": "cuda" if task.gpu else "cpu"}
    place |= {"memory_format": torch.channels_last} if task.x.ndim == 4 else {}
    module, src = module_of(task.name).to(**place), torch.from_numpy(task.x).to(**place)
    if backend:
        module = torch.compile(module, backend=backend, options={"freezing": True})
    return partial(module, src), torch.cuda.synchronize if task.gpu else lambda: None


def exported_c(task: Task) -> Runner:
    """The C of `convsel export`, as a library. The system's loader must find the same driver."""
    from convsel.cli.export import export

    session, folder = _session(task), tempfile.TemporaryDirectory()
    export(str(task.path), Path(folder.name), device=task.device, fast_math=task.fast_math)
    subprocess.run(["make", "-sC", folder.name, "LDFLAGS=-shared -fPIC"], check=True)
    library, network = ctypes.CDLL(f"{folder.name}/run"), ctypes.c_void_p()
    error, y = ctypes.create_string_buffer(1024), np.empty_like(session.run(None, {"x": task.x})[0])
    device = session.device.name.encode()
    if library.convsel_create(folder.name.encode(), device, ctypes.byref(network), error):
        raise SystemExit(error.value.decode())
    ends = [ctypes.byref(ctypes.c_void_p(each.ctypes.data)) for each in (task.x, y)]

    def call() -> Any:
        if library.convsel_run(network, *ends, error):
            raise SystemExit(error.value.decode())
        return y

    folder.cleanup()
    return call, lambda: None


SIDES: dict[str, Callable[[Task], Runner]] = {
    "convsel": convsel_session,
    "backend": partial(pytorch, backend="convsel"),
    "openvino": open_vino,
    "onnxruntime": onnx_runtime,
    "torch": pytorch,
    "torch.compile": partial(pytorch, backend="inductor"),
    "c": exported_c,
}
_opened: list[tuple[Task, Runner]] = []
"""The network that a side's process holds at present."""


def _open(side: str, task: Task) -> Any:
    _opened.clear()
    call, wait = SIDES[side](task)
    _opened.append((task, (call, wait)))
    y = call()
    return np.array(
        y if isinstance(y, np.ndarray) else (y.cpu() if hasattr(y, "cpu") else y).numpy()
    )


def _time(span: float) -> float:
    ((task, (call, wait)),) = _opened
    if not task.gpu:
        # A core that slept takes some milliseconds to come back to its speed.
        seconds_per_call(call, wait, span / 4, False)
    seconds = seconds_per_call(call, wait, span, task.gpu)
    wait_until_idle()
    return seconds


class Side:
    """A library in a process of its own, so that no two share threads or an allocator."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._process = new_process()

    def open(self, task: Task) -> Callable[[], Any]:
        """Start to load a network in place of the last. The result is a wait for its output."""
        try:
            return self._process.submit(_open, self.name, task).result
        except BrokenProcessPool:  # the library crashed on the last network
            self._process = new_process()
            return self.open(task)

    def seconds(self, span: float) -> float:
        """Time the network for about `span` seconds, and let the library's threads go idle."""
        return self._process.submit(_time, span).result()
