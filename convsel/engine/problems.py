"""Compiling one convolution for a device."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from convsel.engine.building import build, build_or_choose_again
from convsel.engine.checking import CheckedExecutable, ConvolutionCheck
from convsel.graph.norm_fusion import job_for_fusion, slab_pixels
from convsel.graph.target import Target
from convsel.methods.common import norms
from convsel.methods.common.norms import NormSums
from convsel.plan.plan import WEIGHTS, Plan
from convsel.problem.enums import Gradient, TuningMode
from convsel.problem.problem import ConvProblem
from convsel.runtime.device import Device
from convsel.runtime.dispatch import build_programs
from convsel.runtime.executable import Allocator, Array, PackedWeights
from convsel.runtime.jobs import plan_of
from convsel.runtime.reports import kernel_fault
from convsel.selection.constraints import NO_CONSTRAINTS, Constraints
from convsel.selection.job import Job
from convsel.selection.result import Selection
from convsel.selection.selector import Choice
from convsel.selection.typical_size import choose_for_varying_sizes
from convsel.tuning.search import search


class ProblemExecutable:
    """One variant of a convolution, built. It holds no weights, so any number of layers share it.

    Its inputs are `input_names`: the source, any residual, and then the weights and the bias if
    they are read at each run. Otherwise those come from `pack`.

    With `norm_sums`, it has the further operands of `norms.with_norm_sums`.
    """

    def __init__(
        self,
        device: Device,
        job: Job,
        selection: Selection,
        weights_input: bool,
        bias_input: bool,
        norm_sums: NormSums | None = None,
    ) -> None:
        self.device, self.job, self.selection = device, job, selection
        self.weights_input = weights_input or job.problem.gradient is Gradient.WEIGHT
        self.bias_input = bias_input
        plan = plan_of(job, weights_input, bias_input)
        if norm_sums:
            plan = norms.with_norm_sums(plan, job.problem, job.facts, norm_sums)
        check = ConvolutionCheck(job, {each.name: each.name for each in plan.buffers})
        self._executable = build(
            device, plan, partial(kernel_fault, device.facts, job), {"": check}
        )
        self.is_checked = isinstance(self._executable, CheckedExecutable)
        self.input_names = tuple(each.name for each in self._executable.inputs)
        self._no_weights = self.new_weights()

    @cached_property
    def seconds(self) -> float:
        """How long a run is expected to take, or 0 if that is not known."""
        return self.selection.candidates[0].seconds or 0

    @cached_property
    def packing_key(self) -> Hashable:
        """Executables that agree in this can run with each other's packed weights."""
        if self.is_checked:
            return self._executable
        sizes = [(each.name, each.size) for each in self._executable.plan.having(*WEIGHTS)]
        return self.device, packing_of(self.job), *sizes

    def rebuilt(
        self, weights_input: bool, bias_input: bool, device: Device | None = None
    ) -> "ProblemExecutable":
        """The same variant with other inputs, or on another device of the same kind."""
        device = device or self.device
        return ProblemExecutable(device, self.job, self.selection, weights_input, bias_input)

    def new_weights(self) -> PackedWeights:
        """Memory for weights that are still to be loaded, and a bias of zeros."""
        return self._executable.new_weights()

    def pack(
        self, weights: Array, bias: Array | None = None, into: PackedWeights | None = None
    ) -> PackedWeights:
        """Copy and pack weights, and any bias. The arrays may change as soon as this returns."""
        packed = into or self.new_weights()
        if bias is not None:
            packed.load("bias", bias)
        packed.load("weights", weights)
        self._executable.prepare(packed)
        return packed

    def pack_at(
        self, weights: int, bias: int | None = None, stream: int | None = None
    ) -> PackedWeights:
        """`pack` for dense tensors at addresses, which are CUDA memory if there is a `stream`."""
        p, view = self.job.problem, partial(self._executable.bytes_at, stream=stream, owner=None)
        bias_bytes = p.bias_shape[0] * p.bias_type.size
        given = view(weights, p.tensor_bytes["weights"])
        return self.pack(given, None if bias is None else view(bias, bias_bytes))

    def run(
        self,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        weights: PackedWeights | None = None,
        record_event: bool = True,
    ) -> None:
        """Run on arrays, as `Executable.run` does. The batch may be empty."""
        if not inputs[0].size and (p := self.job.problem).gradient is Gradient.WEIGHT:
            # An empty batch has a weight gradient, of zeros. Its job is that of one image.
            inputs = [
                np.zeros(shape, p.data_type.dtype) for shape in (p.src_shape, p.weights_shape)
            ]
        if outputs[0].size:
            self._executable.run(inputs, outputs, weights or self._no_weights, record_event)

    def run_at(
        self,
        addresses: Sequence[int],
        weights: PackedWeights | None = None,
        stream: int | None = None,
        allocator: Allocator | None = None,
        keep_alive: object = None,
    ) -> None:
        """Run on addresses, as `Executable.run_at` does. The batch must not be empty."""
        weights = weights or self._no_weights
        self._executable.run_at(addresses, weights, stream, allocator, keep_alive)


def choose(
    problem: ConvProblem,
    device: Device,
    constraints: Constraints = NO_CONSTRAINTS,
    tune: TuningMode | None = None,
    sizes_vary: bool = False,
) -> Choice:
    """The selector's choice, with what the store knows after any tuning. Nothing is built."""
    if tune:
        search(device, problem, constraints, tune)
    return _choice(Target(device.facts, device=device), problem, constraints, sizes_vary)


def compile_problem(
    problem: ConvProblem,
    device: Device,
    constraints: Constraints = NO_CONSTRAINTS,
    *,
    tune: TuningMode | None = None,
    bias_input: bool = False,
    sizes_vary: bool = False,
    norm_sums: NormSums | None = None,
) -> ProblemExecutable:
    """Choose a variant and build it. The weights are an input if they are `dynamic_weights`.

    With `sizes_vary`, the layer is expected to meet other sizes, which should share its program.
    With `norm_sums`, the constraints must name the variant of `job_for_norm_sums`.
    """
    if tune:
        search(device, problem, constraints, tune)

    def build_choice(choice: Choice) -> ProblemExecutable:
        inputs = problem.dynamic_weights, bias_input, norm_sums
        return ProblemExecutable(device, choice.jobs[0], choice.selection, *inputs)

    def vendor_variants(choice: Choice) -> list[str]:
        job = choice.jobs[0]
        return [] if constraints.variant or job.variant.is_portable else [job.name]

    choice, executable, notes = build_or_choose_again(
        Target(device.facts, device=device),
        lambda target: _choice(target, problem, constraints, sizes_vary),
        build_choice,
        vendor_variants,
    )
    if notes:
        reason = "; ".join([choice.selection.reason, *notes])
        executable.selection = replace(choice.selection, reason=reason)
    return executable


def _choice(
    target: Target, problem: ConvProblem, constraints: Constraints, sizes_vary: bool
) -> Choice:
    """A GPU's best tile depends too much on the size for one variant to serve them all."""
    if sizes_vary and target.facts.kind == "cpu":
        return choose_for_varying_sizes(problem, constraints, target.choice)
    return target.choice(problem, constraints)


def build_together(device: Device, choices: Iterable[Choice], plans: Iterable[Plan] = ()) -> None:
    """Build the programs of some choices and plans on all cores, ahead of compiling each."""
    build_programs(device, [*(choice.jobs[0].plan for choice in choices), *plans])


def job_for_norm_sums(choice: Choice, norm_images: int) -> tuple[Job, int] | None:
    """A job that pays to leave a norm's partial results, and the pixels that each of those has."""
    pixels = partial(slab_pixels, norm_images=norm_images)
    job = job_for_fusion(choice, "dst", pixels)
    return (job, pixels(job)) if job else None


def plan_with_norm_sums(job: Job, norm_sums: NormSums) -> Plan:
    """The plan of a job from `job_for_norm_sums`, with those results, for `build_together`."""
    return norms.with_norm_sums(job.plan, job.problem, job.facts, norm_sums)


def packing_of(job: Job) -> Hashable:
    """All that a job's packed weights depend on, other than the weights themselves."""
    p = job.problem
    # The phases of a transposed convolution also depend on its padding.
    axes = p if p.gradient else tuple(axis[1:] if p.transposed else axis[1:4] for axis in p.axes)
    types = p.data_type, p.weights_type, p.src_quantization, p.weights_quantization
    shape = p.weights_shape, p.data_layout, p.groups, p.transposed, axes
    return job.packing, job.plan.buffer("packed").size, shape, types, p.enable_fast_math


def check_bias_range(problem: ConvProblem, biases: object) -> None:
    """Refuse host biases that could take a sum out of int32. Those on a device saturate it."""
    if problem.data_type.is_quantized and isinstance(biases, np.ndarray):
        problem.check_runnable(int(np.abs(biases.astype(np.int64)).max()))
