"""Queries that need no layer: whether a convolution is valid, which method it gets, and why."""

import inspect
from dataclasses import dataclass, replace
from typing import Any, Unpack

from convsel.engine import device_for
from convsel.errors import ArgumentError, ConvselError
from convsel.frontends.acl.configuration import Arguments
from convsel.frontends.acl.convolution_layer import configure
from convsel.frontends.acl.request import Keywords, Request, TensorLike
from convsel.problem.enums import MethodName
from convsel.problem.geometry import ConvInfo
from convsel.problem.infos import NO_PADDING
from convsel.problem.problem import ConvProblem
from convsel.selection.result import Selection
from convsel.selection.selector import select
from convsel.selection.targets import target_facts

_CONFIGURE = inspect.signature(configure)


@dataclass(frozen=True)
class Status:
    """The result of `validate`. It is true if the arguments are valid.

    Attributes
    ----------
    description : str
        Why they are not valid, or the empty string if they are.

    Examples
    --------
    >>> import convsel
    >>> status = convsel.validate((1, 3, 2, 2), (8, 3, 5, 5))
    >>> bool(status), status.description
    (False, 'the kernel spans 5 in height, but the padded input has only 2')
    """

    description: str = ""

    def __bool__(self) -> bool:
        return not self.description


def validate(*arguments: Any, **keywords: Any) -> Status:
    """Check whether `configure` would accept these arguments, without building any kernel.

    Parameters
    ----------
    *arguments, **keywords
        The arguments of `configure`. A tensor may be given as a `TensorInfo` or a shape.

    Returns
    -------
    Status
        True if they are valid. Otherwise its `description` is the error that `configure` would
        raise.

    Raises
    ------
    TypeError
        If `configure` has no such argument.

    Examples
    --------
    >>> import convsel
    >>> bool(convsel.validate((1, 3, 32, 32), (8, 3, 3, 3)))
    True
    >>> bool(convsel.validate((1, 3, 32, 32), (8, 3, 11, 11), method="winograd"))
    False
    """
    given = _CONFIGURE.bind(*arguments, **keywords).arguments
    given |= given.pop("options", {})
    try:
        request = Request.of(given.pop("src"), given.pop("weights", None), given)
        replace(request, tune=None).choose(Arguments(request).device)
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
    """Return the variant that `configure` would choose, and the reasons for it.

    Parameters
    ----------
    src : array, Tensor, TensorInfo, tuple of int or ConvProblem
        The input or its description. A `ConvProblem` stands for all the tensors and settings.
    weights : array, Tensor, TensorInfo or tuple of int, optional
        The weights or their description. Quantized tensors need no scales here.
    conv_info : PadStrideInfo, Conv2dInfo or Conv3dInfo, optional
        The strides and padding.
    target : str, optional
        Hardware to select for that need not be present, such as "cpu", "nvidia-h100" or
        "mali-g76". OpenCL is then not used. It goes with neither `device` nor `tune`.
    **keywords
        The other arguments of `configure`.

    Returns
    -------
    Selection
        The chosen method and variant, the ranked candidates, and why other methods were rejected.

    Raises
    ------
    ArgumentError
        If the arguments do not describe a convolution.
    UnsupportedError
        If none of the allowed methods can run it.

    Examples
    --------
    >>> import convsel
    >>> selection = convsel.explain((1, 1, 512, 512), (1, 1, 63, 63), target="cpu")
    >>> print(selection.method, selection.source)
    FFT heuristic
    >>> print(*[each.method for each in selection.rejections])
    WINOGRAD
    """
    request = Request.of(src, weights, {"conv_info": conv_info, **keywords})
    if target is None:
        return request.choose(device_for(request.device, request.tensors)).selection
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
    """Return the method that `configure` would choose. `explain` also gives the reasons.

    Parameters
    ----------
    src : array, Tensor, TensorInfo, tuple of int or ConvProblem
        The input or its description. A `ConvProblem` stands for all the tensors and settings.
    weights : array, Tensor, TensorInfo or tuple of int, optional
        The weights or their description. Quantized tensors need no scales here.
    conv_info : PadStrideInfo, Conv2dInfo or Conv3dInfo, optional
        The strides and padding.
    target : str, optional
        Hardware to select for that need not be present, such as "cpu", "nvidia-h100" or
        "mali-g76". OpenCL is then not used. It goes with neither `device` nor `tune`.
    **keywords
        The other arguments of `configure`.

    Returns
    -------
    ConvolutionMethod
        The chosen method.

    Raises
    ------
    ArgumentError
        If the arguments do not describe a convolution.
    UnsupportedError
        If none of the allowed methods can run it.

    Examples
    --------
    >>> import convsel
    >>> shapes = (1, 64, 56, 56), (64, 64, 3, 3)
    >>> print(convsel.get_convolution_method(*shapes, target="mali-g71"))
    WINOGRAD
    """
    return explain(src, weights, conv_info, target=target, **keywords).method
