"""The commands about this machine: probe, calibrate and records."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from convsel.cli import output
from convsel.cli.options import DeviceName, Json
from convsel.errors import ArgumentError, DeviceError
from convsel.runtime.lookup import find_device, matching
from convsel.runtime.measuring import probe as probing
from convsel.runtime.opencl.device import OpenCLDevice
from convsel.runtime.opencl.drivers import is_simulator
from convsel.runtime.opencl.installation import remedy
from convsel.runtime.progress import progress_bar
from convsel.tuning.calibrate import calibrate as fit_device
from convsel.tuning.search import exclusive_device
from convsel.tuning.store import default_store, export_records, merge_records
from convsel.workloads.model_formats import refuse_other_model_format

records = Typer(help="List, export and merge tuning records.", no_args_is_help=True)


def probe(device: DeviceName = None, json: Json = False) -> None:
    """Show each OpenCL device's facts and measured costs, or why it is unusable."""
    found = [_probed(each) for each in matching(device or "")]
    if json:
        output.show_json({"devices": found})
    else:
        for each in found:
            _show_probe(each)
    if all("unusable" in each for each in found):
        raise DeviceError(f"no OpenCL device works; {remedy()}")


def _probed(device: OpenCLDevice) -> dict[str, Any]:
    found = {"name": device.name, "facts": device.facts}
    try:
        if is_simulator(device.opencl):
            raise DeviceError("it is a simulator, for finding faults and not for speed")
        with exclusive_device(device):
            measured = probing.probe(device)
        device.prove()
    except DeviceError as error:
        return found | {"unusable": str(error)}
    return found | {"facts": device.facts, "roofline": measured.roofline, "seconds": measured.costs}


def _show_probe(found: dict[str, Any]) -> None:
    output.show(found["name"])
    rows = [(name.replace("_", " "), value) for name, value in vars(found["facts"]).items()]
    if roofline := found.get("roofline"):
        rows.append(("measured F32 peak", f"{roofline.flops / 1e9:,.0f} GFLOP/s"))
        rows.append(("measured bandwidth", f"{roofline.bandwidth / 1e9:,.1f} GB/s"))
    output.show_table(("fact", "value"), (row for row in rows[1:] if row[1] is not None))
    if "unusable" in found:
        output.show(f"unusable: {found['unusable']}\n")
        return
    costs = found["seconds"].items()
    times = ((name, *map(output.milliseconds, (cost.first, cost.steady))) for name, cost in costs)
    output.show_table(("operation", "first call, ms", "steady, ms"), times)
    output.show("")


def calibrate(
    device: DeviceName = None,
    seconds: Annotated[float, Option(min=10, help="The time to spend.")] = 280,
    json: Json = False,
) -> None:
    """Fit the cost model to a device, which selection uses from then on."""
    found = find_device(device)
    if not isinstance(found, OpenCLDevice):
        raise ArgumentError("only an OpenCL device can be calibrated")
    with progress_bar() as bar:
        task = bar.add_task("Calibrating", total=1)
        result = fit_device(
            found, seconds, lambda share: bar.update(task, completed=share, refresh=True)
        )
    path = default_store().profile_path(found.facts)
    if json:
        output.show_json({"device": found.name, "path": path, **vars(result)})
    else:
        output.show(
            f"{found.name}: timed {result.problems} problems, and wrote {path}\nMean regret"
            f" among the variants timed, on layers left out of the fit: {result.regret:.3f}; with"
            f" the nearest shipped profile, {result.shipped_regret:.3f}"
        )


@records.command("list")
def list_records(json: Json = False) -> None:
    """Show every tuning record."""
    found = default_store().everything()
    if json:
        output.show_json({"records": found})
        return
    rows = (
        (
            r.device,
            r.problem,
            r.mode or "unfinished",
            min(r.timings, key=lambda v: r.timings[v].seconds, default=""),
        )
        for r in found
    )
    output.show_table(("device", "problem", "mode", "fastest"), rows)


@records.command()
def export(path: Annotated[Path, Argument(help="The file to write.")], json: Json = False) -> None:
    """Write every tuning record to a JSON file."""
    count = export_records(path)
    output.show_json({"exported": count}) if json else output.show(
        f"wrote {count} records to {path}"
    )


@records.command()
def merge(
    paths: Annotated[list[Path], Argument(help="Exported files.")], json: Json = False
) -> None:
    """Add the records of exported files."""
    for path in paths:
        refuse_other_model_format(path)
    count = sum(map(merge_records, paths))
    output.show_json({"added": count}) if json else output.show(f"added {count} new records")
