"""Small random graphs of 8-bit convolutions, in the forms that quantizers write.

The static scales are powers of two, so that every implementation rounds the same values.
"""

import numpy as np
from onnx import TensorProto

from tests.frontends.onnx.random_graphs import RandomGraph, Refused

KINDS = (*("static_convolution", "dynamic_product") * 2, "quantized_mean", "move")


class QuantizedGraph(RandomGraph):
    def __init__(self, seed, count=3):
        self.byte = (np.uint8, np.int8)[seed % 2]
        super().__init__(seed, count, KINDS)

    def byte_weights(self, shape, filters):
        """Weights, scales and zero points. ONNX Runtime's sums of larger weights may saturate."""
        dtype, each = self.pick(np.uint8, np.int8), self.pick((), (filters,) * (self.opset > 11))
        stored = self.rng.integers(-30, 31, shape) + 40 * (dtype is np.uint8)
        zero = self.rng.integers(0, 3, each) * self.pick(0, 1) + 40 * (dtype is np.uint8)
        scale = 2.0 ** self.rng.integers(-7, -4, each)
        return stored.astype(dtype), scale.astype("f"), zero.astype(dtype)

    def rounded(self, x):
        zero = self.byte(np.iinfo(self.byte).min + self.pick(0, 101, 128, 255))
        quantization = np.float32(self.pick(1 / 4, 1 / 16)), zero
        stored = self.add("QuantizeLinear", x, *quantization)
        return self.add("DequantizeLinear", stored, *quantization)

    def filters(self, x):
        window, channels = self.window(x), x.data.shape[1]
        if self.pick(True, False):
            pads = [1] * 2 * (x.data.ndim - 2)
            return (channels, channels, *[3] * (x.data.ndim - 2)), {"pads": pads}
        groups = self.pick(1, 1, channels)
        shape = (self.pick(1, 2, 9) * groups, channels // groups, *window["kernel_shape"])
        return shape, window | {"group": groups}

    def static_convolution(self, x):
        x, (shape, attributes) = self.rounded(x), self.filters(x)
        stored, scale, zero = self.byte_weights(shape, shape[0])
        w = self.add("DequantizeLinear", stored, scale, zero, **{"axis": 0} if scale.ndim else {})
        y = self.add("Conv", x, w, self.pick(None, self.quarters(shape[0])), **attributes)
        y = self.pick(y, y, self.rounded(y))
        if y.data.shape == x.data.shape and self.pick(True, True, False):
            y = self.add("Add", *self.pick((x, y), (y, x)))
        match self.rng.integers(5):
            case 0:
                y = self.add("Relu", y)
            case 1:
                y = self.add("LeakyRelu", y, alpha=0.25)
            case 2:
                y = self.rounded(y)
                y = self.add("Mul", y, self.rounded(self.add("HardSigmoid", y, alpha=0.25)))
        return self.pick(y, self.rounded(y), self.rounded(y))

    def dynamic_product(self, x):
        """Its result is no multiple of a power of two, but is the same to the bit."""
        self.add("DynamicQuantizeLinear", x, outputs=3)
        stored, scale, zero = (
            x._replace(name=name, data=self.values[name]) for name in self.nodes[-1].output
        )
        if self.pick(True, True, False):
            shape, attributes = self.filters(x)
            w, w_scale, w_zero = self.byte_weights(shape, shape[0])
            sums = self.add("ConvInteger", stored, w, zero, w_zero.ravel()[0], **attributes)
            each = (-1, *[1] * (x.data.ndim - 2))
        else:
            w, w_scale, w_zero = self.byte_weights((x.data.shape[-1], 5), 5)
            sums, each = self.add("MatMulInteger", stored, w, zero, w_zero), (-1,)
        factor = self.add("Mul", scale, w_scale.reshape(each) if w_scale.ndim else w_scale)
        y = self.add("Mul", self.add("Cast", sums, to=TensorProto.FLOAT), factor)
        y = self.add("Add", y, self.quarters(len(w) if len(each) > 1 else 5).reshape(each))
        if y.data.shape == x.data.shape and self.pick(True, False):
            y = self.add("Add", y, x)
        return self.pick(y, self.add("Relu", y))

    def quantized_mean(self, x):
        if not np.log2(x.data[0, 0].size).is_integer():
            raise Refused
        return self.add("Mul", x, self.rounded(self.add("GlobalAveragePool", self.rounded(x))))
