"""The steps from the graph that Dynamo has captured to a function that computes it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from convsel.frontends.torch import private_api
from convsel.frontends.torch.backend.compiled_calls import CompiledCalls
from convsel.frontends.torch.backend.inference import InferenceGraph
from convsel.frontends.torch.backend.records import record, unfused_entry
from convsel.frontends.torch.backend.routing import Routing, route_convolutions
from convsel.frontends.torch.errors import TorchArgumentError
from convsel.frontends.torch.running.entries import Entry

_CUDA_GRAPHS = "triton.cudagraphs"


def compile_captured_graph(
    module: Any, inputs: Sequence[Any], mode: str | None, options: dict[str, Any]
) -> Any:
    """Put the convolutions on convsel, fuse them for inference, and compile the rest."""
    private_api.load_backend("convsel")  # in case it was passed as a function
    options = (private_api.inductor_mode_options(mode) if mode else {}) | options
    math = "fast" if options.pop("enable_fast_math", False) else "conv"
    linear, threads = options.pop("linear", True), options.pop("torch_threads", None)
    if threads is not None and (type(threads) is not int or threads < 1):
        raise TorchArgumentError(
            f"torch_threads must be a positive integer or None, not {threads!r}"
        )
    tensors = [*filter(torch.is_tensor, inputs), *module.parameters()]
    on_gpu = not all(each.is_cpu for each in tensors)
    use_inductor = options.pop("inductor", True) and private_api.inductor_has_compilers(on_gpu)
    training = torch.is_grad_enabled() and any(each.requires_grad for each in tensors)
    # Their operators have first derivatives only, which is all that Inductor's graphs take.
    between = (use_inductor or not training) and not _has_transforms(module.graph, training)

    refusals: dict[Any, str] = {}
    for submodule in module.modules():
        if isinstance(submodule, torch.fx.GraphModule):
            routing = Routing(math, linear, training, between and submodule is module)
            refusals |= route_convolutions(submodule.graph, routing)
            submodule.recompile()
    _record_routes(module, inputs, refusals)
    if not refusals or training:
        return _compile_rest(use_inductor, options, module, inputs)

    # The rest is given the weights as plain inputs, so Inductor has nothing there to freeze.
    rest = partial(_compile_rest, use_inductor, options | {_CUDA_GRAPHS: False, "freezing": False})
    freezing = options.get("freezing", private_api.is_inductor_freezing())
    compile_inference = partial(
        InferenceGraph,
        compile_rest=rest,
        freezing=freezing,
        torch_threads=threads,
        cuda_graphs=bool(options.get(_CUDA_GRAPHS)),
    )
    return private_api.compile_functional_graph(module, inputs, compile_inference)


def _has_transforms(graph: Any, training: bool) -> bool:
    """Whether a graph has `torch.func` or forward mode, or in inference switches gradients on."""
    names = (getattr(node.target, "__name__", "") for node in graph.nodes)
    marks = "_increment_nesting", "_dual_level", *(() if training else ("_set_grad_enabled",))
    return any(name.endswith(marks) for name in names) or private_api.is_in_functorch_transform()


def _compile_rest(use_inductor: bool, options: dict[str, Any], module: Any, inputs: Any) -> Any:
    if not use_inductor:
        return module.forward
    return private_api.compile_with_inductor(module, inputs, options, CompiledCalls())


def _record_routes(module: Any, inputs: Sequence[Any], refusals: dict[Any, str]) -> None:
    """Weights are inputs of Dynamo's graph, or with Inductor's freezing they are its attributes."""
    tensors = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=False))
    parameters = dict(module.named_parameters(remove_duplicate=False))
    for node in module.graph.find_nodes(op="get_attr"):
        tensors[node] = parameters.get(node.target)
    for node, refusal in refusals.items():
        if (weight := tensors.get(node)) is not None:
            record(weight, Entry.stayed("", refusal) if refusal else unfused_entry())
