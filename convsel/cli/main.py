"""Registers the commands, and turns an error into one line and an exit status."""

import sys
import warnings
from importlib.metadata import version
from typing import Annotated

from typer import Exit, Option, Typer

from convsel.cli import arrays, export, faults, machine, workloads
from convsel.cli.options import with_groups
from convsel.cli.output import plain
from convsel.errors import ConvselError
from convsel.workloads.findings import brief

app = Typer(
    help="Convolution on any OpenCL device, with a reason for the method it picks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (
    *(workloads.explain, workloads.bench, workloads.tune, arrays.run, export.export),
    *(machine.probe, machine.calibrate),
    *(faults.fuzz, faults.diagnose, arrays.inspect, faults.debug),
):
    app.command()(with_groups(_command))
app.add_typer(machine.records, name="records")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"convsel {version('convsel')}")
        raise Exit


@app.callback()
def _before_any_command(
    _: Annotated[
        bool, Option("--version", help="Print the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    """Run `convsel`. Bad input exits with 2, and a failed device or file with 1."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            app(arguments, prog_name="convsel")
    except (ConvselError, OSError, MemoryError) as error:
        _say("error", error)
        for note in getattr(error, "__notes__", ()):
            _say("note", note)
        sys.exit(2 if isinstance(error, ValueError) else 1)


def _say(kind: str, message: object) -> None:
    print(f"{kind}: {plain(' '.join(brief(message).split())):.2000}", file=sys.stderr)
