"""The commands that take .npy files: run and inspect."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from typer import Argument, Exit, Option

from convsel.cli import output
from convsel.cli.networks import ModelRun, is_model, run_model
from convsel.cli.options import FastMath, Json, Layout, Limits, Problems, Window
from convsel.engine.trace import Trace
from convsel.errors import ArgumentError
from convsel.frontends.acl.convolution_layer import configure
from convsel.problem.describe import argument_errors, describe, rank_of
from convsel.problem.geometry import configure_arguments
from convsel.problem.infos import ActivationLayerInfo
from convsel.problem.problem import ConvProblem
from convsel.problem.quantization import with_scales
from convsel.reference.hard_data import KINDS, hard_data
from convsel.runtime.folders import write_whole
from convsel.workloads.array_files import read_array
from convsel.workloads.findings import brief
from convsel.workloads.model_formats import refuse_other_model_format

Array = NDArray[Any]


def run(
    src: Annotated[Path, Argument(help="The input, as .npy; or an .onnx model.")],
    window: Window,
    limits: Limits,
    model: ModelRun,
    weights: Annotated[
        Path | None, Argument(help="The weights, as .npy; or a model's input, as .npy or .npz.")
    ] = None,
    out: Annotated[Path | None, Option("--out", "-o", help="Where to write the result.")] = None,
    bias: Annotated[Path | None, Option(help="The biases, as .npy.")] = None,
    residual: Annotated[Path | None, Option(help="A tensor to add to the output, as .npy.")] = None,
    layout: Layout = None,
    act: Annotated[str | None, Option(help="An activation: FUNCTION[,a[,b]].")] = None,
    fast_math: FastMath = False,
    problem: Annotated[
        str | None,
        Option(help="A problem string in place of the flags; 8-bit data and gradients need one."),
    ] = None,
    json: Json = False,
) -> None:
    """Convolve .npy files, or run a whole model."""
    refuse_other_model_format(src)
    if is_model(src):
        if any(
            (
                window != Window(),
                limits != Limits(limits.device),
                bias,
                residual,
                layout,
                act,
                problem,
            )
        ):
            raise ArgumentError("a model has its own layers; leave out the options for one")
        return run_model(src, weights, out, model, limits.device, fast_math, json)
    if weights is None or out is None or model != ModelRun():
        raise ArgumentError("give SRC.npy WEIGHTS.npy --out FILE, or MODEL.onnx with its options")
    inputs = [path for path in (src, weights, bias, residual) if path]
    x, w = read_array(src), read_array(weights)
    b, r = (read_array(path) if path else None for path in (bias, residual))
    if out.exists() and any(out.samefile(path) for path in inputs):
        raise ArgumentError(f"{out} is also an input, which writing it would destroy")
    if problem is None:
        settings = _settings(window, rank_of(describe("weights", w)), act, fast_math)
        layer = configure(x, w, b, **settings, residual=r, data_layout=layout, **limits.keywords)
    elif window.is_stated or layout or act or fast_math:
        raise ArgumentError("--problem stands alone; put the other settings in its string")
    else:
        layer = configure(ConvProblem.parse(problem), **limits.keywords)
    y = layer.run(x, weights=w, biases=b, residual=r)
    write_whole(out, lambda file: np.save(file, y))
    if json:
        facts = {"out": out, "shape": y.shape, "dtype": y.dtype, "problem": str(layer.problem)}
        output.show_json(facts | {"device": layer.device.name} | asdict(layer.selection))
    else:
        output.show(f"wrote {out}: {y.dtype} {y.shape}, by {layer.selection.variant}")


def _settings(window: Window, rank: int, act: str | None, fast_math: bool) -> dict[str, Any]:
    """The options as arguments of `configure`."""
    function: Any = act.split(",") if act else ()
    with argument_errors():
        act_info = ActivationLayerInfo(*function)
    axes = window.axes([1] * rank, [1] * rank)
    form = {"transposed": window.transposed, "padding_mode": window.border}
    return configure_arguments(axes, window.groups, act_info, fast_math) | form


def inspect(
    problems: Problems,
    limits: Limits,
    buffer: Annotated[str | None, Option(help="Print this buffer's values.")] = None,
    stage: Annotated[
        int | None, Option(min=1, help="Print the buffer as this stage left it.")
    ] = None,
    offset: Annotated[int, Option(min=0, help="The first element to print.")] = 0,
    count: Annotated[int | None, Option(min=1, help="How many elements to print.")] = None,
    view: Annotated[str | None, Option("--as", help="Read the bytes as this NumPy type.")] = None,
    data: Annotated[str, Option(help=f"One of {', '.join(KINDS)}.")] = "random",
    seed: Annotated[int, Option(min=0)] = 0,
    src_file: Annotated[Path | None, Option(help="A .npy input in place of that data.")] = None,
    weights_file: Annotated[
        Path | None, Option(help="A .npy file of weights in place of that data.")
    ] = None,
    json: Json = False,
) -> None:
    """Run one convolution stage by stage, and show each launch and buffer."""
    if buffer is None and (stage or offset or count or view):
        raise ArgumentError("--stage, --offset, --count and --as need --buffer NAME")
    problem = with_scales(problems.one())
    layer, (x, w, b, *more) = configure(problem, **limits.keywords), hard_data(problem, data, seed)
    residual = more[0] if more else None
    layer.run(
        x := read_array(src_file) if src_file else x,
        weights=read_array(weights_file) if weights_file else w,
        biases=b,
        residual=residual,
    )
    trace = layer.trace(x, residual=residual)
    if buffer is not None:
        values = _window(_buffer(trace, buffer, stage), offset, count, view)
        if json:
            listed = (
                np.stack([values.real, values.imag], -1) if values.dtype.kind == "c" else values
            )
            output.show_json(
                {
                    "buffer": buffer,
                    "dtype": values.dtype,
                    "shape": values.shape,
                    "values": listed.tolist(),
                }
            )
        else:
            output.show(f"{buffer}: {values.dtype} {values.shape}")
            output.show(np.array2string(values, threshold=values.size))
    elif json:
        stages = [
            vars(each)
            | {
                "buffers": {
                    n: {"dtype": v.dtype, "shape": v.shape} for n, v in each.buffers.items()
                }
            }
            for each in trace.stages
        ]
        output.show_json({"problem": str(problem), "variant": trace.variant, "stages": stages})
    else:
        output.show(brief(trace))
    if trace.first_departure:
        raise Exit(1)


def _buffer(trace: Trace, name: str, stage: int | None) -> Array:
    if stage and stage > len(trace.stages):
        raise ArgumentError(f"--stage is {stage}, but there are {len(trace.stages)}")
    buffers = trace.stages[stage - 1].buffers if stage else trace.buffers
    if name not in buffers:
        raise ArgumentError(f"there is no buffer {name!r}, only {', '.join(buffers) or 'none'}")
    return buffers[name]


def _window(values: Array, offset: int, count: int | None, view: str | None) -> Array:
    if not (offset or count or view):
        return values
    try:
        flat = values.ravel().view(view or values.dtype)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"cannot read the buffer as {view!r}: {error}") from None
    if flat.dtype.kind not in "fiuc":
        raise ArgumentError(f"--as takes a type of number, not {view!r}")
    if offset + (count or 1) > flat.size:
        raise ArgumentError(f"the window runs past the buffer's {flat.size:,} elements")
    return flat[offset:][:count]
