"""The options that commands share, grouped into dataclasses that each become one argument."""

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from convsel.errors import ArgumentError
from convsel.problem.axis import Axis
from convsel.problem.describe import argument_errors
from convsel.problem.enums import DataLayout, Gradient
from convsel.problem.problem import ConvProblem
from convsel.tuning.generated import with_data_type
from convsel.workloads.array_files import read_array, read_arrays
from convsel.workloads.model_sizes import Sizes
from convsel.workloads.sources import read_sources
from convsel.workloads.workload import Entry, Workload

Json = Annotated[bool, Option("--json", help="Print JSON.")]


def _page(path: Path | None) -> Path | None:
    """Refuse to overwrite a file that is not HTML, as `--html *.onnx` would after expansion."""
    if path and path.suffix.lower() not in (".html", ".htm") and path.is_file():
        raise ArgumentError(f"--html would overwrite {path}, which is not named as a page")
    return path


Html = Annotated[Path | None, Option(help="Also write a report to this file.", callback=_page)]
DeviceName = Annotated[str | None, Option(help="Part of a device's name, or numpy.")]
Methods = Annotated[list[str] | None, Option(help="Allow only this method. May be repeated.")]
Variant = Annotated[str | None, Option(help="Pin one variant by name.")]
MaxWorkspace = Annotated[int | None, Option(min=0, help="A limit on scratch, in bytes.")]
Scheduler = Annotated[str | None, Option(help="The address of a Dask scheduler to work on.")]
Layout = Annotated[str | None, Option(help="nchw or nhwc; for volumes also ncdhw or ndhwc.")]
Stride = Annotated[str, Option(help="N, HxW or DxHxW.")]
Pad = Annotated[str, Option(help="N, one for each axis, or [FRONT,BACK,]TOP,BOTTOM,LEFT,RIGHT.")]
Groups = Annotated[int, Option(min=1, help="The number of groups.")]
FastMath = Annotated[bool, Option("--fast-math", help="Allow the looser tolerance.")]
Dims = Annotated[list[str] | None, Option(help="NAME=N, for a model's symbolic size.")]
Shapes = Annotated[list[str] | None, Option(help="INPUT=NxCxHxW, for a model's input.")]


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of a command's dataclass arguments as options of its own."""
    parameters = inspect.signature(command).parameters
    groups = {
        name: p.annotation
        for name, p in parameters.items()
        if isinstance(p.annotation, type) and is_dataclass(p.annotation)
    }
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}
    flat = [
        each for name in parameters for each in members.get(name, {name: parameters[name]}).values()
    ]

    @functools.wraps(command)
    def wrapper(**values: Any) -> None:
        built = {n: groups[n](**{key: values.pop(key) for key in members[n]}) for n in groups}
        command(**built, **values)

    keywords = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in flat]
    wrapper.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {each.name: each.annotation for each in flat}
    return wrapper


def numbers(flag: str, text: str, *counts: int) -> list[int]:
    """Parse whole numbers joined by x or commas. `counts` lists how many there may be."""
    parts = re.split("[xX,]", text.strip())
    if not all(re.fullmatch(r"\s*\d{1,12}\s*", p) for p in parts) or len(parts) not in (
        counts or [len(parts)]
    ):
        wanted = " or ".join(map(str, dict.fromkeys(counts)))
        raise ArgumentError(
            f"{flag} takes {wanted} whole numbers joined by x, not {text!r}".replace("  ", " ")
        )
    return [int(part) for part in parts]


@dataclass(frozen=True)
class Window:
    """How the filters move over the input."""

    stride: Stride = "1"
    pad: Pad = "0"
    dilation: Stride = "1"
    groups: Groups = 1
    transposed: Annotated[bool, Option("--transposed", help="A transposed convolution.")] = False
    output_pad: Stride = "0"
    border: Annotated[str, Option(help="zeros, reflect, symmetric, replicate or circular.")] = (
        "zeros"
    )

    def axes(self, sizes: Sequence[int], kernel: Sequence[int]) -> tuple[Axis, ...]:
        """Return the axes for an input and a kernel of these sizes."""
        rank = len(kernel)
        pads = numbers("--pad", self.pad, 1, rank, 2 * rank)
        ends = [pads[i * len(pads) // (2 * rank)] for i in range(2 * rank)]
        steps = self.per_axis("stride", rank), self.per_axis("dilation", rank)
        extra = self.per_axis("output_pad", rank)
        return tuple(map(Axis, sizes, kernel, *steps, ends[::2], ends[1::2], extra))

    def per_axis(self, name: str, rank: int) -> list[int]:
        """Parse an option that has one number for each axis, or one for all."""
        found = numbers(f"--{name.replace('_', '-')}", getattr(self, name), 1, rank)
        return found * (rank // len(found))

    @property
    def is_stated(self) -> bool:
        """Whether any of these options was given."""
        return any(getattr(self, name) != value for name, value in vars(Window()).items())


@dataclass(frozen=True)
class Problems(Window):
    """Where the problems come from, and what to change in all of them."""

    sources: Annotated[
        list[str] | None,
        Argument(
            help="Problem strings, oneDNN descriptors, quoted MIOpenDriver lines, logs, CSV files,"
            " .onnx models, or - for standard input."
        ),
    ] = None
    src: Annotated[
        str | None, Option(help="NxCxHxW, NxCxW or NxCxDxHxW, for a problem from flags.")
    ] = None
    filters: Annotated[str | None, Option(help="COUNTxHxW, with the axes of --src.")] = None
    layout: Layout = None
    dtype: Annotated[
        str | None, Option("--type", "--dtype", help="f32, f16, bf16, f64 or int8.")
    ] = None
    batch: Annotated[int | None, Option(min=1, help="Override the batch size.")] = None
    fast_math: FastMath = False
    residual: Annotated[bool, Option("--residual", help="Add a tensor to the output.")] = False
    gradient: Annotated[
        str | None, Option(help="input or weight: that gradient of each convolution.")
    ] = None
    dim: Dims = None
    shape: Shapes = None
    sample: Annotated[
        list[str] | None,
        Option(help="INPUT=FILE.npy or FILE.npz: run a model on this to find its sizes."),
    ] = None

    def read(self) -> Workload:
        """Read every problem, and apply the options to it."""
        sizes_given = Sizes(self.batch, *model_sizes(self.dim, self.shape), samples_of(self.sample))
        found = read_sources(self.sources or [], sizes_given, _read_model)
        if self.src and self.filters:
            found.entries.append(Entry("", self._from_flags(self.src, self.filters)))
        elif self.src or self.filters or self.is_stated:
            raise ArgumentError("a problem from flags needs both --src and --filters")
        elif not self.sources:
            raise ArgumentError('give a file or a problem, such as "src=1x64x56x56 filters=64x3x3"')
        found.change(self._changed)
        return found

    def one(self) -> ConvProblem:
        """Read the single problem of a command that takes only one."""
        found = self.read()
        entries, skipped = found.entries, found.skipped
        # A command that asks for several passes stands for the first.
        if len({replace(each.problem, gradient=None) for each in entries}) == 1:
            entries, skipped = entries[:1], [s for s in skipped if s.name != entries[0].name]
        if (count := len(entries) + len(skipped)) != 1 or skipped:
            raise ArgumentError(
                skipped[0].reason if count == 1 else f"give one problem, not {count}"
            )
        return entries[0].problem

    def _from_flags(self, src: str, filters: str) -> ConvProblem:
        batch, channels, *sizes = numbers("--src", src, 3, 4, 5)
        count, *kernel = numbers("--filters", filters, 1 + len(sizes))
        fields: dict[str, Any] = {
            "batch": self.batch or batch,
            "in_channels": channels,
            "out_channels": count,
            "axes": self.axes(sizes, kernel),
            **{name: getattr(self, name) for name in ("groups", "transposed", "border")},
        }
        with argument_errors():
            return ConvProblem(**fields)

    def _changed(self, p: ConvProblem) -> ConvProblem:
        p = replace(
            with_data_type(p, self.dtype.lower()) if self.dtype else p,
            data_layout=DataLayout(self.layout or p.data_layout).of_rank(len(p.axes)),
            enable_fast_math=self.fast_math or p.enable_fast_math,
            residual=self.residual or p.residual,
        )
        if self.gradient is None:
            return p
        p = replace(p, gradient=None)
        of_input = Gradient(self.gradient) is Gradient.INPUT
        return p.input_gradient() if of_input else p.weight_gradient()


@dataclass(frozen=True)
class Limits:
    """The options that constrain selection."""

    device: DeviceName = None
    method: Methods = None
    variant: Variant = None
    max_workspace: MaxWorkspace = None

    @property
    def keywords(self) -> dict[str, Any]:
        """The same options as keyword arguments of `configure` or `explain`."""
        return vars(self) | {"method": self.method or None}


def model_sizes(
    dim: list[str] | None, shape: list[str] | None
) -> tuple[dict[str, int], dict[str, list[int]]]:
    """Parse --dim and --shape."""
    dims = {name: numbers("--dim", n, 1)[0] for name, n in _pairs("--dim", dim)}
    return dims, {name: numbers("--shape", n) for name, n in _pairs("--shape", shape)}


def samples_of(texts: list[str] | None) -> dict[str, Any]:
    """Load a model's inputs from files. An input that is given no name has the key ""."""
    found: dict[str, Any] = {}
    for text in texts or []:
        name, _, file = text.partition("=") if "=" in text else ("", "", text)
        is_archive = not name and file.lower().endswith(".npz")
        found |= read_arrays(Path(file)) if is_archive else {name: read_array(Path(file))}
    return found


def _pairs(flag: str, texts: list[str] | None) -> list[tuple[str, str]]:
    if bare := [text for text in texts or [] if "=" not in text]:
        raise ArgumentError(f"{flag} takes NAME=VALUE, not {bare[0]!r}")
    return [text.rpartition("=")[::2] for text in texts or []]


def need_onnx() -> None:
    """Refuse to go on without the extra. Modules that import ONNX are imported after this."""
    try:
        import_module("convsel.onnx")
    except ImportError as error:
        raise ArgumentError(str(error)) from None


def _read_model(path: Path, sizes: Sizes) -> Workload:
    need_onnx()
    from convsel.frontends.onnx.listing.workload import read_workload

    return read_workload(path, sizes)
