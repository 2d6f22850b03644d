"""Running an executable on PyTorch's tensors, in step with PyTorch's own work."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from convsel import engine
from convsel.frontends.torch.private_api import cuda_allocate, cuda_free, current_cuda_stream
from convsel.frontends.torch.running.workers import with_workers_asleep

_CACHING_ALLOCATOR = engine.Allocator(cuda_allocate, cuda_free)


def launch(
    executable: Any, inputs: Sequence[Any], outputs: Sequence[Any], seconds: float, **options: Any
) -> None:
    """Run an executable on dense tensors, for an estimated number of `seconds`.

    If the first input is on CUDA, the work goes on the current stream and takes its scratch memory
    from PyTorch. Otherwise the call waits for it. The `options` are passed to `run_at`.
    """
    tensors = (*inputs, *outputs)
    addresses = [tensor.data_ptr() for tensor in tensors]
    run = partial(executable.run_at, addresses, keep_alive=tensors, **options)
    if tensors[0].is_cuda:
        run(stream=current_cuda_stream(tensors[0].get_device()), allocator=_CACHING_ALLOCATOR)
    elif _is_cpu(executable.device) and not executable.is_checked:
        with_workers_asleep(seconds, run)
    else:
        run()


@cache
def _is_cpu(device: engine.Device) -> bool:
    """A device's facts follow the environment, which is too slow to read at each call."""
    return device.facts.kind == "cpu"
