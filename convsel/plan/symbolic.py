"""Sizes that are known only by example, so that a model is compiled once for many of them.

While a `SizeTrace` is recording, a `Size` behaves as an integer. Arithmetic on it is recorded as a
step, and every comparison as a guard on its outcome, as in PyTorch's symbolic shapes. Replaying the
steps for other inputs gives every derived number at once. If all the guards hold, compiling for
those inputs would have taken the same branches, so the compiled work is valid for them too.

All the functions here also take plain values, with or without a trace.
"""

import operator
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn

import numpy as np

_FALLBACK_NOMINAL = 64
"""The nominal value of a size that cannot be computed from the nominal inputs."""
_UNGUARDED = object()
_SEQUENCES = tuple, list

_recording: ContextVar["SizeTrace"] = ContextVar("recording")


class Traced:
    """A value of any type that depends on the input sizes. It is a slot of a trace."""

    __slots__ = ("slot",)

    def __init__(self, slot: int) -> None:
        self.slot = slot

    def __bool__(self) -> bool:
        return bool(guarded(derive(bool, self)))

    def __hash__(self) -> NoReturn:
        raise TypeError("a symbolic size cannot be a key, as no guard would record the look-up")


def _memoized(method: Callable[["Size", Any], Any]) -> Any:
    """Compiling repeats the same few sums and comparisons, so the trace keeps their results."""

    def memoized(self: "Size", other: Any) -> Any:
        if type(other) not in (int, Size):
            return method(self, other)
        results = _recording.get().results
        operand = other if type(other) is int else (other.slot, other.offset)
        key = method, self.slot, self.offset, operand
        if key not in results:
            results[key] = method(self, other)
        return results[key]

    return memoized


def _arithmetic(function: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    def method(self: "Size", other: Any) -> Any:
        if not isinstance(other, Size | int | np.integer):
            pair = guarded(self), other
            return function(*pair[::-1] if reflected else pair)
        left, right = simplified(self), simplified(other)
        return _apply(function, *((right, left) if reflected else (left, right)))

    return _memoized(method)


def _comparison(function: Callable[[Any, Any], bool]) -> Any:
    def method(self: "Size", other: Any) -> Any:
        if not isinstance(other, Size | int | float | np.number):
            return NotImplemented
        left, right = simplified(self), simplified(other)
        if type(left) is type(right) is Size and left.slot == right.slot:
            return function(left.offset, right.offset)
        outcome = bool(guarded(derive(function, left, right)))
        if function in (operator.eq, operator.ne) and outcome is (function is operator.eq):
            for size, number in (left, right), (right, left):
                if type(size) is Size and type(number) is int:
                    _recording.get().pin(size.slot, number - size.offset)
        return outcome

    return _memoized(method)


class Size(Traced):
    """An integer that depends on the input sizes: the value of a slot, plus a constant."""

    __slots__ = ("offset",)
    __array_ufunc__ = None

    def __init__(self, slot: int, offset: int = 0) -> None:
        self.slot, self.offset = slot, offset

    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, True)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __hash__ = Traced.__hash__

    def __neg__(self) -> Any:
        return 0 - self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        """Any use as a plain number is valid for this one value, and so guards it."""
        return int(guarded(self))

    def __truediv__(self, other: Any) -> Any:
        return int(self) / other

    def __rtruediv__(self, other: Any) -> Any:
        return other / int(self)

    def __repr__(self) -> str:
        return repr(int(self)) if _recording.get(None) else f"Size({self.slot}, {self.offset})"

    def __format__(self, form: str) -> str:
        return format(int(self), form)


class _Step(NamedTuple):
    slot: int
    function: Callable[..., Any]
    arguments: tuple[int, ...]


class SizeTrace:
    """The steps from some inputs to everything that was derived from them.

    A trace may continue another, as the stages of a model do. `before` then has the values that the
    other one's slots have for the present inputs.
    """

    def __init__(
        self, inputs: object, parent: "SizeTrace | None" = None, before: Any = None
    ) -> None:
        self.values: list[Any] = [*(before or ()), inputs]
        """The value of each slot for the example. It is dropped once the recording ends."""
        self._first = len(self.values) - 1
        self.inputs = Traced(self._first)
        self._steps: dict[int, _Step] = {}
        self._expected: dict[int, Any] = {}
        self._known: dict[Hashable, int] = {}
        self._pinned: dict[int, int] = dict(parent._pinned) if parent else {}
        self._nominal_inputs: dict[int, int] = dict(parent._nominal_inputs) if parent else {}
        self._all_steps: dict[int, _Step] = dict(parent._all_steps) if parent else {}
        self._nominal: dict[int, Any] = {}
        self.results: dict[Hashable, Any] = {}
        """The cached results of arithmetic and comparisons on sizes."""
        self._constants: list[Any] = []
        self._program: list[tuple[int, Callable[..., Any], Any, Any]] = []

    @contextmanager
    def recording(self) -> Iterator[list[Any]]:
        """Record the work inside. It gives the list that ends up with the example's values."""
        token, values = _recording.set(self), self.values
        try:
            yield values
        finally:
            _recording.reset(token)
            values[self._first] = None
            new_slots = range(self._first, len(values))
            self._constants = [None if slot in self._steps else values[slot] for slot in new_slots]
            for slot, function, arguments in self._steps.values():
                read = operator.itemgetter(*arguments, slot)  # the last makes it always a tuple
                self._program.append((slot, function, read, self._expected.get(slot, _UNGUARDED)))
            self.values, self.results, self._known, self._nominal = [], {}, {}, {}

    def replay(self, inputs: object, before: Any = None) -> list[Any] | None:
        """Return the value of each slot for other inputs, or None if a guard does not hold."""
        values = [*(before or ()), *self._constants]
        values[self._first] = inputs
        try:
            for slot, function, read, expected in self._program:
                values[slot] = value = function(*read(values)[:-1])
                if expected is not _UNGUARDED and value != expected:
                    return None
        except Exception:  # compiling for these inputs raises it again, and says where
            return None
        values[self._first] = None
        return values

    def set_nominal(self, size: Any, nominal: int) -> None:
        """Give the value of an input size that `nominal` derives the others from."""
        if type(size) is Size:
            self._nominal_inputs[size.slot] = nominal - size.offset
            self._nominal.clear()

    @property
    def has_symbols(self) -> bool:
        """Whether any input size has been left open, here or in the traces before."""
        return bool(self._nominal_inputs)

    def pin(self, slot: int, value: int) -> None:
        """Note that a guard allows a slot only one value."""
        self._pinned[slot] = value
        self.results.clear()
        self._nominal.clear()

    def _slot_of(self, value: Any) -> int:
        if type(value) is Size and value.offset:
            return self._record(operator.add, (Size(value.slot), value.offset))
        if isinstance(value, Traced):
            return value.slot
        if _contains_traced(value):
            return self._record(_rebuild, (type(value), *value))
        # Equal numbers may still differ, as 0.0 and -0.0 do, or 1 and 1.0 in a tuple.
        has_numbers = type(value) is tuple or isinstance(value, float | np.floating)
        key: Any = None, type(value), value, has_numbers and repr(value)
        try:
            hash(key)
        except TypeError:
            key = id(value)
        if key not in self._known:
            self._known[key] = len(self.values)
            self.values.append(value)
        return self._known[key]

    def _record(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> int:
        slots = tuple(map(self._slot_of, arguments))
        if (key := (function, *slots)) not in self._known:
            try:
                result = function(*(self.values[slot] for slot in slots))
            except Exception:
                # The caller may catch it, and so take another branch.
                guarded(derive(_raises, function, *arguments))
                raise
            slot = self._known[key] = len(self.values)
            self.values.append(result)
            self._steps[slot] = self._all_steps[slot] = _Step(slot, function, slots)
        return self._known[key]

    def _guard(self, slot: int) -> Any:
        if slot not in self._steps:  # it belongs to an earlier trace, which checks no more
            slot = self._record(_identity, (Traced(slot),))
        value = self._expected[slot] = self.values[slot]
        return value

    def _nominal_of(self, wanted: int) -> Any:
        found, pending = self._nominal, [wanted]
        while pending:
            if (slot := pending[-1]) in found:
                pending.pop()
            elif slot in self._pinned or slot in self._nominal_inputs:
                found[slot] = self._pinned.get(slot, self._nominal_inputs.get(slot))
            elif (step := self._all_steps.get(slot)) is None:
                found[slot] = self.values[slot]
            elif missing := [each for each in step.arguments if each not in found]:
                pending += missing
            else:
                found[slot] = _FALLBACK_NOMINAL
                with suppress(Exception):
                    found[slot] = step.function(*(found[each] for each in step.arguments))
        return found[wanted]


def derive(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a pure function. If an argument is traced, or holds what is, so is the result.

    The function sees plain values, and is called again for each new size. If it then raises, that
    counts as a guard that does not hold.
    """
    arguments = tuple(map(simplified, arguments))
    if not _contains_traced(arguments):
        return function(*arguments)
    trace = _recording.get()
    slot = trace._record(function, arguments)
    return simplified(Size(slot)) if type(trace.values[slot]) is int else Traced(slot)


def guarded(value: Any) -> Any:
    """Return a value in plain form. What follows is then valid only where it has this value."""
    if type(value := simplified(value)) is Size:
        trace = _recording.get()
        trace.pin(value.slot, number := trace._guard(value.slot))
        return number + value.offset
    if isinstance(value, Traced):
        return _recording.get()._guard(value.slot)
    return _rebuild(type(value), *map(guarded, value)) if _contains_traced(value) else value


def nominal(value: Any) -> Any:
    """Return a size as it would be for the nominal inputs, on which estimates are based.

    A choice that is made from it needs no guard, and does not depend on which sizes came first.
    """
    if type(value) is Size:
        return max(_recording.get()._nominal_of(value.slot) + value.offset, 1)
    if type(value) is Traced:
        return _recording.get()._nominal_of(value.slot)
    return _rebuild(type(value), *map(nominal, value)) if _contains_traced(value) else value


def example(value: Any) -> Any:
    """Return a value as it is for the example. No choice may depend on it, as nothing guards it."""
    return value_in(example_values(), value)


def example_values() -> list[Any]:
    """Return the values of the trace that is recording, if one is."""
    return trace.values if (trace := _recording.get(None)) else []


def value_in(values: list[Any], value: Any) -> Any:
    """Return a traced value, or a tuple that holds some, as it is among a trace's `values`."""
    if type(value) is Size:
        return values[value.slot] + value.offset
    if type(value) is Traced:
        return values[value.slot]
    if _contains_traced(value):
        return _rebuild(type(value), *[value_in(values, each) for each in value])
    return value


def is_traced(*values: Any) -> bool:
    """Whether any of some values depends on the input sizes."""
    return _contains_traced(values)


def largest(*sizes: int) -> int:
    """`max`, with no guard on which size it is."""
    return _extreme(max, sizes)


def smallest(*sizes: int) -> int:
    """`min`, with no guard on which size it is."""
    return _extreme(min, sizes)


def _extreme(function: Callable[..., Any], sizes: tuple[Any, ...]) -> int:
    distinct = {(n.slot, n.offset) if type(n) is Size else n: n for n in sizes}.values()
    found: int = derive(function, *distinct) if len(distinct) > 1 else sizes[0]
    return found


def _apply(function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """Most arithmetic on sizes adds a constant or changes nothing, and so needs no step."""
    if type(left) is Size and type(right) is int:
        if function is operator.add or function is operator.sub:
            return Size(left.slot, function(left.offset, right))
        if right == 1 and function is not operator.mod:
            return left
        if right == (function is operator.mod):  # it is times 0, or modulo 1
            return function(0, right)
    return derive(function, left, right)


def simplified(value: Any) -> Any:
    """Return a size as a plain number if a guard allows it only one value."""
    if type(value) is Size and (pinned := _recording.get()._pinned.get(value.slot)) is not None:
        return pinned + value.offset
    return int(value) if isinstance(value, np.integer) else value


def _contains_traced(value: Any) -> bool:
    if isinstance(value, _SEQUENCES):
        for each in value:
            if type(each) is not int and (isinstance(each, Traced) or _contains_traced(each)):
                return True
    return False


def _rebuild(kind: Any, *items: Any) -> Any:
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def _raises(function: Callable[..., Any], *arguments: Any) -> bool:
    try:
        function(*arguments)
    except Exception:
        return True
    return False


def _identity(value: Any) -> Any:
    return value
