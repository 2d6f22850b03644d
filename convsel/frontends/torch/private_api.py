"""The private PyTorch APIs that convsel needs. No other file of the package may use one.

Each has a test in tests/frontends/pytorch/test_private_api.py, so that a new PyTorch release which
changes one fails there first.
"""

import ctypes
import os
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

# Autograd and the dispatcher. The guards are written in C++, so Ctrl-C cannot leave one half set.

SingleLevelFunction: Any = _SingleLevelFunction
"""An autograd function that records one level of derivatives, as PyTorch's own operators do."""

below_autograd = torch._C._AutoDispatchBelowAutograd
"""A context in which operators skip autograd."""

without_autocast = torch._C._DisableAutocast
"""A context in which operators skip autocast."""

is_in_functorch_transform = torch._C._are_functorch_transforms_active
is_forward_grad_enabled = forward_ad._is_fwd_grad_enabled
set_forward_grad_enabled = forward_ad._set_fwd_grad_enabled


def apply_single_level(function: Any, *arguments: Any) -> Any:
    """Apply a `SingleLevelFunction`, which `torch.func` refuses unless it is told to allow it."""
    allow = torch._C._functorch.set_single_level_autograd_function_allowed
    previous = torch._C._functorch.get_single_level_autograd_function_allowed()
    try:
        allow(True)
        return function.apply(*arguments)
    finally:
        allow(previous)


def is_in_dual_level() -> bool:
    """Return whether forward-mode differentiation is in progress."""
    return bool(forward_ad._current_level >= 0)


def is_tracer_tensor_type(kind: type) -> bool:
    """Return whether a class is a tensor subclass that PyTorch's compilers trace with."""
    return kind.__module__.startswith("torch._subclasses")


def version_of(tensor: Any) -> int | None:
    """Return a tensor's count of in-place edits. One made in inference mode has none."""
    return None if tensor.is_inference() else int(tensor._version)


def convolution_memory_format(x: Any, weight: Any, *geometry: Sequence[int] | bool | int) -> Any:
    """Return the memory format of `torch.convolution(x, weight, None, *geometry)`.

    It depends on the kernel that PyTorch would choose, and so on the type, device and sizes.
    """
    backend = torch._C._select_conv_backend(x, weight, None, *geometry)
    return torch._C._conv_determine_backend_memory_format(x, weight, backend)


def uses_onednn(dtype: Any) -> bool:
    """Return whether PyTorch has oneDNN's convolutions for a type on this CPU."""
    if not (torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled):
        return False
    if dtype is torch.bfloat16:
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    if dtype is torch.float16:
        return bool(torch.ops.mkldnn._is_mkldnn_fp16_supported())
    return dtype is torch.float32


# Modules


def hook_tables(module: Any) -> list[dict[int, Any]]:
    """Return the dictionaries that hold a module's forward and backward hooks."""
    return [
        module._forward_pre_hooks,
        module._forward_hooks,
        module._backward_pre_hooks,
        module._backward_hooks,
    ]


def is_inductor_freezing() -> bool:
    """Return `torch._inductor.config.freezing`, without the slow import of Inductor."""
    if config := sys.modules.get("torch._inductor.config"):
        return bool(config.freezing)
    return os.environ.get("TORCHINDUCTOR_FREEZING") == "1"


# OpenMP


@cache
def openmp() -> Any:
    """Return the OpenMP library that PyTorch is linked to, or None if it cannot be reached."""
    library = ctypes.CDLL(torch._C.__file__)
    return library if hasattr(library, "omp_set_num_threads") else None


# CUDA. The public ways to a stream and to the allocator make objects, which takes as long as a
# launch does.


def current_cuda_stream(ordinal: int) -> int:
    """Return the handle of a GPU's current stream, which is 0 for the default stream."""
    return int(torch._C._cuda_getCurrentRawStream(ordinal))


def cuda_allocate(size: int, stream: int) -> int:
    """Return the address of some bytes from the caching allocator, for use on a stream."""
    return int(torch._C._cuda_cudaCachingAllocator_raw_alloc(size, stream))


def cuda_free(address: int) -> None:
    """Give memory back to the caching allocator. Work already on its stream may still use it."""
    torch._C._cuda_cudaCachingAllocator_raw_delete(address)


def cuda_allocator(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any, device: Any
) -> Callable[[], Any]:
    """Return a quicker `torch.empty_strided` for one kind of CUDA tensor."""
    empty, current = torch._C._dynamo.guards._empty_strided_cuda, torch._C._cuda_getDevice
    ordinal = device.index

    def allocate() -> Any:
        if current() == ordinal:  # Inductor's allocator serves only the current GPU
            return empty(shape, strides, dtype)
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)

    return allocate


# The compiler. Dynamo and Inductor take seconds to import, so each function imports what it needs.


def load_backend(name: str) -> None:
    """Make Dynamo load a backend's entry point, if it is installed.

    Only after compiling with a backend that it has loaded does Dynamo drop its weak references to
    the weights, with which `torch.utils.swap_tensors` would refuse them.
    """
    if name in torch.compiler.list_backends():
        torch._dynamo.lookup_backend(name)


def compile_functional_graph(
    module: Any, inputs: Sequence[Any], compile_inference: Callable[[Any, Any, list[int], int], Any]
) -> Any:
    """Trace Dynamo's graph to ATen operators that write to nothing, and compile that graph.

    `compile_inference` is given the graph, its example inputs, the positions of the parameters
    and buffers among them that the model does not write to, and the number of leading inputs that
    are attributes of the module. Those are the same objects in every call. A graph that switches
    gradients on by itself is run as it is.
    """
    from functorch.compile import make_boxed_func
    from torch._dynamo.backends.common import aot_autograd
    from torch.utils._python_dispatch import is_traceable_wrapper_subclass

    def inference(functional: Any, examples: Any) -> Any:
        traced = torch._guards.TracingContext.get().fw_metadata
        static = sorted({*traced.static_input_indices} - {*traced.mutated_inp_runtime_indices})
        attributes = (
            0 if any(map(is_traceable_wrapper_subclass, inputs)) else len(examples) - len(inputs)
        )
        return make_boxed_func(compile_inference(functional, examples, static, attributes))

    def training(functional: Any, examples: Any) -> Any:
        return make_boxed_func(functional.forward)

    return aot_autograd(inference_compiler=inference, fw_compiler=training)(module, inputs)


def compile_with_inductor(
    module: Any, inputs: Sequence[Any], options: dict[str, Any], last_pass: Any
) -> Any:
    """Compile a graph with Inductor. `last_pass` is used unless the user has set one."""
    from torch._inductor import compile, config

    name = "post_grad_custom_post_pass"
    return compile(module, list(inputs), {name: getattr(config, name) or last_pass, **options})


def inductor_pass_base() -> Any:
    """Return the base class of the graph passes whose results Inductor may cache."""
    from torch._inductor.custom_graph_pass import CustomGraphPass

    return CustomGraphPass


def inductor_mode_options(mode: str) -> dict[str, Any]:
    """Return the options that a `mode` of `torch.compile` stands for."""
    from torch._inductor import list_mode_options

    return dict(list_mode_options(mode))


def inductor_has_compilers(needs_triton: bool) -> bool:
    """Return whether Inductor can build kernels here. Triton needs the C++ compiler too."""
    from torch._inductor import cpp_builder, exc
    from torch.utils._triton import has_triton

    try:
        cpp_builder.get_cpp_compiler()
    except exc.InvalidCxxCompiler:
        return False
    return not needs_triton or bool(has_triton())


def is_cuda_graph_safe(module: Any) -> bool:
    """Return whether a traced graph has no operator that Inductor would refuse to capture."""
    from torch._inductor.utils import get_first_incompatible_cudagraph_node

    return get_first_incompatible_cudagraph_node(module) is None


def is_known(truth: Any) -> bool:
    """Return whether a comparison of traced sizes holds for all inputs. This adds no guard."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return bool(statically_known_true(truth))


def is_alias_of(first: Any, second: Any) -> bool:
    """Return whether two tensors share a storage. They may be fake, and so have no addresses."""
    return bool(torch._C._is_alias_of(first, second))


def example_size(size: Any) -> int | None:
    """Return a traced size's value in the example input, or None if it depends on the data.

    Unlike `int(size)`, this does not specialize the compiled graph to that value.
    """
    hint = size.node.hint if isinstance(size, torch.SymInt) else size
    return None if hint is None else int(hint)
