import pytest

from convsel import ArgumentError, ConvProblem, UnsupportedError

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
        ("ic1oc1id4kd1ih5kh2iw6kw3pw1", "src=2x1x4x5x6 filters=1x1x2x3 pad=0,0,0,0,1,1"),
        (
            "--dir=BWD_D --stag=axb ic4oc4id5kd3pd1",
            "src=2x4x5x5x5 filters=4x3x3x3 pad=1,1,1,1,1,1 layout=ndhwc input_gradient",
        ),
        (logged("deconvolution"), f"{OURS} transposed"),
        (logged(direction="backward_data"), f"{OURS} input_gradient"),
        (logged("deconvolution", "backward_weights"), f"{OURS} transposed weight_gradient"),
        (logged(tensors="diff_src_bf16::blocked:acdb:f0"), f"{OURS} layout=nhwc type=bf16"),
        (f"--dir=bwd_w --dt=f64 {LAYER}", f"{OURS} type=f64 weight_gradient"),
        ("--deconv ic4oc4ih4oh8kh2sh2", "src=2x4x4x4 filters=4x2x2 stride=2x2 transposed"),
        (
            "--deconv ic4oc6iw5ow10kw3sw2pw1",
            "src=2x4x1x5 filters=6x1x3 stride=1x2 pad=0,0,1,1 transposed output_pad=0x1",
        ),
        (
            f"MIOpenDriver conv {FLAGS} -m trans -u 2 -v 2 -Y 1",
            f"{OURS} stride=2x2 transposed output_pad=1x0",
        ),
        (f"MIOpenDriver conv {FLAGS} -Y 1", OURS),
        (f"MIOpenDriver convbfp16 {FLAGS} -F 4", f"{OURS} type=bf16 weight_gradient"),
        (f"MIOpenDriver conv {FLAGS} -F 6", f"{OURS} input_gradient"),
        (
            f"MIOpenDriver conv {FLAGS} --spatial_dim 3 --in_d 7 --fil_d 2 --conv_stride_d 2"
            " -I NDHWC -f NDHWC -O NDHWC",
            "src=3x4x7x9x8 filters=6x2x3x3 stride=2x1x1 pad=0,0,1,1,1,1 layout=ndhwc",
        ),
    ],
)
def test_other_notations_read_as_ours(text, ours):
    assert ConvProblem.parse(text) == ConvProblem.parse(ours)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            logged(tensors="src_u8::blocked:abcd:f0 wei_s8::blocked:a:f0 dst_f32::blocked:a:f0"),
            "mix",
        ),
        ("--deconv ic4oc4ih4oh12kh2sh2ph0", "past its last"),
        ("MIOpenDriver convint8 -F 2", "backward pass of 8-bit"),
        ("MIOpenDriver convfp16 -U fp8", "fp8"),
        ("MIOpenDriver conv -Z 1 -L 4", "vectorised"),
        ("MIOpenDriver conv -I NHWC", "NCHW with NHWC"),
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
