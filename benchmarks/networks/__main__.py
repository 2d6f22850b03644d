"""Time whole networks: `InferenceSession` against ONNX Runtime on a CPU, and PyTorch on a GPU."""

import argparse
import ctypes
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

import convsel
from benchmarks.compare import wait_until_idle
from convsel.cli.export import export
from convsel.onnx import InferenceSession
from convsel.runtime.measuring.measure import seconds_per_call

FLOAT_NETWORKS = ("resnet50", "mobilenet_v2", "efficientnet_b0", "detector", "unet", "hifigan")
_TOLERANCE = {"f32": 1e-4, "fast": 1e-2, "int8": 5e-2}
"""As a share of the largest output. 8-bit layers round differently near ties, and that spreads."""

Side = tuple[Callable[[], Any], Callable[[], object]]
"""A call that gives the output, and one that waits for it."""


def onnx_runtime(path: Path, name: str, x: Any, options: argparse.Namespace) -> Side:
    """With all its optimisations, which is its default, and all cores."""
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    # Without this, its 8-bit sums saturate on a CPU that lacks VNNI.
    settings.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
    return lambda: session.run(None, {"x": x})[0], lambda: None


def pytorch(
    path: Path, name: str, x: Any, options: argparse.Namespace, frozen: bool = False
) -> Side:
    """In channels-last, on the GPU if convsel is. TF32 goes with fast math."""
    import torch

    from benchmarks.networks.models import module_of

    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = options.fast_math
    torch.set_grad_enabled(False)
    place = {"device": "cuda" if options.gpu else "cpu"}
    place |= {"memory_format": torch.channels_last} if x.ndim == 4 else {}
    module, src = module_of(name).to(**place), torch.from_numpy(x).to(**place)
    if frozen:
        module = torch.compile(module, options={"freezing": True})
    return partial(module, src), torch.cuda.synchronize if options.gpu else lambda: None


def exported(path: Path, name: str, x: Any, options: argparse.Namespace) -> Side:
    """The C of `convsel export`, as a library. The system's loader must find the same driver."""
    folder = tempfile.TemporaryDirectory()
    export(str(path), Path(folder.name), device=options.device, fast_math=options.fast_math)
    subprocess.run(["make", "-sC", folder.name, "LDFLAGS=-shared -fPIC"], check=True)
    library, network = ctypes.CDLL(f"{folder.name}/run"), ctypes.c_void_p()
    error, y = ctypes.create_string_buffer(1024), np.empty_like(options.expected)
    device = options.device_name.encode()
    if library.convsel_create(folder.name.encode(), device, ctypes.byref(network), error):
        raise SystemExit(error.value.decode())
    ends = [ctypes.byref(ctypes.c_void_p(each.ctypes.data)) for each in (x, y)]

    def call() -> Any:
        if library.convsel_run(network, *ends, error):
            raise SystemExit(error.value.decode())
        return y

    folder.cleanup()
    return call, lambda: None


PEERS: dict[str, Callable[..., Side]] = {
    "onnxruntime": onnx_runtime,
    "torch": pytorch,
    "torch.compile": partial(pytorch, frozen=True),
    "c": exported,
}


def on_host(y: Any) -> Any:
    """Any side's output as a NumPy array."""
    return y if isinstance(y, np.ndarray) else (y.cpu() if hasattr(y, "cpu") else y).numpy()


def measure(name: str, options: argparse.Namespace) -> dict[str, float]:
    """Each side's median seconds, once all agree. A GPU's tensors are resident."""
    path = options.models / f"{name}-{options.batch}.onnx"
    if not path.exists():
        from benchmarks.networks.models import write

        options.models.mkdir(parents=True, exist_ok=True)
        write(name, options.batch, path)
    session = InferenceSession(
        path, device=options.device, enable_fast_math=options.fast_math, placement="device"
    )
    if session.report.on_host:
        raise SystemExit(f"{name} is not wholly on the device: {session.report.on_host}")
    shape: Any = session.get_inputs()[0].shape
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    src = convsel.Tensor.from_numpy(x, device=session.device) if options.gpu else x
    sides = {"convsel": (lambda: session.run(None, {"x": src})[0], session.device.sync)}
    options.expected, options.device_name = on_host(sides["convsel"][0]()), session.device.name
    allowed = _TOLERANCE["int8" if "int8" in name else "fast" if options.fast_math else "f32"]
    for peer in options.peer or ["torch" if options.gpu else "onnxruntime"]:
        sides[peer] = PEERS[peer](path, name, x, options)  # type: ignore[assignment]
        theirs = on_host(sides[peer][0]())
        if not (error := abs(theirs - options.expected).max() / abs(theirs).max()) <= allowed:
            raise SystemExit(f"{name} differs from {peer} by {error:.1e} of the largest output")
    samples: dict[str, list[float]] = {side: [] for side in sides}
    for _ in range(options.rounds):
        for side, (call, wait) in sides.items():
            wait_until_idle()
            samples[side].append(seconds_per_call(call, wait, options.span, options.gpu))
    return {side: statistics.median(times) for side, times in samples.items()}


def main() -> None:
    """The benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*FLOAT_NETWORKS, "resnet50_int8"])
    parser.add_argument("--peer", action="append", choices=PEERS)
    parser.add_argument("--device")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--fast-math", action="store_true")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--span", type=float, default=0.2, help="seconds for a side in a round")
    parser.add_argument("--models", type=Path, default=Path("results/models"), help="a cache")
    options = parser.parse_args()
    device = convsel.ConvolutionLayer(options.device).device
    options.gpu = device.facts.kind == "gpu"
    rows: list[dict[str, Any]] = []
    for name in options.names:
        times = measure(name, options)
        rows.append({"network": name} | {f"{side} ms": t * 1e3 for side, t in times.items()})
        rows[-1] |= {f"{s} / convsel": times[s] / times["convsel"] for s in list(times)[1:]}
    floats = [row for row in rows if row["network"] in FLOAT_NETWORKS]
    ratios = [key for key in rows[0] if "/" in key and len(floats) > 1]
    means = {key: statistics.geometric_mean(row[key] for row in floats) for key in ratios}
    print(f"{device.name}, batch {options.batch}")
    print(tabulate(rows + [{"network": "F32 mean"} | means] * bool(means), "keys", floatfmt=".2f"))


if __name__ == "__main__":
    main()
