from dataclasses import replace
from itertools import islice

import pytest

import convsel
from benchmarks.problems import random_layers
from convsel import UnsupportedError
from convsel.selection.candidates import Constraints, eligible_plans
from convsel.selection.estimate import CPU_PROFILE, GPU_PROFILE, counts_of, load_profile, priced
from convsel.selection.selector import select
from tests.cases import METHODS, problem

STRIDED = problem("src=1x16x20x20 filters=16x3x3 stride=2x2")
PLAIN = problem("src=1x16x20x20 filters=16x3x3")
PROFILES = [CPU_PROFILE, GPU_PROFILE]


def test_every_method_is_a_candidate_or_has_a_reason(device):
    selection = convsel.explain(STRIDED, device=device)
    assert selection.source == "heuristic" and "lowest estimated time" in selection.reason
    assert selection.candidates[0].variant == selection.variant
    times = [each.estimated_seconds for each in selection.candidates]
    assert times == sorted(times) and times[0] > 0
    assert {each.method for each in selection.candidates} == set(METHODS[:3])
    assert [(each.method, "stride 1" in each.reason) for each in selection.rejections] == [
        ("WINOGRAD", True),
        ("FFT", True),
    ]
    assert all(method in str(selection) for method in METHODS)


def test_transforms_explain_how_they_lose_digits():
    selection = convsel.explain(PLAIN, method="fft", target="nvidia-h100")
    assert selection.source == "forced" and "lose digits" in str(selection)


@pytest.mark.parametrize(
    ("p", "keywords", "cause"),
    [
        (STRIDED, {"method": "winograd"}, "WINOGRAD cannot run this: it needs stride 1"),
        (STRIDED, {"method": {"winograd", "fft"}}, "WINOGRAD.*; FFT"),
        (PLAIN, {"method": "winograd", "max_workspace": 10}, "max_workspace is 10"),
        (PLAIN, {"variant": "gemm_fast"}, "no variant 'gemm_fast'.*gemm_gpu"),
        (PLAIN, {"variant": "fft_16x16_gpu", "method": "gemm"}, "no allowed method"),
        (problem("src=1x4096x99x99 filters=4096x9x9"), {"method": "fft"}, "needs a buffer of"),
    ],
)
def test_what_cannot_be_done_is_an_error_and_never_a_substitution(p, keywords, cause):
    with pytest.raises(UnsupportedError, match=cause):
        convsel.explain(p, target="nvidia-h100", **keywords)


@pytest.mark.parametrize("name", PROFILES)
def test_clear_cases_get_the_obvious_method(name):
    def chosen(text):
        return select(
            problem(text, "nhwc"), load_profile(name).facts, Constraints()
        ).selection.method

    assert chosen("src=16x320x48x48 filters=320x3x3") == "WINOGRAD"
    assert chosen("src=1x1x1500x1500 filters=1x45x45") == "FFT"
    assert chosen("src=16x320x48x48 filters=320x3x3 groups=320") == "DIRECT"
    assert chosen("src=16x1200x16x16 filters=1280x1x1") in ("GEMM", "INDIRECT")


@pytest.mark.parametrize("name", PROFILES)
def test_profiles_price_all_the_work_and_workspace_is_bounded(name):
    profile = load_profile(name)
    for sizes in islice(random_layers(12345, profile.facts), 60):
        p = replace(sizes[0], batch=sizes[0].batch * 20)
        for plan in eligible_plans(p, profile.facts, Constraints())[0]:
            counts = counts_of(plan, p, profile.facts)
            unpriced = [
                kind for kind, count in counts.items() if count and kind not in profile.prices
            ]
            assert not unpriced and priced(counts, profile.prices) > 0
            assert plan.workspace_bytes < 256 * 2**20


@pytest.mark.parametrize("name", PROFILES)
def test_dynamic_weights_count_their_packing(name):
    def seconds(p):
        only = Constraints(frozenset([convsel.ConvolutionMethod.WINOGRAD]))
        return select(p, load_profile(name).facts, only).selection.candidates[0].estimated_seconds

    p = problem("src=1x512x6x6 filters=512x3x3")
    assert seconds(replace(p, dynamic_weights=True)) > 1.2 * seconds(p)


def test_vendor_variants_are_offered_only_with_tensor_cores():
    facts, p = load_profile(GPU_PROFILE).facts, problem("src=8x64x20x20 filters=64x3x3", "nhwc")

    def formats(p, facts):
        names = (
            plan.variant.partition("_nvidia_")[2]
            for plan in eligible_plans(p, facts, Constraints())[0]
        )
        return {name.partition("_")[0] for name in names if name}

    assert formats(p, facts) == {"split"}
    assert formats(replace(p, enable_fast_math=True), facts) == {"split", "tf32", "tf32wg"}
    assert not formats(p, replace(facts, tensor_cores=False))


def test_tuning_picks_the_fastest_that_it_timed(device):
    p = problem("src=1x1x4x4 filters=1x2x2")
    selection = convsel.configure(
        p, tune=True, method={"gemm", "indirect"}, device=device
    ).selection
    timed = [each.measured_seconds for each in selection.candidates if each.measured_seconds]
    assert selection.source == "tuned" and len(timed) >= 2
    assert selection.candidates[0].measured_seconds == min(timed)
