import pytest

from convsel import ArgumentError
from convsel.workloads.logs import read_lines
from convsel.workloads.onnx_models import Sizes
from convsel.workloads.sources import read_sources

LAYER = "mb1_ic4oc6_ih9oh9kh3sh1dh0ph1_iw8ow8kw3sw1dw0pw1"
LOG = f"""\
sd15 converged - src=somewhere
onednn_verbose,info,oneDNN v3
onednn_verbose,create:cache_miss,cpu,convolution,jit,forward_inference,src_f32::blocked:abcd:f0,,,{LAYER},0.1
onednn_verbose,exec,cpu,reorder,jit,undef,src_f32::blocked:abcd:f0,,,1x4x9x8,0.1
onednn_verbose,exec,cpu,convolution,jit,forward_inference,src_f32::blocked:abcd:f0,,,{LAYER},0.2
0: onednn_verbose,exec,cpu,convolution,jit,forward_inference,src_f32::blocked:abcd:f0,,,{LAYER},0,3
onednn_verbose,exec,cpu,deconvolution,jit,forward_inference,src_f32::blocked:abcd:f0,,,{LAYER},0.2
onednn_verbose,exec,cpu,convolution,jit,backward_data,src_f32::blocked:abcd:f0,,,{LAYER},0.2
MIOpenDriver pool -n 1
MIOpenDriver conv -n 1 \\
  -c 5
# src=1x1x1x1 filters=1x1x1
ic2ih5oc2kh1n"stem"
src=1x7x5x5 filters=1x1x1
"""


def test_a_log_gives_each_layer_once_and_lists_the_rest():
    found = read_lines(LOG, "log")
    assert [(each.name, each.count, each.problem.in_channels) for each in found.layers] == [
        ("line 3", 2, 4),
        ("line 10", 1, 5),
        ("stem", 1, 2),
        ("line 14", 1, 7),
    ]
    assert [(each.name, each.reason[:12]) for each in found.skipped] == [
        ("line 7", "a transposed"),
        ("line 8", "a backward p"),
    ]


def test_benchdnns_options_hold_until_they_are_reset():
    found = read_lines("--mb=9\nic2ih5oc2kh1\nconv1 -> relu\n--reset\nic2ih5oc2kh1", "batch")
    assert [each.problem.batch for each in found.layers] == [9, 2]
    with pytest.raises(ArgumentError, match=r"line 2: .*BWD_D"):
        read_lines("--dir=BWD_D\nic2ih5oc2kh1", "batch")
    assert "CBAInfer" in read_lines("MIOpenDriver CBAInfer -n 1", "log").skipped[0].reason


def test_a_descriptors_name_is_not_a_files():
    assert read_sources(['ic2ih5oc2kh1n"net:conv1/7x7.a"'], Sizes(3)).layers[0].problem.batch == 3


def test_a_bad_line_is_an_error_with_its_number():
    with pytest.raises(ArgumentError, match=r"log, line 2: .*filters"):
        read_lines("\nsrc=1x1x4x4\n", "log")


def test_words_that_a_shell_split_are_one_problem():
    words = ["src=1x1x4x4", "filters=1x3x3", "fast_math", "src=2x1x4x4", "filters=1x1x1", LAYER]
    layers = read_sources(words, Sizes()).layers
    assert [(each.problem.batch, each.problem.enable_fast_math) for each in layers] == [
        (1, True),
        (2, False),
        (1, False),
    ]
