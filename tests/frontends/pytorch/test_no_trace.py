"""A call leaves PyTorch's threads and modes as they were, in every thread and after Ctrl-C."""

import contextlib
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import convsel
from tests.interrupts import interrupted_after

pytestmark = pytest.mark.slow


@pytest.fixture
def model(torch, device):
    usual = torch.get_num_threads()
    torch.set_num_threads(2)
    yield torch.nn.Sequential(torch.nn.Conv2d(64, 64, 3), torch.nn.ReLU())
    torch.set_num_threads(usual)


@pytest.mark.parametrize("limit", [None, 1, 5])
def test_only_the_calling_thread_is_limited_and_only_when_asked(torch, model, limit):
    def look(*call):
        with ThreadPoolExecutor(1) as pool:
            seen.append((torch.get_num_threads(), pool.submit(torch.get_num_threads).result()))

    seen, converted = [], convsel.torch.convert(model, torch_threads=limit, all_layers=True)
    converted[1].register_forward_hook(look)
    converted(torch.ones(1, 64, 8, 8))
    with pytest.raises(RuntimeError, match="do not fit"):
        converted(torch.ones(1, 4, 8, 8))
    look()
    assert seen == [(1 if limit == 1 else 2, 2), (2, 2)]


@pytest.mark.skipif(sys.platform == "win32", reason="it has no interval timers")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("options", [{"trainable": True}, {"torch_threads": 1, "freezing": True}])
def test_an_interrupt_at_any_moment_leaves_no_trace(torch, model, options):
    def state():
        return (
            torch.get_num_threads(),
            torch.is_grad_enabled(),
            torch._C._len_torch_function_stack(),
            torch._C._dispatch_tls_local_exclude_set().raw_repr(),
            torch._C._functorch.get_single_level_autograd_function_allowed(),
        )

    converted, x = convsel.torch.convert(model, all_layers=True, **options), torch.ones(1, 64, 8, 8)
    expected, before = converted(x), state()
    for _ in range(200):
        with contextlib.suppress(KeyboardInterrupt), interrupted_after(1e-4, cpu_time=True):
            while signal.getitimer(signal.ITIMER_VIRTUAL)[0]:
                converted(x)
        assert state() == before
    assert torch.equal(converted(x), expected)
