"""`torch.compile(model, backend="convsel")`."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch._inductor import config, cpp_builder, exc, list_mode_options
from torch.utils._triton import has_triton

from convsel.frontends.torch.backend.compiled_calls import CompiledCalls
from convsel.frontends.torch.backend.inference import Inference
from convsel.frontends.torch.backend.routing import route
from convsel.frontends.torch.running.entries import COMPILED, Entry

_GRAPHS, _LAST_PASS = "triton.cudagraphs", "post_grad_custom_post_pass"


def compile_graph(
    module: Any,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Any:
    """Dynamo's backend. docs/torch.md has the `options`; any others are Inductor's."""
    options = {**(list_mode_options(mode) if mode else {}), **(options or {})}
    tensors = [each for each in inputs if torch.is_tensor(each)]
    math = "fast" if options.pop("enable_fast_math", False) else "conv"
    linear, inductor = options.pop("linear", True), options.pop("inductor", True)
    found: dict[Any, str] = {}
    for part in module.modules():
        if isinstance(part, torch.fx.GraphModule):
            found |= route(part.graph, math, linear)
            part.recompile()
    _note(found, dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=False)))
    inductor = inductor and _has_compiler(tensors)
    if not found or (torch.is_grad_enabled() and any(each.requires_grad for each in tensors)):
        return _compile_rest(inductor, options, module, inputs)
    if options.pop(_GRAPHS, False) and any(each.is_cuda for each in tensors):
        warnings.warn(
            "convsel's backend records no CUDA graphs for inference, as those would miss new"
            " weights; torch.cuda.graph can capture the compiled model",
            stacklevel=2,
        )
    rest = partial(_compile_rest, inductor, options | {_GRAPHS: False})

    def infer(functional: Any, examples: Sequence[Any]) -> Inference:
        static = TracingContext.get().fw_metadata.static_input_indices
        return Inference(functional, examples, static, rest)

    def differentiable(functional: Any, examples: Sequence[Any]) -> Any:
        """For a model that switches gradients on by itself."""
        return make_boxed_func(functional.forward)

    return aot_autograd(inference_compiler=infer, fw_compiler=differentiable)(module, inputs)


def _compile_rest(inductor: bool, options: dict[str, Any], module: Any, inputs: Any) -> Any:
    if not inductor:
        return module.forward
    options = {_LAST_PASS: getattr(config, _LAST_PASS) or CompiledCalls(), **options}
    return torch._inductor.compile(module, list(inputs), options)


def _has_compiler(tensors: list[Any]) -> bool:
    """Triton needs the host's compiler too."""
    try:
        cpp_builder.get_cpp_compiler()
    except exc.InvalidCxxCompiler:
        return False
    return all(each.is_cpu for each in tensors) or bool(has_triton())


def _note(found: dict[Any, str], given: dict[Any, Any]) -> None:
    for node, refusal in found.items():
        if node in given:
            unfused = Entry("", None, None, "on convsel, unfused, by the method for each input")
            COMPILED[given[node]] = Entry.stayed("", refusal) if refusal else unfused
