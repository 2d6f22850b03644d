"""The backend uses the weights' present values, unless they are frozen, and holds on to none."""

import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import convsel

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")]


@pytest.fixture
def models(torch, device):
    from tests.frontends.pytorch import models

    torch.compiler.reset()
    return models


@pytest.fixture
def model(models):
    return models.Block().eval()


@pytest.fixture
def x(torch):
    return torch.randn(2, 16, 5, 5)


def compiled(model, **options):
    import torch

    options = {"inductor": False, **options}
    return torch.compile(model, backend="convsel", options=options, fullgraph=True)


def is_fused(model):
    return all(entry.method for entry in convsel.torch.report(model))


def swap_two_weights(model):
    flat = model.second.weight.data.view(-1)
    flat[[7, 1001]] = flat[[1001, 7]]


def refill_storage(model):
    values, storage = 2 * model.first.weight.data, model.first.weight.untyped_storage()
    storage.resize_(0).resize_(values.nbytes)
    model.first.weight.data.copy_(values)


EDITS = {
    "most channels": lambda m, other: m.first.weight.data[:, 1:14].zero_(),
    "the last weight": lambda m, other: m.grow.weight.data.view(-1)[-1].fill_(9),
    "two weights swapped": lambda m, other: swap_two_weights(m),
    "through NumPy": lambda m, other: m.second.weight.detach().numpy().put(77, 9),
    "a bias": lambda m, other: m.second.bias.data[3].fill_(5),
    "a variance": lambda m, other: m.first_norm.running_var.data[15].fill_(0.01),
    "other data": lambda m, other: setattr(m.first.weight, "data", other.first.weight.data),
    "a state_dict": lambda m, other: m.load_state_dict(other.state_dict()),
    "other tensors": lambda m, other: m.load_state_dict(other.state_dict(), assign=True),
    "shared memory": lambda m, other: m.share_memory().first.weight.data[3, 5].fill_(1),
    "a storage freed and filled": lambda m, other: refill_storage(m),
}


def test_every_kind_of_edit_takes_effect(torch, models, x):
    for name, edit in EDITS.items():
        torch.compiler.reset()
        fast = compiled(model := models.Block().eval())
        before = models.agree(fast, model, x)
        edit(model, models.Block())
        assert not torch.allclose(models.agree(fast, model, x), before, atol=1e-3), name
        assert is_fused(model), name


def test_statistics_from_training_take_effect(models, model, x):
    models.agree(fast := compiled(model), model, x)
    model.train()(x)
    models.agree(fast, model.eval(), x)


def test_modules_of_one_class_share_a_graph_but_not_their_weights(torch, models, model, x):
    models.agree(fast := compiled(model), model, x)
    with torch.compiler.set_stance("fail_on_recompile"):
        models.agree(compiled(twin := models.Block().eval()), twin, x)
        models.agree(fast, model, x)


def test_weights_of_inference_mode_are_compared_too(torch, models, x):
    with torch.inference_mode():
        fast = compiled(model := models.Block().eval())
        models.agree(fast, model, x)
        model.first.weight[3, 5] = 1
        models.agree(fast, model, x)
    assert is_fused(model)


def test_weights_can_be_swapped_after_a_call(torch, models, model, x):
    models.agree(fast := compiled(model), model, x)
    torch.utils.swap_tensors(model.first.weight, models.Block().first.weight)
    models.agree(fast, model, x)


@pytest.mark.parametrize("freezing", [False, True])
def test_a_call_with_freed_weights_is_an_error(torch, models, model, x, freezing):
    models.agree(fast := compiled(model, freezing=freezing), model, x)
    model.first.weight.untyped_storage().resize_(0)
    with torch.no_grad(), pytest.raises(RuntimeError, match=r"storage of size 0|not allocated"):
        fast(x)


def test_strided_and_derived_weights_are_followed(torch, models):
    wide, x = torch.nn.Parameter(torch.randn(16, 32, 3)), torch.randn(2, 16, 7)
    normed = torch.nn.utils.parametrizations.weight_norm(torch.nn.Conv1d(16, 16, 3))
    strided = torch.nn.Parameter(wide.data[:, 1::2])

    def model(x):
        return normed(torch.conv1d(x, strided) + torch.conv1d(x, wide[:, :16]))

    models.agree(fast := compiled(model), model, x)
    for edited in (wide.data[-1, -1, -1], normed.parametrizations.weight.original0.data[2]):
        edited.fill_(7)
        models.agree(fast, model, x)


def test_weights_that_keep_changing_run_unfused_until_they_settle(models, model, x):
    fast = compiled(model)
    for step in range(12):
        model.first.weight.data[step] = 0
        models.agree(fast, model, x)
    assert not is_fused(model) and "changing" in convsel.torch.report(model)[0].reason
    for _ in range(17):
        models.agree(fast, model, x)
    assert is_fused(model)


@pytest.mark.parametrize("way", ["option", "config"])
def test_frozen_weights_are_constants(torch, models, model, x, way):
    with torch._inductor.config.patch(freezing=way == "config"), torch.no_grad():
        fast = compiled(model, **({"freezing": True} if way == "option" else {}))
        before = models.agree(fast, model, x)
        model.first.weight.data.zero_()
        assert torch.equal(fast(x), before) and is_fused(model)
        models.agree(compiled(twin := models.Block().eval(), freezing=True), twin, x)


@pytest.mark.parametrize("way", ["option", "config"])
def test_a_frozen_model_follows_a_parameter_that_is_replaced(torch, models, model, x, way):
    fast = compiled(model, freezing=True)
    for weight in torch.randn(3, *model.second.weight.shape) / 10:
        del model.second.weight  # so that Python may give the new one the same identity
        model.second.weight = torch.nn.Parameter(weight)
        for _ in range(2):
            with torch._inductor.config.patch(freezing=way == "config"):
                models.agree(fast, model, x)


def test_threads_share_a_compiled_model(torch, models, model, x):
    models.agree(fast := compiled(model), model, x)
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda n: models.agree(fast, model, n * x), range(1, 17)))
    assert len(results) == 16 and is_fused(model)


def test_a_buffer_that_the_model_writes_to_is_never_frozen(torch, models, x):
    class Counting(torch.nn.Conv2d):
        def forward(self, x):
            return super().forward(x) * self.count.add_(1)

    (model := Counting(16, 16, 1)).register_buffer("count", torch.zeros(16, 1, 1))
    fast = compiled(copy.deepcopy(model), freezing=True)
    for _ in range(3):
        models.agree(fast, model, x)


def test_packed_weights_go_with_their_model(torch, models, x):
    from convsel.frontends.torch.backend.snapshot import Snapshot

    models.agree(compiled(model := models.Block().eval()), model, x)
    snapshots = [weakref.ref(each) for each in gc.get_objects() if type(each) is Snapshot]
    storage = weakref.ref(model.first.weight.untyped_storage())
    del model
    gc.collect()
    gc.collect()
    assert storage() is None and snapshots and not any(each() for each in snapshots)


@pytest.mark.parametrize("size", [37, 2**20 + 37])
def test_a_snapshot_sees_every_byte(torch, device, size):
    from tests.frontends.pytorch.snapshots import check_snapshot

    check_snapshot("cpu", size)
