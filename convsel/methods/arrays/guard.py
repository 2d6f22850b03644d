"""The test that keeps the error of each of FFT's outputs within a bound on its own window.

A direct sum errs by a few roundings of its own sum of |x||w|. FFT's error instead follows the
magnitudes of a whole block. An output is kept if that error is at most `ALLOWED_ROUNDINGS` times
the machine epsilon times its sum of |x||w|, and is otherwise summed directly. See `repair` in
cl_kernels/arrays/direct.cl.
"""

import math

import numpy as np

from convsel.methods.arrays.direct import Patch, direct_program, launches_in_rounds
from convsel.methods.arrays.shape import (
    ArrayShape,
    Numerics,
    Triple,
    lanes_of,
    launch_each,
    packed_job,
)
from convsel.methods.arrays.taps import TapLists
from convsel.plan.plan import View
from convsel.plan.steps import Array
from convsel.problem.device_facts import DeviceFacts

ALLOWED_ROUNDINGS = 32

# A block's error, in epsilons, is taken to be at most the sum of these three terms. It is an
# empirical bound on impulses, edges, tones, offsets and noise, whose median is a fifth of it.
_PER_PEAK = 2.5
"""Times the largest input and the kernel's 2-norm: rounding that spreads over all frequencies."""
_PER_MEAN = 1.25
"""Times the mean magnitude and the kernel's 1-norm: rounding that falls on a few frequencies."""
_PER_OUTPUT = 5.5
"""Times the largest output: the inverse transform's rounding."""
_SHARE_OF_LAST_PLACE = 0.25
"""An output that is stored in a narrower type may also err by this much of that type's epsilon."""
_MAGNITUDES = 5
"""The reals of the kernels' `Magnitudes`."""
_SHORTEST_CLIPPED_KERNEL = 64
"""Under a shorter one, the inputs of a window vary too much for a whole block to pass at once."""


class Guard:
    """The launches that follow a guarded FFT, and their operands and scratch."""

    OPERANDS = ("weights", "taps", "bound")

    def __init__(
        self,
        s: ArrayShape,
        numerics: Numerics,
        facts: DeviceFacts,
        step: Triple,
        block_size: int,
        slots: int,
    ) -> None:
        """FFT's blocks hold `block_size` reals, give `step` outputs and have `slots` magnitudes."""
        real, separate = numerics.real, s.with_separate_channels()
        blocks = separate.blocks(step)
        self.scratch = {"magnitudes": blocks * slots * _MAGNITUDES * real.itemsize}
        bound, magnitudes = View("bound"), View("magnitudes")
        if facts.kind == "cpu":
            s, self.launches, tests = separate, [], {"magnitudes": magnitudes}
            staged = s._replace(outputs=step, images=blocks)
            patch = Patch.of(staged, real, facts)
        else:
            staged, patch, tests = s, Patch.of(s, real, facts), {"thresholds": View("thresholds")}
            self.scratch["thresholds"] = blocks * real.itemsize
            program = direct_program(facts, real)
            views = {"bound": bound, "magnitudes": magnitudes, **tests}
            self.launches = [
                launch_each(program, "find_thresholds", facts, blocks, **views, blocks=blocks)
            ]
        repairs, self.scratch["patches"], self.paced = launches_in_rounds(
            "repair", s, patch, real, facts, bound=bound, **tests
        )
        self.launches += repairs
        job = packed_job(s, numerics, *patch)
        self._lists = TapLists(staged, job, patch.extent, lanes_of(facts, real), numerics)
        lanes, one_row = lanes_of(facts, real), s.kernel[:2] == (1, 1)
        is_long = facts.kind == "cpu" and one_row and s.kernel[2] >= _SHORTEST_CLIPPED_KERNEL
        window_vectors = (s.kernel[2] + 1) // lanes - 1 if is_long else 0
        self._layout = np.array([window_vectors, *step, slots], np.int32).tobytes()
        self._real, self._block_size, self._clips = real, block_size, is_long
        self._epsilon, self._tiny = float(np.finfo(real).eps), float(np.finfo(real).tiny)
        self._last_place = _SHARE_OF_LAST_PLACE * float(np.finfo(numerics.dst).eps)

    def operands(self, weights: Array) -> list[Array]:
        """The buffers `OPERANDS`."""
        return [*self._lists.for_repair(weights), self._error_bound(weights)]

    def _error_bound(self, weights: Array) -> Array:
        """The kernels' `ErrorBound`."""
        size, allowed = self._block_size, ALLOWED_ROUNDINGS * self._epsilon
        magnitudes, median, deficit = np.abs(weights.ravel(), dtype=np.float64), 0.0, 0.0
        with np.errstate(all="ignore"):  # a term that overflows makes every output fail
            norm_1 = float(magnitudes.sum())
            shares = magnitudes / (norm_1 or 1)
            norm_2 = norm_1 * math.sqrt((shares * shares).sum())
            if self._clips:
                half = len(magnitudes) // 2
                magnitudes.partition(half)
                median = float(magnitudes[half])
                # Two percent more cover the rounding of the kernel's running sum.
                deficit = 1.02 * half * median - float(magnitudes[:half].sum())
            terms = (
                # Values under `tiny` may be flushed to zero, in either spectrum or their product.
                (_PER_PEAK * self._epsilon * norm_2 + self._tiny * size**1.5) / allowed,
                _PER_MEAN / ALLOWED_ROUNDINGS * norm_1 / size,
                _PER_OUTPUT / ALLOWED_ROUNDINGS,
                self._tiny / allowed * size * (1 + norm_1),
                max(1.0, self._last_place / allowed),
                *(1 / size, median, deficit),
            )
            packed = np.array(terms, self._real).tobytes() + self._layout
        return np.frombuffer(packed, np.uint8).copy()
