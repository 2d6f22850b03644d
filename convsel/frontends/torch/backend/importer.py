"""Translating a partition into a convsel graph."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch

from convsel.frontends.torch.backend.aten import BATCH_NORMS, FORMULAS, arguments_of, aten
from convsel.frontends.torch.backend.norm_operators import NORMALIZE
from convsel.frontends.torch.backend.partitioning import Partition
from convsel.frontends.torch.backend.rules import RULES
from convsel.frontends.torch.operators.library import CONVOLUTION
from convsel.frontends.torch.running.devices import is_fast
from convsel.frontends.torch.running.normalization import norm_settings
from convsel.frontends.torch.running.settings import TYPES, Settings
from convsel.graph.builder import GraphBuilder
from convsel.graph.graph import Graph
from convsel.graph.operators.base import Operator
from convsel.graph.operators.convolution import Convolution
from convsel.graph.operators.normalization import Normalization
from convsel.graph.values import Array, Shape, Value
from convsel.plan.symbolic import example
from convsel.problem.describe import argument_errors
from convsel.problem.enums import Border

_Axes = tuple[int, ...]


class _Permuted(NamedTuple):
    """A tensor whose axis i is axis `axes[i]` of a value.

    Permutations are postponed like this so that they cancel. What follows a convolution through a
    `permute` is then written in the convolution's own axes, where it can be fused.
    """

    value: Value
    axes: _Axes

    @classmethod
    def of(cls, value: Value) -> "_Permuted":
        return cls(value, tuple(range(value.rank)))

    def permute(self, axes: Sequence[int]) -> "_Permuted":
        return _Permuted(self.value, tuple(self.axes[axis] for axis in axes))


def import_partition(
    partition: Partition, inputs: list[Any], shapes: Sequence[Shape], parameters: list[Any]
) -> Graph:
    """Return the graph of a partition. Its inputs and outputs have their axes in memory order.

    The operators' `nodes` are positions in the partition's FX graph. Only the types of `inputs` are
    read, and their `shapes` may be symbolic. The graph's constants may be views of `parameters`.
    """
    importer, nodes = _Importer(inputs[0]), list(partition.module.graph.nodes)
    graph = Graph({}, importer.operators, {})
    for node, tensor, sizes, order in zip(
        nodes, inputs, shapes, partition.input_orders, strict=False
    ):
        shape = tuple(sizes[axis] for axis in order)
        graph.inputs[node.name] = value = Value(shape, TYPES[tensor.dtype].dtype)
        importer.tensors[node] = _Permuted(value, _inverse(order))
    importer.constants.update(zip(nodes[len(inputs) :], parameters, strict=False))
    for number in range(len(inputs) + len(parameters), len(nodes) - 1):
        importer.translate(nodes[number], number)
    for node, order in zip(nodes[-1].args[0], partition.output_orders, strict=True):
        graph.outputs[node.name] = importer.transpose(*importer.tensors[node].permute(order))
    return graph


class _Importer(GraphBuilder):
    """Constant nodes are computed by PyTorch, and the others become operators."""

    def __init__(self, first_input: Any) -> None:
        super().__init__()
        self.constants: dict[Any, Any] = {}
        self.tensors: dict[Any, _Permuted] = {}
        self._first_input, self._number = first_input, 0
        self._transposed = cache(self.transpose)

    def add(self, operator: Operator) -> Value:
        operator.nodes = (self._number,)
        return super().add(operator)

    def translate(self, node: Any, number: int) -> None:
        self._number = number
        if all(each in self.constants for each in node.all_input_nodes):
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), self.constants.__getitem__)
            self.constants[node] = node.target(*args, **kwargs)
        elif node.target is CONVOLUTION:
            self.tensors[node] = _Permuted.of(self._convolution(*node.args[:-1]))
        elif node.target in BATCH_NORMS:
            self.tensors[node] = self._batch_norm(node.args[0], node.args[1:5], node.args[-1])
        elif node.target in FORMULAS:
            self.tensors[node] = self._elementwise(node)
        elif node.target is aten.permute.default:
            self.tensors[node] = self.tensors[node.args[0]].permute(node.args[1])
        elif node.target is NORMALIZE:
            self.tensors[node] = _Permuted.of(self._normalization(*node.args))
        elif node.target in RULES:
            given = torch.fx.map_arg(arguments_of(node), self._value)
            self.tensors[node] = _Permuted.of(RULES[node.target](self, **given))
        else:  # a clone, an alias, or the first of several results
            self.tensors[node] = self.tensors[node.args[0]]

    def _convolution(self, x: Any, weight: Any, bias: Any, *fields: Any) -> Value:
        src, weights = self._transposed(*self.tensors[x]), Value.constant(self._array(weight))
        settings = Settings.hashable(fields)._replace(channels_last=False)
        output = Value(settings.output_shape(src.shape, weights.shape), src.dtype)
        dtype = self.constants[weight].dtype
        fast = is_fast(settings.math, self._first_input.new_empty(0, dtype=dtype))
        axes, border = settings.axes(src.shape, weights.shape), Border.ZEROS
        if not settings.output_padding:
            src, axes, border = self.unpadded(src, axes)
        with argument_errors():
            given = {"axes": example(axes), "border": border, "enable_fast_math": fast}
            problem = settings.problem(example(src.shape), weights.shape, dtype, **given)
        terms = None if bias is None else self._array(bias).astype(np.float64)
        return self.add(
            Convolution(
                problem=problem,
                geometry=(src.shape[0], axes),
                src=src,
                weights=weights,
                bias=terms,
                output=output,
            )
        )

    def _value(self, node: Any) -> Value:
        if node in self.constants:
            return Value.constant(self._array(node))
        return self._transposed(*self.tensors[node])

    def _normalization(self, *arguments: Any) -> Value:
        src, residual, weight, bias, _, text = torch.fx.map_arg(arguments, self._value)
        norm, across_batch, _ = norm_settings(text)
        operands = {"residual": residual, "weight": weight, "bias": bias}
        output = Value(src.shape, src.dtype)
        return self.add(
            Normalization(src=src, norm=norm, across_batch=across_batch, output=output, **operands)
        )

    def _batch_norm(self, x: Any, parameters: Sequence[Any], epsilon: float) -> _Permuted:
        values = [
            Value.constant(np.float32(missing) if node is None else self._array(node))
            for node, missing in zip(parameters, (1, 0, 0, 1), strict=True)
        ]
        return _Permuted.of(self.batch_norm(self._transposed(*self.tensors[x]), values, epsilon))

    def _elementwise(self, node: Any) -> _Permuted:
        """The formula is written in the axes of an operand that the partition has computed."""
        output = node.meta["val"]
        computed = (
            self.tensors[each].axes
            for each in node.all_input_nodes
            if each in self.tensors and each.op != "placeholder"
        )
        plain = tuple(range(output.dim()))
        axes = next((each for each in computed if len(each) == len(plain)), plain)

        def operand(argument: Any) -> Any:
            if isinstance(argument, int | float):
                return torch.tensor(argument, dtype=torch.float32, device="cpu").item()
            if not isinstance(argument, torch.fx.Node):
                return argument
            tensor = self.tensors.get(argument) or _Permuted.of(
                Value.constant(self._array(argument))
            )
            if missing := len(axes) - len(tensor.axes):
                value = self._transposed(*tensor)
                tensor = _Permuted.of(self.reshape(value, (1,) * missing + value.shape))
            return self._transposed(*tensor.permute(_inverse(axes)))

        keywords = {name: operand(each) for name, each in node.kwargs.items()}
        formula = FORMULAS[node.target](*map(operand, node.args), **keywords)
        return _Permuted(self.map(formula, TYPES[output.dtype].dtype), axes)

    def _array(self, node: Any) -> Array:
        """A constant on the host. NumPy has no bfloat16 of its own, so PyTorch gives the bits."""
        tensor = self.constants[node].cpu()
        bits = tensor.view(torch.int16) if tensor.dtype is torch.bfloat16 else tensor
        return np.asarray(bits.numpy().view(TYPES[tensor.dtype].dtype))


def _inverse(axes: _Axes) -> _Axes:
    return tuple(map(axes.index, range(len(axes))))
