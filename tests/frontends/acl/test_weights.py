import subprocess
import sys
from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest

import convsel
from convsel import ArgumentError, StateError, Tensor, TensorInfo, WeightsInfo
from convsel.runtime.opencl.executable import OpenCLExecutable, OpenCLWeights
from tests.cases import DATA, METHODS, data, problem

pytestmark = pytest.mark.lowest_versions

RETAIN = WeightsInfo(retain_internal_weights=True)


@pytest.fixture
def packings(monkeypatch):
    """Whether each load of weights had to pack them."""
    seen, load, prepare = [], OpenCLWeights.load, OpenCLExecutable.prepare

    def loading(self, name, values):
        seen.extend([False] * (name == "packed"))
        load(self, name, values)

    monkeypatch.setattr(OpenCLWeights, "load", loading)
    monkeypatch.setattr(
        OpenCLExecutable, "prepare", lambda *given: (seen.append(True), prepare(*given))
    )
    return seen


@pytest.mark.parametrize("method", METHODS)
def test_weights_given_to_run_count_from_then_on(case, method):
    layer = case.layer(method=method)
    layer.run()
    _, w, b = data(case.problem, seed=1)
    case.check(layer.run(weights=w), w=w)
    case.check(layer.run(biases=case.tensor(b)), w=w, b=b)
    case.check(layer.run(), w=w, b=b)


@pytest.mark.parametrize("method", METHODS)
def test_dynamic_weights_are_read_on_every_run_and_stay_on_the_device(
    opencl_case, method, monkeypatch
):
    case, real, hosts = opencl_case, cl.enqueue_copy, []
    weights, biases = (
        Tensor(TensorInfo(each.shape, are_values_constant=False), case.device)
        for each in (case.w, case.b)
    )
    layer = case.layer(case.tensor(case.x), weights, biases, method=method)

    def copy(queue, to, source, **keywords):
        hosts.extend(each for each in (to, source) if isinstance(each, np.ndarray))
        return real(queue, to, source, **keywords)

    for seed in (1, 2):
        _, w, b = data(case.problem, seed)
        weights.copy_from(w)
        biases.copy_from(b)
        with monkeypatch.context() as patch:
            patch.setattr(cl, "enqueue_copy", copy)
            y = layer.run()
        case.check(y, w=w, b=b)
    assert not hosts and layer.problem.dynamic_weights


@pytest.mark.parametrize("method", METHODS)
def test_a_bias_that_changes_leaves_the_weights_packed(opencl_case, method):
    case = opencl_case
    changing = TensorInfo(case.b.shape, are_values_constant=False)
    packed, info = case.layer(case.x, case.w, changing, method=method).reshaped_weights()
    layer = case.layer(case.x, packed, changing, weights_info=info)
    case.check(layer.run(biases=case.b))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.opencl
def test_reshaped_weights_skip_the_packing_and_steer_selection(opencl_case, method, packings):
    case = opencl_case
    packed, info = case.layer(method=method).reshaped_weights()
    assert info.are_reshaped and info.weight_format.startswith("convsel/1 ")
    assert (info.kernel_width, info.kernel_height, info.num_kernels) == (3, 3, 6)
    layer = case.layer(case.x, packed, case.b, weights_info=WeightsInfo.from_json(info.to_json()))
    case.check(layer.run())
    assert packings == [True, False] and "packed weights" in layer.selection.reason
    assert layer.method is method or method in METHODS[:3]


@pytest.mark.opencl
def test_a_packing_that_nothing_reads_is_redone(opencl_case, packings):
    case = opencl_case
    packed, info = case.layer(method="winograd").reshaped_weights()
    for keywords in ({"method": "gemm"}, {"device": "numpy"}):
        layer = case.layer(case.x, packed, case.b, weights_info=info, **keywords)
        case.check(layer.run())
        assert "redone" in layer.selection.reason
    assert packings == [True, True]


def test_reshaped_quantized_weights_work_in_another_process(device, tmp_path):
    p = problem("src=2x48x7x9 filters=20x3x3 pad=1,2,1,0 act=relu", "nhwc", "u8*s8")
    x, w, b = data(p)
    layer = convsel.configure(p, device=device)
    y = layer.run(x, weights=w, biases=b)
    packed, info = layer.reshaped_weights()
    np.savez(tmp_path / "layer.npz", packed=packed, info=info.to_json(), x=x, b=b, y=y)
    script = f"""
import numpy as np
from convsel import *
stored = np.load({str(tmp_path / "layer.npz")!r})
layer = configure(
    TensorInfo({p.src_shape}, "qasymm8", "nhwc", {p.src_quantization}), stored["packed"],
    stored["b"], None,
    PadStrideInfo.explicit(1, 1, 1, 0, 1, 2), WeightsInfo.from_json(stored["info"].item()),
    act_info=ActivationLayerInfo("relu"), dst_quantization={p.dst_quantization},
)
print(np.array_equal(layer.run(stored["x"]), stored["y"]), "redone" in layer.selection.reason)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == [
        "True",
        "False",
    ]


@pytest.mark.parametrize("method", METHODS)
def test_weights_stored_in_format_1_still_open(case, method):
    with np.load(DATA / "packed_v1.npz") as stored:
        info = WeightsInfo.from_json(stored[f"{method}_info"].item())
        case.check(
            case.layer(case.x, stored[method], case.b, weights_info=info).run(),
            w=stored["original"],
        )


def test_packed_weights_that_do_not_fit_are_refused(case):
    packed, info = case.layer().reshaped_weights()
    damaged = packed.copy()
    damaged[-1] ^= 1
    text = info.weight_format
    for src, array, described, cause in (
        (case.x, packed[:-1], info, "describes .* bytes"),
        (case.x, case.w, info, "do not fit"),
        (case.x, damaged, info, "checksum"),
        (
            case.x,
            packed,
            replace(
                info,
                weight_format=text.replace("6,5,3,3", "6,5,9,1"),
                kernel_width=0,
                kernel_height=0,
            ),
            "checksum",
        ),
        (case.x[:, :4], packed, info, "5 input channels"),
        (case.x.astype("e"), packed, info, "mixed"),
        (case.x, packed, replace(info, num_kernels=7), "num_kernels"),
        (case.x, packed, replace(info, weight_format=text.replace("/1", "/9", 1)), "convsel/9"),
        (case.x, packed, replace(info, weight_format=text[:30]), "damaged"),
        (case.x, packed, WeightsInfo(are_reshaped=True), "go together"),
    ):
        with pytest.raises(ArgumentError, match=cause):
            case.layer(src, array, weights_info=described)


@pytest.mark.parametrize("prepared", [False, True])
def test_retained_weights_and_biases_serve_a_new_size(case, prepared):
    w, b = case.w.copy(), case.b.copy()
    layer = case.layer(case.x, w, b)
    if prepared:
        layer.prepare()
        w[...] = b[...] = 0
    for size in ("1x5x20x11", "3x5x4x4"):
        p = problem(f"src={size} filters=6x3x3 pad=1,1,1,1")
        x, *_ = data(p)
        y = layer.configure(x, conv_info=case.pads, weights_info=RETAIN).run()
        convsel.testing.assert_close(y, p, x, case.w, case.b)
    assert layer.device is case.device


@pytest.mark.opencl
def test_retaining_keeps_the_packing_or_redoes_it_for_another_method(opencl_case, packings):
    case = opencl_case
    layer = case.layer(method="winograd")
    layer.prepare()
    again = {"conv_info": case.pads, "weights_info": RETAIN}
    case.check(layer.configure(case.x, variant=layer.selection.variant, **again).run())
    case.check(layer.configure(case.x, case.w.shape, method="fft", **again).run())
    case.check(layer.configure(case.x, None, -case.b, device="numpy", **again).run(), b=-case.b)
    assert packings == [True, False, True]


def test_retaining_needs_the_same_weights(case):
    with pytest.raises(StateError, match="retain_internal_weights"):
        convsel.configure(case.x, case.w, weights_info=RETAIN)
    with pytest.raises(ArgumentError, match="keeps weights of"):
        case.layer().configure(case.x, (7, 5, 3, 3), weights_info=RETAIN)
