"""Mesa's llvmpipe silently ends a work-item's loops after 65,535 rounds."""

import bisect
import os
import subprocess
import sys

import numpy as np
import pytest

import convsel
from tests.cases import ROOT, check_methods, data, problem

# Each grows with n in what makes its loops long.
EDGES = {
    "indirect_gpu_128x64x16": ("src=1x{n}x3x4 filters=40x3x3", "nchw"),
    "gemm_gpu_64x64x16": ("src=1x{n}x3x4 filters=40x3x3", "nhwc"),
    "direct_gpu_4x4": ("src=1x33x3x{n} filters=2x3x{n}", "nhwc"),
    "direct_rows_gpu_8x8x2": ("src=1x{n}x40x3 filters=2x40x1", "nchw"),
    "direct_depthwise_gpu_1x8": ("src=1x4x{n}x60 filters=4x{n}x50 groups=4", "nhwc"),
    "winograd_f4x3_gpu_32x32x16": ("src=1x{n}x6x6 filters=2x3x3", "nchw"),
    "fft_16x16_gpu": ("src=2x{n}x16x16 filters=1x3x3", "nchw"),
}


def check_the_largest_that_is_accepted(device, variant, text, layout):
    def is_refused(n):
        return not convsel.validate(
            problem(text.format(n=n), layout), variant=variant, device=device
        )

    largest = bisect.bisect(range(1, 10_000), False, key=is_refused)
    p, past = (problem(text.format(n=n), layout) for n in (largest, largest + 1))
    assert "65,535" in convsel.validate(past, variant=variant, device=device).description
    layer, (x, w, b) = convsel.configure(p, variant=variant, device=device), data(p)
    last_is_infinite, last_is_negative = w.copy(), np.abs(w)
    last_is_infinite.reshape(len(w), -1)[:, -1] = np.inf
    last_is_negative.reshape(len(w), -1)[:, -1] = -1
    for src, weights in (
        (x, w),
        (x, last_is_infinite),
        (np.full_like(x, np.inf), last_is_negative),
    ):
        convsel.testing.assert_close(layer.run(src, weights=weights, biases=b), p, src, weights, b)


def main():
    device = convsel.ConvolutionLayer("rusticl").device
    assert device.facts.max_loop_rounds == 65535
    assert convsel.devices()[-2] is device
    assert len(check_methods(device, problem("src=1x3x224x224 filters=8x3x3 pad=1,1,1,1"))) == 5
    for variant, (text, layout) in EDGES.items():
        print(variant, flush=True)
        check_the_largest_that_is_accepted(device, variant, text, layout)


@pytest.mark.slow
def test_results_are_right_up_to_the_sizes_that_are_refused():
    result = subprocess.run(
        [sys.executable, "-c", "from tests.methods.test_llvmpipe import main; main()"],
        cwd=ROOT,
        env=os.environ | {"RUSTICL_ENABLE": "llvmpipe"},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stdout.split()) == (0, list(EDGES)), result.stderr[-2000:]
