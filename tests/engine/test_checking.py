"""CONVSEL_CHECK=1 catches a wrong kernel, whichever front end runs it."""

import numpy as np
import pytest

import convsel
from convsel import engine
from tests.cases import data, problem
from tests.frontends.onnx.graphs import model_of

X, W, B = data(problem("src=1x32x24x24 filters=32x3x3"))


def through_a_layer():
    return convsel.configure(X, W, B).run()


def through_a_function():
    return convsel.conv2d(X, W, B)


def through_onnx():
    text = "(float[1,32,24,24] x) => (float[1,32,22,22] y) { y = Conv (x, w, b) }"
    return convsel.onnx.InferenceSession(model_of(text, w=W, b=B)).run(None, {"x": X})[0]


def through_scipy():
    image, kernel = np.tile(X[0, 0], (30, 30)), np.tile(W[0, 0], (3, 3))
    assert convsel.scipy.explain(convsel.scipy.ndimage.convolve, image, kernel).on_device
    return convsel.scipy.ndimage.convolve(image, kernel, mode="nearest")


def through_pytorch(prepare):
    import torch

    module = torch.nn.Conv2d(32, 32, 3).requires_grad_(False)
    module.load_state_dict({"weight": torch.tensor(W), "bias": torch.tensor(B)})
    torch.compiler.reset()
    with torch.no_grad():
        return prepare(module)(torch.tensor(X).repeat(16, 1, 4, 4)).numpy()


def through_convert():
    return through_pytorch(convsel.torch.convert)


def through_the_backend():
    import torch

    options = {"backend": convsel.torch.backend, "options": {"inductor": False}}
    return through_pytorch(lambda module: torch.compile(module, **options))


@pytest.fixture(autouse=True)
def empty_cache():
    engine.clear_cache()
    yield
    engine.clear_cache()


@pytest.mark.parametrize(
    "run",
    [
        through_a_layer,
        through_a_function,
        through_onnx,
        through_scipy,
        pytest.param(through_convert, marks=pytest.mark.slow),
        pytest.param(through_the_backend, marks=pytest.mark.slow),
    ],
)
def test_a_planted_bug_is_caught_and_a_right_kernel_is_not(device, plant, monkeypatch, run):
    plain = run()
    engine.clear_cache()
    monkeypatch.setenv("CONVSEL_CHECK", "1")
    np.testing.assert_array_equal(run(), plain)
    engine.clear_cache()
    plant(
        "common/epilogue.h",
        "#define load_biases(from) load_reals(",
        "#define load_biases(from) -load_reals(",
    )
    plant("common/epilogue.h", "#define load_bias load_real", "#define load_bias -load_real")
    plant("arrays/loads.h", "return clamp(i, 0, size - 1);", "return clamp(i, 1, size - 1);")
    with pytest.raises(convsel.KernelFault, match="outputs are wrong"):
        run()
