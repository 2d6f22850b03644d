"""A converted model uses its weights' present values, unless it was told to freeze them."""

import gc
import weakref

import pytest

import convsel

pytestmark = pytest.mark.slow


@pytest.fixture
def pair(torch, device):
    """Makes a module and its converted copy, and a check that they agree."""

    def make(**options):
        original, x = torch.nn.Conv2d(64, 64, 3).requires_grad_(False), torch.randn(1, 64, 8, 8)
        converted = convsel.torch.convert(original, all_layers=True, **options)

        def check():
            torch.testing.assert_close(y := converted(x), original(x), atol=1e-4, rtol=1e-4)
            assert convsel.torch.report(converted)[0].method
            return y

        check()
        return original, converted, check

    return make


@pytest.mark.parametrize("in_inference_mode", [False, True])
def test_every_kind_of_edit_is_seen(torch, pair, in_inference_mode):
    state = torch.nn.Conv2d(64, 64, 3).state_dict()
    with torch.inference_mode(in_inference_mode):
        *modules, check = pair()
        for edit in (
            lambda module: module.weight.data[:, 1:56].zero_(),
            lambda module: module.weight.data[3, 5, 1, 2].fill_(9),
            lambda module: module.weight.numpy()[7, 9].fill(1),
            lambda module: module.bias.data[5].fill_(3),
            lambda module: module.load_state_dict(state),
            lambda module: setattr(module.weight, "data", -module.weight),
        ):
            for module in modules:
                edit(module)
            check()


@pytest.mark.parametrize("freezing", [False, True])
def test_the_weights_memory_may_be_moved_swapped_and_freed(torch, pair, freezing):
    original, converted, check = pair(freezing=freezing)
    storage, values = converted.weight.untyped_storage(), converted.weight.clone()
    storage.resize_(0)
    if not freezing:
        with pytest.raises(RuntimeError, match="resized to 0"):
            check()
    storage.resize_(values.nbytes)
    converted.weight.copy_(values)
    before = check()
    converted.share_memory()
    assert torch.equal(check(), before)
    for module in (original, converted):
        torch.utils.swap_tensors(module.weight, torch.nn.Parameter(2 * values, False))
    check()


def test_a_call_leaves_its_tensors_resizable_and_unreferenced(torch, device):
    tensors = [torch.ones(1, 64, 8, 8), torch.ones(64, 64, 3, 3), torch.ones(64)]
    tensors.append(convsel.torch.functional.conv2d(*tensors))
    assert all(each.untyped_storage().resizable() for each in tensors)
    storages = [weakref.ref(each.untyped_storage()) for each in tensors]
    del tensors
    gc.collect()
    assert not any(each() is not None for each in storages)


@pytest.mark.parametrize("by_inductors_flag", [False, True])
def test_frozen_weights_are_packed_once(torch, pair, by_inductors_flag):
    from torch._inductor import config

    with config.patch(freezing=by_inductors_flag):
        original, converted, check = pair(freezing=None if by_inductors_flag else True)
    converted.weight.data.zero_()
    check()
    original.reset_parameters()
    converted.load_state_dict(original.state_dict())
    check()


def test_frozen_weights_serve_other_sizes_and_go_with_the_model(torch, device, monkeypatch):
    from convsel import engine

    def recording(*arguments):
        packings.append(weakref.ref(packed := pack_at(*arguments)))
        return packed

    packings, pack_at = [], engine.ProblemExecutable.pack_at
    monkeypatch.setattr(engine.ProblemExecutable, "pack_at", recording)
    model = torch.nn.Conv2d(5, 6, 3, (2, 1), (1, 0))
    converted = convsel.torch.convert(model, freezing=True, all_layers=True)
    for x in [torch.randn(2, 5, height, 8) for height in range(9, 18)] * 2:
        torch.testing.assert_close(converted(x), model(x), atol=1e-4, rtol=1e-4)
    assert 0 < len(packings) < 9
    del converted
    gc.collect()
    assert not any(each() for each in packings)


def test_a_spawned_worker_gives_the_same_output(torch, pair):
    _, converted, check = pair()
    x = torch.randn(1, 64, 8, 8)
    with torch.multiprocessing.get_context("spawn").Pool(1) as pool:
        assert torch.equal(pool.apply(converted, (x,)), converted(x))
    check()
