import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest

import convsel
from convsel import (
    ActivationLayerInfo,
    ArgumentError,
    ConvolutionLayer,
    StateError,
    Tensor,
    TensorInfo,
)
from convsel.runtime.opencl.memory import Pool
from convsel.selection.profiles import GPU_PROFILE, load_profile
from tests.cases import check_methods, data, problem


def test_acls_order_is_configure_fill_run(case):
    p = case.problem
    src, weights, biases, dst = (
        Tensor(TensorInfo(shape), case.device)
        for shape in (p.src_shape, p.weights_shape, (6,), p.dst_shape)
    )
    layer = ConvolutionLayer()
    assert layer.configure(src, weights, biases, dst, case.pads) is layer
    for tensor, values in ((src, case.x), (weights, case.w), (biases, case.b)):
        tensor.copy_from(values)
    assert layer.run() is dst and layer.device is case.device
    assert layer.problem == p and layer.dst_info == dst.info
    case.check(dst)


def test_src_is_read_at_every_run_and_run_does_not_rebind(case):
    layer = case.layer()
    first = layer.run()
    case.check(layer.run(-case.x), x=-case.x)
    np.testing.assert_array_equal(layer.run(), first)
    case.x *= 2
    case.check(layer.run())
    case.check(first, x=case.x / 2)


def test_constant_weights_are_read_once_and_then_let_go(case):
    w = case.w.copy()
    layer, alive = case.layer(case.x, w, case.b), weakref.ref(w)
    layer.prepare()
    w[...] = 0
    del w
    case.check(layer.run())
    assert alive() is None


def test_descriptions_get_their_data_through_run(case):
    layer = case.layer(case.x.shape, case.w.shape, (6,))
    for name, given in (
        ("src", {}),
        ("weights", {"src": case.x}),
        ("biases", {"src": case.x, "weights": case.w}),
    ):
        with pytest.raises(StateError, match=name):
            layer.run(**given)
    case.check(layer.run(case.x, weights=case.w, biases=case.b))


@pytest.mark.parametrize("use", ["run", "prepare", "reshaped_weights", "method", "workspace_bytes"])
def test_an_unconfigured_layer_says_so(use):
    with pytest.raises(StateError, match="configure"):
        getattr(ConvolutionLayer(), use)()


def test_a_second_configure_is_a_fresh_layer_and_a_failed_one_changes_nothing(case):
    layer = ConvolutionLayer(case.device)
    layer.configure(case.x, -case.w, case.b, np.empty(case.problem.dst_shape, "f"), case.pads).run()
    layer.configure(case.x, case.w, conv_info=case.pads)
    with pytest.raises(ArgumentError):
        layer.configure(case.x, case.w[:, :2])
    case.check(layer.run(), b=None)
    assert layer.run() is not layer.run()


def test_a_failed_run_changes_nothing(case):
    layer = case.layer()
    with pytest.raises(ArgumentError, match="biases has shape"):
        layer.run(weights=-case.w, biases=case.b[:2])
    case.check(layer.run())


def test_changing_one_field_at_a_time_reuses_nothing_wrongly(device):
    p = problem("src=1x4x9x8 filters=4x3x3")
    changes = {
        "batch": 2, "height": 12, "width": 15, "pad_top": 1, "pad_bottom": 2, "pad_left": 2,
        "pad_right": 1, "stride_h": 2, "stride_w": 2, "dilation_h": 2, "dilation_w": 2,
        "kernel_h": 2, "kernel_w": 1, "groups": 2, "in_channels": 6, "out_channels": 2,
        "data_layout": "nhwc", "act_info": ActivationLayerInfo("leaky_relu", 0.1),
    }  # fmt: skip
    for field, value in [*changes.items(), ("act_info", ActivationLayerInfo("leaky_relu", 0.7))]:
        p = replace(p, **{field: value})
        assert check_methods(device, p, [convsel.ConvolutionMethod.DIRECT])


@pytest.mark.parametrize("method", convsel.ConvolutionMethod)
@pytest.mark.opencl
def test_a_new_image_size_compiles_nothing(opencl_case, method):
    variant = opencl_case.layer(method=method).selection.variant
    built = opencl_case.device.program.cache_info().misses
    p = problem("src=1x5x11x7 filters=6x3x3 pad=0,1,2,1")
    x, w, b = data(p)
    y = convsel.configure(p, variant=variant, device=opencl_case.device).run(x, weights=w, biases=b)
    assert opencl_case.device.program.cache_info().misses == built
    convsel.testing.assert_close(y, p, x, w, b)


@pytest.mark.opencl
def test_layers_share_their_workspace_and_it_goes_with_them(opencl_case):
    import pyopencl as cl

    queue = cl.CommandQueue(opencl_case.device.queue.context)
    small = opencl_case.layer(method="winograd", device=queue)
    small.run()
    large = opencl_case.layer(
        (9, 5, 40, 40), opencl_case.w, variant=small.selection.variant, device=queue
    )
    device = large.device
    assert small.device is device and large.workspace_bytes > small.workspace_bytes > 0
    assert (
        sum(each.buffer.size for slot, each in device.pool._slots.items() if isinstance(slot, int))
        == large.workspace_bytes
    )
    assert small.weights_bytes > 2 * opencl_case.w.nbytes
    opencl_case.check(small.run())
    del small, large
    gc.collect()
    assert not device.pool._slots


@pytest.mark.opencl
def test_a_vendor_variant_that_does_not_build_gives_way(device, monkeypatch, cache):
    real = device.program

    def refuse_ptx(source):
        if "nvidia/ptx.h" in source:
            source = "#error unknown instruction\n"
        return real(source)

    monkeypatch.setattr(device, "program", refuse_ptx)
    monkeypatch.setattr(device, "facts", load_profile(GPU_PROFILE).facts)
    p = problem("src=8x256x20x20 filters=256x1x1", "nhwc", "f16")
    wanted = convsel.explain(p, device=device).variant
    layer, (x, w, b) = convsel.configure(p, device=device), data(p)
    assert "nvidia" in wanted and "_gpu_" in layer.selection.variant
    assert "did not build" in layer.selection.reason
    convsel.testing.assert_close(layer.run(x, weights=w, biases=b), p, x, w, b)
    with pytest.raises(convsel.DeviceError, match="unknown instruction"):
        convsel.configure(p, variant=wanted, device=device)


@pytest.mark.slow
@pytest.mark.opencl
def test_ten_thousand_layers_leave_memory_flat(opencl_case, monkeypatch):
    import psutil

    def used_after(cycles):
        for _ in range(cycles):
            opencl_case.layer(method="winograd").run(opencl_case.tensor(opencl_case.x)).numpy()
        gc.collect()
        return psutil.Process().memory_info().rss

    pool = Pool(opencl_case.device.queue)  # other tests' cached layers hold the device's own
    monkeypatch.setattr(opencl_case.device, "pool", pool)
    before = used_after(1000)
    assert used_after(10_000) - before < 4 * 2**20 and not pool._slots
