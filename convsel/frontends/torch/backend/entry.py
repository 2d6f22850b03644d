"""What the package's entry point names."""

from typing import Any


def backend(module: Any, inputs: Any, **settings: Any) -> Any:
    """What `torch.compile(model, backend="convsel")` calls, and may be passed itself."""
    # Dynamo and Inductor take seconds to import, which `convert` should not wait for.
    from convsel.frontends.torch.backend.compiler import compile_graph

    return compile_graph(module, inputs, **settings)
