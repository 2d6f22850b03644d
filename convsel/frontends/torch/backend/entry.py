"""The function that the package's `torch_dynamo_backends` entry point names."""

from collections.abc import Sequence
from typing import Any


def backend(
    module: Any,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Any:
    """Compile a graph for `torch.compile(model, backend="convsel")`.

    The convolutions run on convsel, and the other operators go to Inductor. When no gradient is
    recorded, batch norms, residuals and activations are fused into the convolutions, and pools,
    concatenations and upsampling run with them. On CUDA, group, instance and batch norms run on
    convsel too. Each call uses the present values of the weights, unless they are frozen.

    Parameters
    ----------
    module : torch.fx.GraphModule
        The graph that Dynamo has captured. `torch.compile` passes it.
    inputs : sequence
        Examples of the graph's inputs. `torch.compile` passes them.
    mode : str, optional
        A mode of Inductor, such as `"max-autotune"`. `"reduce-overhead"` replays a CUDA graph.
    options : dict, optional
        `"freezing"` takes the weights as constants; its default is
        `torch._inductor.config.freezing`. `"enable_fast_math"` allows the looser tolerance.
        `"torch_threads"` is the number of PyTorch's threads during an inference call.
        `"linear": False` leaves linear layers over the pixels of an image to PyTorch.
        `"inductor": False` leaves the other operators to eager PyTorch. Any other option is
        Inductor's.

    Returns
    -------
    callable
        A function that computes the graph.

    Raises
    ------
    ArgumentError
        If `"torch_threads"` is not a positive integer. `torch.compile` wraps the error in its own.

    Examples
    --------
    >>> import torch
    >>> model = torch.nn.Sequential(torch.nn.Conv2d(3, 16, 3), torch.nn.ReLU())
    >>> fast = torch.compile(model, backend="convsel", options={"inductor": False})
    >>> with torch.no_grad():
    ...     fast(torch.ones(1, 3, 8, 8)).shape
    torch.Size([1, 16, 6, 6])
    """
    # Inductor takes seconds to import, which users of `convert` should not wait for.
    from convsel.frontends.torch.backend.compiler import compile_captured_graph

    return compile_captured_graph(module, inputs, mode, options or {})
