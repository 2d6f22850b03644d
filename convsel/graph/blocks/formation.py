"""Choosing which of a graph's operators run together as blocks."""

import math
from dataclasses import replace

from convsel.graph.blocks.block import Block
from convsel.graph.blocks.chain import Chain
from convsel.graph.blocks.stages import Stage, is_mean_of_images, stage_of
from convsel.graph.blocks.tiling import fits
from convsel.graph.graph import Graph
from convsel.graph.operators.base import Operator
from convsel.graph.target import Target
from convsel.graph.values import Value
from convsel.plan.symbolic import largest, nominal
from convsel.problem.device_facts import DeviceFacts

_MOST_STAGES = 4
_LAYOUT_CHANGE_CYCLES = 1
"""For each element of a graph's input or output, which a block cannot use as it is."""


def form_blocks(graph: Graph, target: Target) -> Graph:
    """Return the graph with blocks wherever a CPU is estimated to gain by them."""
    if not target.loops:
        return graph
    formation = _Formation(graph, target.facts)
    for operator in graph.operators:
        formation.start_at(operator)
    replaced = (formation.replacements.get(each, each) for each in graph.operators)
    return replace(graph, operators=[each for each in replaced if each])


class _Formation:
    """A block takes the place of its last operator, where all of its inputs are ready."""

    def __init__(self, graph: Graph, facts: DeviceFacts) -> None:
        self.replacements: dict[Operator, Block | None] = {}
        self._facts, self._consumers = facts, graph.consumers()
        self._planar = {*graph.inputs.values(), *graph.outputs.values()}
        self._unvisited = {each: stage for each in graph.operators if (stage := stage_of(each))}
        self._summed: dict[Value, Block] = {}

    def start_at(self, first: Operator) -> None:
        """Divide the longest run of stages that starts at an operator."""
        run, stage = list[Stage](), self._unvisited.pop(first, None)
        while stage:
            run.append(stage)
            reader, *others = self._consumers[stage.output] or [None]
            following = self._unvisited.get(reader) if reader and not others else None
            is_linked = following and following.src is stage.output is not following.residual
            stage = self._unvisited.pop(following.operator) if following and is_linked else None
        for chain in self._cheapest_division(run):
            if _needs_block(chain):
                self._add(chain)

    def _cheapest_division(self, run: list[Stage]) -> list[Chain]:
        """Cut a run into chains by dynamic programming. A stage alone is always one."""
        best: list[tuple[float, list[Chain]]] = [(0.0, [])]
        for end in range(1, len(run) + 1):
            options = []
            for start in range(max(0, end - _MOST_STAGES), end):
                for sums in {False, bool(self._means_of(run[end - 1].output))}:
                    if chain := Chain.of(run[start:end], sums):
                        cycles = best[start][0] + self._cycles(chain)
                        options.append((cycles, [*best[start][1], chain]))
            best.append(min(options, key=lambda option: option[0]))
        return best[-1][1]

    def _cycles(self, chain: Chain) -> float:
        """Estimate a chain, and any separate pass that it leaves to take the means."""
        layers, first, last = chain.layers(self._facts), chain.stages[0], chain.stages[-1]
        if not fits(layers):
            return math.inf if _needs_block(chain) else 0.0
        if _needs_block(chain) and layers.wide_channels < layers.lanes and not chain.takes_means:
            return math.inf  # planes suit so few channels better
        cycles = chain.cycles(self._facts)
        if _needs_block(chain):
            ends = (last.output,) if chain.stem else (first.src, last.output)
            changed = (v for v in ends if v in self._planar and v.planar != v.channels_last)
            cycles += _LAYOUT_CHANGE_CYCLES * sum(nominal(each.size) for each in changed)
        if self._means_of(last.output) and not chain.sums_channels:
            cycles += Chain(Stage("prologue", last.operator, last.output)).cycles(self._facts)
        return cycles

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
            summing = self._summed[block.src]
            (block.src,) = summing.side_outputs
            block.summed_tiles = summing.chain.tiles_of_image(self._facts)
        if chain.sums_channels:
            count = math.prod(block.output.shape[:2]) * chain.tiles_of_image(self._facts)
            # With a size of at least 2, the number of tiles needs no guard.
            block.side_outputs = (Value((largest(count, 2),), block.output.dtype),)
            self._summed[block.output] = block
            for each in self._means_of(block.output):
                self._unvisited[each] = Stage("means", each, block.output)
        self.replacements |= dict.fromkeys(operators) | {operators[-1]: block}


def _needs_block(chain: Chain) -> bool:
    """Any other chain is one operator, which has a kernel of its own."""
    return len(chain.stages) > 1 or chain.sums_channels or chain.takes_means
