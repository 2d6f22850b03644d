"""The options that commands share, as groups that a command takes as one argument."""

import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from convsel.errors import ArgumentError
from convsel.problem.describe import argument_errors
from convsel.problem.enums import DataLayout
from convsel.problem.problem import ConvProblem
from convsel.tuning.generated import typed
from convsel.workloads.array_files import read_array, read_arrays
from convsel.workloads.onnx.sizes import Sizes
from convsel.workloads.sources import read_sources
from convsel.workloads.workload import Entry, Workload

Json = Annotated[bool, Option("--json", help="Print JSON.")]


def _page(path: Path | None) -> Path | None:
    """`--html *.onnx` must not write over the first model."""
    if path and path.suffix.lower() not in (".html", ".htm") and path.is_file():
        raise ArgumentError(f"--html would overwrite {path}, which is not named as a page")
    return path


Html = Annotated[Path | None, Option(help="Also write a report to this file.", callback=_page)]
DeviceName = Annotated[str | None, Option(help="Part of a device's name, or numpy.")]
Methods = Annotated[list[str] | None, Option(help="Allow only this method. May be repeated.")]
Variant = Annotated[str | None, Option(help="Pin one variant by name.")]
MaxWorkspace = Annotated[int | None, Option(min=0, help="A limit on scratch, in bytes.")]
Scheduler = Annotated[str | None, Option(help="The address of a Dask scheduler to work on.")]
Layout = Annotated[str | None, Option(help="nchw or nhwc.")]
Stride = Annotated[str, Option(help="N or HxW.")]
Pad = Annotated[str, Option(help="N, HxW or TOP,BOTTOM,LEFT,RIGHT.")]
Groups = Annotated[int, Option(min=1)]
FastMath = Annotated[bool, Option("--fast-math", help="Allow the looser tolerance.")]


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of a command's dataclass arguments as options of its own."""
    own = inspect.signature(command).parameters
    groups = {
        name: p.annotation
        for name, p in own.items()
        if isinstance(p.annotation, type) and is_dataclass(p.annotation)
    }
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}
    flat = [each for name in own for each in members.get(name, {name: own[name]}).values()]

    @functools.wraps(command)
    def wrapper(**values: Any) -> None:
        built = {n: groups[n](**{key: values.pop(key) for key in members[n]}) for n in groups}
        command(**built, **values)

    keywords = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in flat]
    wrapper.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {each.name: each.annotation for each in flat}
    return wrapper


def numbers(flag: str, text: str, *counts: int) -> list[int]:
    """Whole numbers joined by x or commas."""
    parts = re.split("[xX,]", text.strip())
    if not all(re.fullmatch(r"\s*\d{1,12}\s*", p) for p in parts) or len(parts) not in (
        counts or [len(parts)]
    ):
        wanted = " or ".join(map(str, counts))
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

    def fields(self) -> dict[str, Any]:
        """Those of a `ConvProblem`."""
        pads = numbers("--pad", self.pad, 1, 2, 4)
        sides = ("pad_top", "pad_bottom", "pad_left", "pad_right")
        found = {side: pads[i * len(pads) // 4] for i, side in enumerate(sides)}
        for name in ("stride", "dilation"):
            pair = numbers(f"--{name}", getattr(self, name), 1, 2)
            found |= {f"{name}_h": pair[0], f"{name}_w": pair[-1]}
        return found | {"groups": self.groups}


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
    src: Annotated[str | None, Option(help="NxCxHxW, for a problem from flags.")] = None
    filters: Annotated[str | None, Option(help="COUNTxHxW.")] = None
    layout: Layout = None
    dtype: Annotated[str | None, Option("--type", "--dtype", help="f32, f16 or int8.")] = None
    batch: Annotated[int | None, Option(min=1, help="In place of the source's.")] = None
    fast_math: FastMath = False
    dim: Annotated[list[str] | None, Option(help="NAME=N, for a model's symbolic size.")] = None
    shape: Annotated[list[str] | None, Option(help="INPUT=NxCxHxW, for a model's input.")] = None
    sample: Annotated[
        list[str] | None,
        Option(help="INPUT=FILE.npy or FILE.npz: run a model on this to find its sizes."),
    ] = None

    def read(self) -> Workload:
        """Every problem given."""
        dims = {name: numbers("--dim", n, 1)[0] for name, n in _pairs("--dim", self.dim)}
        shapes = {name: numbers("--shape", n) for name, n in _pairs("--shape", self.shape)}
        found = read_sources(self.sources or [], Sizes(self.batch, dims, shapes, self._samples()))
        if self.src and self.filters:
            names = (
                "batch",
                "in_channels",
                "height",
                "width",
                "out_channels",
                "kernel_h",
                "kernel_w",
            )
            sizes = numbers("--src", self.src, 4) + numbers("--filters", self.filters, 3)
            sizes[0] = self.batch or sizes[0]
            with argument_errors():
                fields: dict[str, Any] = dict(zip(names, sizes, strict=True))
                problem = ConvProblem(**self.fields(), **fields)
            found.entries.append(Entry("", problem))
        elif self.src or self.filters or self.fields() != Window().fields():
            raise ArgumentError("a problem from flags needs both --src and --filters")
        elif not self.sources:
            raise ArgumentError('give a file or a problem, such as "src=1x64x56x56 filters=64x3x3"')
        found.change(self._changed)
        return found

    def one(self) -> ConvProblem:
        """The problem, for a command that takes just one."""
        found = self.read()
        # The backward passes of a command go by the name of its forward one.
        others = [s for s in found.skipped if s.name not in (e.name for e in found.entries)]
        if (count := len(found.entries) + len(others)) != 1 or others:
            raise ArgumentError(
                others[0].reason if count == 1 else f"give one problem, not {count}"
            )
        return found.entries[0].problem

    def _samples(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for text in self.sample or []:
            name, _, file = text.partition("=") if "=" in text else ("", "", text)
            is_archive = not name and file.lower().endswith(".npz")
            found |= read_arrays(Path(file)) if is_archive else {name: read_array(Path(file))}
        return found

    def _changed(self, p: ConvProblem) -> ConvProblem:
        return replace(
            typed(p, self.dtype.lower()) if self.dtype else p,
            data_layout=DataLayout(self.layout or p.data_layout),
            enable_fast_math=self.fast_math or p.enable_fast_math,
        )


@dataclass(frozen=True)
class Limits:
    """The arguments of `configure` that bear on selection."""

    device: DeviceName = None
    method: Methods = None
    variant: Variant = None
    max_workspace: MaxWorkspace = None

    @property
    def keywords(self) -> dict[str, Any]:
        """For `configure` or `explain`."""
        return vars(self) | {"method": self.method or None}


def _pairs(flag: str, texts: list[str] | None) -> list[tuple[str, str]]:
    if bare := [text for text in texts or [] if "=" not in text]:
        raise ArgumentError(f"{flag} takes NAME=VALUE, not {bare[0]!r}")
    return [text.rpartition("=")[::2] for text in texts or []]
