"""Images and groups are independent in NVIDIA's kernels and in FFT's tall planes on a GPU."""

import pytest

from tests.cases import problem
from tests.methods.test_independence import check_independence

DENSE = "src=5x96x7x6 filters=120x3x3 pad=1,1,1,1 groups=3"
CASES = [
    (DENSE, "nhwc", "f32", "nvidia"),
    (DENSE, "nchw", "f32", "nvidia"),
    (DENSE, "nhwc", "bf16", "nvidia"),
    ("src=3x57x7x6 filters=60x3x3 pad=1,1,1,1 groups=3", "nchw", "f16", "nvidia"),
    ("src=3x6x19x9 filters=48x3x3 pad=1,1,1,1 groups=2", "nchw", "f32", "patches"),
    ("src=3x80x8x9 filters=180x1x1 groups=2", "nchw", "f32", "nvidia"),
    (f"{DENSE} weight_gradient", "nhwc", "f32", "nvidia"),
    (f"{DENSE} weight_gradient", "nhwc", "bf16", "nvidia|wgmma"),
    ("src=3x4x28x28 filters=4x29x29 pad=14,14,14,14 groups=4", "nchw", "f32", "^fft"),
    ("src=3x16x1x1500 filters=16x1x255 pad=0,0,127,127 groups=2", "nchw", "f32", "^fft"),
]


@pytest.mark.parametrize(("text", "layout", "dtype", "only"), CASES)
def test_changing_one_image_or_group_leaves_the_others_bits(device, text, layout, dtype, only):
    check_independence(device, problem(text, layout, dtype), only)
