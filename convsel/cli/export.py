"""The command that writes a model, or one layer, as C."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from convsel.cli import output
from convsel.cli.networks import is_model
from convsel.cli.options import (
    DeviceName,
    Dims,
    FastMath,
    Json,
    Shapes,
    model_sizes,
    need_onnx,
    samples_of,
)
from convsel.errors import ArgumentError
from convsel.export.folder import DEFAULT_NAME, check_name, write_folder
from convsel.export.layer import layer_export
from convsel.export.target import ExportTarget, exported_facts
from convsel.graph.precision import precision_type
from convsel.problem.problem import ConvProblem
from convsel.runtime.lookup import find_device
from convsel.selection.targets import target_facts
from convsel.workloads.array_files import read_array
from convsel.workloads.model_formats import refuse_other_model_format


def export(
    source: Annotated[str, Argument(help="An .onnx model, or a problem string.")],
    out: Annotated[Path, Option("--out", "-o", help="The folder to write.")],
    target: Annotated[
        str | None, Option(help="Hardware that need not be present: mali-g76, nvidia-h100, ...")
    ] = None,
    device: DeviceName = None,
    name: Annotated[
        str, Option(help="What the C functions' names start with, so that models link together.")
    ] = DEFAULT_NAME,
    dim: Dims = None,
    shape: Shapes = None,
    weights: Annotated[Path | None, Option(help="A problem's weights, as .npy.")] = None,
    bias: Annotated[Path | None, Option(help="A problem's biases, as .npy.")] = None,
    sample: Annotated[
        list[str] | None,
        Option(help="INPUT=FILE.npy or FILE.npz: a model's input for `run --check`."),
    ] = None,
    check: Annotated[bool, Option(help="Store a sample and its outputs for `run --check`.")] = True,
    precision: Annotated[
        str | None, Option(help="f16 or bf16: what a float32 model is stored and multiplied in.")
    ] = None,
    fast_math: FastMath = False,
    portable: Annotated[
        bool, Option("--portable", help="Only plain OpenCL C, which any driver builds.")
    ] = False,
    max_group: Annotated[int | None, Option(min=1, help="The largest work-group.")] = None,
    force: Annotated[
        bool, Option("--force", help="Replace an earlier export even if it has been edited.")
    ] = False,
    json: Json = False,
) -> None:
    """Write a model or one layer as C99 that needs only an OpenCL loader."""
    refuse_other_model_format(source)
    check_name(name)
    lowered = precision_type(precision)
    if target and device:
        raise ArgumentError("a target need not be present, so it does not go with --device")
    present = None if target else find_device(device)
    facts = present.facts if present else target_facts(target or "")
    if facts.kind == "numpy":
        raise ArgumentError("the NumPy device has no kernels to export; give a --target")
    facts = exported_facts(facts, max_group)
    if sample and (dim or shape or not check):
        raise ArgumentError("--sample is for the check, and gives all the sizes by itself")
    if is_model(Path(source)):
        if weights or bias:
            raise ArgumentError("a model has its own weights; leave out --weights and --bias")
        need_onnx()
        from convsel.frontends.onnx.exporting import model_export

        plan_for = ExportTarget(facts, fast_math, present, portable)
        inputs = samples_of(sample) if check else None
        planned = model_export(Path(source), *model_sizes(dim, shape), plan_for, inputs, lowered)
    else:
        problem = ConvProblem.parse(source)
        if weights is None or dim or shape or sample:
            raise ArgumentError(
                "a problem needs --weights FILE.npy, and takes no --dim, --shape or --sample"
            )
        if lowered:
            raise ArgumentError(f"--precision is for models; give the problem type={precision}")
        plan_for = ExportTarget(facts, fast_math or problem.enable_fast_math, present, portable)
        biases = read_array(bias) if bias else None
        planned = layer_export(problem, read_array(weights), biases, plan_for, check)
    write_folder(planned, facts, out, name, force)
    network = planned.network
    ends = {
        kind: [{"name": n, "dtype": v.dtype.name, "shape": v.shape} for n, v in values.items()]
        for kind, values in (("inputs", network.inputs), ("outputs", network.outputs))
    }
    launches, memory = len(network.plan.run), sum(each.size for each in network.plan.buffers)
    if json:
        found = {"out": out, "device": facts.name, "launches": launches, "device_bytes": memory}
        return output.show_json({"version": 1} | found | ends)
    output.show(f"wrote {out} for {facts.name}: {launches} launches, {memory / 2**20:,.1f} MiB")
    for kind, tensors in ends.items():
        for each in tensors:
            output.show(f"  {kind[:-1]} {each['name']}: {each['dtype']} {each['shape']}")
