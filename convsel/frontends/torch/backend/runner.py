"""`Runner`: a stretch with its weights, for inputs of any size."""

import threading
from collections.abc import Callable
from typing import Any

import torch

from convsel.frontends.torch.backend.stretches import Stretch
from convsel.frontends.torch.running.choice import build_together, kernel_for
from convsel.frontends.torch.running.frozen import Packings
from convsel.frontends.torch.running.kernels import InPlace, Kernel, OnPyTorch, Task
from convsel.frontends.torch.running.sites import is_fast, perform
from convsel.plan.sizes import round_up
from convsel.runtime.executors.addressed import ALIGNMENT

_SIZES_KEPT = 64
"""They share their packed weights, so each is small."""
_FEWEST_BUILT_TOGETHER = 4


class Runner:
    """`tell` hears of each step's kernel when a size is first met."""

    def __init__(
        self,
        stretch: Stretch,
        parameters: list[tuple[Any, Any]],
        tell: Callable[[Any, Kernel], None],
    ) -> None:
        self._stretch, self._parameters, self._tell = stretch, parameters, tell
        self._packings = [Packings() for _ in parameters]
        self._maths = sorted({step.settings.math for step in stretch.steps})
        self._calls: dict[object, Any] = {}
        self._lock = threading.Lock()

    def __call__(self, inputs: list[Any]) -> list[Any]:
        key = *[each.shape for each in inputs], *[is_fast(each, inputs[0]) for each in self._maths]
        with self._lock:
            call: Callable[[list[Any]], list[Any]] = self._calls.pop(key, None) or self._prepare(
                inputs
            )
            self._calls[key] = call
            if len(self._calls) > _SIZES_KEPT:
                del self._calls[next(iter(self._calls))]
        return call(inputs)

    def _prepare(self, inputs: list[Any]) -> Callable[[list[Any]], list[Any]]:
        shapes, like, tasks, ready = [each.shape for each in inputs], inputs[0], [], []
        for at, step in enumerate(self._stretch.steps):
            x, w = shapes[self._stretch.operands[at][0]], self._parameters[at][0].shape
            fast, epilogue = is_fast(step.settings.math, like), (step.activation, step.residual)
            given = x, w, like.dtype, like.device, step.settings
            tasks.append(Task(*given, fast, True, None, *epilogue))
            shapes.append(step.settings.output_shape(x, w))
        if not self._calls and len(tasks) >= _FEWEST_BUILT_TOGETHER:  # sizes share programs
            build_together(tasks)
        for at, kernel in enumerate(map(kernel_for, tasks)):
            weight, bias = self._parameters[at]
            ready.append((kernel, weight, bias, self._packings[at].kept_by(kernel, weight)))
            self._tell(self._stretch.steps[at], kernel)
        joined = all(isinstance(each[0], InPlace) for each in ready)
        call = (_Joined if joined else _OneByOne)(self._stretch, ready, len(inputs))
        if like.is_cuda and not torch.cuda.is_current_stream_capturing():
            torch.cuda.current_stream(like.device).synchronize()  # others may read the packings
        return call


class _OneByOne:
    def __init__(self, stretch: Stretch, ready: list[Any], inputs: int) -> None:
        self._stretch, self._ready = stretch, ready
        self._last_uses = _last_uses(stretch)

    def __call__(self, inputs: list[Any]) -> list[Any]:
        values = dict(enumerate(inputs))
        for at, (kernel, weight, bias, kept) in enumerate(self._ready):
            src, other = self._stretch.operands[at]
            residual = None if other is None else values[other]
            y = kernel.run(values[src], weight, bias, residual, kept)
            if isinstance(kernel, OnPyTorch):
                y.copy_(self._stretch.steps[at].activate(y if residual is None else y + residual))
            values = {n: value for n, value in values.items() if self._last_uses[n] > at}
            values[len(inputs) + at] = y
        return [values[at] for at in self._stretch.outputs]


class _Joined:
    """Every launch is started at once. What passes between the steps lies in scratch."""

    def __init__(self, stretch: Stretch, ready: list[Any], inputs: int) -> None:
        self._kernels: list[InPlace] = [each[0] for each in ready]
        self._outputs = {at: self._kernels[at - inputs].empty for at in stretch.outputs}
        self._memory = [
            (kept, None if bias is None else kernel.padded(bias)) for kernel, _, bias, kept in ready
        ]
        self._links = [
            {"src": src, "dst": inputs + at} | ({} if other is None else {"residual": other})
            for at, (src, other) in enumerate(stretch.operands)
        ]
        self._seconds = sum(kernel.seconds for kernel in self._kernels)
        self._offsets: dict[int, int] = {}
        self._size = self._lay_out(_last_uses(stretch), inputs)
        self._scratch: int | None = None
        self._addresses: list[dict[str, int]] = []
        self._ends = [
            (at, name, value)
            for at, links in enumerate(self._links)
            for name, value in links.items()
            if value not in self._offsets
        ]

    def __call__(self, inputs: list[Any]) -> list[Any]:
        first = self._kernels[0]
        outputs = {at: empty() for at, empty in self._outputs.items()}
        tensors = dict(enumerate(map(first.dense, inputs))) | outputs

        def work(scratch: int, stream: int) -> None:
            if scratch != self._scratch:
                self._place(scratch)
            for at, name, value in self._ends:
                self._addresses[at][name] = tensors[value].data_ptr()
            for kernel, addresses in zip(self._kernels, self._addresses, strict=True):
                kernel.plan.start(kernel.plan.run, addresses, stream)

        perform(first.device, self._size, self, tensors, work, self._seconds)
        return [*outputs.values()]

    def _place(self, scratch: int) -> None:
        self._scratch, self._addresses = None, []
        for kernel, (kept, bias), links in zip(
            self._kernels, self._memory, self._links, strict=True
        ):
            own = kernel.addresses(scratch) | kept[1]
            if bias is not None:
                own["bias"] = bias.data_ptr()
            for name, value in links.items():
                own[name] = scratch + self._offsets.get(value, 0)
            self._addresses.append(own)
        self._scratch = scratch

    def _lay_out(self, last_uses: dict[int, int], inputs: int) -> int:
        """Each value takes the lowest free place, which is the likeliest to be in a cache."""
        top = floor = max(kernel.scratch_bytes for kernel in self._kernels)
        live: list[tuple[int, int, int]] = []
        for at, kernel in enumerate(self._kernels):
            if inputs + at in self._outputs:
                continue
            size = round_up(kernel.result_bytes, ALIGNMENT)
            live, start = sorted(each for each in live if last_uses[each[2]] >= at), floor
            for low, high, _ in live:
                if low - start >= size:
                    break
                start = high
            live.append((start, start + size, inputs + at))
            self._offsets[inputs + at], top = start, max(top, start + size)
        return top


def _last_uses(stretch: Stretch) -> dict[int, int]:
    """The last step that needs each value."""
    uses = {n: at for at, pair in enumerate(stretch.operands) for n in pair if n is not None}
    return uses | dict.fromkeys(stretch.outputs, len(stretch.steps))
