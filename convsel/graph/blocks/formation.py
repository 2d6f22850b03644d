"""Choosing which of a graph's operators run together as blocks."""

import math
from dataclasses import replace
from typing import NamedTuple

from convsel.graph.blocks.block import Block
from convsel.graph.blocks.chain import Chain
from convsel.graph.blocks.sequences import joins_blocks
from convsel.graph.blocks.stages import Stage, is_mean_of_images, stage_of
from convsel.graph.blocks.tiling import fits
from convsel.graph.builder import FLOAT
from convsel.graph.graph import Graph
from convsel.graph.operators.base import Operator
from convsel.graph.target import Target
from convsel.graph.values import Value
from convsel.plan.symbolic import largest, nominal

_MOST_STAGES = 4
_LAUNCH_CYCLES, _STEP_CYCLES = 30_000, 6_000
"""What it costs to start a launch, and the next block within one."""
_LAYOUT_CHANGE_CYCLES = 1
"""For each element of a graph's input or output, which a block cannot use as it is."""


class _Division(NamedTuple):
    """The blocks among some stages, and the estimate for all of those stages."""

    cycles: float
    blocks: tuple[Chain, ...]

    def ends_with(self, value: Value) -> bool:
        return bool(self.blocks) and self.blocks[-1].stages[-1].output is value


def form_blocks(graph: Graph, target: Target) -> Graph:
    """Return the graph with blocks wherever a CPU is estimated to gain by them."""
    if not target.loops:
        return graph
    formation = _Formation(graph, target)
    for operator in graph.operators:
        formation.start_at(operator)
    replaced = (formation.replacements.get(each, each) for each in graph.operators)
    return replace(graph, operators=[each for each in replaced if each])


class _Formation:
    """A block takes the place of its last operator, where all of its inputs are ready."""

    def __init__(self, graph: Graph, target: Target) -> None:
        self.replacements: dict[Operator, Block | None] = {}
        self._target, self._facts, self._consumers = target, target.facts, graph.consumers()
        self._planar = {*graph.inputs.values(), *graph.outputs.values()}
        self._unvisited = {each: stage for each in graph.operators if (stage := stage_of(each))}
        self._outputs: dict[Value, Block] = {}

    def start_at(self, first: Operator) -> None:
        """Divide the longest run of stages that starts at an operator."""
        run, stage = list[Stage](), self._unvisited.pop(first, None)
        while stage:
            run.append(stage)
            reader, *others = self._consumers[stage.output] or [None]
            following = self._unvisited.get(reader) if reader and not others else None
            is_linked = following and following.src is stage.output is not following.residual
            stage = self._unvisited.pop(following.operator) if following and is_linked else None
        if run:
            self._facts = self._target.usable_facts(run[0].data_type)
        for chain in self._cheapest_division(run).blocks:
            self._add(chain)

    def _cheapest_division(self, run: list[Stage]) -> _Division:
        """Cut a run into blocks and single operators, by dynamic programming."""
        best = [_Division(0.0, ())]
        for end in range(1, len(run) + 1):
            last, before = run[end - 1], best[-1]
            options = [before._replace(cycles=before.cycles + self._cycles_alone(last))]
            for start in range(max(0, end - _MOST_STAGES), end):
                before, src = best[start], run[start].src
                follows_block = src in self._outputs or before.ends_with(src)
                for sums in {False, bool(self._means_of(last.output))}:
                    if chain := Chain.of(run[start:end], sums):
                        cycles = before.cycles + self._block_cycles(chain, follows_block)
                        options.append(_Division(cycles, (*before.blocks, chain)))
            best.append(min(options, key=lambda option: option.cycles))
        return best[-1]

    def _cycles_alone(self, stage: Stage) -> float:
        """Estimate an operator's own kernel, which is about as fast as a block of one stage."""
        chain = Chain.of([stage])
        if not chain or stage.kind == "means":
            return math.inf
        cycles = chain.cycles(self._facts) if fits(chain.layers(self._facts)) else 0.0
        return _LAUNCH_CYCLES + cycles + self._means_cycles(stage)

    def _block_cycles(self, chain: Chain, follows_block: bool) -> float:
        """Estimate a block. One that only ties with an operator's own kernel is not used."""
        layers, first, last = chain.layers(self._facts), chain.stages[0], chain.stages[-1]
        # Planes suit few channels better, unless there is only one pixel.
        is_narrow = layers.wide_channels < layers.lanes and nominal(chain.extent).width > 1
        # Without a layer, nothing says that the tensor is an image that has its channels last.
        has_layout = any(chain.weighted) or follows_block
        if is_narrow or not (has_layout and fits(layers)):
            return math.inf
        is_joined = follows_block and joins_blocks(self._facts)
        cycles = chain.cycles(self._facts) + (_STEP_CYCLES if is_joined else _LAUNCH_CYCLES + 1)
        for value in (last.output,) if chain.stem else (first.src, last.output):
            if value in self._planar and value.planar != value.channels_last:
                cycles += _LAYOUT_CHANGE_CYCLES * nominal(value.size)
        return cycles + (0 if chain.sums_channels else self._means_cycles(last))

    def _means_cycles(self, stage: Stage) -> float:
        """Estimate the separate pass that would take the means of a stage's output, if any."""
        if not self._means_of(stage.output):
            return 0.0
        reading = Chain(Stage("prologue", stage.operator, stage.output))
        return _LAUNCH_CYCLES + reading.cycles(self._facts)

    def _means_of(self, value: Value) -> list[Operator]:
        return [each for each in self._consumers[value] if each and is_mean_of_images(each)]

    def _add(self, chain: Chain) -> None:
        stages, operators = chain.stages, [each.operator for each in chain.stages]
        main = chain.expand or chain.window or chain.project or stages[0]
        nodes = (node for each in (main.operator, *operators) for node in each.nodes)
        block = Block(
            chain=chain, src=stages[0].src, output=stages[-1].output, nodes=(*dict.fromkeys(nodes),)
        )
        if chain.takes_means:
            summing = self._outputs[block.src]
            (block.src,) = summing.side_outputs
            block.summed_tiles = summing.chain.tiles_of_image(self._facts)
        if chain.sums_channels:
            count = math.prod(block.output.shape[:2]) * chain.tiles_of_image(self._facts)
            # With a size of at least 2, the number of tiles needs no guard.
            block.side_outputs = (Value((largest(count, 2),), FLOAT),)
            for each in self._means_of(block.output):
                self._unvisited[each] = Stage("means", each, block.output)
        self._outputs[block.output] = block
        self.replacements |= dict.fromkeys(operators) | {operators[-1]: block}
