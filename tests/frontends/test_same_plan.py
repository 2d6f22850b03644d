"""PyTorch and ONNX share one graph compiler."""

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::DeprecationWarning")]


def test_a_network_gets_the_same_fused_plan_from_pytorch_and_onnx(device, monkeypatch, tmp_path):
    import torch

    import convsel.onnx
    from benchmarks.networks.architectures import Residual, unit
    from convsel.engine import GraphExecutable

    compiled, initialize = [], GraphExecutable.__init__

    def initialize_and_note(executable, *arguments):
        initialize(executable, *arguments)
        compiled.append(executable)

    monkeypatch.setattr(GraphExecutable, "__init__", initialize_and_note)
    torch.manual_seed(0)
    torch.compiler.reset()
    nn, x = torch.nn, torch.randn(2, 16, 5, 5)
    body = unit(16, 16, 3, act=nn.SiLU), unit(16, 16, act=nn.Identity)
    model = nn.Sequential(unit(16, 16, act=nn.ReLU6), Residual(*body), nn.ReLU()).eval()
    for norm in (each for each in model.modules() if isinstance(each, nn.BatchNorm2d)):
        nn.init.uniform_(norm.running_var, 0.5, 2)
    path = tmp_path / "network.onnx"
    torch.onnx.export(model, (x,), path, input_names=["x"], dynamo=False, do_constant_folding=False)

    with torch.no_grad():
        expected = model(x)
        from_pytorch = torch.compile(model, backend="convsel", options={"inductor": False})(x)
    (from_onnx,) = convsel.onnx.InferenceSession(path).run(None, {"x": x.numpy()})

    torch.testing.assert_close(from_pytorch, expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(torch.from_numpy(from_onnx), expected, atol=1e-4, rtol=1e-4)
    first, second = compiled
    assert first.plan == second.plan
    problems = [section.problem for section in first.sections if section.problem]
    assert [(str(each.act_info.function), each.residual) for each in problems] == [
        ("LU_BOUNDED_RELU", False),
        ("SWISH", False),
        ("RELU", True),
    ]
    assert "elementwise" not in [section.summary for section in first.sections]
