"""Every public name has a full NumPy-style docstring, and its examples run."""

import doctest
import enum
import inspect
import re
from functools import cached_property
from importlib import import_module

import pytest

from tests.cases import slow

MODULES = [
    *("convsel", "convsel.grad", "convsel.testing", "convsel.onnx", "convsel.signal"),
    *("convsel.scipy", "convsel.scipy.ndimage", "convsel.scipy.signal"),
    *map(slow, ("convsel.torch", "convsel.torch.functional", "convsel.torch.nn")),
]


def is_ours(value):
    return (getattr(value, "__module__", None) or "").startswith("convsel.")


def public_objects(module):
    """The functions and classes that a module exports, without those that are SciPy's."""
    exported = {name: getattr(module, name) for name in module.__all__}
    return {name: value for name, value in exported.items() if callable(value) and is_ours(value)}


def public_members(cls):
    """The methods and properties of a class and of its bases in convsel."""
    found = {}
    for base in filter(is_ours, reversed(inspect.getmro(cls) if inspect.isclass(cls) else ())):
        for name, member in vars(base).items():
            if isinstance(member, property | cached_property) or inspect.isroutine(member):
                found[name] = getattr(cls, name)
    return {name: member for name, member in found.items() if not name.startswith("_")}


def sections(docstring):
    summary, *parts = re.split(r"^([A-Z][A-Za-z ]+)\n-{3,}\n", docstring, flags=re.MULTILINE)
    return {"Summary": summary} | dict(zip(parts[::2], parts[1::2], strict=True))


def argument_names(value):
    if isinstance(value, enum.EnumType):
        return list(value.__members__)
    try:
        return [name for name in inspect.signature(value).parameters if not name.startswith("_")]
    except ValueError:  # an exception without a constructor of its own
        return []


def gaps(value):
    """What the docstring of a public function or class lacks."""
    found = sections(inspect.cleandoc(value.__doc__ or "") + "\n")
    listed = "".join(
        found.get(name, "") for name in ("Parameters", "Other Parameters", "Attributes")
    )
    entries = re.findall(r"^[*\w][*\w, ]*", listed, flags=re.MULTILINE)
    described = set(re.findall(r"\w+", " ".join(entries)))
    lacking = [f"the argument {name}" for name in argument_names(value) if name not in described]
    if not found["Summary"].strip():
        lacking.append("a summary")
    if ">>>" not in found.get("Examples", ""):
        lacking.append("Examples")
    returns = not inspect.isclass(value) and inspect.signature(value).return_annotation
    if returns not in (False, None, "None") and not found.keys() & {"Returns", "Yields"}:
        lacking.append("Returns")
    members = public_members(value).items()
    return lacking + [f"a docstring for .{name}" for name, member in members if not member.__doc__]


def test_a_short_docstring_is_found_lacking():
    def scale(x, factor=1) -> float:
        """Multiply.

        Parameters
        ----------
        x : float
            It is multiplied by the factor.
        """

    assert gaps(scale) == ["the argument factor", "Examples", "Returns"]


@pytest.mark.parametrize("module", MODULES)
def test_every_public_name_has_a_full_docstring(module):
    objects = public_objects(import_module(module))
    lacking = [f"{name} lacks {', '.join(gaps(v))}" for name, v in objects.items() if gaps(v)]
    assert objects
    assert not lacking, "\n".join(lacking)


@pytest.mark.parametrize("module", MODULES)
def test_the_examples_in_docstrings_run(module, device, cache, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    for name, value in public_objects(import_module(module)).items():
        members = {f"{name}.{key}": member for key, member in public_members(value).items()}
        for title, each in ({name: value} | members).items():
            test = doctest.DocTestParser().get_doctest(each.__doc__ or "", {}, title, None, None)
            runner.run(test, out=report.append)
    assert not runner.failures, "".join(report)
    assert runner.tries
