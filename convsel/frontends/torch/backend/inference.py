"""`Inference`: a functional ATen graph whose convolutions are folded, fused and packed once."""

import operator
import weakref
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves

from convsel.frontends.torch.backend.runner import Runner
from convsel.frontends.torch.backend.steps import Step, fuse
from convsel.frontends.torch.backend.stretches import RUNNERS, gather
from convsel.frontends.torch.backend.watch import Watch
from convsel.frontends.torch.running.entries import COMPILED, Entry
from convsel.frontends.torch.running.kernels import Kernel
from convsel.frontends.torch.running.threads import THREADS, use_threads

_MOST_LIGHT_VALUES, _MOST_LIGHT_PRODUCTS = 2**20, 2**24
"""What one thread does in about the time that it takes to hand the cores over and back."""
_PRODUCTS = (torch.ops.aten.mm.default, torch.ops.aten.addmm.default, torch.ops.aten.bmm.default)


class _Folded(NamedTuple):
    watch: Watch
    runners: list[Runner]


class Inference:
    """The parameters are inputs of the graph, and one graph may serve several modules of a class.

    `static` numbers those inputs. `compile_rest` is given the graph once the stretches are in it.
    """

    _boxed_call = True

    def __init__(
        self,
        module: Any,
        examples: Sequence[Any],
        static: Sequence[int],
        compile_rest: Callable[[Any, list[Any]], Any],
    ) -> None:
        graph = module.graph
        inputs = graph.find_nodes(op="placeholder")
        constants = _constants_of(graph, [inputs[at] for at in static])
        # The graph is about to lose the nodes that only lead to weights.
        self._recipes = {node: (node.target, node.args, node.kwargs) for node in constants}
        self._positions = {node: at for at, node in enumerate(inputs)}
        fuse(graph, constants)
        self._stretches = gather(graph)
        graph.eliminate_dead_code()
        steps = [step for stretch in self._stretches for step in stretch.steps]
        operands = [(s.weight, s.bias, [nodes for _, nodes in s.folds]) for s in steps]
        self._watched = sorted(set(self._sources(operands)))
        self._needed = [at for at, node in enumerate(inputs) if node.users or node not in constants]
        for node in constants.intersection(inputs):
            if not node.users:
                graph.erase_node(node)
        module.recompile()
        self._threads = 1 if self._stretches and all(map(_is_light, graph.nodes)) else None
        self._rest = compile_rest(module, [examples[at] for at in self._needed])
        self._folded: dict[tuple[int, ...], _Folded] = {}

    def __call__(self, arguments: list[Any]) -> Any:
        watched = [arguments[at] for at in self._watched]
        folded = self._folded.get(key := tuple(map(id, watched)))
        if folded is None:
            for tensor in watched:
                weakref.finalize(tensor, _forget, weakref.ref(self), key).atexit = False
        elif not folded.watch.has_changed(watched):
            # The graph writes to nothing, so it can start before a GPU has answered.
            has_changed = folded.watch.ask_gpu()
            results = self._run(folded, arguments)
            if not has_changed():
                return results
        if folded is not None and any(each.is_cuda for each in watched):
            torch.cuda.synchronize(watched[0].device)  # any stream may be reading the old weights
        self._folded[key] = folded = _Folded(Watch(watched), self._fold(arguments))
        return self._run(folded, arguments)

    def _run(self, folded: _Folded, arguments: list[Any]) -> Any:
        token = RUNNERS.set(folded.runners)
        try:
            with THREADS.lent(self._threads):
                if self._threads:
                    use_threads(all_of_them=False)
                return self._rest(*[arguments[at] for at in self._needed])
        finally:
            RUNNERS.reset(token)

    def _fold(self, arguments: list[Any]) -> list[Runner]:
        @cache
        def value(node: Any) -> Any:
            if not isinstance(node, torch.fx.Node):
                return node
            if node in self._positions:
                return arguments[self._positions[node]].detach()
            target, *given = self._recipes[node]
            args, kwargs = torch.fx.map_arg(given, value)
            return target(*args, **kwargs)

        runners = []
        for stretch in self._stretches:
            owners = {
                id(step): [weakref.ref(arguments[at]) for at in self._sources(step.weight)]
                for step in stretch.steps
            }
            parameters = [step.folded(value) for step in stretch.steps]
            runners.append(Runner(stretch, parameters, partial(_tell, owners)))
        return runners

    def _sources(self, operands: Any) -> list[int]:
        """The inputs that some constants are computed from."""
        nodes: list[Any] = []
        torch.fx.map_arg(operands, nodes.append)
        return [
            at
            for node in nodes
            for at in (
                [self._positions[node]]
                if node in self._positions
                else self._sources(self._recipes[node][1:])
            )
        ]


def _constants_of(graph: Any, parameters: list[Any]) -> set[Any]:
    """The parameters of fixed sizes, and all that is computed from those alone."""
    found = {
        node
        for node in parameters
        if torch.is_tensor(value := node.meta["val"]) and all(type(n) is int for n in value.shape)
    }
    for node in graph.nodes:
        is_aten = getattr(node.target, "namespace", "") == "aten"
        is_pure = is_aten and torch.Tag.nondeterministic_seeded not in node.target.tags
        if (is_pure or node.target is operator.getitem) and found.issuperset(node.all_input_nodes):
            found.add(node)
    return found


def _is_light(node: Any) -> bool:
    """Whether it is on the host, and too small for PyTorch's workers to be worth waking."""
    if node.op != "call_function":
        return True
    if any(kind in str(node.target) for kind in ("attention", "convolution", "rnn")):
        return False
    values = [each for each in tree_leaves(node.meta.get("val")) if torch.is_tensor(each)]
    sizes = [each.numel() for each in values]
    if not all(each.is_cpu for each in values) or not all(type(size) is int for size in sizes):
        return False
    if node.target in _PRODUCTS:
        products = sizes[0] * node.args[-1].meta["val"].shape[-2]
        return type(products) is int and products <= _MOST_LIGHT_PRODUCTS
    return all(size <= _MOST_LIGHT_VALUES for size in sizes)


def _tell(owners: dict[int, list[Any]], step: Step, kernel: Kernel) -> None:
    for reference in owners[id(step)]:
        if (weight := reference()) is not None:
            COMPILED[weight] = Entry.of("", kernel, step.fused)


def _forget(reference: Any, key: tuple[int, ...]) -> None:
    if (inference := reference()) is not None:
        inference._folded.pop(key, None)
