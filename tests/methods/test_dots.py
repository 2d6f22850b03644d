"""The kernels on dot-product instructions, with each one that the device has."""

from dataclasses import replace

import numpy as np
import pytest

import convsel
from convsel.engine.trace import trace
from convsel.methods.gemm.cpu_dots import dot_variants
from convsel.problem.device_facts import Dot
from convsel.reference.accuracy import Contract
from convsel.runtime.opencl import dots
from convsel.selection.constraints import Constraints
from convsel.selection.selector import select
from convsel.selection.targets import target_facts
from tests.cases import data, dot_jobs, jobs, problem, run_job, slow

RAGGED = "src=2x19x9x21 filters=21x3x3 pad=1,2,1,0"
FIRST = "src=1x3x19x41 filters=33x3x5 stride=2x2 pad=1,1,2,2"
DEEP = "src=2x1101x5x5 filters=70x1x1"
DEPTHWISE = "src=2x19x19x25 filters=19x3x5 pad=1,1,2,2 groups=19"
VOLUME = "src=1x10x4x5x19 filters=36x2x2x3 stride=1x1x3 pad=1,0,1,1,4,4 groups=2 border=reflect"
DEPTHWISE_VOLUME = "src=1x16x3x9x33 filters=16x2x2x7 stride=1x2x2 pad=1,1,1,1,3,3 groups=16"
TRANSPOSED = "src=1x6x5x7 filters=5x2x2 stride=2x2 transposed"


@pytest.mark.parametrize(
    ("text", "layout", "dtype", "kind", "lanes"),
    [
        (RAGGED, "nhwc", "u8*u8", "BYTES", None),
        (FIRST, "nchw", "s8*s8", "BYTES", None),
        (FIRST, "nhwc", "s8*u8", "PAIRS", None),
        (DEEP, "nchw", "bf16", "BFLOATS", None),
        (DEPTHWISE, "nhwc", "int8", "BYTES", None),
        (RAGGED, "nhwc", "u8*u8", "SIGNED_BYTES", 4),
        slow(FIRST, "nchw", "s8*s8", "UNSIGNED_BYTES", 4),
        slow(FIRST, "nchw", "u8*s8", "SIGNED_BYTES", 4),
        slow(DEPTHWISE, "nhwc", "int8", "SIGNED_BYTES", 4),
        slow(FIRST, "nhwc", "u8*s8", "BYTES", 8),
        slow(DEEP, "nhwc", "s8*s8", "BYTES", None),
        slow(DEEP, "nchw", "u8*u8", "BYTES", 8),
        (RAGGED, "nchw", "u8*s8", "PAIRS", 8),
        slow(DEEP, "nhwc", "u8*u8", "PAIRS", 8),
        slow("src=1x6x20x20 filters=7x11x11", "nchw", "s8*u8", "PAIRS", 8),
        slow("src=1x30x9x9 filters=7x5x5", "nhwc", "s8*s8", "PAIRS", 8),
        slow(DEPTHWISE + " border=circular", "nhwc", "s8*s8", "PAIRS", 8),
        slow(DEPTHWISE_VOLUME, "nhwc", "s8*u8", "PAIRS", None),
        slow(VOLUME, "nchw", "s8*u8", "BYTES", None),
        slow(VOLUME, "nhwc", "bf16", "BFLOATS", 8),
        slow(TRANSPOSED, "nhwc", "u8*s8", "BYTES", None),
    ],
)
def test_each_instruction_holds_the_contract(device, text, layout, dtype, kind, lanes):
    p = problem(text, layout, dtype)
    tensors = data(p)
    for job in dot_jobs(device, p, kind, lanes):
        Contract(p, *tensors).check(run_job(device, job, *tensors))


@pytest.mark.parametrize(
    ("text", "layout", "dtype"),
    [
        ("src=2x20x9x21 filters=21x3x3 pad=1,2,1,0", "nhwc", "u8*u8"),
        ("src=1x262x5x5 filters=34x1x1 groups=2", "nchw", "s8*s8"),
    ],
)
def test_the_gpu_multiply_uses_an_extensions_dot_product(device, text, layout, dtype):
    if not device.facts.dot_extension:
        pytest.skip("the device has no such extension")
    p = problem(text, layout, dtype)
    job = [job for job in jobs(p, device.facts, every_tile=True) if "gpu_dot4" in job.name][-1]
    tensors = data(p)
    Contract(p, *tensors).check(run_job(device, job, *tensors))
    assert not any(stage.departure for stage in trace(device, job, *tensors).stages)


@pytest.mark.parametrize("kind", ["BYTES", "PAIRS"])
def test_the_plain_form_of_an_instruction_is_exact(device, kind):
    p = problem(RAGGED, "nhwc", "u8*s8")
    tensors = data(p)
    for job in dot_jobs(device, p, kind, plain=True):
        Contract(p, *tensors).check(run_job(device, job, *tensors))


@pytest.mark.parametrize("weight", [0, 255])
def test_the_largest_products_do_not_saturate(device, weight):
    p = problem(RAGGED, "nhwc", "u8*u8")
    p = replace(p, dst_quantization=convsel.QuantizationInfo(4.0, 128))
    x, w, b = data(p)
    x[...], w[...] = 255, weight
    contract = Contract(p, x, w, b)
    assert 0 < contract.expected.min() < contract.expected.max() < 255
    for job in dot_jobs(device, p, "BYTES"):
        contract.check(run_job(device, job, x, w, b))


@pytest.mark.parametrize(
    ("text", "dtype", "large"),
    [
        (RAGGED, "u8*u8", 0.05),
        slow(DEEP, "s8*s8", 0.01),
        slow(DEEP, "s8*s8", 1),
        slow("src=1x13x9x21 filters=33x3x5 stride=2x2 pad=1,1,2,2", "u8*u8", 1),
    ],
)
def test_capped_pairs_are_exact_however_many_pass_the_cap(device, text, dtype, large):
    p = replace(problem(text, "nhwc", dtype), dst_type="s32", dst_quantization=None)
    (x, w, b), rng = data(p), np.random.default_rng(1)
    limits = np.iinfo(x.dtype)
    p = replace(p, src_quantization=convsel.QuantizationInfo(1.0, limits.min))
    x[...] = limits.min + np.where(
        rng.random(x.shape) < large, 255, rng.choice([1, 2, 128], x.shape)
    )
    w[...] = rng.choice([limits.min, limits.max], w.shape)
    if not (capped := [job for job in dot_jobs(device, p, "PAIRS", 8) if "dot4c" in job.name]):
        pytest.skip("the CPU has no AVX2")
    Contract(p, x, w, b).check(run_job(device, capped[0], x, w, b))


@pytest.mark.parametrize(
    ("dots", "src_offset", "weights_offset", "variant"),
    [
        (["PAIRS"], 0, 128, "gemm_dot4c"),
        (["PAIRS"], 128, 128, "gemm_dot2x"),
        (["SIGNED_BYTES", "UNSIGNED_BYTES"], 5, 128, "gemm_dot4s"),
        (["SIGNED_BYTES", "UNSIGNED_BYTES"], 5, 0, "gemm_dot4u"),
    ],
)
def test_the_offsets_decide_the_instruction(dots, src_offset, weights_offset, variant):
    vectors = (
        {"vector_width": 8, "vector_registers": 16} if "PAIRS" in dots else {"vector_width": 4}
    )
    facts = replace(target_facts("cpu"), dots=tuple(Dot(d, "ASSEMBLY") for d in dots), **vectors)
    p = replace(
        problem("src=1x256x28x28 filters=128x1x1", "nhwc", "u8*u8"),
        src_quantization=convsel.QuantizationInfo(0.1, src_offset),
        weights_quantization=convsel.QuantizationInfo(0.1, weights_offset),
    )
    assert select(p, facts, Constraints()).selection.variant.startswith(variant)


def test_a_nan_does_not_leak_through_the_padding_of_a_word(device):
    p = problem("src=1x3x6x9 filters=8x1x3", "nhwc", "bf16")
    x, w, b = data(p)
    x[0, 2, 4, 0] = np.nan
    for job in dot_jobs(device, p, "BFLOATS"):
        y = run_job(device, job, x, w, b).astype(np.float32)
        assert np.argwhere(np.isnan(y).any(axis=3)).tolist() == [[0, 2, 2], [0, 2, 3], [0, 2, 4]]


def test_a_trace_reads_the_words_back(device):
    p = problem(RAGGED, "nhwc", "u8*u8")
    (job,) = dot_jobs(device, p, "BYTES")
    packing, multiply = trace(device, job, *data(p)).stages
    assert packing.buffers["packed"].shape == (p.out_channels, p.filter_size)
    assert (packing.departure, multiply.departure) == (None, None)


@pytest.mark.parametrize(
    ("text", "variant"),
    [
        ("src=1x96x30x30 filters=80x3x3", "gemm_dot4"),
        ("src=1x96x30x30 filters=96x5x5 groups=96", "direct_depthwise_dot4"),
    ],
)
def test_they_are_chosen_unless_the_choice_must_be_portable(text, variant):
    facts = target_facts("cpu")
    facts, p = replace(facts, dots=(Dot("BYTES", "INTRINSIC"),)), problem(text, "nhwc", "int8")
    assert select(p, facts, Constraints()).selection.variant.startswith(variant)
    assert "dot" not in select(p, facts, Constraints(portable=True)).selection.variant


@pytest.mark.parametrize(("lanes", "registers"), [(8, 16), (8, 32), (16, 32)])
def test_every_width_of_layer_has_a_tile_for_pmaddwd(lanes, registers):
    vectors = {"vector_width": lanes, "vector_registers": registers}
    facts = replace(target_facts("cpu"), dots=(Dot("PAIRS", "INTRINSIC"),), **vectors)
    for filters in range(1, 100, 4):
        assert dot_variants(problem(f"src=1x32x9x9 filters={filters}x3x3", "nhwc", "int8"), facts)


@pytest.mark.slow
def test_a_spelling_that_fails_ends_only_its_child_and_the_answer_is_stored(
    device, cache, monkeypatch
):
    if not (known := device.facts.dots):
        pytest.skip("the device has no dot products")
    ours, others = sorted(
        (dots._INTRINSICS, dots._ASSEMBLY), key=lambda s: known[0].spelling not in s
    )
    for name in ("_INTRINSICS", "_ASSEMBLY"):
        monkeypatch.setattr(dots, name, (others[0], *ours))
    assert dots.stored_dots(device.opencl, device.facts) is None
    found = dots.find_dots(device.opencl, device.facts)
    assert [dot.kind for dot in found] == [dot.kind for dot in known]
    assert dots.stored_dots(device.opencl, device.facts) == found
    next(cache.glob("dots/*")).write_text("{")
    assert dots.stored_dots(device.opencl, device.facts) is None
