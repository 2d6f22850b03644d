"""An ONNX session on cuda:0, with the CUDA arrays of PyTorch and CuPy."""

import numpy as np
import pytest

import convsel

pytest.importorskip("onnx_ir")
pytest.importorskip("onnxruntime")

from convsel.onnx import InferenceSession
from tests.frontends.onnx import test_values
from tests.frontends.onnx.graphs import assert_close, block, expected, model_of

X = np.random.default_rng(0).standard_normal((2, 8, 6, 6), np.float32)
WITH_HOST_NODES = """(float[N,8,6,6] x, bool[6] mask, int64[2] rows) => (float y, int64 i, bool b) {
    r = Relu (x)
    a = Atan (r)
    picked = Gather <axis = 2> (a, rows)
    y = Where (mask, picked, zero)
    i = ArgMax <axis = 1> (x)
    b = Greater (r, zero)
}"""


def test_numpy_arrays_go_in_and_out():
    session = InferenceSession(model := block(), device="cuda:0")
    assert_close(session.run(None, {"x": X}), expected(model, {"x": X}))
    assert session.device.name == "cuda:0" and not session.report.on_host
    assert session.profile({"x": X}, 1).nodes[0].seconds > 0


def test_torch_tensors_are_used_on_their_stream(torch):
    session = InferenceSession(model := block(), device="cuda:0")
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.from_numpy(X).cuda()
        for given in (x, x.contiguous(memory_format=torch.channels_last), x[:0]):
            results = session.run(None, {"x": given})
            assert all(y.is_cuda and y.is_contiguous() for y in results)
            wanted = expected(model, {"x": X[: len(given)]})
            assert_close([y.cpu().numpy() for y in results], wanted)


def test_a_run_can_be_captured_so_nothing_passes_through_the_host(torch):
    session, x = InferenceSession(model := block(), device="cuda:0"), torch.from_numpy(X).cuda()
    session.run(None, {"x": x})
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = session.run(None, {"x": x})
    x *= 2
    graph.replay()
    assert_close([y.cpu().numpy() for y in results], expected(model, {"x": 2 * X}))


def test_cupy_arrays_give_cupy_arrays():
    import cupy

    session = InferenceSession(model := block(), device="cuda:0")
    with cupy.cuda.Stream(non_blocking=True):
        results = session.run(None, {"x": cupy.asarray(X) * 2})
        assert all(isinstance(y, cupy.ndarray) for y in results)
        assert_close([y.get() for y in results], expected(model, {"x": 2 * X}))


def test_tensors_give_tensors():
    session = InferenceSession(model := block(), device="cuda:0")
    results = session.run(None, {"x": convsel.Tensor.from_numpy(X, device="cuda:0")})
    assert_close([y.numpy() for y in results], expected(model, {"x": X}))


def test_the_hosts_results_come_back_to_the_gpu(torch):
    model = model_of(WITH_HOST_NODES, zero=np.float32(0))
    feed = {"x": X, "mask": np.arange(6) % 2 == 0, "rows": np.array([4, 1])}
    on_gpu = {name: torch.from_numpy(each).cuda() for name, each in feed.items()}
    results = InferenceSession(model, device="cuda:0").run(None, on_gpu)
    assert all(y.is_cuda for y in results)
    for got, wanted in zip(results, expected(model, feed), strict=True):
        np.testing.assert_allclose(got.cpu().numpy(), wanted, 1e-5, strict=True)


def test_a_session_elsewhere_refuses_cuda_arrays(torch):
    with pytest.raises(convsel.ArgumentError, match="device='cuda:0'"):
        InferenceSession(block(), device="nvidia").run(None, {"x": torch.from_numpy(X).cuda()})


@pytest.mark.parametrize("device", ["cuda:0", "nvidia"])
def test_quotients_roots_and_casts_are_exact(device):
    test_values.check_division(device)
    test_values.test_roots_and_powers_of_whole_numbers_are_exact(device)
    test_values.test_a_cast_there_and_back_rounds(device, 10, [2048, np.inf, 0, -2052])


def test_random_graphs_agree_with_onnx_runtime():
    for seed in range(8):
        test_values.check_random_graph(seed, "cuda:0")
