"""Wraps a single layer as a network, so that it can be exported."""

from convsel.engine.problems import check_bias_range
from convsel.errors import ArgumentError
from convsel.export.contents import Export
from convsel.export.samples import Expected, Sample, random_inputs
from convsel.graph.assemble import Network, Section
from convsel.graph.target import Target
from convsel.graph.values import Array, Value
from convsel.plan.compose import Part, join
from convsel.plan.plan import Role
from convsel.problem.enums import Gradient
from convsel.problem.infos import TensorInfo
from convsel.problem.problem import ConvProblem
from convsel.reference.accuracy import Contract
from convsel.runtime.tensors.arrays import native_contiguous
from convsel.runtime.tensors.tensor import check_array


def layer_export(
    p: ConvProblem, weights: Array, bias: Array | None, target: Target, with_sample: bool
) -> Export:
    """Plan one layer. Its tensors have the problem's layout."""
    network = _network(p, weights, bias, target)
    sample = _sample(network, weights, bias) if with_sample else None
    return Export(network, [str(p)], sample)


def _sample(network: Network, weights: Array, bias: Array | None) -> Sample:
    """Random inputs, with the oracle's output and the accuracy contract's tolerance."""
    (section,), inputs = network.sections, random_inputs(network.inputs)
    assert section.problem
    contract = Contract(section.problem, inputs["src"], weights, bias, inputs.get("residual"))
    expected = contract.expected.astype(network.outputs["dst"].dtype)
    tolerance = contract.largest_distance(expected)
    return Sample(list(inputs.values()), [Expected(expected, tolerance, tolerance)])


def _network(p: ConvProblem, weights: Array, bias: Array | None, target: Target) -> Network:
    if not p.batch:
        raise ArgumentError("the batch is 0, which leaves nothing to export")
    if p.gradient is Gradient.WEIGHT:
        raise ArgumentError("a weight gradient has no weights to export")
    check_array("--weights", weights, TensorInfo(p.weights_shape, p.weights_type))
    parameters = {"weights": lambda: native_contiguous(weights)}
    if bias is not None:
        check_array("--bias", bias, TensorInfo(p.bias_shape, p.bias_type))
        check_bias_range(p, bias)
        parameters["bias"] = lambda: native_contiguous(bias)
    choice = target.choice(p)
    job, dst = choice.jobs[0], Value(p.dst_shape, p.dst_type.dtype)
    inputs = {
        each.name: Value(p.src_shape, p.data_type.dtype) if each.name == "src" else dst
        for each in job.plan.having(Role.INPUT)
    }
    section = Section((), job.name, job.problem, choice.selection, job)
    plan, names = join([Part("0", job.plan)]), {name: f"0.{name}" for name in parameters}
    seconds = job.longest_seconds()
    return Network(plan, inputs, {"dst": dst}, (section,), {}, (parameters,), (names,), seconds)
