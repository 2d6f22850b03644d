"""What run and bench do with a whole model."""

import statistics
import timeit
import warnings
import zipfile
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO

import numpy as np
from typer import Option

from convsel.cli import output
from convsel.cli.options import (
    Dims,
    Html,
    Limits,
    Problems,
    Shapes,
    model_sizes,
    need_onnx,
    samples_of,
)
from convsel.errors import ArgumentError, UnsupportedError
from convsel.runtime.folders import write_whole
from convsel.workloads import html_report
from convsel.workloads.array_files import read_array, read_arrays
from convsel.workloads.findings import Findings

if TYPE_CHECKING:
    from convsel.frontends.onnx.report import Report
    from convsel.frontends.onnx.session import InferenceSession

_HOST_NODES_LISTED = 20
_TIMING_SECONDS = 0.5
"""About how many seconds of runs a median is taken from."""


@dataclass(frozen=True)
class ModelRun:
    """The options of `run` that are for a model."""

    input: Annotated[
        list[str] | None, Option(help="INPUT=FILE.npy, for a model. Without any, data is random.")
    ] = None
    dim: Dims = None
    shape: Shapes = None
    html: Html = None


@dataclass(frozen=True)
class Measured:
    """A model's time. `difference` is from ONNX Runtime's outputs, as a share of their largest."""

    report: "Report"
    seconds: float
    difference: float | None = None

    def __str__(self) -> str:
        text = f"The whole model takes {self.seconds * 1e3:.4g} ms, measured."
        if self.difference is None:
            return text
        return f"{text} Its outputs are within {self.difference:.1e} of ONNX Runtime's largest."

    def fields(self) -> dict[str, object]:
        """Return the fields of the JSON output."""
        return {"seconds": self.seconds, "difference": self.difference} | asdict(self.report)

    def html(self) -> str:
        """Return a section of the HTML report."""
        return self.report.html(str(self))

    def show(self) -> None:
        """Print the nodes that take time."""
        rows = (
            (each.name, each.operator, each.detail, output.milliseconds(each.seconds))
            for each in self.report
            if each.seconds
        )
        output.show("")
        output.show_table(("node", "operator", "how it runs", "ms"), rows)
        output.show("\n".join(["", self.report.summary, *self.report.notes, str(self)]))


def is_model(path: Path) -> bool:
    """Whether a file is named as an ONNX model."""
    return path.suffix.lower() == ".onnx"


def run_model(
    path: Path,
    sample: Path | None,
    out: Path | None,
    options: ModelRun,
    device: str | None,
    fast_math: bool,
    json: bool,
) -> None:
    """Run a model for `convsel run`. Several outputs go to an .npz file."""
    given = samples_of(options.input)
    if sample:
        is_archive = sample.suffix.lower() == ".npz"
        given |= read_arrays(sample) if is_archive else {"": read_array(sample)}
    files = [path, sample, *(Path(text.split("=", 1)[-1]) for text in options.input or ())]
    if out and out.exists() and any(file and out.samefile(file) for file in files):
        raise ArgumentError(f"{out} is also an input, which writing it would destroy")
    session = _open(path, device, fast_math)
    names = [each.name for each in session.get_outputs()]
    if out and len(names) > 1 and out.suffix.lower() != ".npz":
        raise ArgumentError(f"the model has the outputs {names}, so --out must be an .npz file")
    if out and any(each.type.startswith(("seq", "opt")) for each in session.get_outputs()):
        raise ArgumentError("not all of the model's outputs are tensors, so no file can hold them")
    feed = _feed(session, given, *model_sizes(options.dim, options.shape))
    results = dict(zip(names, session.run(None, feed), strict=True))
    if out:
        write_whole(out, lambda file: _save(file, results, out.suffix.lower() == ".npz"))
    report = session.report
    if options.html:
        measured = _measured(session, feed)
        page = html_report.render(Findings([], [], report.device), None, measured.html())
        write_whole(options.html, page.encode(errors="backslashreplace"))
        report = measured.report
    shapes = [
        {"name": name, "dtype": getattr(y, "dtype", "sequence"), "shape": getattr(y, "shape", ())}
        for name, y in results.items()
    ]
    if json:
        found = {"version": 1, "out": out, "random_inputs": not given, "outputs": shapes}
        return output.show_json(found | asdict(report))
    for each in report.on_host[:_HOST_NODES_LISTED]:
        output.show(f"{each.name} ({each.operator}) is {each.detail}")
    if (more := len(report.on_host) - _HOST_NODES_LISTED) > 0:
        output.show(f"... and {more} more, which --json lists")
    output.show(
        "\n".join([report.summary + "; the inputs were random" * (not given), *report.notes])
    )
    for y in shapes:
        output.show(f"{y['name']}: {y['dtype']} {y['shape']}" + f", in {out}" * bool(out))


def bench_model(problems: Problems, limits: Limits) -> Measured | None:
    """Time the source as a whole, if it is one model and the options leave its layers alone."""
    sources = problems.sources or []
    plain = Problems(
        sources=sources, dim=problems.dim, shape=problems.shape, sample=problems.sample
    )
    if len(sources) != 1 or not is_model(Path(sources[0])):
        return None
    try:
        if replace(problems, batch=None, fast_math=False) != plain or limits != Limits(
            limits.device
        ):
            raise UnsupportedError("the options change its layers")
        session = _open(Path(sources[0]), limits.device, problems.fast_math)
        dims, shapes = model_sizes(problems.dim, problems.shape)
        for each in session.get_inputs():
            if problems.batch and each.shape and each.name not in shapes and len(each.shape) > 1:
                rest: list[Any] = [dims.get(size, size) for size in each.shape[1:]]  # type: ignore[arg-type]
                shapes[each.name] = [problems.batch, *rest]
        feed = _feed(session, samples_of(problems.sample), dims, shapes)
        difference = _difference(sources[0], feed, session.run(None, feed))
        return replace(_measured(session, feed), difference=difference)
    except ArgumentError as error:
        warnings.warn(f"only its layers are timed, not the whole model: {error}", stacklevel=1)
        return None


def _open(path: Path, device: str | None, fast_math: bool) -> "InferenceSession":
    need_onnx()
    from convsel.frontends.onnx.session import InferenceSession

    return InferenceSession(path, device=device, enable_fast_math=fast_math)


def _feed(
    session: "InferenceSession",
    given: dict[str, Any],
    dims: dict[str, int],
    shapes: dict[str, list[int]],
) -> dict[str, Any]:
    """Return the given inputs, or random ones. Integers may be indices, so they are 0 or 1."""
    from convsel.frontends.onnx.feeds import sized_inputs

    inputs, rng = session.get_inputs(), np.random.default_rng(0)
    if given:
        if dims or shapes:
            raise ArgumentError("the inputs give all the sizes; leave out --dim and --shape")
        if "" in given and len(inputs) != 1:
            flags = " ".join(f"--input {each.name}=FILE.npy" for each in inputs)
            raise ArgumentError(
                f"the model has {len(inputs)} inputs; give an .npz file, or {flags}"
            )
        return {name or inputs[0].name: array for name, array in given.items()}
    session.prepare(shapes, dims=dims)
    return {
        name: (
            rng.standard_normal(v.shape, np.float32)
            if v.dtype.kind == "f"
            else rng.integers(0, 2, v.shape)
        ).astype(v.dtype)
        for name, v in sized_inputs(inputs, dims, shapes).items()
    }


def _measured(session: "InferenceSession", feed: dict[str, Any]) -> Measured:
    call = partial(session.run, None, feed)
    count = min(max(int(_TIMING_SECONDS / timeit.timeit(call, number=1)), 3), 200)
    seconds = statistics.median(timeit.repeat(call, number=1, repeat=count))
    return Measured(session.profile(feed, min(count, 9)), seconds)


def _difference(path: str, feed: dict[str, Any], results: list[Any]) -> float | None:
    """Return the largest relative difference from ONNX Runtime, if that can run the model."""
    try:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        expected = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]).run(
            None, feed
        )
        with np.errstate(all="ignore"):
            pairs = [
                (np.asarray(a, float), np.asarray(b, float))
                for a, b in zip(results, expected, strict=True)
            ]
            return float(np.max([abs(a - b).max() / (abs(b).max() or 1) for a, b in pairs]))
    except Exception as error:  # ONNX Runtime's errors have no base of their own.
        warnings.warn(f"the model is not compared with ONNX Runtime: {error}", stacklevel=1)
        return None


def _save(file: BinaryIO, results: dict[str, Any], is_archive: bool) -> None:
    """`np.savez` would take an output named `file` for its own argument."""
    if not is_archive:
        return np.save(file, *results.values())
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in results.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
