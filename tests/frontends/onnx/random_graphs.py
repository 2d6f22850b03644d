"""Small random graphs that mix nodes for the device with nodes for the host."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from tests.frontends.onnx.graphs import expected


class Refused(Exception):
    """ONNX Runtime does not take the node that was drawn."""


class Tensor(NamedTuple):
    """`is_exact` says that every implementation gives the same bits, so a step function is safe."""

    name: str
    data: np.ndarray
    is_exact: bool


class RandomGraph:
    """Each node is run on ONNX Runtime as it is added, which gives its results' shapes."""

    def __init__(self, seed, count=6, kinds=None):
        self.rng = np.random.default_rng(seed)
        self.opset = self.pick(11, 13, 18, 21)
        self.nodes, self.constants, self.values, self.joined = [], {}, {}, []
        sizes = [self.pick(1, 2), self.pick(1, 3, 4, 8), *self.integers(1, 12, self.pick(1, 2, 2))]
        self.feed = {"x": self.quarters(sizes)}
        self.values["x"] = self.feed["x"]
        self.tensors = [Tensor("x", self.feed["x"], True)]
        while len(self.tensors) <= count:
            x = self.tensors[-1] if self.rng.random() < 0.7 else self.pick(*self.tensors)
            with suppress(Refused):
                y = getattr(self, self.pick(*kinds or KINDS))(x)
                if 0 < y.data.size < 20_000 and y.data.ndim > 2 and np.abs(y.data).max() < 1e4:
                    self.tensors.append(y)
        self.outputs = [each.name for each in self.tensors[1:-1] if self.rng.random() < 0.2]
        self.outputs = list(dict.fromkeys([*self.outputs, self.tensors[-1].name]))

    def model(self):
        """The input's sizes are declared in each of the ways that exporters have."""
        declared = [self.pick(n, n, -1, None, f"n{i}") for i, n in enumerate(self.feed["x"].shape)]
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, declared)
        return self._model(self.nodes, [x], self.outputs, self.constants)

    def _model(self, nodes, inputs, outputs, constants):
        graph = helper.make_graph(
            nodes,
            "random",
            inputs,
            list(map(helper.make_empty_tensor_value_info, outputs)),
            [numpy_helper.from_array(array, name) for name, array in constants.items()],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def integers(self, low, high, count):
        return self.rng.integers(low, high + 1, count).tolist()

    def quarters(self, shape):
        return (self.rng.integers(-12, 13, shape) / 4).astype(np.float32)

    def add(self, operator, *operands, exact=True, outputs=1, **attributes):
        """An operand is a `Tensor`, None, or the value of a constant."""
        names = []
        for each in operands:
            if each is None or isinstance(each, Tensor):
                names.append(each.name if each else "")
                exact = exact and (each is None or each.is_exact)
            else:
                names.append(name := f"c{len(self.constants)}")
                self.constants[name] = self.values[name] = np.asarray(each)
        results = [f"t{len(self.nodes)}_{i}" for i in range(outputs)]
        node = helper.make_node(operator, names, results, **attributes)
        given = {name: self.values[name] for name in names if name}
        try:
            arrays = expected(self._model([node], [], results, given), {})
        except Exception as error:
            raise Refused from error
        self.nodes.append(node)
        self.values |= dict(zip(results, arrays, strict=True))
        return Tensor(name := self.pick(*results), self.values[name], exact)

    def along_axes(self, operator, x, axes, since, **attributes):
        """The axes were an attribute before some operator set."""
        if self.opset < since:
            return self.add(operator, x, axes=axes, **attributes)
        return self.add(operator, x, axes, **attributes)

    def window(self, x, dilates=True):
        rank = x.data.ndim - 2
        found = {"kernel_shape": self.integers(1, 3, rank), "strides": self.integers(1, 3, rank)}
        mode = self.pick(None, None, "", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
        # Against ONNX's definition, ONNX Runtime pads a pool to the same size as if not dilated.
        if dilates and "SAME" not in str(mode) and self.rng.random() < 0.3:
            found["dilations"] = self.integers(1, 2, rank)
        if mode is not None:
            found["auto_pad"] = mode
        if mode in (None, "", "NOTSET"):
            found["pads"] = [self.rng.integers(size).item() for size in found["kernel_shape"] * 2]
        return found

    def convolution(self, x):
        window, channels = self.window(x), x.data.shape[1]
        groups, each = self.pick(1, 1, channels), self.pick(1, 2, 4)
        if is_transposed := self.rng.random() < 0.3:
            shape = (channels, each, *window["kernel_shape"])
            window["output_padding"] = [self.rng.integers(n).item() for n in window["strides"]]
            if self.rng.random() < 0.3:
                pairs = zip(x.data.shape[2:], window["strides"], strict=True)
                window["output_shape"] = [n * stride + self.pick(-1, 0, 1) for n, stride in pairs]
        else:
            shape = (each * groups, channels // groups, *window["kernel_shape"])
        operands = x, self.quarters(shape) / 4, self.pick(None, self.quarters(each * groups))
        operator = "ConvTranspose" if is_transposed else "Conv"
        return self.add(operator, *operands, group=groups, exact=False, **window)

    def pool(self, x):
        ceil_mode = self.pick(0, 1)
        if self.pick(True, False):
            return self.add("MaxPool", x, ceil_mode=ceil_mode, **self.window(x))
        attributes = self.window(x, self.opset >= 19) | {"count_include_pad": self.pick(0, 1)}
        return self.add("AveragePool", x, ceil_mode=ceil_mode, exact=False, **attributes)

    def resize(self, x):
        mode, rank = self.pick("nearest", "nearest", "linear", "cubic"), x.data.ndim - 2
        transforms = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
        attributes = {
            "coordinate_transformation_mode": self.pick(
                *transforms, *["half_pixel_symmetric"] * (self.opset >= 19)
            ),
            "nearest_mode": self.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        }
        if mode != "nearest" and self.opset >= 18:
            attributes["antialias"] = self.pick(0, 0, 1)
        if mode == "cubic":
            attributes["exclude_outside"] = self.pick(0, 1)
        nothing = np.zeros(0, "f")
        scales = [1, 1, *(self.pick(0.3, 0.5, 0.7, 1, 1.05, 1.5, 2) for _ in range(rank))]
        sizes = [*x.data.shape[:2], *self.integers(1, 20, rank)]
        operands = self.pick([np.array(scales, "f")], [nothing, sizes])
        exact = mode == "nearest"
        return self.add("Resize", x, nothing, *operands, mode=mode, exact=exact, **attributes)

    def pad(self, x):
        before, after = ([0, 0, *self.integers(-1, 3, x.data.ndim - 2)] for _ in range(2))
        mode = self.pick("constant", "reflect", "edge", *["wrap"] * (self.opset >= 19))
        return self.add("Pad", x, before + after, self.pick(None, np.float32(1.5)), mode=mode)

    def slice(self, x):
        far = np.iinfo(np.int64).max
        start, end = (self.pick(*self.integers(-12, 12, 3), far, -far) for _ in range(2))
        axis, step = self.pick(1, 2, -1), self.pick(1, 1, 2, -1, -3)
        return self.add("Slice", x, [start], [end], [axis], [step])

    def move(self, x):
        axis, rank = self.pick(0, 1, 2, -1), x.data.ndim
        match self.rng.integers(6):
            case 0:
                return self.add("Transpose", x, perm=self.rng.permutation(rank).tolist())
            case 1:
                return self.add("Concat", x, self.alike(x), axis=axis)
            case 2:
                count = {"num_outputs": 2} if self.opset >= 18 else {}
                return self.add("Split", x, axis=axis, outputs=2, **count)
            case 3:
                size = x.data.shape[axis]
                return self.add("Gather", x, self.integers(-size, size - 1, 3), axis=axis)
            case 4:
                return self.add("Tile", x, self.integers(1, 2, rank))
        return self.add("Reshape", x, [0, -1, x.data.shape[-1]])

    def pointwise(self, x):
        groups = self.pick(1, 1, 1, 2) if x.data.shape[1] % 2 == 0 else 1
        shape = self.pick(2, 6, 16), x.data.shape[1] // groups, *[1] * (x.data.ndim - 2)
        operands = x, self.quarters(shape) / 4, self.pick(None, self.quarters(shape[0]))
        return self.add("Conv", *operands, group=groups, exact=False)

    def join(self, x):
        """Concatenate channels, often again with what an earlier concatenation had."""
        rest = x.data.shape[:1] + x.data.shape[2:]
        fitting = [t for t in self.tensors if t.data.shape[:1] + t.data.shape[2:] == rest]
        parts = [self.pick(*fitting) for _ in range(self.pick(1, 2))]
        if (
            self.pick(True, False)
            and self.joined
            and self.joined[0].name in [t.name for t in fitting]
        ):
            parts = self.joined
        self.joined = self.pick([*parts, x], [x, *parts])
        return self.add("Concat", *self.joined, axis=1)

    def part(self, x):
        start, end = sorted(self.integers(0, x.data.shape[1], 2))
        return self.add("Slice", x, [start], [end], [1])

    def shuffle(self, x):
        rank, channels = x.data.ndim, x.data.shape[1]
        groups = self.pick(*(n for n in (1, 2, 3, 4) if channels % n == 0))
        grouped = self.add("Reshape", x, [len(x.data), groups, -1, *x.data.shape[2:]])
        turned = self.add("Transpose", grouped, perm=[0, 2, 1, *range(3, rank + 1)])
        return self.add("Reshape", turned, list(x.data.shape))

    def upsample(self, x):
        """Repeat each pixel, and convolve the result."""
        rank = x.data.ndim - 2
        scales = np.array([1, 1, *self.integers(1, 3, rank)], "f")
        large = self.add("Resize", x, np.zeros(0, "f"), scales, mode="nearest")
        kernel = self.integers(1, 4, rank)
        pads = self.integers(0, 2, 2 * rank)
        weights = self.quarters((4, x.data.shape[1], *kernel)) / 4
        return self.add("Conv", large, weights, self.quarters(4), pads=pads, exact=False)

    def alike(self, x):
        return self.pick(*(each for each in self.tensors if each.data.shape == x.data.shape))

    def per_channel(self, x):
        sizes = self.pick((), (x.data.shape[1], *[1] * (x.data.ndim - 2)), x.data.shape[-1:])
        return np.asarray(self.quarters(sizes))

    def arithmetic(self, x):
        operator = self.pick("Add", "Sub", "Mul", "Max", "Min", "PRelu")
        return self.add(operator, x, self.pick(self.alike(x), self.per_channel(x)))

    def activation(self, x):
        if self.rng.random() < 0.3:
            return self.add("Clip", x, *(self.pick(None, np.float32(n)) for n in (-1, 2)))
        if self.pick(True, False):
            operator = self.pick("LeakyRelu", "Elu", "Celu", "HardSigmoid", "Selu")
            return self.add(operator, x, alpha=self.pick(0.5, 2.0, -1.0), exact=False)
        operator = self.pick("Relu", "Abs", "Sigmoid", "Tanh", "Softplus", "HardSwish", "Erf")
        return self.add(operator, x, exact=operator in ("Relu", "Abs"))

    def step(self, x):
        if not x.is_exact:
            raise Refused
        x = self.add("Div", x, np.float32(self.pick(0.25, 0.75, 3, 0.1)))
        match self.rng.integers(4):
            case 0:
                return self.add(self.pick("Floor", "Ceil", "Round"), x)
            case 1:
                return self.add("Where", self.add("Less", x, self.per_channel(x)), x, np.float32(0))
            case 2:
                narrow = self.pick(TensorProto.FLOAT16, TensorProto.INT32, TensorProto.BOOL)
                return self.add("Cast", self.add("Cast", x, to=narrow), to=TensorProto.FLOAT)
        quantization = np.float32(self.pick(0.1, 0.5)), self.pick(np.uint8(100), np.int8(-3))
        stored = self.add("QuantizeLinear", x, *quantization)
        return self.add("DequantizeLinear", stored, *quantization)

    def reduction(self, x):
        axis = self.pick(1, 2, -1)
        if self.pick(True, False):
            return self.add(self.pick("Softmax", "LogSoftmax"), x, axis=axis, exact=False)
        kind = self.pick("Sum", "Mean", "Max", "Min", "L1", "L2")
        since = 13 if kind == "Sum" else 18
        return self.along_axes(f"Reduce{kind}", x, [axis], since, exact=False)

    def normalization(self, x):
        scale, bias, mean, variance = (self.quarters(x.data.shape[1]) for _ in range(4))
        if self.pick(True, False):
            return self.add("InstanceNormalization", x, scale, bias, epsilon=0.5, exact=False)
        operands = scale, bias, mean, abs(variance) + 1
        return self.add("BatchNormalization", x, *operands, exact=False)

    def product(self, x):
        return self.add("MatMul", x, self.quarters((x.data.shape[-1], 4)) / 4, exact=False)

    def from_shape(self, x):
        shape = self.add("Shape", x)
        if self.pick(True, False):
            return self.add("Reshape", self.add("Flatten", self.alike(x)), shape)
        size = self.add("Gather", shape, self.pick(0, 2, -1))
        return self.add("Mul", x, self.add("Cast", size, to=TensorProto.FLOAT))

    def on_host(self, x):
        match self.rng.integers(4):
            case 0:
                return self.add("CumSum", x, self.pick(1, -1), exact=False)
            case 1:
                return self.add("Atan", x, exact=False)
            case 2:
                wide = self.add("Cast", x, to=TensorProto.DOUBLE)
                return self.add("Cast", self.add("Softmax", wide), to=1, exact=False)
        rank = x.data.ndim
        turned = self.add("Transpose", x, perm=[*range(rank - 2), rank - 1, rank - 2])
        return self.add("MatMul", x, turned, exact=False)


KINDS = (
    *("convolution", "arithmetic", "activation", "move", "on_host") * 2,
    *("pool", "resize", "pad", "slice", "step", "reduction", "normalization", "product"),
    "from_shape",
)
