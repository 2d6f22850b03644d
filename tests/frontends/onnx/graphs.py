"""Small models from ONNX's text form, and their comparison with ONNX Runtime."""

import numpy as np
import onnx.parser
import onnxruntime
from onnx import numpy_helper

from convsel.onnx import InferenceSession

BLOCK = """
(float[N,8,6,6] x) => (float[N,8,3,3] y, float[N,8] scores) {
    a = Conv <pads = [1,1,1,1]> (x, w, b)
    n = BatchNormalization (a, gain, b, b, gain)
    s = Add (n, x)
    r = Relu (s)
    y = MaxPool <kernel_shape = [2,2], strides = [2,2]> (r)
    m = GlobalAveragePool (y)
    f = Flatten (m)
    scores = Gemm (f, matrix, b)
}"""
BLOCK_WEIGHTS = {
    "w": (8, 8, 3, 3),
    "b": (8,),
    "gain": np.linspace(1, 2, 8, dtype="f"),
    "matrix": (8, 8),
}


def model_of(text, opset=19, dtype=np.float32, **weights):
    """A tuple among the weights is the shape of random ones. Nodes go by their outputs' names."""
    header = f'<ir_version: 9, opset_import: ["": {opset}, "com.microsoft": 1]>'
    model, rng = onnx.parser.parse_model(f"{header} model {text}"), np.random.default_rng(0)
    for name, values in weights.items():
        if isinstance(values, tuple):
            values = (rng.standard_normal(values) / np.prod(values[1:]) ** 0.5).astype(dtype)
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
    return model


def block(batch="N"):
    return model_of(BLOCK.replace("[N", f"[{batch}"), **BLOCK_WEIGHTS)


SHUFFLE_UNIT = """
    left{n}, right{n} = Split <axis = 1, num_outputs = 2> ({x})
    mixed{n} = Conv (right{n}, w{n}, bias)
    branch{n} = Conv <group = 20, pads = [1,1,1,1]> (mixed{n}, depthwise, bias)
    rectified{n} = Relu (branch{n})
    joined{n} = Concat <axis = 1> (left{n}, rectified{n})
    pairs{n} = Reshape (joined{n}, grouped)
    turned{n} = Transpose <perm = [0,2,1,3,4]> (pairs{n})
    unit{n} = Reshape (turned{n}, flat)
"""


def shuffle_units(count, last):
    units = (SHUFFLE_UNIT.format(n=n, x=f"unit{n - 1}" if n else "stem") for n in range(count))
    return model_of(
        f"""(float[2,16,5,6] x) => (float[2,40,5,6] y) {{
            stem = Conv (x, wide) {"".join(units)} y = {last.format(f"unit{count - 1}")}
        }}""",
        **{f"w{n}": (20, 20, 1, 1) for n in range(count)},
        wide=(40, 16, 1, 1),
        depthwise=(20, 1, 3, 3),
        bias=(20,),
        dense=(40, 40, 1, 1),
        fourths=(40, 10, 1, 1),
        grouped=np.array([2, 2, 20, 5, 6]),
        flat=np.array([2, 40, 5, 6]),
    )


def feed_of(session, **dims):
    rng = np.random.default_rng(1)
    return {
        each.name: rng.standard_normal([dims.get(n, n) for n in each.shape]).astype(each.dtype)
        for each in session.get_inputs()
    }


def expected(model, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, enable_fallback=False
    )
    return session.run(None, feed)


def assert_close(results, wanted, tolerance=2e-5):
    for got, own in zip(results, wanted, strict=True):
        assert (got.dtype, got.shape) == (own.dtype, own.shape)
        np.testing.assert_allclose(got, own, rtol=0, atol=tolerance * np.abs(own).max(initial=0))


def checked(model, device, feed=None, tolerance=2e-5):
    """The report's rows by name, once the outputs are ONNX Runtime's."""
    session = InferenceSession(model, device=device)
    feed = feed or feed_of(session)
    assert_close(session.run(None, feed), expected(model, feed), tolerance)
    return {row.name: row for row in session.report}
