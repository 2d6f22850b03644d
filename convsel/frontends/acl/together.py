"""`configure_all`: the layers of a model, built together."""

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

from convsel.engine import Device, build_together
from convsel.errors import ArgumentError
from convsel.frontends.acl.configuration import Arguments
from convsel.frontends.acl.convolution_layer import ConvolutionLayer, layer_of
from convsel.frontends.acl.request import Options, Request
from convsel.problem.problem import ConvProblem
from convsel.selection.selector import Choice


def configure_all(
    problems: Iterable[ConvProblem | str | Mapping[str, Any]], **options: Unpack[Options]
) -> list[ConvolutionLayer]:
    """Configure several layers, and build their kernels in parallel on all cores.

    Nothing is built unless every problem is valid.

    Parameters
    ----------
    problems : iterable of ConvProblem, str or mapping
        Each is a problem, a problem string, or a mapping of the arguments of `configure`.
    **options
        The keyword-only options of `configure`. They apply to every layer whose mapping does
        not give its own.

    Returns
    -------
    list of ConvolutionLayer
        A layer for each problem, in order.

    Raises
    ------
    ArgumentError
        If a problem is not valid. A note on the error says which one.

    Examples
    --------
    >>> import convsel
    >>> layers = convsel.configure_all([f"src=1x16x14x14 filters={n}x1x1" for n in (16, 32)])
    >>> [layer.dst_info.shape for layer in layers]
    [(1, 16, 14, 14), (1, 32, 14, 14)]
    """
    if isinstance(problems, ConvProblem | str | Mapping):
        raise ArgumentError("configure_all takes a list of problems; for one, use configure")
    requests, choices = [], dict[Device, list[Choice]]()
    for number, problem in enumerate(problems):
        try:
            requests.append(request := _request_of(problem, options))
            device = Arguments(request).device
            choices.setdefault(device, []).append(request.choose(device))
        except Exception as error:
            error.add_note(f"in problem {number} of configure_all: {problem!s:.200}")
            raise
    for device, on_device in choices.items():
        build_together(device, on_device)
    return [layer_of(request) for request in requests]


def _request_of(problem: object, options: Options) -> Request:
    if isinstance(problem, str):
        problem = ConvProblem.parse(problem)
    if isinstance(problem, ConvProblem):
        problem = {"src": problem}
    if not isinstance(problem, Mapping) or "src" not in problem:
        raise ArgumentError(
            "each problem must be a ConvProblem, its string, or a mapping of configure's arguments"
            f" with a 'src', not {problem!r:.60}"
        )
    arguments: dict[str, Any] = {**options, **problem}
    return Request.of(arguments.pop("src"), arguments.pop("weights", None), arguments)
