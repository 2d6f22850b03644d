import pytest

from convsel import ArgumentError, ConvProblem, UnsupportedError
from convsel.problem.axis import Axis
from convsel.problem.notations import benchdnn, miopen

LOG = "onednn_verbose,v1,primitive,exec,cpu,{},jit:avx2,{},{},,alg:convolution_direct,{},0,25"
PLAIN = "src_f32::blocked:abcd:f0 wei_f32::blocked:abcd:f0 bia_undef::undef::f0"
LAYER = "mb3_ic4oc6_ih9oh9kh3sh1dh0ph1_iw8ow8kw3sw1dw0pw1"
FLAGS = "-n 3 -c 4 -H 9 -W 8 -k 6 -p 1 -q 1"
OURS = "src=3x4x9x8 filters=6x3x3 pad=1,1,1,1"


def logged(kind="convolution", direction="forward_inference", tensors=PLAIN):
    return LOG.format(kind, direction, tensors, LAYER)


@pytest.mark.parametrize(
    ("text", "ours"),
    [
        (LAYER, OURS),
        ('ic4ih9oc6oh9kh5n"a b"', "src=2x4x9x9 filters=6x5x5 pad=2,2,2,2"),
        ("--conv --mb=7 mb1ic4ih9oc6kh3", "src=7x4x9x9 filters=6x3x3"),
        ("mb1ic3oc8ih20oh10kh7sh2ph3", "src=1x3x20x20 filters=8x7x7 stride=2x2 pad=3,3,3,3"),
        ("mb1ic3oc8ih20oh10kh3sh2ph0", "src=1x3x20x20 filters=8x3x3 stride=2x2 pad=0,1,0,1"),
        ("mb1ic3oc8ih20oh10kh1sh2", "src=1x3x20x20 filters=8x1x1 stride=2x2"),
        ("g4mb1_ic4oc4_iw30kw5dw1", "src=1x4x1x30 filters=4x1x5 dilation=1x2 groups=4"),
        ("mb1ic1oc1ih9kh3sh2iw9kw2", "src=1x1x9x9 filters=1x3x2 stride=2x1"),
        (logged(), OURS),
        (
            logged(tensors="src:f16::blocked:acdb::f0 wei:f16:a:blocked:Acdb16a::f0"),
            f"{OURS} layout=nhwc type=f16",
        ),
        (
            f"mkldnn_verbose,exec,convolution,jit,forward_training,fsrc:nhwc,alg:x,{LAYER},1.5",
            f"{OURS} layout=nhwc",
        ),
        (
            f"mkldnn_verbose,exec,convolution,jit_int8:avx512_core,forward_training,fsrc:nchw"
            f" fwei:OIhw4i16o4i,alg:x,{LAYER},1.5",
            f"{OURS} type=qasymm8 weights_type=qasymm8_signed",
        ),
        (
            f"mkldnn_verbose,exec,convolution,igemm_s8s8s32:jit,forward_training,,x,{LAYER},1.5",
            f"{OURS} type=qasymm8_signed",
        ),
        (f"{LAYER}  # the stem", OURS),
        (f"'{LAYER}'", OURS),
        (
            f"--dir=FWD_I,BWD_D --dt=f16 --stag=axb --alg=wino {LAYER}",
            f"{OURS} layout=nhwc type=f16",
        ),
        (
            f"--cfg=u8s8s32s32 {LAYER}",
            f"{OURS} type=qasymm8 weights_type=qasymm8_signed dst_type=s32",
        ),
        ("mb1ic1oc1id0sd1ih0iw9kw2", "src=1x1x1x9 filters=1x1x2"),
        (f'"./bin/MIOpenDriver conv {FLAGS}"', OURS),
        (f"MIOpenDriver: conv {FLAGS} 2>&1 | tee -a log", OURS),
        (f"Run `MIOpenDriver conv {FLAGS}` with -t 1", OURS),
        (f"MIOpenDriver conv {FLAGS} # -n 9", OURS),
        (
            f"MIOpenDriver conv -r 0 -# 1 '-!' 1 -$ 0 -^ 1 -@ 1 -% 0 -& 0 -U -1 -d a.bin {FLAGS}",
            OURS,
        ),
        (f"MIOpenDriver CBAInfer -F 4 -m 3 {FLAGS}", OURS),
        ("MIOpenDriver conv", "src=100x3x32x32 filters=32x3x3"),
        (
            "MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver conv -n 3"
            " -c 4 -H 9 -W 8 -k 6 -p 1 -q 1 -F 1 -w 2 -s 1",
            OURS,
        ),
        (
            "convfp16 -n 1 -u 2 -j 3 -I NHWC -f NHWC --out_layout NHWC --conv_stride_d 0",
            "src=1x3x32x32 filters=32x3x3 stride=2x1 dilation=1x3 layout=nhwc type=f16",
        ),
        (
            "MIOpenDriver.exe conv -n 1 -y 4 -x 5 -z same",
            "src=1x3x32x32 filters=32x4x5 pad=1,1,2,2",
        ),
        (
            "MIOpenDriver conv -n 1 -l 2 -p 5 -z valid",
            "src=1x3x32x32 filters=32x3x3 dilation=2x1 pad=5,5,0,0",
        ),
        (
            "MIOpenDriver convint8 -n 1",
            "src=1x3x32x32 filters=32x3x3 type=qasymm8_signed dst_type=s32",
        ),
    ],
)
def test_other_notations_read_as_ours(text, ours):
    assert ConvProblem.parse(text) == ConvProblem.parse(ours)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ic1oc1id4kd1ih4kh1iw4kw1", "3-D"),
        (logged("deconvolution"), "transposed"),
        (logged(direction="backward_data"), "backward"),
        (logged(tensors="src_bf16::blocked:abcd:f0"), "bf16"),
        (
            logged(tensors="src_u8::blocked:abcd:f0 wei_s8::blocked:a:f0 dst_f32::blocked:a:f0"),
            "mix",
        ),
        ("--deconv ic4oc4ih4oh8kh2sh2", "transposed"),
        (f"--dir=bwd_w {LAYER}", "weight gradient"),
        ("MIOpenDriver conv -m trans -u 2 -v 2 -Y 1", "transposed"),
        ("MIOpenDriver convfp16 -U fp8", "fp8"),
        ("MIOpenDriver conv --spatial_dim 3", "3-D"),
        ("MIOpenDriver conv -F 6", "backward"),
        ("MIOpenDriver conv -Z 1 -L 4", "vectorised"),
        ("MIOpenDriver conv -I NHWC", "NCHW with NHWC"),
        ("MIOpenDriver convbfp16 -n 1", "bfp16"),
    ],
)
def test_what_we_cannot_do_is_refused_by_name(text, cause):
    with pytest.raises(UnsupportedError, match=cause):
        ConvProblem.parse(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ic4ih9kh3", "needs oc"),
        ("ic4oc4ih9kh3iw9", "needs kw"),
        ("ic4oc4ih9kh3zz1", "'zz1'"),
        ("ic4oc4ih9kh3ph-1", "ph is negative"),
        ("ic4oc4ih9kh3oh2ph0", "oh is smaller"),
        ("ic4oc4ih9kh3sh0", "stride_h"),
        (logged("reorder"), "not a convolution"),
        (logged().partition("_iw")[0], "cut short"),
        ("MIOpenDriver conv -n", "one value"),
        ("MIOpenDriver conv -n many", "batchsize"),
        ("MIOpenDriver conv --width 3", "--width"),
        ("MIOpenDriver conv -n 1 c 4", "'c'"),
        ("MIOpenDriver conv -n 1,024 -c 4", "',024'"),
        ("MIOpenDriver conv -n 1 \N{EN DASH}c 4", "cannot read"),
        ("MIOpenDriver conv -c 4 ${OPTIONS}", "OPTIONS"),
        ("[LogCmdConvolution] ./bin/MIOpenDriver conv -n 1 -c 4 -H 2", "cut short"),
        ("ic4oc4ih9kh3 sh2", "needs ic"),
        (f"--mb 4 {LAYER}", "equals sign"),
        (f"--mb=1,2 {LAYER}", "2 convolutions"),
    ],
)
def test_mistakes_are_named(text, cause):
    with pytest.raises(ArgumentError, match=cause):
        ConvProblem.parse(text)


def test_a_form_that_is_refused_is_still_read_whole():
    (up,) = miopen.read_command("conv -m trans -H 5 -u 2 -p 1 -Y 1 -F 1")
    assert up.transposed and up.axes[0] == Axis(5, 3, 2, 1, 1, 1) and up.output_pads == (1, 0)
    (up,) = benchdnn.read_command("--deconv ic4oc4iw5ow10kw3sw2pw1")
    assert up.transposed and up.axes == (Axis(5, 3, 2, 1, 1, 0),)
    (cube,) = benchdnn.read_command("--dir=BWD_D ic4oc4id5kd3pd1")
    assert cube.direction == "input_gradient" and cube.axes == (Axis(5, 3, 1, 1, 1, 1),) * 3
