import ctypes
import sys
import time

import pytest

from tests.interrupts import repeat_until_interrupted

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="semaphores")]


@pytest.fixture
def asleep(torch):
    from convsel.frontends.torch.running.workers import with_workers_asleep

    usual = torch.get_num_threads()
    torch.set_num_threads(2)
    yield with_workers_asleep
    torch.set_num_threads(usual)


@pytest.fixture
def in_region(torch):
    return ctypes.CDLL(torch._C.__file__).omp_in_parallel


def test_workers_take_no_time_while_they_sleep(torch, asleep, in_region):
    def time_of_others():
        assert in_region()
        start = time.process_time() - time.thread_time()
        time.sleep(0.01)
        return time.process_time() - time.thread_time() - start

    x, taken = torch.ones(2**20), []
    for _ in range(5):
        assert x.sum() == len(x)
        taken.append(asleep(1, time_of_others))
    assert min(taken) < 5e-4 and not in_region()


def test_short_work_and_a_call_with_one_thread_leave_the_workers_alone(asleep, in_region):
    from convsel.frontends.torch.running.threads import call_with_threads

    assert not asleep(1e-6, in_region)
    assert not call_with_threads(1, asleep, 1e-3, in_region)
    assert asleep(1e-3, in_region)


def test_workers_wake_after_an_error_or_an_interrupt_at_any_moment(torch, asleep, in_region):
    with pytest.raises(ZeroDivisionError):
        asleep(1, lambda: 1 / 0)
    assert not in_region()
    for _ in range(30):
        repeat_until_interrupted(lambda: asleep(1, int), 1e-4, cpu_time=True)
        assert not in_region()
    assert torch.ones(2**20).sum() == 2**20
