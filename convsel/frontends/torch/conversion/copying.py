"""A deep copy of a model, which is checked to be independent of the original."""

import copy
import weakref
from collections.abc import Container, Iterator
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

import torch

from convsel.frontends.torch.conversion.references import reachable_from
from convsel.frontends.torch.errors import TorchArgumentError
from convsel.frontends.torch.private_api import hook_tables

_SHARED_BY_DEEPCOPY = (FunctionType, BuiltinMethodType, weakref.ref)
_IMMUTABLE = (tuple, frozenset, slice)


def copy_model(model: Any) -> Any:
    """Return a deep copy of a model, or refuse one whose copy would not behave as it does."""
    _check_copyable(model)
    memo = _initial_memo(model)
    try:
        copied = copy.deepcopy(model, memo)
    except Exception as error:  # a `__deepcopy__` or `__reduce__` may raise anything
        raise _refusal(f"{_find_uncopyable(model)} cannot be copied ({error})") from error
    _check_complete(model, copied)
    _check_independent(copied, memo)
    return copied


def _refusal(cause: str) -> TorchArgumentError:
    return TorchArgumentError(
        f'convert works on a copy, but {cause}; torch.compile(model, backend="convsel") needs no'
        " copy"
    )


def _check_copyable(model: Any) -> None:
    for name, module in model.named_modules():
        name = name or "the model"
        if isinstance(module, torch.jit.ScriptModule):
            raise TorchArgumentError(f"{name} is TorchScript; convert it before scripting")
        tensors = (*module.parameters(recurse=False), *module.buffers(recurse=False))
        if any(map(torch.nn.parameter.is_lazy, tensors)):
            raise TorchArgumentError(
                f"{name} is lazy and has no weights yet; run the model once first"
            )


def _initial_memo(model: Any) -> dict[int, Any]:
    """Tell `deepcopy` what to use for the objects that it cannot copy, or must not."""
    tables = {id(table): table for module in model.modules() for table in hook_tables(module)}

    def is_outside(value: Any) -> bool:
        return id(value) in tables or issubclass(type(value), _SHARED_BY_DEEPCOPY)

    parts = {id(each): each for each in reachable_from(model, is_outside)}
    # Pruning and the older `weight_norm` leave computed weights on a module.
    memo = {
        key: each.detach().clone()
        for key, each in parts.items()
        if issubclass(type(each), torch.Tensor) and not each.is_leaf
    }
    for table in tables.values():
        for hook in table.values():
            memo |= {id(each): each for each in _callers_objects(hook, parts)}
    return memo


def _callers_objects(hook: Any, parts: Container[int]) -> Iterator[Any]:
    """Yield what a hook holds of the caller's, such as a recorder, which the copy must share."""
    if isinstance(hook, partial):
        for each in (hook.func, *hook.args, *hook.keywords.values()):
            yield from _callers_objects(each, parts)
    elif isinstance(hook, MethodType):
        yield from _callers_objects(hook.__self__, parts)
    elif id(hook) not in parts and not type(hook).__module__.startswith("torch.nn.utils."):
        yield hook


def _check_complete(model: Any, copied: Any) -> None:
    """A class's own `__deepcopy__` or `__getstate__` may share its parts, or leave them out."""
    for kind in ("named_modules", "named_parameters", "named_buffers"):
        copies = dict(getattr(copied, kind)()) if isinstance(copied, torch.nn.Module) else {}
        for name, part in getattr(model, kind)():
            if copies.get(name, part) is part:
                fate = "shares" if name in copies else "lacks"
                raise _refusal(f"the model's deepcopy {fate} {name or 'itself'}")


def _check_independent(copied: Any, memo: dict[int, Any]) -> None:
    """Refuse a copy from which a closure, global or weak reference leads back to the original."""
    seen = {id(module) for module in copied.modules()}
    for place, value in _attributes_of(copied):
        for each in reachable_from(value, lambda each: id(each) in seen):
            seen.add(id(each))
            if memo.get(id(each), each) is not each and not isinstance(each, _IMMUTABLE):
                raise _refusal(
                    f"{place} would go on using the original's {type(each).__name__}, through a"
                    " closure, a global, a weak reference or a hook's object; have it use its"
                    " arguments, or add it after converting"
                )


def _find_uncopyable(model: Any) -> str:
    """Name the first attribute that cannot be copied by itself."""
    shared = _initial_memo(model) | {id(module): module for module in model.modules()}
    for place, value in _attributes_of(model):
        try:
            copy.deepcopy(value, shared)
        except Exception:
            return place
    return "the model"


def _attributes_of(model: Any) -> Iterator[tuple[str, Any]]:
    """Yield the value of each attribute of each module, after a phrase that names it."""
    for path, module in model.named_modules():
        tables = {id(table) for table in hook_tables(module)}
        for name, value in vars(module).items():
            if id(value) in tables:
                yield f"a hook of {path or 'the model'}", value
            else:
                yield f"the attribute {path}.{name}" if path else f"the attribute {name}", value
