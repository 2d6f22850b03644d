"""A graph of convolutions with norms between them, and its result in doubles."""

from dataclasses import replace

import numpy as np

from convsel.graph.graph import Graph
from convsel.graph.operators.convolution import Convolution
from convsel.graph.operators.elementwise import Elementwise
from convsel.graph.operators.norm_plans import Norm
from convsel.graph.operators.normalization import Normalization
from convsel.graph.values import Value
from convsel.reference.oracle import exact_sums
from tests.cases import problem

GROUP_CHANNELS = 4


def chain(shape, across_batch=False, shares_result=False):
    """Three 3x3 layers in F16. With `shares_result`, the first norm's result is an output too."""
    p = problem(f"src={'x'.join(map(str, shape))} filters={shape[1]}x3x3 pad=1,1,1,1", dtype="f16")
    rng, norm = np.random.default_rng(0), Norm(GROUP_CHANNELS, 1e-5, 0, "LEAKY_RELU", 0.25)
    values, operators = [Value(shape, np.dtype(np.float16))], []
    for number in range(5):
        common = {"src": values[-1], "output": Value(shape, values[0].dtype), "nodes": (number,)}
        if number % 2:
            weight, bias = map(Value.constant, rng.uniform(-1, 2, (2, shape[1])).astype("f"))
            settings = {"norm": norm, "across_batch": across_batch, "weight": weight, "bias": bias}
            operators.append(Normalization(**common, **settings))
        else:
            weights = (rng.normal(size=p.weights_shape) / p.filter_size**0.5).astype(np.float16)
            operands = {"weights": Value.constant(weights), "bias": rng.normal(size=shape[1])}
            operators.append(Convolution(problem=p, **common, **operands))
        values.append(common["output"])
    outputs = {"y": values[-1]} | ({"between": values[2]} if shares_result else {})
    return Graph({"x": values[0]}, operators, outputs)


def add_shift(graph):
    """Add an input "time", with a value for each image and channel, before the first norm."""
    norm = graph.operators[1]
    graph.inputs["time"] = time = Value((*norm.src.shape[:2], 1, 1), norm.src.dtype)
    addition = Elementwise(formula=("add", norm.src, time), output=replace(norm.src))
    graph.operators.insert(1, addition)
    norm.src = addition.output
    return addition


def exact_result(graph, x, time=None):
    """The last operator's result. Only the convolutions' inputs are rounded to halves."""
    for each in graph.operators:
        if isinstance(each, Convolution):
            bias = each.bias.astype(np.float16)
            x = exact_sums(each.problem, x.astype(np.float16), each.weights.data, bias)
            continue
        if isinstance(each, Elementwise):
            x = x + time
            continue
        groups = x.reshape(len(x), -1, GROUP_CHANNELS * x[0, 0].size)
        axes = (0, 2) if each.across_batch else 2
        groups = groups - groups.mean(axes, keepdims=True)
        x = (groups / np.sqrt(np.mean(groups**2, axes, keepdims=True) + 1e-5)).reshape(x.shape)
        x = x * each.weight.data[:, None, None] + each.bias.data[:, None, None]
        x = np.where(x < 0, x / 4, x)
    return x
