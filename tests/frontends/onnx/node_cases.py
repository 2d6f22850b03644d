"""ONNX's own test cases for single operators, run through a session."""

import re
import warnings
from functools import cache

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

from convsel import ArgumentError
from convsel.frontends.onnx.rules import RULES
from convsel.onnx import InferenceSession
from tests.frontends.onnx import graphs

UNDEFINED = re.compile("bernoulli|random|training_dropout(?!_zero)|FLOAT(16)?_to_U?INT[24]")
"""The cases whose values ONNX does not define: random numbers, and casts that are out of range."""
KERNEL_TYPES = ("float32", "float16", "uint8", "int8", "bool")
NEEDS_THE_HOST = re.compile(
    r"(add|sub|mul|div|max|min)_u?int8|pow_types|_bool|where_long|empty|zero|out_of_bounds|blocked"
    r"|argmax|tf_crop|matmul_3D|dropout.*mask|expanded|training"
)


@cache
def all_cases():
    with warnings.catch_warnings(action="ignore"):
        return collect_testcases()


def needs_no_host(case):
    """Whether docs/networks.md says that the case's one node runs on the device."""
    inputs, outputs = arrays(case, 0), arrays(case, 1)
    return (
        [node.op_type in RULES for node in case.model.graph.node] == [True]
        and not NEEDS_THE_HOST.search(case.name)
        and str(getattr(inputs[0], "dtype", None)) in KERNEL_TYPES
        and all(str(each.dtype) in (*KERNEL_TYPES, "int32", "int64") for each in outputs)
    )


def arrays(case, side):
    """The inputs for side 0, and the outputs for side 1."""
    given = case.data_sets[0][side]
    return [numpy_helper.to_array(x) if isinstance(x, TensorProto) else x for x in given]


def check(case, device):
    """The outputs must be the case's. Where ONNX Runtime disputes those, they may be its own.

    Returns whether the case ran. It may be refused only if ONNX Runtime refuses it too.
    """
    model = type(case.model)()
    model.CopyFrom(case.model)
    feed = dict(zip((each.name for each in model.graph.input), arrays(case, 0), strict=True))
    if re.search("Gemm|MatMul|Conv|Gather", model.graph.node[0].op_type):
        for name in list(feed)[1:]:
            weights = numpy_helper.from_array(np.asarray(feed.pop(name)), name)
            model.graph.initializer.append(weights)
    try:
        session = InferenceSession(model, device=device)
        results = session.run(None, feed)
    except ArgumentError as error:
        assert not needs_no_host(case) and _onnx_runtimes(model, feed) is None, (
            f"{case.name}: {error}"
        )
        return False
    assert not (needs_no_host(case) and session.report.on_host), f"{case.name}\n{session.report}"
    try:
        _compare(results, arrays(case, 1), case)
    except AssertionError:
        if (disputed := _onnx_runtimes(model, feed)) is None:
            raise
        _compare(results, disputed, case)
    return True


def _onnx_runtimes(model, feed):
    model.ir_version = min(model.ir_version, 10)
    try:
        return graphs.expected(
            model, {name: x[...] if isinstance(x, np.generic) else x for name, x in feed.items()}
        )
    except Exception:
        return None


def _compare(got, wanted, case):
    if isinstance(wanted, list):
        assert len(got) == len(wanted), case.name
        for pair in zip(got, wanted, strict=True):
            _compare(*pair, case)
    elif wanted is None:
        assert got is None, case.name
    elif (wanted := np.asarray(wanted)).dtype.kind in "OU":
        assert got.tolist() == wanted.tolist(), case.name
    else:
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), case.name
        rtol, atol = {"float16": (2e-3, 1e-3), "bfloat16": (2**-6, 1e-6)}.get(
            got.dtype.name, (case.rtol, 1e-6)
        )
        if not UNDEFINED.search(case.name):
            np.testing.assert_allclose(
                got.astype(float), wanted.astype(float), rtol, atol, err_msg=case.name
            )
