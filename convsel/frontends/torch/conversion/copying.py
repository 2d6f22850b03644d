"""A copy of a model that behaves as the model does.

`deepcopy` shares functions, so a closure would go on using the original's state. It copies all else
that a hook holds, so a caller's recorder would no longer be written to.
"""

import copy
import dis
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
)
from typing import Any

import torch

from convsel.errors import ArgumentError
from convsel.frontends.torch.conversion.layers import Layers

_CALLABLES = (FunctionType, MethodType, BuiltinMethodType, partial)
_VALUES = (type, ModuleType, str, bytes, int, float, type(None), torch.dtype, torch.device, Layers)
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def copy_of(model: Any) -> Any:
    """The copy shares no module or parameter with the model, which is left as it is."""
    _check_copyable(model)
    try:
        copied = _Copier(model).copy()
    except ArgumentError:
        raise
    except Exception as error:  # any `__deepcopy__` or `__reduce__` may raise anything
        raise ArgumentError(
            f"convert works on a copy, but {_culprit(model)} cannot be copied ({error});"
            ' torch.compile(model, backend="convsel") needs none'
        ) from error
    _check_copy(model, copied)
    return copied


class _Copier:
    """The model owns what its attributes lead to. Callables may hold that, or others' things."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._memo: dict[int, Any] = {}
        self._unfilled: list[tuple[CellType, object]] = []
        hooks = [h for m in model.modules() for kind in _HOOKS for h in getattr(m, kind).values()]
        # PyTorch's own hooks are parts of their modules, as pruning is.
        self._hooks = {id(h): h for h in hooks if not type(h).__module__.startswith("torch.")}
        found = _reached([model], lambda each: () if self._is_callable(each) else _parts(each))
        self._callables = [each for each in found.values() if self._is_callable(each)]
        self._owned = {
            key: each
            for key, each in found.items()
            if not self._is_callable(each) and _has_state(each)
        }

    def copy(self) -> Any:
        for each in self._owned.values():
            if torch.is_tensor(each) and not each.is_leaf:  # as the old weight_norm leaves
                self._memo[id(each)] = each.detach().clone()
            target = each() if isinstance(each, weakref.ref) else None
            is_part = isinstance(target, torch.nn.Module) and id(target) in self._owned
            if is_part and self._is_bare(each):
                raise ArgumentError(
                    f"the model holds a weak reference to its {type(target).__name__}, which a"
                    " copy would share with it"
                )
        held = _reached(self._callables, lambda e: () if id(e) in self._owned else _parts(e))
        outside = {key: each for key, each in held.items() if key not in self._owned}
        leading = self._leading_to_owned(outside)
        for key, each in outside.items():
            if isinstance(each, FunctionType):
                self._share_globals(each)
            if key not in leading:
                self._memo.setdefault(key, each)
        for key in leading:
            if isinstance(each := outside[key], FunctionType):
                self._memo[key] = self._rebound(each, leading)
        for key in leading:
            if isinstance(each := outside[key], BuiltinMethodType):
                self._memo[key] = getattr(copy.deepcopy(each.__self__, self._memo), each.__name__)
        copied = copy.deepcopy(self._model, self._memo)
        for cell, contents in self._unfilled:
            cell.cell_contents = copy.deepcopy(contents, self._memo)
        for key in leading:
            if isinstance(each := outside[key], FunctionType):
                for name in ("__defaults__", "__kwdefaults__", "__dict__"):
                    setattr(self._memo[key], name, copy.deepcopy(getattr(each, name), self._memo))
        return copied

    def _is_callable(self, value: object) -> bool:
        return isinstance(value, _CALLABLES) or (
            id(value) in self._hooks and not isinstance(value, torch.nn.Module)
        )

    def _is_bare(self, reference: object) -> bool:
        """PyTorch's wrappers of hooks make their weak references anew."""
        return not any(
            type(owner).__module__.startswith("torch.")
            and not isinstance(owner, torch.nn.Module)
            and any(part is reference for part in _parts(owner))
            for owner in self._owned.values()
        )

    def _leading_to_owned(self, outside: dict[int, Any]) -> set[int]:
        parts = {key: {id(part) for part in _parts(each)} for key, each in outside.items()}
        leading, new = set[int](), set(self._owned)
        while new := {key for key in parts.keys() - leading if parts[key] & new}:
            leading |= new
        return leading

    def _rebound(self, function: Any, leading: set[int]) -> FunctionType:
        cells = []
        for cell in function.__closure__ or ():
            if id(cell) in leading and id(cell) not in self._memo:
                self._memo[id(cell)] = CellType()
                self._unfilled.append((self._memo[id(cell)], cell.cell_contents))
            cells.append(self._memo[id(cell)])
        code, names = function.__code__, function.__globals__
        return FunctionType(code, names, function.__name__, None, tuple(cells) or None)

    def _share_globals(self, function: Any) -> None:
        """A global cannot be bound anew, so the copy must use the very same container."""
        for name in _names_in(function.__code__):
            if id(value := function.__globals__.get(name)) not in self._owned:
                continue
            inside = _reached([value], _parts).values()
            if any(isinstance(each, torch.nn.Module | torch.nn.Parameter) for each in inside):
                raise ArgumentError(
                    f"{function.__qualname__} reaches the model through the global {name!r}, so in"
                    " a copy it would use the original; have it use its arguments, or use"
                    ' torch.compile(model, backend="convsel")'
                )
            self._memo[id(value)] = value


def _reached(roots: Iterable[Any], parts: Any) -> dict[int, Any]:
    found: dict[int, Any] = {}
    waiting = list(roots)
    while waiting:
        if id(each := waiting.pop()) not in found and not isinstance(each, _VALUES):
            found[id(each)] = each
            waiting += parts(each)
    return found


def _parts(value: Any) -> Iterator[Any]:
    """What an object holds."""
    if isinstance(value, dict):
        yield from (*value, *value.values())
    elif isinstance(value, list | tuple | set | frozenset | deque):
        yield from value
    elif isinstance(value, FunctionType):
        yield from (*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__)
    elif isinstance(value, CellType):
        with suppress(ValueError):  # an empty one
            yield value.cell_contents
    elif isinstance(value, MethodType | BuiltinMethodType):
        yield from (value.__self__, getattr(value, "__func__", None))
        return
    elif isinstance(value, partial):
        yield from (value.func, value.args, value.keywords)
    yield from getattr(value, "__dict__", {}).values()


def _has_state(value: object) -> bool:
    return not isinstance(value, tuple | frozenset)


def _names_in(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _check_copyable(model: Any) -> None:
    for name, module in model.named_modules():
        name = name or "the model"
        if isinstance(module, torch.jit.ScriptModule):
            raise ArgumentError(f"{name} is TorchScript; convert it before scripting")
        tensors = (*module.parameters(recurse=False), *module.buffers(recurse=False))
        if any(map(torch.nn.parameter.is_lazy, tensors)):
            raise ArgumentError(f"{name} is lazy and has no weights yet; run the model once first")


def _check_copy(model: Any, copied: Any) -> None:
    """A class's own `__deepcopy__` or `__getstate__` may share its parts, or leave them out."""
    for kind in ("named_modules", "named_parameters", "named_buffers"):
        theirs = dict(getattr(copied, kind)()) if isinstance(copied, torch.nn.Module) else {}
        for name, part in getattr(model, kind)():
            if theirs.get(name, part) is part:
                fate = "shares" if name in theirs else "lacks"
                raise ArgumentError(
                    f"convert works on a copy, but the model's deepcopy {fate} {name or 'itself'};"
                    ' torch.compile(model, backend="convsel") needs none'
                )


def _culprit(model: Any) -> str:
    """The first attribute that cannot be copied by itself."""
    for path, module in model.named_modules():
        for name, value in vars(module).items():
            try:
                if name != "_modules" and not torch.is_tensor(value):
                    copy.deepcopy(value, {id(each): each for each in model.modules()})
            except Exception:
                return f"its attribute {path}.{name}".replace(" .", " ")
    return "the model"
