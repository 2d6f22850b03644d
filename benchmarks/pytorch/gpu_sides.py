"""One way to run a model on a GPU: compiled, checked against float32, and ready to be timed."""

import copy
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch._inductor import config

import convsel.torch
from benchmarks.pytorch.calls import call_of, error_of
from benchmarks.pytorch.models import model_of

_TYPES = {"tf32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
SETTINGS = [*_TYPES, *(f"{name}-1" for name in _TYPES), "train"]
"""Inference at a large batch and at batch 1, and a step of SGD under BF16 autocast."""
SIDES: dict[str, dict[str, Any]] = {
    "compile": {},
    "graphs": {"mode": "reduce-overhead"},
    "backend": {"backend": convsel.torch.backend},
    "backend-graphs": {"backend": convsel.torch.backend, "mode": "reduce-overhead"},
    "backend-unfrozen": {"backend": convsel.torch.backend, "mode": "reduce-overhead"},
}
"""The arguments of `torch.compile`. All but the last have freezing on for inference."""

_BATCHES = {"unet": 32, "latent_decoder": 4, "unet3d": 4}
_USUAL_BATCH = 64
_ERROR_FACTOR = 2
"""A side's error may be this many times eager PyTorch's in the same type.

For TF32 that type is float16, which has the same precision. cuDNN's own TF32 is no measure, as it
runs some layers in plain float32.
"""


class Case(NamedTuple):
    """A model, and one of `SETTINGS`."""

    model: str
    setting: str

    def __str__(self) -> str:
        return f"{self.model}:{self.setting}"


def limit_threads(threads: int) -> None:
    """Keep this process and its compilers to some cores."""
    config.compile_threads = threads
    torch.set_num_threads(threads)
    convsel.set_num_threads(threads)


class Side:
    """Both the model and its input are channels-last. `first_call` gives its time and errors."""

    def __init__(self, case: Case, name: str) -> None:
        model, shape = model_of(case.model, "cuda")
        training, type_name = case.setting == "train", case.setting.removesuffix("-1")
        batch = _BATCHES.get(case.model, _USUAL_BATCH) if type_name == case.setting else 1
        last = torch.channels_last if len(shape) == 3 else torch.channels_last_3d
        x = torch.randn(batch, *shape).to("cuda", memory_format=last)
        model = model.train(training).to(memory_format=last)
        dtype, autocast = _TYPES.get(type_name, torch.float32), torch.bfloat16 if training else None

        def call_with(wrap: Callable[[Any], Any], dtype: Any = dtype) -> Callable[[], list[Any]]:
            return call_of(wrap(copy.deepcopy(model).to(dtype)), x.to(dtype), training, autocast)

        config.freezing = not training and name != "backend-unfrozen"
        torch.backends.cudnn.benchmark = not name.startswith("backend")
        torch.backends.cuda.matmul.allow_tf32 = True
        self._call = call_with(lambda own: torch.compile(own, dynamic=False, **SIDES[name]))
        start = time.perf_counter()
        found = [each.clone() for each in self._call()]
        torch.cuda.synchronize()
        self.first_call = f"first call {time.perf_counter() - start:.1f} s"
        for _ in range(4):  # CUDA graphs are recorded by now
            latest = self._call()
        if name.startswith("backend"):
            rounded = call_with(lambda own: own, torch.float16 if type_name == "tf32" else dtype)()
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                exact = call_of(copy.deepcopy(model), x, training)()
            self._check(found if training else latest, rounded, exact)
            del rounded, exact
        del found, latest
        torch.cuda.empty_cache()
        self._once = 1.0
        self.seconds(0)

    def _check(self, found: list[Any], rounded: list[Any], exact: list[Any]) -> None:
        for name, part in ("output", slice(1)), ("gradients", slice(1, None)):
            if exact[part]:
                own, eager = (error_of(each[part], exact[part]) for each in (found, rounded))
                self.first_call += f", error of the {name} {own:.1e} against eager's {eager:.1e}"
                assert own < _ERROR_FACTOR * eager, self.first_call

    def seconds(self, span: float) -> float:
        """The time of a call, from as many in a row as fill `span`, with one wait at the end."""
        repeats = max(int(span / self._once), 4)
        self._call()
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            self._call()
        torch.cuda.synchronize()
        self._once = (time.perf_counter() - start) / repeats
        return self._once

    def kernels(self) -> list[tuple[str, float, float]]:
        """The name, the start and the microseconds of each kernel of one call."""
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            self._call()
            torch.cuda.synchronize()
        on_gpu = (each for each in profile.events() if each.device_type.name == "CUDA")
        spans = [(each.name, each.time_range.start, each.device_time) for each in on_gpu]
        return sorted(spans, key=lambda span: span[1])
