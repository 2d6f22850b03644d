"""Chains of layers that a CPU runs as one launch."""

from dataclasses import replace

import numpy as np
import pytest

from convsel.engine import graphs
from convsel.errors import KernelFault
from convsel.graph.blocks import formation, tiling
from convsel.graph.blocks.block import VARIANT
from convsel.graph.blocks.sequences import join_sequences, joins_blocks
from convsel.graph.placing import IN_PLACE
from convsel.graph.target import Target
from convsel.onnx import InferenceSession
from convsel.problem.data_types import DataType
from convsel.problem.device_facts import Dot
from tests.cases import slow
from tests.frontends.onnx.graphs import assert_close, checked, expected, feed_of, model_of
from tests.frontends.onnx.random_graphs import RandomGraph

TOLERANCES = {"f16": 5e-3, "bf16": 4e-2}
INVERTED_RESIDUAL = """
    a = Conv (x, up, wide_bias)
    b = Clip (a, zero, six)
    c = Conv <group = 72, pads = [1,1,1,1]> (b, each, wide_bias)
    d = HardSwish (c)
    e = Conv (d, down)
    y = Add (e, x)"""
SQUEEZE_AND_EXCITE = """
    a = Conv (x, up, wide_bias)
    c = Conv <group = 72, pads = [1,1,1,1], strides = [2,2]> (a, each)
    s = Sigmoid (c)
    d = Mul (c, s)
    mean = GlobalAveragePool (d)
    narrow = Conv (mean, down)
    r = Relu (narrow)
    wide = Conv (r, up)
    gate = Sigmoid (wide)
    scaled = Mul (gate, d)
    y = Conv (scaled, down)"""
WEIGHTS = {
    "up": (72, 20, 1, 1),
    "each": (72, 1, 3, 3),
    "down": (20, 72, 1, 1),
    "square": (20, 20, 1, 1),
    "narrow_each": (20, 1, 3, 3),
    "wide_bias": (72,),
    "bias": (20,),
    "gain": np.linspace(1, 2, 20, dtype="f"),
    "zero": np.float32(0),
    "six": np.float32(6),
}


@pytest.fixture
def cpu(device):
    if device.facts.kind != "cpu" or device.facts.max_loop_rounds:
        pytest.skip("blocks are for CPUs")
    return device


def channels_last(nodes, sizes="2,13,18", **more):
    text = f"""(float[{sizes},20] pixels) => (float[?,?,?,?] z) {{
        x = Transpose <perm = [0,3,1,2]> (pixels)
        {nodes}
        z = Transpose <perm = [0,2,3,1]> (y)
    }}"""
    return model_of(text, **WEIGHTS, **more)


def blocks_of(rows):
    details = (row.detail for row in rows.values())
    return [
        each.split("block in cache (")[1].split(")")[0] for each in details if "block in" in each
    ]


def test_an_inverted_residual_is_one_launch(cpu):
    rows = checked(channels_last(INVERTED_RESIDUAL), cpu)
    assert blocks_of(rows) == ["1x1, 3x3 depthwise, 1x1"]
    assert [rows[name].fused_into for name in "bcdey"] == ["a"] * 5
    assert [rows[name].variant for name in "ace"] == [VARIANT] * 3
    assert "groups=72" in rows["c"].problem


def in_16_bits(model, device, precision, feed=None):
    """The blocks of a model with a lower precision, once it is near ONNX Runtime's float32."""
    session = InferenceSession(model, device=device, precision=precision)
    feed = feed or feed_of(session)
    assert_close(session.run(None, feed), expected(model, feed), TOLERANCES[precision])
    return blocks_of({row.name: row for row in session.report})


@pytest.fixture(params=["bf16", "bf16 in pairs", slow("f16"), slow("bf16 in plain pairs")])
def precision(request, cpu, monkeypatch):
    """Pairs take vdpbf16ps where the CPU has it, and otherwise its plain form."""
    name, _, pairs = request.param.partition(" in ")
    if pairs and cpu.facts.vector_width < 8:
        pytest.skip("this is an instruction of x86")
    own = [dot for dot in cpu.facts_for(DataType.BF16).dots if dot.kind == "BFLOATS"]
    dots = (*own * (pairs == "pairs"), Dot("BFLOATS", "PLAIN"))[: bool(pairs)]
    facts = replace(cpu.facts, name="AMD", dots=dots)
    monkeypatch.setattr(Target, "facts_for", lambda self, data_type: facts)
    return name


def test_blocks_take_16_bit_images(cpu, precision, monkeypatch):
    monkeypatch.setenv("CONVSEL_CHECK", "1")
    found = in_16_bits(channels_last(INVERTED_RESIDUAL), cpu, precision)
    assert found == ["1x1, 3x3 depthwise, 1x1"]
    found = in_16_bits(channels_last(SQUEEZE_AND_EXCITE), cpu, precision)
    assert found == ["1x1, 3x3 depthwise, channel sums", "means, 1x1, 1x1", "prologue, 1x1"]


def test_an_odd_number_of_16_bit_channels_keeps_a_nan_in_its_pixel(cpu, precision):
    """The spare half of a pixel's last pair is the first channel of the next pixel."""
    text = """(float[1,9,11,21] pixels) => (float[?,?,?,?] z) {
        x = Transpose <perm = [0,3,1,2]> (pixels) a = Conv (x, w1) y = Conv (a, w2)
        z = Transpose <perm = [0,2,3,1]> (y)
    }"""
    model = model_of(text, w1=(551, 21, 1, 1), w2=(19, 551, 1, 1))
    assert in_16_bits(model, cpu, precision) == ["1x1, 1x1"]
    session = InferenceSession(model, device=cpu, precision=precision)
    feed = feed_of(session)
    feed["pixels"][0, 4, 5, 0] = np.nan
    (got,) = session.run(None, feed)
    assert np.argwhere(np.isnan(got).any(-1)).tolist() == [[0, 4, 5]]


def test_squeeze_and_excite_takes_no_pass_of_its_own(cpu):
    assert blocks_of(checked(channels_last(SQUEEZE_AND_EXCITE), cpu)) == [
        "1x1, 3x3 depthwise, channel sums",
        "means, 1x1, 1x1",
        "prologue, 1x1",
    ]


@pytest.mark.parametrize(
    ("last", "stages"),
    [
        ("y = Conv (r, square)", "1x1"),
        ("y = Conv <group = 20, pads = [1,1,1,1]> (r, narrow_each)", "3x3 depthwise"),
        ("y = AveragePool <kernel_shape = [2,2], strides = [2,2]> (r)", "2x2 average"),
    ],
)
def test_batch_norm_is_applied_on_loading_and_not_to_the_padding(cpu, last, stages):
    nodes = f"n = BatchNormalization (x, gain, gain, bias, gain) r = Relu (n) {last}"
    assert blocks_of(checked(channels_last(nodes), cpu)) == [f"prologue, {stages}"]


def test_a_maximum_ignores_its_padding_and_passes_nan_on(cpu):
    pool = "MaxPool <kernel_shape = [3,3], strides = [2,2], pads = [1,1,1,1], ceil_mode = 1>"
    model = channels_last(f"n = Sub (x, six) y = {pool} (n)")
    assert blocks_of(checked(model, cpu)) == ["prologue, 3x3 maximum"]
    session = InferenceSession(model, device=cpu)
    feed = feed_of(session)
    feed["pixels"][1, 3, 4, 17] = np.nan
    assert np.argwhere(np.isnan(session.run(None, feed)[0])).tolist() == [
        [1, 1, 2, 17],
        [1, 2, 2, 17],
    ]


@pytest.mark.parametrize("stride", [1, 2])
def test_a_maximum_passes_on_a_nan_from_each_place_of_its_window(cpu, stride):
    pool = f"MaxPool <kernel_shape = [3,3], strides = [{stride},{stride}]>"
    session = InferenceSession(channels_last(f"n = Sub (x, six) y = {pool} (n)"), device=cpu)
    feed = feed_of(session)
    for channel in range(9):
        feed["pixels"][0, 4 + channel // 3, 6 + channel % 3, channel] = np.nan
    windows = np.lib.stride_tricks.sliding_window_view(feed["pixels"] - 6, (3, 3), (1, 2))
    (got,) = session.run(None, feed)
    np.testing.assert_array_equal(got, windows[:, ::stride, ::stride].max((-2, -1)))
    assert "block in cache (prologue, 3x3 maximum)" in str(session.report)


def test_an_infinity_reaches_only_the_outputs_that_see_it(cpu):
    model = channels_last(INVERTED_RESIDUAL)
    session = InferenceSession(model, device=cpu)
    feed = feed_of(session)
    feed["pixels"][0, 6, 17, 0] = np.inf
    (got,), (wanted,) = session.run(None, feed), expected(model, feed)
    assert np.isinf(wanted).sum() == 1
    np.testing.assert_allclose(got, wanted, atol=1e-4)


def grouped_unit(width, window="pads = [1,1,1,1]", kernel=(3, 3), sizes="2,13,18"):
    """A RegNet's 1x1, five groups, and the squeeze-and-excite after them."""
    nodes = f"""a = Conv (x, w1) r = Relu (a) c = Conv <group = 5, {window}> (r, w2, b2)
        d = Relu (c) mean = GlobalAveragePool (d) s = Conv (mean, w3) gate = Sigmoid (s)
        y = Mul (gate, d)"""
    wide = 5 * width
    weights = {"w1": (wide, 20, 1, 1), "w2": (wide, width, *kernel), "w3": (wide, wide, 1, 1)}
    return channels_last(nodes, sizes, b2=(wide,), **weights)


@pytest.mark.parametrize(
    ("window", "kernel", "sizes"),
    [
        ("pads = [1,1,1,1]", (3, 3), "2,13,18"),
        ("pads = [1,1,1,1], strides = [2,2]", (3, 3), "1,91,9"),
        ("pads = [0,3,2,1], dilations = [1,2]", (5, 3), "3,7,3"),
    ],
)
def test_groups_of_one_vector_are_a_window(cpu, window, kernel, sizes, monkeypatch):
    monkeypatch.setenv("CONVSEL_CHECK", "1")
    rows = checked(grouped_unit(cpu.facts.vector_width, window, kernel, sizes), cpu)
    assert f"{kernel[0]}x{kernel[1]} grouped, channel sums" in "; ".join(blocks_of(rows))


def test_groups_that_do_not_fill_vectors_keep_their_own_kernel(cpu):
    assert checked(grouped_unit(6), cpu)["c"].variant != VARIANT


def test_a_nan_stays_in_its_group(cpu):
    width = cpu.facts.vector_width
    weights = np.ones((4 * width, 20, 1, 1), "f")
    weights[width] = np.nan
    nodes = "a = Conv (x, w1) y = Conv <group = 4> (a, w2)"
    model = channels_last(nodes, w1=weights, w2=(4 * width, width, 3, 3))
    session = InferenceSession(model, device=cpu)
    (got,) = session.run(None, feed_of(session))
    assert "3x3 grouped" in str(session.report)
    assert (np.isnan(got) == (np.arange(4 * width) // width == 1)).all()


def first_layer(channels_first):
    shape, axes = ("2,3,150,61", "0,1,2,3") if channels_first else ("2,150,61,3", "0,3,1,2")
    text = f"""(float[{shape}] pixels) => (float[?,?,?,?] z) {{
        x = Transpose <perm = [{axes}]> (pixels)
        a = Conv <strides = [2,2], pads = [3,3,2,2]> (x, w, b)
        r = Relu (a)
        y = MaxPool <kernel_shape = [3,3], strides = [2,2], pads = [1,1,1,1]> (r)
        z = Transpose <perm = [0,2,3,1]> (y)
    }}"""
    return model_of(text, w=(24, 3, 7, 7), b=(24,))


@pytest.mark.parametrize("channels_first", [True, False])
def test_a_first_layer_reads_either_layout_and_takes_its_pool(cpu, channels_first, monkeypatch):
    monkeypatch.setenv("CONVSEL_CHECK", "1")
    assert blocks_of(checked(first_layer(channels_first), cpu)) == ["7x7 stem, 3x3 maximum"]


def test_first_layers_and_groups_take_16_bit_images(cpu, precision, monkeypatch):
    monkeypatch.setenv("CONVSEL_CHECK", "1")
    for channels_first in (True, False):
        assert in_16_bits(first_layer(channels_first), cpu, precision) == ["7x7 stem, 3x3 maximum"]
    assert "3x3 grouped" in "".join(
        in_16_bits(grouped_unit(cpu.facts.vector_width), cpu, precision)
    )


@pytest.mark.parametrize(("pads", "pixels"), [("0,0,0,0", "6x9"), ("1,1,1,1", "13x18")])
def test_an_unpadded_average_comes_before_the_linear_layer_that_it_followed(device, pads, pixels):
    window = f"kernel_shape = [2,2], strides = [2,2], pads = [{pads}]"
    pool = f"AveragePool <{window}, count_include_pad = 1>"
    rows = checked(channels_last(f"a = Conv (x, square, bias) y = {pool} (a)"), device)
    assert f"src=2x20x{pixels} " in rows["a"].problem


@pytest.mark.parametrize(
    ("last", "is_folded"),
    [("Conv (s, square, bias)", True), ("Conv <pads = [0,1,0,1]> (s, square)", False)],
)
def test_one_scale_and_a_shift_go_into_the_1x1_after_them(device, last, is_folded):
    nodes = f"""c = Conv (x, dense) r = Relu (c) m = Mul (r, six) s = Add (m, shift)
        a = {last} y = Mul (a, shift)"""
    rows = checked(channels_last(nodes, shift=(20, 1, 1), dense=(20, 20, 3, 3)), device)
    assert (rows["s"].fused_into == "a") == is_folded
    assert not blocks_of(rows)


@pytest.mark.parametrize("rest", ["s = Identity (n)", "s = Mul (n, third)", "s = Sub (n, third)"])
def test_a_large_offset_is_taken_off_an_input_exactly(device, rest):
    nodes = f"n = Add (x, offset) {rest} y = Conv (s, square)"
    model = channels_last(nodes, offset=np.float32(-12345), third=np.float32(1 / 3))
    pixels = np.random.default_rng(0).normal(12345, 1, (2, 13, 18, 20)).astype("f")
    checked(model, device, {"pixels": pixels}, tolerance=2e-6)


@pytest.mark.slow
def test_checking_finds_a_wrong_block(cpu, plant, monkeypatch):
    monkeypatch.setenv("CONVSEL_CHECK", "1")
    plant("block/tiles.h", "MAXIMUM ? -INFINITY : 0.0f", "MAXIMUM ? -INFINITY : 1.0f")
    with pytest.raises(KernelFault, match="of a block's"):
        checked(channels_last(INVERTED_RESIDUAL), cpu)


def test_a_tensor_with_another_reader_is_kept(cpu):
    rows = checked(channels_last(INVERTED_RESIDUAL.replace("(e, x)", "(e, k)").replace(
        "y =", "k = Conv (b, down) y ="), "1,5,5"), cpu)  # fmt: skip
    assert blocks_of(rows) == ["3x3 depthwise, 1x1"]


def test_large_weights_under_a_small_image_are_divided_among_the_cores(cpu):
    wide = {"w1": (960, 160, 1, 1), "w2": (960, 1, 3, 3), "w3": (160, 960, 1, 1)}
    nodes = """k = Conv <pads = [1,1,1,1]> (x, stem)
        a = Conv (k, w1) c = Conv <group = 960, pads = [1,1,1,1]> (a, w2) y = Conv (c, w3)"""
    model = channels_last(nodes, "1,4,4", stem=(160, 20, 3, 3), **wide)
    whole = cpu.facts.compute_units == 1
    assert blocks_of(checked(model, cpu))[0] == "1x1, 3x3 depthwise" + ", 1x1" * whole


def test_a_block_reads_and_writes_ranges_of_channels(cpu):
    nodes = """k = Conv (x, up)
        left, right = Split <axis = 1> (k, halves)
        n = BatchNormalization (left, gain, gain, bias, gain)
        a = Conv (n, square)
        joined = Concat <axis = 1> (right, a)
        y = Conv (joined, down)"""
    rows = checked(channels_last(nodes, halves=np.array([20, 52])), cpu)
    assert blocks_of(rows) == ["prologue, 1x1"]
    assert rows["left"].detail == IN_PLACE


@pytest.mark.parametrize("nodes", [INVERTED_RESIDUAL, SQUEEZE_AND_EXCITE], ids=["plain", "excited"])
def test_a_new_size_is_only_bound(cpu, nodes, monkeypatch):
    model = channels_last(nodes, "N,H,W")
    session, formed = InferenceSession(model, device=cpu), []
    session.run(None, feed_of(session, N=2, H=40, W=40))
    monkeypatch.setattr(formation, "_Formation", formed.append)
    for sizes in ((3, 33, 47), (2, 150, 35), (2, 32, 301)):
        feed = feed_of(session, **dict(zip("NHW", sizes, strict=True)))
        assert_close(session.run(None, feed), expected(model, feed))
    assert not formed


@pytest.mark.parametrize(
    ("lanes", "registers", "cores"), [(None, None, 7), slow(16, 32, 3), slow(4, 32, 1)]
)
def test_blocks_are_right_for_other_cpus(cpu, lanes, registers, cores, monkeypatch):
    facts = replace(cpu.facts, compute_units=cores)
    if lanes:
        facts = replace(facts, vector_width=lanes, vector_registers=registers)
    monkeypatch.setattr(cpu, "facts", facts)
    monkeypatch.setenv("CONVSEL_CHECK", "1")
    for nodes in (INVERTED_RESIDUAL, SQUEEZE_AND_EXCITE):
        assert blocks_of(checked(channels_last(nodes, "1,23,29"), cpu))
    for width in {facts.vector_width, min(2 * facts.vector_width, 16)}:
        assert "grouped" in "".join(blocks_of(checked(grouped_unit(width), cpu)))


def test_a_formula_of_tokens_is_no_block_and_leaves_their_number_open(cpu, monkeypatch):
    nodes = "m = Mul (x, six) mean = ReduceMean (m, last) y = Sub (m, mean)"
    for tokens in (24, "T"):
        text = f"(float[2,{tokens},20] x) => (float[2,{tokens},20] y) {{ {nodes} }}"
        model = model_of(text, six=np.float32(6), last=np.array([2]))
        session = InferenceSession(model, device=cpu)
        session.run(None, feed_of(session, T=40))
        assert not blocks_of({row.name: row for row in session.report})
    monkeypatch.setattr(formation, "_Formation", None)
    feed = feed_of(session, T=41)
    assert_close(session.run(None, feed), expected(model, feed))


@pytest.mark.slow
def test_a_long_block_is_cut_into_slices(cpu, monkeypatch):
    monkeypatch.setattr("convsel.graph.blocks.block._SLOW_CYCLE_SECONDS", 1e-6)
    plans = []
    monkeypatch.setattr(graphs, "join_sequences", lambda plan, facts: plans.append(plan) or plan)
    checked(channels_last(INVERTED_RESIDUAL, "3,30,30"), cpu)
    assert [launch.slices > 1 for launch in plans[0].run] == [True]


def test_every_tiling_fits_the_working_memory():
    rng = np.random.default_rng(0)
    for _ in range(400):
        lanes, wide = rng.choice([4, 8, 16]).item(), rng.integers(16, 2000).item()
        expands, projects, has_window = rng.integers(2, size=3).astype(bool).tolist()
        src, dst = (rng.integers(1, 3000).item() if has else wide for has in (expands, projects))
        axis = tiling.Axis(1, *rng.integers(1, [8, 3, 5]).tolist())
        window = (axis, axis) if has_window and axis.stride <= axis.span else None
        stem = (tiling.Axis(1, 7, 2),) * 2 if expands and src % 4 == 0 else None
        layers = tiling.Layers(
            lanes, 3 if stem else src, wide, dst, expands, projects, window, stem
        )
        extent = tiling.Extent(*(2 ** rng.uniform(0, [3, 10, 12])).astype(int).tolist())
        if tiling.fits(layers):
            found = tiling.best_schedule(layers, extent, rng.choice([1, 2, 6, 64]).item()).tiling
            own = -(-layers.slabs(dst) // found.parts) * projects
            used = (found.totals + 2 * own * found.output_pitch) * lanes * 4
            assert used <= tiling.MEMORY_BYTES
            assert found.input_pitch <= 2049
            assert found.row_tiles <= extent.height
            assert found.column_tiles <= extent.width


class RandomChains(RandomGraph):
    """Graphs that are mostly made of what a block can run, with enough channels for that."""

    def __init__(self, seed):
        kinds = ("pointwise", "depthwise") * 3 + ("activation", "normalization", "arithmetic")
        super().__init__(
            seed, 12, (*kinds, "pool", "excitation", "stem", "grouped", "join", "part")
        )

    def pointwise(self, x, filters=None):
        filters = filters or self.pick(3, 16, 17, 24, 24, 41, 150, 530)
        weights = self.quarters((filters, x.data.shape[1], *[1] * (x.data.ndim - 2)))
        weights /= np.float32(2 * x.data.shape[1] ** 0.5)
        return self.add("Conv", x, weights, self.pick(None, self.quarters(filters)), exact=False)

    def depthwise(self, x):
        window, channels = self.window(x), x.data.shape[1]
        if "pads" in window and self.pick(True, False):
            window["kernel_shape"] = [self.pick(3, 5, 7)] * (x.data.ndim - 2)
            window["pads"] = [size // 2 for size in window["kernel_shape"]] * 2
        operands = (
            self.quarters((channels, 1, *window["kernel_shape"])) / 4,
            self.quarters(channels),
        )
        return self.add("Conv", x, *operands, group=channels, exact=False, **window)

    def grouped(self, x):
        width, groups = self.pick(4, 8, 16), self.pick(2, 3, 7)
        window = self.window(x := self.pointwise(x, width * groups))
        weights = self.quarters((width * groups, width, *window["kernel_shape"])) / 16
        bias = self.quarters(width * groups)
        return self.add("Conv", x, weights, bias, group=groups, exact=False, **window)

    def stem(self, x):
        window = self.window(x := self.pick(self.tensors[0], self.pointwise(x, 3)))
        weights = self.quarters((self.pick(16, 24, 35), x.data.shape[1], *window["kernel_shape"]))
        return self.add("Conv", x, weights / 8, exact=False, **window)

    def excitation(self, x):
        narrow = self.pointwise(self.add("GlobalAveragePool", x, exact=False), self.pick(4, 19))
        wide = self.pointwise(self.activation(narrow), x.data.shape[1])
        return self.add("Mul", x, self.add(self.pick("Sigmoid", "HardSigmoid"), wide))


def check_chains(device, seed, monkeypatch):
    monkeypatch.setenv("CONVSEL_CHECK", "1")
    graph = RandomChains(seed)
    return blocks_of(checked(graph.model(), device, graph.feed, 1e-4))


@pytest.mark.slow
def test_random_chains_agree_with_onnx_runtime(cpu, monkeypatch):
    assert sum(len(check_chains(cpu, seed, monkeypatch)) for seed in (5, 29, 55)) >= 3


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(40))
def test_random_chains_in_16_bits_agree_with_the_oracle(cpu, precision, seed, monkeypatch):
    """Rounding may turn a comparison or a cancellation, so only the check judges the values."""
    monkeypatch.setenv("CONVSEL_CHECK", "1")
    graph = RandomChains(seed)
    session = InferenceSession(model := graph.model(), device=cpu, precision=precision)
    pairs = zip(session.run(None, graph.feed), expected(model, graph.feed), strict=True)
    assert all(got.shape == wanted.shape for got, wanted in pairs)


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(200))
def test_many_random_chains_agree_with_onnx_runtime(cpu, seed, monkeypatch):
    check_chains(cpu, seed, monkeypatch)


def test_neighbouring_blocks_share_a_launch_and_give_the_same_bits(cpu, monkeypatch):
    # More work-items than threads, so that some start only when the others have finished.
    facts = replace(cpu.facts, compute_units=3 * cpu.facts.compute_units + 4)
    if not joins_blocks(facts):
        pytest.skip("only x86 CPUs join blocks")
    monkeypatch.setattr(cpu, "facts", facts)
    model, plans = channels_last(SQUEEZE_AND_EXCITE, "3,40,37"), []
    monkeypatch.setattr(
        graphs, "join_sequences", lambda *a: plans.append(join_sequences(*a)) or plans[-1]
    )
    joined = InferenceSession(model, device=cpu)
    monkeypatch.setattr(graphs, "join_sequences", lambda plan, facts: plan)
    separate = InferenceSession(model, device=cpu)
    assert [launch.kernel for launch in plans[0].run] == ["run_sequence"]
    rng = np.random.default_rng(0)
    for _ in range(40):
        feed = {"pixels": rng.standard_normal((3, 40, 37, 20), np.float32)}
        np.testing.assert_array_equal(joined.run(None, feed), separate.run(None, feed))
    assert sum(bool(row.seconds) for row in joined.profile(feed)) >= 3
