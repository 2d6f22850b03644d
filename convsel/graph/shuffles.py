"""Turning channel shuffles into a reordering of weights.

A convolution can read its channels in any order, and write them in any order, if its weights are
reordered to match. So shuffles, and the splits and concatenations around them, are not carried out:
only where each channel is stored is recorded. A convolution writes the channels that go to the same
readers side by side, and each reader collects the few ranges that it needs.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple, TypeAlias

import numpy as np

from convsel.graph.formula import substituted
from convsel.graph.graph import Graph
from convsel.graph.operators.base import Operator
from convsel.graph.operators.convolution import Convolution
from convsel.graph.operators.copy import Copy, Region
from convsel.graph.operators.elementwise import Elementwise
from convsel.graph.operators.integer_convolution import IntegerConvolution
from convsel.graph.operators.views import Reshape, Transpose
from convsel.graph.operators.window import Window
from convsel.graph.values import Value
from convsel.plan.symbolic import is_traced
from convsel.problem.quantization import offsets_of


class _Channel(NamedTuple):
    value: Value
    number: int


_Moves: TypeAlias = dict[Operator, list[_Channel]]
"""For each operator that only moves channels, where each channel of its output comes from."""


def absorb_shuffles(graph: Graph) -> None:
    """Remove a graph's channel shuffles. This must come before epilogues are fused."""
    moves, skipped = _find_shuffles(graph)
    if not moves:
        return
    operators = [each for each in graph.operators if each not in skipped]
    moves |= {each: found for each in operators if (found := _copied_channels(each))}
    rewriter = _Rewriter(*_plan_orders(operators, moves, set(graph.outputs.values())))
    for operator in operators:
        rewriter.add(operator, moves.get(operator))
    graph.operators = rewriter.operators


def _has_channels(value: Value) -> bool:
    return value.rank > 2 and not is_traced(value.shape[1])


def _find_shuffles(graph: Graph) -> tuple[_Moves, set[Operator]]:
    """Find each reshape, transpose and reshape. The last stands for all three."""
    producers, consumers = {each.output: each for each in graph.operators}, graph.consumers()
    moves, skipped = _Moves(), set[Operator]()
    for last in (each for each in graph.operators if isinstance(each, Reshape)):
        middle = producers.get(last.src)
        first = producers.get(middle.src) if isinstance(middle, Transpose) else None
        if not (isinstance(middle, Transpose) and isinstance(first, Reshape)):
            continue
        x, grouped = first.src, first.output
        if (
            _has_channels(x)
            and first not in moves  # it may end another shuffle, if one has a single group
            and middle.axes == (0, 2, 1, *range(3, grouped.rank))
            and consumers[grouped] == {middle}
            and consumers[middle.output] == {last}
            and (last.output.shape, grouped.shape[0]) == (x.shape, x.shape[0])
            and grouped.shape[1] * grouped.shape[2] == x.shape[1]
        ):
            numbers = np.arange(x.shape[1]).reshape(int(grouped.shape[1]), -1).T.ravel()
            moves[last] = [_Channel(x, number) for number in numbers.tolist()]
            skipped |= {first, middle}
    return moves, skipped


def _copied_channels(copy: Operator) -> list[_Channel]:
    """Return the source of each channel, if an operator is a slice or concatenation of channels."""
    if not (isinstance(copy, Copy) and _has_channels(copy.output) and copy.axis == 1):
        return []
    if not all(_has_channels(each) and each.data is None for each in copy.inputs):
        return []
    regions = sorted(copy.regions, key=lambda each: each.destination[1])
    return [_Channel(r.src, int(r.starts[1]) + i) for r in regions for i in range(r.shape[1])]


def _channelwise_input(operator: Operator) -> Value | None:
    """If an operator makes each channel from the same channel of one input, return that input."""
    if not _has_channels(operator.output):
        return None
    if isinstance(operator, Window):
        return operator.src if all(each.axis != 1 for each in operator.taps) else None
    if isinstance(operator, Elementwise):
        wide = [each for each in operator.inputs if each.data is None and each.shape[1] > 1]
        return wide[0] if len(wide) == 1 else None
    conv = _reorderable(operator)
    is_depthwise = conv and conv.problem.group_in_channels == conv.problem.group_out_channels == 1
    return conv.src if conv and is_depthwise else None


def _reorderable(conv: Operator) -> Convolution | None:
    """Return an operator if it is a convolution whose weights alone tell its channels apart."""
    if not isinstance(conv, Convolution) or conv.matrix_axis is not None or conv.residual:
        return None
    is_uniform = len(set(offsets_of(conv.problem.weights_quantization))) == 1
    is_plain = conv.weights.data is not None and not conv.problem.transposed
    return conv if is_plain and is_uniform and _has_channels(conv.src) else None


def _plan_orders(
    operators: Sequence[Operator], moves: _Moves, pinned: set[Value]
) -> tuple[dict[Value, list[int]], set[Value]]:
    """Rank the channels of each output by where they go, and find the values that keep their order.

    Channels of equal rank go to the same readers, which can take them in any order.
    """
    readers = defaultdict[_Channel, set[tuple[int, int]]](set)
    ranks = dict[Value, list[int]]()
    for position, operator in reversed(list(enumerate(operators))):
        y = operator.output
        if _has_channels(y):
            keys = [
                ((position, i),) if y in pinned else tuple(sorted(readers[_Channel(y, i)]))
                for i in range(y.shape[1])
            ]
            rank_of = {key: rank for rank, key in enumerate(sorted(set(keys)))}
            ranks[y] = [rank_of[key] for key in keys]
        if operator in moves:
            for channel, key in zip(moves[operator], keys, strict=True):
                readers[channel].update(key)
            continue
        x, wanted = _channelwise_input(operator), list[int]()
        if x and y not in pinned:
            wanted = ranks[y]
        elif not x and (conv := _reorderable(operator)):
            x, wanted = conv.src, _groups(conv.problem.in_channels, conv.problem.groups)
        for number, rank in enumerate(wanted):
            assert x
            readers[_Channel(x, number)].add((position, rank))
        pinned.update(each for each in operator.inputs if not (wanted and each is x))
    return ranks, pinned


def _groups(channels: int, groups: int) -> list[int]:
    return [number // (channels // groups) for number in range(channels)]


class _Rewriter:
    """Lists the operators anew. The output of one that is kept may have its channels reordered."""

    def __init__(self, ranks: dict[Value, list[int]], pinned: set[Value]) -> None:
        self.operators: list[Operator] = []
        self._ranks, self._pinned = ranks, pinned
        self._stored: dict[Value, list[_Channel]] = {}
        """Where each channel of a value is, unless the value holds them in order."""
        self._nodes: dict[Value, tuple[int, ...]] = {}
        self._collected: dict[tuple[_Channel, ...], Value] = {}

    def add(self, operator: Operator, moved: list[_Channel] | None) -> None:
        y = operator.output
        if moved:
            channels = [self._channel(*each) for each in moved]
            if y in self._pinned:
                self.operators.append(_collecting(channels, y, operator.nodes))
            else:
                self._stored[y], self._nodes[y] = channels, operator.nodes
            return
        if x := _channelwise_input(operator):
            if y not in self._pinned:
                src, order = self._collect(x, self._ranks[y], any_order=True)
                _reorder_channelwise(operator, x, src, order)
                self._store(y, order)
        elif conv := _reorderable(operator):
            p = conv.problem
            conv.src, order = self._collect(conv.src, _groups(p.in_channels, p.groups))
            keys = list(zip(_groups(p.out_channels, p.groups), self._ranks[y], strict=True))
            filters = sorted(range(p.out_channels), key=keys.__getitem__)
            _reorder_weights(conv, filters, order)
            self._store(y, filters)
        self.operators.append(operator)

    def _channel(self, value: Value, number: int) -> _Channel:
        return self._stored[value][number] if value in self._stored else _Channel(value, number)

    def _store(self, value: Value, order: list[int]) -> None:
        self._stored[value] = [_Channel(value, place) for place in np.argsort(order).tolist()]

    def _collect(
        self, x: Value, ranks: list[int], any_order: bool = False
    ) -> tuple[Value, list[int]]:
        """Return a value with x's channels sorted by rank, and the channel at each of its places.

        With `any_order`, the ranks only count if the channels must be copied anyway.
        """
        channels = [self._channel(x, number) for number in range(len(ranks))]
        sources = list(dict.fromkeys(each.value for each in channels))
        whole = [_Channel(sources[0], number) for number in range(sources[0].shape[1])]
        if any_order and len(channels) == len(whole) and set(channels) == set(whole):
            ranks = [0] * len(ranks)
        keys = [(r, sources.index(c.value), c.number) for r, c in zip(ranks, channels, strict=True)]
        order = sorted(range(len(keys)), key=keys.__getitem__)
        wanted = [channels[number] for number in order]
        if wanted == whole:
            return sources[0], order
        if (key := tuple(wanted)) not in self._collected:
            self._collected[key] = replace(x)
            self.operators.append(_collecting(wanted, self._collected[key], self._nodes.get(x, ())))
        return self._collected[key], order


def _collecting(channels: Sequence[_Channel], output: Value, nodes: tuple[int, ...]) -> Copy:
    """Return the copy that makes a value of some channels, with a region for each run of them."""

    def index(number: int) -> list[int]:
        return [0, number, *[0] * (output.rank - 2)]

    regions = []
    runs = groupby(enumerate(channels), lambda pair: (pair[1].value, pair[1].number - pair[0]))
    for (place, first), *rest in (run for _, run in runs):
        shape = (output.shape[0], 1 + len(rest), *output.shape[2:])
        steps = [1] * output.rank
        regions.append(Region(first.value, shape, index(first.number), steps, index(place)))
    return Copy(regions=tuple(regions), output=output, nodes=nodes)


def _reorder_channelwise(operator: Operator, x: Value, src: Value, order: list[int]) -> None:
    """Have an operator read `src`, which has the channels of x in some order."""
    if isinstance(operator, Elementwise):
        for each in operator.inputs:
            if each.data is not None and each.shape[1] > 1:
                reordered = Value.constant(np.asarray(each.data)[:, order])
                operator.formula = substituted(operator.formula, each, reordered)
        operator.formula = substituted(operator.formula, x, src)
        return
    assert isinstance(operator, Window | Convolution)
    operator.src = src
    if isinstance(operator, Convolution):
        _reorder_weights(operator, order, list(range(len(order))))


def _reorder_weights(conv: Convolution, filters: list[int], channels: list[int]) -> None:
    """Reorder the filters, and the channels within each group."""
    if filters == sorted(filters) and channels == sorted(channels):
        return
    p, weights = conv.problem, np.asarray(conv.weights.data)[filters]
    by_group = np.reshape(channels, (p.groups, -1)) % p.group_in_channels
    by_filter = by_group.repeat(p.group_out_channels, axis=0)
    conv.weights = Value.constant(weights[np.arange(p.out_channels)[:, None], by_filter])
    conv.bias, conv.filter_scales = (
        each if each is None else each[filters] for each in (conv.bias, conv.filter_scales)
    )
    if isinstance(conv, IntegerConvolution) and (r := conv.rescaling):
        conv.rescaling = replace(r, scales=r.scales[filters], shifts=r.shifts[filters])
