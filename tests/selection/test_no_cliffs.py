"""A small change to a problem never costs a large factor."""

from dataclasses import replace

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import convsel
from convsel.selection.profiles import PROFILES
from convsel.selection.targets import target_facts
from convsel.tuning.generated import random_layers
from tests.cases import problem

CLIFF = 4
"""The most that a neighbour may cost, beyond what more arithmetic or data explains."""

NEIGHBOURS = {
    "a row more": lambda p: {"height": p.height + 1},
    "a tenth wider": lambda p: {"width": p.width + p.width // 10 + 1},
    "an image more": lambda p: {"batch": p.batch + 1},
    "a larger kernel": lambda p: {
        "kernel_h": p.kernel_h + (p.kernel_h > 1),
        "kernel_w": p.kernel_w + 1,
    },
    "a longer stride": lambda p: {"stride_h": p.stride_h + 1, "stride_w": p.stride_w + 1},
    "a channel more": lambda p: {"in_channels": p.in_channels + p.groups},
    "twice the groups": lambda p: {"groups": 2 * p.groups},
    "a group more": lambda p: {
        "groups": p.groups + 1,
        "in_channels": p.in_channels + p.group_in_channels,
        "out_channels": p.out_channels + p.group_out_channels,
    },
}


@st.composite
def large_kernels(draw):
    """Up to where one plane of FFT is past the default workspace."""
    kernel = round(2 ** draw(st.floats(3, 11.3)))
    side, channels = (
        kernel + round(2 ** draw(st.floats(6, 13))),
        draw(st.sampled_from((1, 2, 3, 8))),
    )
    groups, layout = draw(st.sampled_from((1, channels))), draw(st.sampled_from(("nchw", "nhwc")))
    text = f"src=1x{channels}x{side}x{side} filters={channels}x{kernel}x{kernel} groups={groups}"
    assume(channels * channels // groups * kernel**2 < 5e7)
    return problem(text, layout)


def seconds(p, target, **keywords):
    return convsel.explain(p, target=target, **keywords).candidates[0].seconds


@pytest.mark.parametrize("target", PROFILES)
def test_neighbouring_layers_have_neighbouring_estimates(target):
    for seed in range(5000, 5150):
        check_neighbours(next(random_layers(seed, target_facts(target), 1))[0], target)


@pytest.mark.parametrize("target", PROFILES)
@settings(max_examples=75)
@given(p=large_kernels())
def test_neighbouring_large_kernels_have_neighbouring_estimates(target, p):
    check_neighbours(p, target)


def check_neighbours(p, target):
    own = seconds(p, target)
    for name, change in NEIGHBOURS.items():
        try:
            other = replace(p, weights_quantization=None, **change(p))
        except ValueError:
            continue
        more = max(
            1,
            other.flops / p.flops,
            sum(other.tensor_bytes.values()) / sum(p.tensor_bytes.values()),
        )
        assert seconds(other, target) < CLIFF * more * own, f"{name} than {p}"


@pytest.mark.parametrize(
    ("text", "change"),
    [
        ("src=1x1x256x256 filters=1x128x128", "a row more"),
        ("src=1x8x198x198 filters=8x134x134", "an image more"),
        ("src=1x1x1188x1188 filters=1x164x164", "a larger kernel"),
        ("src=1x3x305x305 filters=3x49x49", "a longer stride"),
    ],
)
def test_a_gpu_keeps_a_plane_in_local_memory_and_its_launches_few(text, change):
    p = problem(text)
    other = replace(p, **NEIGHBOURS[change](p))
    assert seconds(other, "nvidia-h100") < 3 * seconds(p, "nvidia-h100")


@pytest.mark.parametrize("target", PROFILES)
@settings(max_examples=60)
@given(p=large_kernels())
def test_the_default_workspace_costs_only_a_small_factor(target, p):
    unbounded = min(seconds(p, target, max_workspace=2**size) for size in (28, 30, 33))
    assert seconds(p, target) < 2.5 * unbounded


def test_a_workspace_past_the_default_is_named_and_so_is_a_callers_costly_cap():
    p = problem("src=1x3x8000x8000 filters=3x2001x2001")
    free, capped = (convsel.explain(p, target="cpu", max_workspace=n) for n in (None, 2**27))
    assert free.method == "FFT" and "MiB of workspace, as nothing allowed within" in free.reason
    assert capped.method != "FFT" and "max_workspace=134,217,728 makes this" in capped.reason
    assert "max_workspace" not in convsel.explain(p, target="cpu", max_workspace=2**33).reason


def test_a_forced_method_says_when_it_passes_the_default_workspace():
    p = problem("src=1x600x512x512 filters=1x255x255")
    selection = convsel.explain(p, target="cpu", method="fft")
    assert f"{selection.candidates[0].workspace_bytes / 2**20:,.0f} MiB" in selection.reason


@pytest.mark.parametrize("target", ["mali-g71", "mali-g76", "mali-g77", "mali-g720"])
@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
@pytest.mark.parametrize("dtype", ["f32", "f16", "int8"])
def test_a_mali_gets_a_depthwise_kernel_for_a_depthwise_layer(target, layout, dtype):
    p = problem("src=1x144x56x56 filters=144x3x3 pad=1,1,1,1 groups=144", layout, dtype)
    selection = convsel.explain(p, target=target)
    assert selection.variant.startswith("direct_depthwise") and "do not apply" in selection.reason
