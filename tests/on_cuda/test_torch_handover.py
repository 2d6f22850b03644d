"""Which layers `convert` takes on CUDA, and the private PyTorch APIs that need a GPU."""

import convsel.torch
from convsel.frontends.torch import private_api
from tests.frontends.pytorch.models import agree


def test_only_a_long_layer_is_handed_over(torch, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model = torch.nn.Conv2d(128, 128, 3).cuda()
    converted = convsel.torch.convert(model)
    for batch, side, handed_over in ((1, 4, False), (64, 64, True)):
        agree(converted, model, torch.randn(batch, 128, side, side, device="cuda"), 1e-3)
        assert bool(convsel.torch.report(converted)[0].method) is handed_over


def test_results_have_pytorchs_strides(torch):
    for dtype in (torch.float32, torch.float64):
        for groups in (1, 8):
            x = torch.ones(2, 6, 6, 8, dtype=dtype, device="cuda").movedim(-1, 1)
            operands = x, x.new_ones(8, 8 // groups, 3, 3), None, 1, 0, 1, groups
            y = convsel.torch.functional.conv2d(*operands)
            torch.testing.assert_close(y, torch.conv2d(*operands), check_stride=True)


def test_the_current_stream_is_pytorchs(torch):
    assert private_api.current_cuda_stream(0) == 0
    with torch.cuda.stream(side := torch.cuda.Stream()):
        assert private_api.current_cuda_stream(0) == side.cuda_stream


def test_the_quick_allocator_gives_what_the_public_one_does(torch):
    device = torch.device("cuda", 0)
    tensor = private_api.cuda_allocator((2, 3), (1, 2), torch.float16, device)()
    assert (tensor.shape, tensor.stride()) == ((2, 3), (1, 2))
    assert (tensor.dtype, tensor.device) == (torch.float16, device)


def test_raw_memory_comes_from_the_caching_allocator(torch):
    torch.ones(1, device="cuda")
    before = torch.cuda.memory_allocated()
    address = private_api.cuda_allocate(4096, 0)
    assert address and torch.cuda.memory_allocated() == before + 4096
    private_api.cuda_free(address)
    assert torch.cuda.memory_allocated() == before
