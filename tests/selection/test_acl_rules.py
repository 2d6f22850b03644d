import subprocess
import sys

import pytest

import convsel
from convsel import PadStrideInfo, Size2D, TensorInfo
from convsel.selection.targets import MALI_TARGETS, mali_target_of
from tests.cases import acl_rows, problem

CASES = acl_rows("acl_method_cases.csv")
SAME_3, SAME_5, SAME_7 = (f"pad={k},{k},{k},{k}" for k in (1, 2, 3))
FIRST = "src=1x3x200x200 filters=32x3x3 stride=2x2"


def acl_arguments(row):
    def shape(*names):
        return tuple(int(row[name]) for name in names)

    pads = shape("stride_w", "stride_h", "pad_left", "pad_right", "pad_top", "pad_bottom")
    weights = shape("weights_out_channels", "weights_in_channels", "kernel_h", "kernel_w")
    return {
        "src": TensorInfo(shape("batch", "in_channels", "height", "width"), row["input_dtype"]),
        "weights": TensorInfo(weights, row["weights_dtype"]),
        "dst": TensorInfo(
            shape("out_batch", "out_channels", "out_h", "out_w"), row["output_dtype"]
        ),
        "conv_info": PadStrideInfo.explicit(*pads, row["rounding"]),
        "dilation": Size2D(*shape("dilation_w", "dilation_h")),
        "enable_fast_math": row["enable_fast_math"] == "true",
    }


@pytest.mark.parametrize("row", CASES, ids=lambda row: row["case"])
def test_acls_own_cases(row):
    status = convsel.validate(**acl_arguments(row), device="numpy")
    if row["well_formed"] == "true":
        selection = convsel.explain(**acl_arguments(row), target=f"mali-{row['gpu_target']}")
        assert status and selection.method == row["expected_method"]
        assert f"rule {row['deciding_rule']}:" in selection.reason
    else:
        causes = {
            "weights ch": "input channels",
            "weights dt": "types are mixed",
            "formula gi": "dst has shape",
        }
        assert not status and causes[row["defect"][:10]] in status.description


@pytest.mark.parametrize(
    ("text", "layout", "method", "origin"),
    [
        (f"src=1x48x27x27 filters=128x5x5 {SAME_5}", "nchw", "DIRECT", "AlexNet"),
        (
            f"src=4x96x27x27 filters=128x5x5 {SAME_5} groups=2 dilation=2x2",
            "nchw",
            "DIRECT",
            "AlexNet",
        ),
        (f"src=1x3x224x224 filters=64x3x3 {SAME_3}", "nchw", "DIRECT", "VGG"),
        ("src=1x3x224x224 filters=32x3x3 stride=2x2 pad=0,1,0,1", "nchw", "GEMM", "MobileNet 224"),
        ("src=1x3x160x160 filters=24x3x3 stride=2x2 pad=0,1,0,1", "nchw", "GEMM", "MobileNet 160"),
        ("src=1x3x224x224 filters=32x3x3 stride=2x2 pad=0,1,0,1", "nhwc", "GEMM", "MobileNet 224"),
        ("src=1x3x160x160 filters=24x3x3 stride=2x2 pad=0,1,0,1", "nhwc", "GEMM", "MobileNet 160"),
    ],
)
def test_known_configurations(text, layout, method, origin):
    selection = convsel.explain(problem(text, layout), target="mali-g78")
    assert (selection.method, selection.source) == (method, "known-config")
    assert origin in selection.reason


def test_the_table_compares_the_pads_as_stated():
    def source(pads):
        return convsel.explain((1, 3, 224, 224), (32, 3, 3, 3), pads, target="mali-g71").source

    assert source(PadStrideInfo(2, 2, round="ceil")) == "heuristic"
    assert source(PadStrideInfo.explicit(2, 2, 0, 1, 0, 1, "ceil")) == "known-config"


RULES = [
    (2, "GEMM", "g71", "nchw", "src=1x32x20x20 filters=32x3x3 dilation=2x1"),
    (3, "DIRECT", "g71", "nhwc", "src=1x64x800x30 filters=3x9x9 pad=2,2,4,4"),
    (3, "DIRECT", "g71", "nchw", "src=1x64x800x30 filters=3x9x9 type=qasymm8"),
    (7, "GEMM", "g71", "nchw", "src=1x64x800x30 filters=3x9x9"),
    (4, "FFT", "g71", "nchw", f"src=1x8x20x20 filters=4x7x7 {SAME_7}"),
    (4, "FFT", "g71", "nchw", f"src=1x8x20x20 filters=4x7x7 {SAME_7} type=f16 fast_math"),
    (5, "GEMM", "g71", "nchw", f"src=1x8x20x20 filters=4x7x7 {SAME_7} type=f16"),
    (5, "GEMM", "g71", "nchw", f"src=1x8x20x20 filters=8x7x7 {SAME_7}"),
    (5, "GEMM", "g71", "nchw", f"src=1x8x20x20 filters=4x7x7 {SAME_7} stride=2x2"),
    (5, "GEMM", "g71", "nchw", f"src=1x8x20x20 filters=4x7x7 {SAME_7} groups=2"),
    (5, "GEMM", "g71", "nchw", "src=1x15x20x20 filters=32x3x3"),
    (6, "WINOGRAD", "g71", "nchw", "src=1x16x20x20 filters=32x3x3"),
    (6, "WINOGRAD", "g71", "nchw", "src=1x16x20x20 filters=32x5x1"),
    (6, "WINOGRAD", "g71", "nchw", "src=1x16x20x20 filters=32x5x5 fast_math"),
    (7, "GEMM", "g71", "nchw", "src=1x16x20x20 filters=32x5x5"),
    (7, "GEMM", "g71", "nchw", "src=1x16x20x20 filters=32x1x7"),
    (7, "GEMM", "g71", "nchw", "src=1x16x20x20 filters=32x3x3 pad=0,0,0,2"),
    (7, "GEMM", "g71", "nchw", "src=1x16x20x20 filters=32x3x3 type=f16"),
    (7, "GEMM", "g71", "nchw", "src=1x32x20x20 filters=32x3x3 groups=2"),
    (8, "GEMM", "g77", "nhwc", "src=1x16x20x20 filters=4x3x3 type=qasymm8"),
    (9, "WINOGRAD", "g77", "nhwc", "src=1x8x20x20 filters=9x1x7"),
    (9, "WINOGRAD", "t800", "nhwc", "src=1x8x20x20 filters=8x3x3"),
    (10, "GEMM", "g77", "nhwc", "src=1x16x20x20 filters=4x3x3 groups=2"),
    (11, "DIRECT", "g72", "nhwc", "src=1x16x20x20 filters=15x7x7"),
    (11, "DIRECT", "t600", "nhwc", "src=1x16x20x20 filters=15x5x5"),
    (14, "GEMM", "g72", "nhwc", "src=1x16x20x20 filters=15x5x5"),
    (14, "GEMM", "unknown", "nhwc", "src=1x16x20x20 filters=16x7x7"),
    (12, "DIRECT", "g76", "nhwc", f"src=1x16x64x64 filters=32x5x5 {SAME_5}"),
    (12, "DIRECT", "g76", "nhwc", "src=1x16x20x20 filters=8x1x1"),
    (14, "GEMM", "g76", "nhwc", f"src=9x16x64x63 filters=32x5x5 {SAME_5}"),
    (14, "GEMM", "g76", "nhwc", "src=1x15x20x20 filters=8x1x1"),
    (13, "DIRECT", "g78", "nhwc", FIRST),
    (13, "INDIRECT", "g77", "nhwc", FIRST),
    (13, "DIRECT", "g77", "nhwc", FIRST.replace("32x3x3", "32x4x4")),
    (14, "GEMM", "g77", "nhwc", FIRST.replace("32x3x3", "64x3x3")),
    (13, "DIRECT", "g52", "nhwc", f"src=1x16x64x64 filters=32x5x5 {SAME_5}"),
    (14, "GEMM", "bifrost", "nhwc", f"src=1x16x64x64 filters=32x5x5 {SAME_5}"),
    (13, "DIRECT", "g710", "nhwc", "src=1x16x1x1 filters=131072x1x1"),
    (13, "DIRECT", "g77", "nhwc", "src=1x16x20x20 filters=8x1x1"),
    (13, "INDIRECT", "g77", "nhwc", "src=1x16x20x20 filters=8x9x9"),
    (13, "DIRECT", "g77", "nhwc", "src=1x16x20x20 filters=8x11x11"),
]


@pytest.mark.parametrize(("rule", "method", "target", "layout", "text"), RULES)
def test_rules(rule, method, target, layout, text):
    selection = convsel.explain(problem(text, layout), target=f"mali-{target}")
    assert selection.method == method and selection.reason.startswith(f"ACL's rule {rule}:")


def test_a_rule_whose_method_is_filtered_out_is_skipped():
    p = problem("src=1x16x20x20 filters=32x3x3")
    assert "rule 7" in convsel.explain(p, target="mali-g71", method={"gemm", "fft"}).reason
    assert convsel.get_convolution_method(p, target="mali-g71", max_workspace=0) in (
        "DIRECT",
        "INDIRECT",
    )
    assert (
        "first eligible" in convsel.explain(p, target="mali-g71", method={"direct", "fft"}).reason
    )


def test_device_names_give_acls_target():
    names = ["Mali-G76 r0p0", "Mali-T880", "Immortalis-G715", "Mali-G925", "Adreno 740"]
    assert list(map(mali_target_of, names)) == ["G76", "MIDGARD", "G715", "FIFTHGEN", None]
    with pytest.raises(convsel.ArgumentError, match="mali-g71"):
        convsel.explain((1, 1, 4, 4), (1, 1, 1, 1), target="mali-g7")


def test_import_and_target_queries_never_touch_opencl():
    script = f"""
import pyopencl
pyopencl.get_platforms = None
import convsel
for target in ["nvidia-h100"] + ["mali-" + name for name in {MALI_TARGETS}]:
    print(convsel.get_convolution_method((1, 64, 56, 56), (64, 64, 3, 3), target=target))
"""
    lines = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert lines[1:] == ["WINOGRAD"] * len(MALI_TARGETS)
