"""The executor behind `--scheduler` and `--jobs`."""

from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager

from convsel.errors import ArgumentError, WorkerError


@contextmanager
def executor_at(scheduler: str | None, threads: int = 1) -> Iterator[Executor | None]:
    """Open the executor of a Dask cluster or of local threads, or give None for neither."""
    if scheduler is None:
        with ThreadPoolExecutor(threads) as pool:
            yield pool if threads > 1 else None
        return
    try:
        from distributed import Client
    except ImportError:
        raise ArgumentError(
            "--scheduler needs the dask extra: pip install 'convsel[dask]'"
        ) from None
    try:
        client = Client(scheduler, timeout=10)
    except (OSError, ValueError) as error:
        raise WorkerError(f"cannot reach the Dask scheduler at {scheduler}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=30)
        except TimeoutError:
            raise WorkerError(f"the Dask scheduler at {scheduler} has no workers") from None
        yield client.get_executor(pure=False)
