from dataclasses import replace
from itertools import islice

import pytest

import convsel
from convsel import UnsupportedError
from convsel.methods.common.costs import flattened
from convsel.problem.device_facts import CUDA
from convsel.selection.candidates import eligible_jobs
from convsel.selection.constraints import Constraints
from convsel.selection.estimate import estimate_seconds, work_counts
from convsel.selection.known_configs import tables
from convsel.selection.profiles import (
    CPU_PROFILE,
    GPU_PROFILE,
    PROFILES,
    load_profile,
)
from convsel.selection.selector import select
from convsel.selection.targets import target_facts
from convsel.selection.tuning_data import Timing, TuningData
from convsel.tuning.generated import random_layers
from convsel.workloads.shape_files import read_shapes
from tests.cases import METHODS, ROOT, problem

STRIDED = problem("src=1x16x20x20 filters=16x3x3 stride=3x3")
PLAIN = problem("src=1x16x20x20 filters=16x3x3")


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
        for job in eligible_jobs(p, profile.facts, Constraints())[0]:
            counts, demand = work_counts(job.variant, job.demand, p, profile.facts), job.demand
            unpriced = [
                kind
                for kind, count in flattened(counts).items()
                if count and kind not in profile.prices
            ]
            assert not unpriced and estimate_seconds(counts, profile) > 0
            assert demand.launches == len(job.plan.run)
            assert demand.packed_bytes == job.plan.buffer("packed").size
            assert demand.workspace_bytes >= job.plan.workspace_bytes
        chosen = select(p, profile.facts, Constraints())
        assert (
            chosen.jobs[0].plan.workspace_bytes <= 240 * 2**20 or "MiB" in chosen.selection.reason
        )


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
            job.name.partition("_nvidia_")[2] for job in eligible_jobs(p, facts, Constraints())[0]
        )
        return {name.partition("_")[0] for name in names if name}

    assert formats(p, facts) == {"split", "splitwg"}
    fast = formats(replace(p, enable_fast_math=True), facts)
    assert fast == {"split", "splitwg", "tf32", "tf32wg"}
    assert not formats(p, replace(facts, tensor_cores=False))


def test_a_device_without_a_profile_gets_the_nearest_one_scaled():
    h100 = load_profile(GPU_PROFILE).facts
    small = replace(h100, name="small", compute_units=20, clock_mhz=h100.clock_mhz // 2)
    p = problem("src=64x256x40x40 filters=256x1x1")
    own, scaled = (select(p, facts, Constraints()).selection for facts in (h100, small))
    assert "no profile" in scaled.reason and "no profile" not in own.reason
    assert scaled.candidates[0].seconds / own.candidates[0].seconds == pytest.approx(13.2, 0.2)
    through_cuda = select(p, replace(h100, platform=CUDA), Constraints()).selection
    assert "no profile" not in through_cuda.reason


def test_mali_keeps_acls_rules_until_it_is_calibrated():
    mali = target_facts("mali-g76")
    calibrated = TuningData(profile=replace(load_profile(GPU_PROFILE), facts=mali))
    before, after = (
        select(PLAIN, mali, Constraints(), e).selection for e in (TuningData(), calibrated)
    )
    assert "ACL's rule" in before.reason and before.candidates[0].seconds is None
    assert "calibration" in after.reason and after.candidates[0].seconds


@pytest.mark.parametrize(("noise", "replaced"), [(0.01, True), (0.05, False)])
def test_timings_replace_the_default_only_by_more_than_the_noise(noise, replaced):
    facts = load_profile(CPU_PROFILE).facts
    default, rival = select(PLAIN, facts, Constraints()).selection.candidates[:2]
    timings = {default.variant: Timing(1.05, noise), rival.variant: Timing(1.0, noise)}
    selection = select(PLAIN, facts, Constraints(), TuningData(timings)).selection
    assert (selection.source, selection.variant) == (
        "tuned",
        (rival if replaced else default).variant,
    )


def test_timings_of_a_poor_method_alone_do_not_decide():
    facts = load_profile(CPU_PROFILE).facts
    worst = select(PLAIN, facts, Constraints()).selection.candidates[-1]
    evidence = TuningData({worst.variant: Timing(1e-9, 0)})
    assert select(PLAIN, facts, Constraints(), evidence).selection.source == "heuristic"


def test_a_work_group_size_can_be_tuned_and_pinned():
    facts, variant = load_profile(GPU_PROFILE).facts, "direct_gpu_4x4_wg64"
    default = select(PLAIN, facts, Constraints()).selection.variant
    evidence = TuningData({default: Timing(2, 0), variant: Timing(1, 0)})
    for choice in (
        select(PLAIN, facts, Constraints(), evidence),
        select(PLAIN, facts, Constraints(variant=variant)),
    ):
        assert (choice.selection.variant, choice.jobs[0].plan.run[0].group_size) == (variant, 64)


@pytest.mark.parametrize("table", tables(), ids=lambda table: table.facts.name)
def test_known_configs_apply_to_their_own_device_and_to_no_benchmark(table):
    facts = table.facts
    files = [ROOT / "benchmarks/shapes" / f"{each}.csv" for each in ("networks", "large_kernels")]
    benchmarked = {layer.problem for path in files for layer in read_shapes(path)}
    assert table.rows
    for row in table.rows:
        p = convsel.ConvProblem.parse(row.problem)
        selection = select(p, facts, Constraints()).selection
        assert (selection.source, selection.variant) == ("known-config", row.variant)
        assert row.origin in selection.reason
        assert replace(p, batch=1, data_layout="nchw") not in benchmarked
        for other in (
            select(p, facts, Constraints(), TuningData(tables=False)),
            select(p, replace(facts, name="another"), Constraints()),
        ):
            assert other.selection.source == "heuristic"


@pytest.mark.parametrize(
    ("limit", "cause"), [("max_buffer_bytes", "src needs"), ("memory_bytes", "tensors need")]
)
def test_a_problem_past_the_devices_memory_is_refused(device, monkeypatch, limit, cause):
    monkeypatch.setattr(device, "facts", replace(device.facts, **{limit: 20_000}))
    assert cause in convsel.validate(PLAIN, device=device).description


def test_a_selection_renders_in_a_notebook():
    selection = replace(convsel.explain(STRIDED, target="cpu"), reason="<script>")
    page = selection._repr_html_()
    assert selection.variant in page and "rejected" in page and "<script>" not in page


@pytest.mark.parametrize("name", PROFILES)
def test_a_query_weighs_every_variant_and_builds_no_plan(name):
    facts = load_profile(name).facts
    for (p,) in islice(random_layers(3000, facts, 1), 100):
        choice = select(p, facts, Constraints(), TuningData(tables=False))
        offered = eligible_jobs(p, facts, Constraints())[0]
        assert sorted(job.name for job in offered) == sorted(job.name for job in choice.jobs)
        assert not any("plan" in vars(job) for job in choice.jobs)
        for job in choice.jobs[:: len(choice.jobs) // 3 + 1]:
            pinned = select(p, facts, Constraints(variant=job.name))
            assert pinned.jobs[0].variant == job.variant
            assert pinned.selection.candidates[0] in choice.selection.candidates


def test_a_method_stays_if_only_its_smallest_size_fits_the_memory():
    facts, p = load_profile("cpu").facts, problem("src=1x32x200x200 filters=32x29x29")

    def spectra(facts):
        jobs = select(p, facts, Constraints()).jobs
        return [job.demand.packed_bytes for job in jobs if job.method == "FFT"]

    least = min(spectra(facts))
    assert least < spectra(facts)[0]
    assert spectra(replace(facts, max_buffer_bytes=least)) == [least] * spectra(facts).count(least)


@pytest.mark.parametrize("variant", ["direct_planes_cpu_14x16x1", "direct_rows_cpu_14x16x1"])
def test_rows_that_meet_in_a_few_sets_of_the_cache_cost_more_than_longer_ones(variant):
    def seconds(width):
        p = problem(f"src=1x1x300x{width} filters=1x7x7")
        return convsel.explain(p, target="cpu", variant=variant).candidates[0].seconds

    assert seconds(1024) > seconds(1040)


def test_a_core_without_avx512_gets_a_plane_that_fits_a_smaller_cache():
    p = convsel.ConvProblem.parse("src=1x1x512x512 filters=15x15x15 pad=7,7,7,7")
    wide = target_facts("cpu")

    def spilled(facts):
        job = select(p, facts, Constraints(variant="fft_192x192_cpu")).jobs[0]
        counts = dict(job.demand.costs[:1])["fft_cpu"]
        return counts["spilled"] / counts["butterfly"]

    assert spilled(replace(wide, vector_width=8, vector_registers=16)) > 0.5 > spilled(wide)
