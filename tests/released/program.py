"""A program written against 65e1632, which uses its public API alone.

It prints all that it finds of that API, as JSON. `found.json` beside it is what that commit
printed, and `stored/` is what it stored. Neither is ever made again.

    python program.py FOLDER
"""

import contextlib
import copy
import dataclasses
import enum
import inspect
import io
import json
import pickle
import runpy
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import typer

import convsel
from convsel import ConvProblem, PadStrideInfo, QuantizationInfo, Size2D, Tensor, TensorInfo

TEXT = "src=2x5x9x8 filters=6x3x3 pad=1,1,1,1"


def signature(name, function):
    with contextlib.suppress(ValueError, TypeError):
        for place, each in enumerate(inspect.signature(function).parameters.values()):
            keyword = each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD)
            default = "" if each.default is each.empty else f" = {each.default!r}"
            yield f"{name}({'*' if keyword else place}: {each.name}{default})"


def names():
    for module in map(
        import_module, ("convsel", "convsel.testing", "convsel.signal", "convsel.onnx")
    ):
        for name in module.__all__:
            value, full = getattr(module, name), f"{module.__name__}.{name}"
            yield full
            if inspect.isfunction(value) or dataclasses.is_dataclass(value):
                yield from signature(full, value)
            if not inspect.isclass(value):
                continue
            if issubclass(value, BaseException):
                yield from (f"{full} is a {base.__name__}" for base in value.__mro__)
            elif issubclass(value, enum.Enum):
                yield from (f"{full}.{member.name}" for member in value)
            else:
                for member in (each for each in dir(value) if not each.startswith("_")):
                    yield f"{full}.{member}"
                    if inspect.isroutine(getattr(value, member)):
                        yield from signature(f"{full}.{member}", getattr(value, member))


def flags(command, name="convsel"):
    yield from (f"{name} {flag}" for each in command.params for flag in each.opts if flag[0] == "-")
    for word, inner in getattr(command, "commands", {}).items():
        yield from flags(inner, f"{name} {word}")


def keys(value, path):
    yield path
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from keys(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from keys(inner, f"{path}[]")


def fields(*words):
    sys.argv, printed = ["convsel", *map(str, words), "--json"], io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.suppress(SystemExit):
        runpy.run_module("convsel", run_name="__main__")
    return keys(
        json.loads(printed.getvalue()), " ".join(map(str, words[: 1 + (words[0] == "records")]))
    )


def commands(folder, x, w):
    np.save(folder / "x.npy", x)
    np.save(folder / "w.npy", w)
    on_numpy = ("--device", "numpy")
    (folder / "log.txt").write_text(f"{TEXT}\nMIOpenDriver conv -L 4 -Z 1\n")
    yield from fields("explain", folder / "log.txt", "--target", "cpu")
    yield from fields("bench", TEXT, "--all", *on_numpy)
    yield from fields("tune", TEXT, "--mode", "rapid", *on_numpy)
    yield from fields("run", folder / "x.npy", folder / "w.npy", "-o", folder / "y.npy", *on_numpy)
    yield from fields("inspect", TEXT, "--method", "direct")
    yield from (each for each in fields("records", "list") if "_numpy" not in each)
    yield from fields("records", "export", folder / "records.json")
    yield from fields("records", "merge", folder / "records.json")
    fuzzed = fields("fuzz", "--cases", 1, "--method", "gemm", *on_numpy)
    yield from (each for each in fuzzed if "_numpy" not in each)


def layers(x, w, b):
    problem, pads = ConvProblem.parse(TEXT), PadStrideInfo(1, 1, 1, 1)
    yield problem.to_json()
    yield repr(ConvProblem.from_json(problem.to_json()).field_values())
    yield str(dataclasses.replace(pickle.loads(pickle.dumps(copy.copy(problem))), height=30))
    yield str(ConvProblem.parse("mb1_ic3oc64_ih224oh112kh7sh2ph3"))
    yield str(ConvProblem.parse("MIOpenDriver convfp16 -n 8 -c 64 -H 28 -W 28 -k 64 -y 3 -x 3"))
    yield convsel.calculate_same_pad(x, w, PadStrideInfo(2, 3), dilation=Size2D(2, 1)).to_json()
    yield convsel.quantize([0.25, -9], QuantizationInfo(0.5, 3)).tobytes().hex()
    for method in convsel.ConvolutionMethod:
        layer = convsel.configure(x, w, b, None, pads, method=method)
        assert layer.method is method and convsel.validate(problem, method=[method])
        out = Tensor(TensorInfo(problem.dst_shape), layer.device)
        results = [layer.run(), layer.run(Tensor.from_numpy(x), out=out), *layer.map([x])]
        results.append(
            convsel.conv2d(x, w, b, padding="same", method=method.lower(), device="numpy")
        )
        for y in (*results, layer.trace().buffers["dst"]):
            convsel.testing.assert_close(y, problem, x, w, b)
        yield f"{method} {layer.selection.source} {layer.trace().stages[-1].arguments[:7]}"
    yield str(np.rint(convsel.signal.convolve([1, 2, 3], [0, 1, 2])))
    yield convsel.get_convolution_method((1, 64, 56, 56), (64, 64, 3, 3), pads, target="mali-g71")


def operands():
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in ((2, 5, 9, 8), (6, 5, 3, 3), 6)]


if __name__ == "__main__":
    folder, (x, w, b) = Path(sys.argv[1]), operands()
    app = typer.main.get_command(import_module("convsel.cli.main").app)
    api = sorted({*names(), *flags(app), *commands(folder, x, w), *layers(x, w, b)})
    print(json.dumps({"api": api}, indent=0))
