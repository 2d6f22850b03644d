"""One call with PyTorch's conventions: from its arguments, through the cache, to its result."""

from dataclasses import replace
from typing import Any, NamedTuple, TypedDict

from convsel import engine
from convsel.engine import (
    DeviceLike,
    Operand,
    ProblemExecutable,
    as_operands,
    device_for,
    on_stream,
)
from convsel.errors import ArgumentError
from convsel.frontends.acl.request import Request
from convsel.frontends.acl.signature import Signature
from convsel.problem.axis import Axis
from convsel.problem.describe import argument_errors, common_layout, describe, split_shape
from convsel.problem.enums import Border, DataLayout, Gradient
from convsel.problem.geometry import PerAxis, configure_arguments, per_axis
from convsel.problem.infos import (
    NO_ACTIVATION,
    ActivationLayerInfo,
    QuantizationInfo,
    TensorInfo,
)
from convsel.selection.constraints import MethodLike, constraints_of


class GradientKeywords(TypedDict, total=False):
    """The keyword-only arguments that every function takes."""

    enable_fast_math: bool
    data_layout: DataLayout | str | None
    padding_mode: Border | str
    method: MethodLike
    variant: str | None
    max_workspace: int | None
    device: DeviceLike
    out: Operand | None
    stream: object


class ForwardKeywords(GradientKeywords, total=False):
    """The keyword-only arguments of the forward functions, which can fuse further steps."""

    act_info: ActivationLayerInfo
    dst_quantization: QuantizationInfo | None
    residual: Operand | None


class SlidingWindow(NamedTuple):
    """How the kernel slides, before the sizes of the tensors are known."""

    axes: tuple[Axis, ...]
    """Outermost first. Each has a size and a kernel of 1 until `arguments` fills them in."""
    groups: int
    same_padding: bool
    transposed: bool

    @classmethod
    def of(
        cls,
        rank: int,
        stride: PerAxis,
        padding: PerAxis | str,
        dilation: PerAxis,
        groups: int,
        output_padding: PerAxis | None = None,
    ) -> "SlidingWindow":
        """Check a function's arguments. `output_padding` is None unless it is transposed."""
        transposed = output_padding is not None
        name = padding.lower() if isinstance(padding, str) else None
        if name not in (None, "valid") and (name != "same" or transposed):
            names = "the one name is 'valid'" if transposed else "the names are 'same' and 'valid'"
            raise ArgumentError(f"padding is {padding!r}; {names}")
        ones, pads = (1,) * rank, per_axis("padding", 0 if name else padding, rank, 0)
        steps = per_axis("stride", stride, rank, 1), per_axis("dilation", dilation, rank, 1)
        extra = per_axis("output_padding", output_padding if transposed else 0, rank, 0)
        axes = tuple(map(Axis, ones, ones, *steps, pads, pads, extra))
        return cls(axes, per_axis("groups", groups, 1, 1)[0], name == "same", transposed)

    def arguments(
        self, x: TensorInfo, w: TensorInfo, act: ActivationLayerInfo, fast: bool
    ) -> dict[str, Any]:
        """State the window over these tensors as arguments of `configure`."""
        rank = len(self.axes)
        if len(w.shape) != rank + 2:
            order = "".join(w.data_layout.arranged("I", "DHW"[-rank:]))  # type: ignore[arg-type]
            raise ArgumentError(
                f"weights have shape {w.shape}, but need {('three', 'four', 'five')[rank - 1]}"
                f" axes (O{order})"
            )
        sized = zip(
            self.axes, split_shape("x", x, rank)[2], split_shape("weights", w, rank)[2], strict=True
        )
        axes = [axis._replace(size=size, kernel=kernel) for axis, size, kernel in sized]
        if self.same_padding:
            axes = [axis.padded_to_same() for axis in axes]
        return configure_arguments(axes, self.groups, act, fast) | {"transposed": self.transposed}


def convolve(
    window: SlidingWindow, x: Operand, w: Operand, bias: Operand | None, keywords: ForwardKeywords
) -> Any:
    """A forward convolution, transposed or not."""
    _check_keywords(keywords, ForwardKeywords)
    given = {
        "x": x,
        "w": w,
        "bias": bias,
        "out": keywords.get("out"),
        "residual": keywords.get("residual"),
    }
    tensors, layout, _ = _as_operands(given, keywords)
    infos = [None if t is None else describe(name, t, layout) for name, t in tensors.items()]
    compiled = _compile(window, infos, None, tensors, keywords)
    return _run(*compiled, keywords.get("stream"), *tensors.values())


def gradient(
    which: Gradient,
    window: SlidingWindow,
    size: Any,
    given: Operand,
    dy: Operand,
    keywords: GradientKeywords,
) -> Any:
    """Compute the gradient of the tensor with shape `size`. `given` is the other operand."""
    _check_keywords(keywords, GradientKeywords)
    of_input = which is Gradient.INPUT
    if not isinstance(size, tuple | list):
        name = "input_size" if of_input else "weight_size"
        raise ArgumentError(f"{name} must be a shape, not {size!r:.40}")
    both = {"grad_output": dy, "w": given} if of_input else {"x": given, "grad_output": dy}
    tensors, layout, moved = _as_operands(both | {"out": keywords.get("out")}, keywords)
    src, weights, out = tensors.values()
    infos = {name: describe(name, tensors[name], layout) for name in both}
    known = infos["w" if of_input else "x"]
    with argument_errors():
        shape = (*size[:1], *size[2:], *size[1:2]) if moved else tuple(size)
        sought = TensorInfo(shape, known.data_type, layout)
    x, w = (sought, known) if of_input else (known, sought)
    compiled = _compile(window, [x, w, None, infos["grad_output"], None], which, tensors, keywords)
    return _run(*compiled, keywords.get("stream"), src, weights, None, out, None)


def _run(
    signature: Signature,
    executable: ProblemExecutable,
    stream: object,
    src: Operand,
    weights: Operand,
    bias: Operand | None,
    out: Operand | None,
    residual: Operand | None,
) -> Any:
    if stream is not None:
        with on_stream(stream):
            return _run(signature, executable, None, src, weights, bias, out, residual)
    if signature.device is not engine.NUMPY:
        engine.claim_process()
    src, src_array = signature.source(src)
    inputs = [src_array] if residual is None else [src_array, signature.array("residual", residual)]
    inputs.append(signature.array("weights", weights))
    if bias is not None:
        inputs.append(signature.array("biases", bias))
        engine.check_bias_range(signature.problem, inputs[-1])
    out, dst_array = signature.destination(out, src)
    executable.run(inputs, (dst_array,), None, engine.needs_event(out))
    return engine.unwrap(out)


def _as_operands(
    given: dict[str, Any], keywords: GradientKeywords
) -> tuple[dict[str, Any], DataLayout, bool]:
    """The tensors as operands, their layout, and whether their channels were moved last for it."""
    with on_stream(keywords.get("stream")):
        tensors, moved = as_operands(given, keywords.get("data_layout"))
    stated = DataLayout.NHWC if moved else keywords.get("data_layout")
    return tensors, common_layout(tensors | {"bias": None}, stated), moved


def _check_keywords(keywords: GradientKeywords, kind: type) -> None:
    if unknown := keywords.keys() - kind.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")


def _compile(
    window: SlidingWindow,
    infos: list[Any],
    which: Gradient | None,
    tensors: dict[str, Operand | None],
    keywords: Any,
) -> tuple[Signature, ProblemExecutable]:
    """`infos` describe the forward problem's input, weights, biases, output and residual."""
    get = keywords.get
    limits = constraints_of(get("method"), get("variant"), get("max_workspace"))
    device = device_for(get("device"), tensors)
    act, fast = get("act_info", NO_ACTIVATION), get("enable_fast_math", False)
    others = {
        "padding_mode": get("padding_mode", "zeros"),
        "dst_quantization": get("dst_quantization"),
    }

    def make() -> tuple[Signature, ProblemExecutable]:
        x, w, biases, y, residual = infos
        biases = biases and replace(biases, are_values_constant=False)
        arguments = window.arguments(x, w, act, fast) | others
        arguments |= {"biases": biases, "dst": None if which else y, "residual": residual}
        request = Request.of(x, replace(w, are_values_constant=False), arguments)
        if which:
            _check_output_gradient(y, request.infos()["dst"])
            p = request.problem
            p = p.input_gradient() if which is Gradient.INPUT else p.weight_gradient()
            request = replace(request, problem=p)
        signature = Signature(request, device)
        constraints = replace(limits, stated_pads=request.constraints.stated_pads)
        return signature, engine.compile_problem(
            request.problem, device, constraints, bias_input=biases is not None, sizes_vary=True
        )

    key = (window, *infos, which, act, fast, *others.values(), limits, device)
    try:
        hash(key)
    except TypeError:
        return make()  # which names the argument that is amiss
    return engine.cached(key, make)


def _check_output_gradient(given: TensorInfo, output: TensorInfo) -> None:
    if given.shape != output.shape:
        raise ArgumentError(
            f"grad_output has shape {given.shape}, but the convolution's output has {output.shape}"
        )
    if given.data_type is not output.data_type:
        raise ArgumentError(
            f"the types are mixed: grad_output is {given.data_type} but the other operand is"
            f" {output.data_type}; cast it with .astype('{output.data_type.dtype}')"
        )
