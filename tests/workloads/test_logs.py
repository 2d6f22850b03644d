import pytest

from convsel import ArgumentError, ConvProblem
from convsel.workloads.logs import read_lines
from convsel.workloads.model_sizes import Sizes
from convsel.workloads.sources import read_sources

LAYER = "mb1_ic4oc6_ih9oh9kh3sh1dh0ph1_iw8ow8kw3sw1dw0pw1"
L = "src=1x4x8x8 filters=6x3x3"
DRIVER = "MIOpenDriver conv -n 1 -c 4 -H 8 -W 8 -k 6 -y 3 -x 3 -F 1"
DESC = "mb1_ic4oc6_ih8oh6kh3sh1dh0ph0_iw8ow6kw3sw1dw0pw0"
EXEC = (
    f"onednn_verbose,exec,cpu,convolution,jit,forward_inference,src_f32::blocked:abcd:f0,,,{DESC},1"
)
CALL = f"MIOpen(HIP): Command [LogCmdConvolution] ./bin/{DRIVER}"
FIND = CALL.replace("LogCmd", "LogCmdFind")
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
MIOpenDriver convfp8 -n 1
"""


def test_a_log_gives_each_layer_once_and_lists_the_rest():
    found = read_lines(LOG)
    assert [(each.name, each.count, each.problem.in_channels) for each in found.entries] == [
        ("line 3", 2, 4),
        ("line 7", 1, 4),
        ("line 8", 1, 4),
        ("line 10", 1, 5),
        ("stem", 1, 2),
        ("line 14", 1, 7),
    ]
    assert found.entries[1].problem.transposed and found.entries[2].problem.gradient == "INPUT"
    assert [(each.name, each.reason[:12]) for each in found.skipped] == [
        ("line 15", "the type fp8")
    ]


def counts(text):
    found = read_lines(text)
    assert not found.skipped
    return {each.problem: each.count for each in found.entries}


@pytest.mark.parametrize("line", [L, DRIVER, DESC, EXEC, CALL, f"./benchdnn --conv {DESC}"])
@pytest.mark.parametrize(
    "around",
    [
        "[12:00:01] rank 0: {}",
        "#12 0.53 {}",
        "- `{}`",
        '{{"log": "{}", "level": 1}}',
        "\x1b[32m{}\x1b[0m",
        "\t{}  # the stem",
        "$ {} | tee log",
    ],
)
def test_a_problem_is_found_whatever_is_around_it(line, around):
    assert counts(around.format(line)) == {ConvProblem.parse(L): 1}


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (f"{FIND}\n{CALL}", 1),
        (FIND, 1),
        (EXEC.replace("exec", "create_nested:cache_miss").replace("mb1", "mb2") + f"\n{EXEC}", 1),
        (f"{DRIVER}\n{FIND}\n{CALL}\n{CALL}", 2),
        (f"{DRIVER} && {DRIVER}", 2),
        (f"{CALL}{CALL}\n{EXEC}{EXEC}", 4),
        (f"{EXEC}\n0:PASSED __REPRO: --conv {DESC}", 1),
        (DRIVER.replace(" -k", "\n  -k"), 1),
        (f"# {EXEC}\n# {DESC}", 1),
    ],
)
def test_each_call_counts_once(text, count):
    assert counts(text) == {ConvProblem.parse(L): count}


@pytest.mark.parametrize(
    "bad",
    [
        DRIVER.partition(" 8")[0],
        CALL.partition(" -W")[0],
        CALL.partition("Driver")[0],
        EXEC.partition("_iw")[0],
        EXEC.partition("olution")[0],
        "mb1_ic4",
        "src=1x1x4x4",
        f"{L} fastmath",
        "--batch=absent",
    ],
)
def test_a_bad_line_costs_that_line_only(bad):
    found = read_lines(f"{DRIVER}\n{bad}\n{DESC}")
    assert [(each.problem, each.count) for each in found.entries] == [(ConvProblem.parse(L), 2)]
    assert [(each.name, each.unread) for each in found.skipped] == [("line 2", True)]


def test_each_pass_that_a_command_asks_for_is_a_layer():
    command = DRIVER.replace("-F 1", "-F 0")
    for found in (read_lines(command), read_sources([command], Sizes())):
        assert [each.problem.gradient for each in found.entries] == [None, "INPUT", "WEIGHT"]


@pytest.mark.parametrize("words", ["transposed input_gradient", "residual border=reflect"])
def test_the_words_of_every_form_are_kept_wherever_they_stand(words):
    expected = ConvProblem.parse(f"{L} {words}")
    assert counts(f"layer 3: {words} {L}\n`{L} {words}`") == {expected: 2}
    assert read_sources(f"{L} {words}".split(), Sizes()).entries[0].problem == expected


def test_a_fused_depthwise_convolution_is_listed_too():
    tensors = "src_f32::blocked:abcd:f0 src_fused_f32::blocked:abcd:f0,attr-post-ops:dw:k3s2p1"
    line = f"dnnl_verbose,exec,cpu,convolution,jit,forward_inference,{tensors},,mb1ic4oc6ih8kh1,1"
    second = "src=1x6x8x8 filters=6x3x3 stride=2x2 pad=1,1,1,1 groups=6"
    assert list(counts(line)) == [ConvProblem.parse(p) for p in (L.replace("3x3", "1x1"), second)]


def test_benchdnns_options_hold_until_they_are_reset():
    lines = ["--mb=9", "ic2ih5oc2kh1", "conv1 -> relu", "--reset --mb=3, \\", "  4 ic2ih5oc2kh1"]
    lines += [
        "./benchdnn --conv --dt=f16 ic2ih5oc2kh1",
        "./benchdnn --ip mb1ic4oc6",
        "ic2ih5oc2kh1",
    ]
    found = [(p.batch, p.data_type, n) for p, n in counts("\n".join(lines)).items()]
    assert found == [(9, "F32", 1), (3, "F32", 2), (4, "F32", 2), (2, "F16", 1)]


def test_benchdnns_files_include_each_other(tmp_path):
    (tmp_path / "shapes").write_text('ic2ih5oc2kh1n"a"\nic2ih5oc2kh3n"b"\n')
    (top := tmp_path / "top").write_text("--match=kh3 --dir=FWD_B,BWD_D --batch=shapes --batch=top")
    found = read_sources([str(top)], Sizes())
    assert [(e.name, e.problem.gradient) for e in found.entries] == [("b", None), ("b", "INPUT")]
    assert [(each.name, each.unread) for each in found.skipped] == [("line 1", True)]
    assert "includes itself" in found.skipped[0].reason


def test_a_descriptors_name_is_not_a_files():
    assert read_sources(['ic2ih5oc2kh1n"net:conv1/7x7.a"'], Sizes(3)).entries[0].problem.batch == 3


def test_a_bad_argument_costs_itself_only():
    found = read_sources([f"{L} # a.b", "MIOpenDriver conv -H", f"--mb=2,3 {DESC}"], Sizes())
    assert [each.problem.batch for each in found.entries] == [1, 2, 3]
    assert [each.name for each in found.skipped] == ["argument 2"]
    with pytest.raises(ArgumentError, match="filters"):
        read_sources(["src=1x1x4x4"], Sizes())


def test_words_that_a_shell_split_are_one_problem():
    words = ["src=1x1x4x4", "filters=1x3x3", "fast_math", "src=2x1x4x4", "filters=1x1x1", LAYER]
    layers = read_sources(words, Sizes()).entries
    assert [(each.problem.batch, each.problem.enable_fast_math) for each in layers] == [
        (1, True),
        (2, False),
        (1, False),
    ]


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ('ic2ih5oc2kh1n"block*4"', 4),
        ("ic2ih5oc2kh1nblock*4", 4),
        ('--mb=3 ic2ih5oc2kh1_n"net:a*2"\nic2ih5oc2kh1n"net:b*13"\nic2ih5oc2kh1', 16),
        ('./benchdnn --conv ic2ih5oc2kh1n\\"block*4\\"', 4),
        ('ic2ih5oc2kh1n"3*3 conv"', 1),
    ],
)
def test_a_repeat_count_in_a_descriptors_name_counts(text, count):
    for found in (read_lines(text), read_sources([text], Sizes())):
        assert [each.count for each in found.entries] == [count]
