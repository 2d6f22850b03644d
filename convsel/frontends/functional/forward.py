"""The convolutions of `torch.nn.functional`, with its order of arguments and of axes.

The weights are packed on every call, whereas a layer from `configure` packs them once.
"""

from typing import Any, Unpack

from convsel.engine import DeviceLike, Operand
from convsel.frontends.functional.calls import ForwardKeywords, SlidingWindow, convolve
from convsel.problem.enums import Border, DataLayout
from convsel.problem.geometry import PerAxis
from convsel.problem.infos import NO_ACTIVATION, ActivationLayerInfo, QuantizationInfo
from convsel.selection.constraints import MethodLike


def conv1d(
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    **keywords: Unpack[ForwardKeywords],
) -> Any:
    """Convolve a batch of signals with a bank of filters, like `torch.nn.functional.conv1d`.

    Parameters
    ----------
    x : array
        The input, (N, C, L) or with channels last (N, L, C).
    w : array
        The weights, (K, C / groups, kL) or with channels last (K, kL, C / groups).
    bias : array, optional
        One value for each of the K output channels.
    stride : int, default 1
        The step between windows.
    padding : int, "same" or "valid", default 0
        The padding on both sides of each axis.
    dilation : int, default 1
        The spacing of the kernel's taps.
    groups : int, default 1
        The number of groups that the channels are divided into.
    **keywords
        The keyword-only arguments of `conv2d`.

    Returns
    -------
    array
        An array of the same kind and layout as `x`, with K channels.

    Raises
    ------
    ArgumentError
        If the arguments do not describe a convolution, or no allowed method can run it.

    Examples
    --------
    >>> import numpy as np
    >>> import convsel
    >>> x, w = np.float32([[[1, 2, 3, 4]]]), np.float32([[[1, 10]]])
    >>> convsel.conv1d(x, w).round()
    array([[[21., 32., 43.]]], dtype=float32)
    """
    return convolve(SlidingWindow.of(1, stride, padding, dilation, groups), x, w, bias, keywords)


def conv2d(
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    padding_mode: Border | str = "zeros",
    residual: Operand | None = None,
    act_info: ActivationLayerInfo = NO_ACTIVATION,
    enable_fast_math: bool = False,
    data_layout: DataLayout | str | None = None,
    dst_quantization: QuantizationInfo | None = None,
    method: MethodLike = None,
    variant: str | None = None,
    max_workspace: int | None = None,
    device: DeviceLike = None,
    out: Operand | None = None,
    stream: object = None,
) -> Any:
    """Convolve a batch of images with a bank of filters, like `torch.nn.functional.conv2d`.

    As in PyTorch the kernel is not flipped. An array is a NumPy array, a pyopencl array, a
    `Tensor`, or anything with ``__dlpack__``. Nothing is cast, so the types must agree. The weights
    are packed on every call; use `configure` to pack them once.

    Parameters
    ----------
    x : array
        The input, (N, C, H, W) or in the layout NHWC (N, H, W, C). There may be any number of
        batch axes, or none.
    w : array
        The weights, (K, C / groups, kH, kW) or in NHWC (K, kH, kW, C / groups).
    bias : array, optional
        One value for each of the K filters. It is `int32` for quantized data.
    stride : int or (int, int), default 1
        The step between windows. Pairs are (height, width).
    padding : int, (int, int), "same" or "valid", default 0
        The padding on both sides of each axis. "same" gives one output for each stride, and puts
        the extra of an odd total at the end.
    dilation : int or (int, int), default 1
        The spacing of the kernel's taps.
    groups : int, default 1
        The number of groups that the channels are divided into.
    padding_mode : {"zeros", "reflect", "symmetric", "replicate", "circular"}, default "zeros"
        What the padding holds.
    residual : array, optional
        An array like the output, which is added after the bias and before the activation.
    act_info : ActivationLayerInfo, optional
        The fused activation.
    enable_fast_math : bool, default False
        Whether faster variants with a looser tolerance are allowed.
    data_layout : DataLayout or str, optional
        The layout of arrays that do not state one. The default is NCHW.
    dst_quantization : QuantizationInfo, optional
        The scale and offset of a quantized output.
    method : ConvolutionMethod, str or a collection of them, optional
        The methods to choose among. The default is all of them.
    variant : str, optional
        The name of one variant to use, as `explain` lists them.
    max_workspace : int, optional
        A limit on scratch memory, in bytes.
    device : Device, str, or a pyopencl device or queue, optional
        Where to run. The default is the device of the operands, or else the default device.
    out : array, optional
        Where to write the result.
    stream : CUDA stream or int, optional
        The stream for CUDA arrays. The default is the current stream of the library of `x`.

    Returns
    -------
    array
        `out`, or else a new array of the same kind and layout as `x`, with K channels.

    Raises
    ------
    ArgumentError
        If the arguments do not describe a convolution, or no allowed method can run it.

    Examples
    --------
    >>> import numpy as np
    >>> import convsel
    >>> x = np.arange(9, dtype=np.float32).reshape(1, 1, 3, 3)
    >>> convsel.conv2d(x, np.ones((1, 1, 2, 2), np.float32)).round()
    array([[[[ 8., 12.],
             [20., 24.]]]], dtype=float32)
    """
    keywords = ForwardKeywords(
        padding_mode=padding_mode,
        residual=residual,
        act_info=act_info,
        enable_fast_math=enable_fast_math,
        data_layout=data_layout,
        dst_quantization=dst_quantization,
        method=method,
        variant=variant,
        max_workspace=max_workspace,
        device=device,
        out=out,
        stream=stream,
    )
    return convolve(SlidingWindow.of(2, stride, padding, dilation, groups), x, w, bias, keywords)


def conv3d(
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    **keywords: Unpack[ForwardKeywords],
) -> Any:
    """Convolve a batch of volumes with a bank of filters, like `torch.nn.functional.conv3d`.

    Parameters
    ----------
    x : array
        The input, (N, C, D, H, W) or with channels last (N, D, H, W, C).
    w : array
        The weights, (K, C / groups, kD, kH, kW) or with channels last (K, kD, kH, kW, C / groups).
    bias : array, optional
        One value for each of the K output channels.
    stride : int or (int, int, int), default 1
        The step between windows. Triples are (depth, height, width).
    padding : int, (int, int, int), "same" or "valid", default 0
        The padding on both sides of each axis.
    dilation : int or (int, int, int), default 1
        The spacing of the kernel's taps.
    groups : int, default 1
        The number of groups that the channels are divided into.
    **keywords
        The keyword-only arguments of `conv2d`.

    Returns
    -------
    array
        An array of the same kind and layout as `x`, with K channels.

    Raises
    ------
    ArgumentError
        If the arguments do not describe a convolution, or no allowed method can run it.

    Examples
    --------
    >>> import numpy as np
    >>> import convsel
    >>> x, w = np.ones((1, 2, 4, 8, 8), "f"), np.ones((5, 2, 3, 3, 3), "f")
    >>> convsel.conv3d(x, w, stride=(1, 2, 2), padding=1).shape
    (1, 5, 4, 4, 4)
    """
    return convolve(SlidingWindow.of(3, stride, padding, dilation, groups), x, w, bias, keywords)


def conv_transpose1d(
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    **keywords: Unpack[ForwardKeywords],
) -> Any:
    """Apply a transposed 1-D convolution, like `torch.nn.functional.conv_transpose1d`.

    Parameters
    ----------
    x : array
        The input, (N, C, L) or with channels last (N, L, C).
    w : array
        The weights, (C, K / groups, kL) or with channels last (C, kL, K / groups).
    bias : array, optional
        One value for each of the K output channels.
    stride : int, default 1
        The factor by which the input is upsampled.
    padding : int or "valid", default 0
        The outputs that are cropped from both ends of each axis.
    output_padding : int, default 0
        The outputs added at the end of each axis. It must be below the stride or the dilation.
    groups : int, default 1
        The number of groups that the channels are divided into.
    dilation : int, default 1
        The spacing of the kernel's taps.
    **keywords
        The keyword-only arguments of `conv2d`. `padding_mode` must be "zeros".

    Returns
    -------
    array
        An array of the same kind and layout as `x`, with K channels.

    Raises
    ------
    ArgumentError
        If the arguments do not describe a convolution, or no allowed method can run it.

    Examples
    --------
    >>> import numpy as np
    >>> import convsel
    >>> x, w = np.float32([[[1, 2]]]), np.float32([[[1, 10]]])
    >>> convsel.conv_transpose1d(x, w, stride=2).round()
    array([[[ 1., 10.,  2., 20.]]], dtype=float32)
    """
    window = SlidingWindow.of(1, stride, padding, dilation, groups, output_padding)
    return convolve(window, x, w, bias, keywords)


def conv_transpose2d(
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    **keywords: Unpack[ForwardKeywords],
) -> Any:
    """Apply a transposed 2-D convolution, like `torch.nn.functional.conv_transpose2d`.

    Parameters
    ----------
    x : array
        The input, (N, C, H, W) or with channels last (N, H, W, C).
    w : array
        The weights, (C, K / groups, kH, kW) or with channels last (C, kH, kW, K / groups).
    bias : array, optional
        One value for each of the K output channels.
    stride : int or (int, int), default 1
        The factor by which the input is upsampled. Pairs are (height, width).
    padding : int, (int, int) or "valid", default 0
        The outputs that are cropped from both ends of each axis.
    output_padding : int or (int, int), default 0
        The outputs added at the end of each axis. It must be below the stride or the dilation.
    groups : int, default 1
        The number of groups that the channels are divided into.
    dilation : int or (int, int), default 1
        The spacing of the kernel's taps.
    **keywords
        The keyword-only arguments of `conv2d`. `padding_mode` must be "zeros".

    Returns
    -------
    array
        An array of the same kind and layout as `x`, with K channels.

    Raises
    ------
    ArgumentError
        If the arguments do not describe a convolution, or no allowed method can run it.

    Examples
    --------
    >>> import numpy as np
    >>> import convsel
    >>> x, w = np.ones((1, 4, 5, 5), "f"), np.ones((4, 2, 2, 2), "f")
    >>> convsel.conv_transpose2d(x, w, stride=2).shape
    (1, 2, 10, 10)
    """
    window = SlidingWindow.of(2, stride, padding, dilation, groups, output_padding)
    return convolve(window, x, w, bias, keywords)


def conv_transpose3d(
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    **keywords: Unpack[ForwardKeywords],
) -> Any:
    """Apply a transposed 3-D convolution, like `torch.nn.functional.conv_transpose3d`.

    Parameters
    ----------
    x : array
        The input, (N, C, D, H, W) or with channels last (N, D, H, W, C).
    w : array
        The weights, (C, K / groups, kD, kH, kW) or with channels last (C, kD, kH, kW, K / groups).
    bias : array, optional
        One value for each of the K output channels.
    stride : int or (int, int, int), default 1
        The factor by which the input is upsampled. Triples are (depth, height, width).
    padding : int, (int, int, int) or "valid", default 0
        The outputs that are cropped from both ends of each axis.
    output_padding : int or (int, int, int), default 0
        The outputs added at the end of each axis. It must be below the stride or the dilation.
    groups : int, default 1
        The number of groups that the channels are divided into.
    dilation : int or (int, int, int), default 1
        The spacing of the kernel's taps.
    **keywords
        The keyword-only arguments of `conv2d`. `padding_mode` must be "zeros".

    Returns
    -------
    array
        An array of the same kind and layout as `x`, with K channels.

    Raises
    ------
    ArgumentError
        If the arguments do not describe a convolution, or no allowed method can run it.

    Examples
    --------
    >>> import numpy as np
    >>> import convsel
    >>> x, w = np.ones((1, 4, 5, 5, 5), "f"), np.ones((4, 2, 2, 2, 2), "f")
    >>> convsel.conv_transpose3d(x, w, stride=2).shape
    (1, 2, 10, 10, 10)
    """
    window = SlidingWindow.of(3, stride, padding, dilation, groups, output_padding)
    return convolve(window, x, w, bias, keywords)
