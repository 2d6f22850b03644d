"""Questions about a convolution that need no layer: is it valid, which method, and why."""

import inspect
from dataclasses import dataclass, replace
from typing import Any, Unpack

from convsel.errors import ArgumentError, ConvselError
from convsel.frontends.acl.choose import choose
from convsel.frontends.acl.configuration import Arguments
from convsel.frontends.acl.convolution_layer import configure
from convsel.frontends.acl.request import Keywords, Request, TensorLike
from convsel.problem.enums import MethodName
from convsel.problem.geometry import ConvInfo
from convsel.problem.infos import NO_PADDING
from convsel.problem.problem import ConvProblem
from convsel.runtime.tensors.operands import device_for
from convsel.selection.result import Selection
from convsel.selection.selector import select
from convsel.selection.targets import target_facts

_CONFIGURE = inspect.signature(configure)


@dataclass(frozen=True)
class Status:
    """The result of `validate`: true when all is well, and otherwise the cause."""

    description: str = ""

    def __bool__(self) -> bool:
        return not self.description


def validate(*arguments: Any, **keywords: Any) -> Status:
    """Whether `configure` would take these same arguments. It builds and times nothing."""
    given = _CONFIGURE.bind(*arguments, **keywords).arguments
    given |= given.pop("options", {})
    try:
        request = Request.of(given.pop("src"), given.pop("weights", None), given)
        choose(replace(request, tune=None), Arguments(request).device)
    except ConvselError as error:
        return Status(str(error))
    return Status()


def explain(
    src: TensorLike | ConvProblem,
    weights: TensorLike | None = None,
    conv_info: ConvInfo = NO_PADDING,
    *,
    target: str | None = None,
    **keywords: Unpack[Keywords],
) -> Selection:
    """What `configure` would choose, and why. With a `target`, OpenCL is not touched."""
    request = Request.of(src, weights, {"conv_info": conv_info, **keywords})
    if target is None:
        return choose(request, device_for(request.device, request.tensors)).selection
    if request.device is not None or request.tune:
        raise ArgumentError("a target need not be present, so it goes with neither device nor tune")
    return select(request.problem, target_facts(target), request.constraints).selection


def get_convolution_method(
    src: TensorLike | ConvProblem,
    weights: TensorLike | None = None,
    conv_info: ConvInfo = NO_PADDING,
    *,
    target: str | None = None,
    **keywords: Unpack[Keywords],
) -> MethodName:
    """The method of `explain`."""
    return explain(src, weights, conv_info, target=target, **keywords).method
