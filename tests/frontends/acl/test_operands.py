from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pyopencl.array
import pyopencl.array as cla
import pyopencl.tools
import pytest

import convsel
from convsel import ArgumentError, Tensor, TensorInfo
from convsel.runtime.opencl.arrays import foreign_events
from tests.cases import data, problem

pytestmark = pytest.mark.lowest_versions


def read_only(a):
    a = a.copy()
    a.flags.writeable = False
    return a


def misaligned(a):
    view = np.ndarray(a.shape, a.dtype, np.empty(a.nbytes + 1, "B"), 1)
    view[...] = a
    return view


WRITABLE_FORMS = {
    "sliced": lambda a: np.repeat(a, 2, -1)[..., ::2],
    "reversed": lambda a: a[..., ::-1].copy()[..., ::-1],
    "fortran": np.asfortranarray,
    "big-endian": lambda a: a.astype(">f4"),
    "misaligned": misaligned,
}
FORMS = WRITABLE_FORMS | {"read-only": read_only}


@pytest.mark.parametrize("form", FORMS)
def test_any_host_array_acts_as_a_clean_copy(case, form):
    odd = [FORMS[form](each) for each in (case.x, case.w, case.b)]
    np.testing.assert_array_equal(case.layer(*odd).run(), case.layer().run())
    np.testing.assert_array_equal(case.tensor(odd[0]).numpy(), case.x, strict=True)


def test_a_broadcast_input(case):
    x = np.broadcast_to(case.x[:1, :, :1], case.x.shape)
    case.check(case.layer().run(x), x=x)


@pytest.mark.parametrize("form", WRITABLE_FORMS)
def test_any_host_array_can_be_the_output(case, form):
    out = FORMS[form](np.full(case.problem.dst_shape, np.nan, "f"))
    assert case.layer().run(out=out) is out
    case.check(out)


def test_the_output_may_overlap_the_input(case):
    w, p = case.w[:5], replace(case.problem, out_channels=5)
    for x in (case.x.copy(), case.tensor(case.x)):
        assert case.layer(x, w).run(out=x) is x
        convsel.testing.assert_close(x, p, case.x, w)


@pytest.mark.parametrize("leading", [(), (2, 1), (1, 2, 1)])
def test_leading_axes_are_batch_and_are_kept(case, leading):
    x = case.x[: 2 if leading else 1].reshape(*leading, 5, 9, 8)
    layer = case.layer(x, case.w, case.b)
    assert layer.run().shape == layer.dst_info.shape == (*leading, 6, 9, 8)
    convsel.testing.assert_close(layer.run(), layer.problem, x, case.w, case.b)


@pytest.mark.opencl
def test_the_result_is_of_the_inputs_kind(case, device):
    layer = case.layer()
    for x in (
        case.x,
        Tensor.from_numpy(case.x, device=device),
        cla.to_device(device.queue, case.x),
    ):
        y = layer.run(x)
        assert type(y) is type(x)
        case.check(y)


def test_host_and_device_operands_mix(opencl_case):
    case, shape = opencl_case, opencl_case.problem.dst_shape
    case.check(case.layer().run(out=Tensor(TensorInfo(shape), case.device)))
    case.check(case.layer().run(case.tensor(case.x), out=np.empty(shape, "f")))


@pytest.mark.opencl
def test_device_arrays_may_have_an_offset(opencl_case):
    def shifted(values):
        whole = cla.to_device(opencl_case.device.queue, np.append(np.float32([7, 7, 7]), values))
        return whole, whole[3:].reshape(values.shape)

    case = opencl_case
    whole, out = shifted(np.zeros(case.problem.dst_shape, "f"))
    case.layer(*(shifted(each)[1] for each in (case.x, case.w, case.b)), device=None).run(out=out)
    case.check(out)
    assert whole.get()[:3].tolist() == [7, 7, 7]


@pytest.mark.opencl
def test_events_of_other_queues_are_waited_for_and_added_to(opencl_case):
    case, queue = opencl_case, opencl_case.device.queue
    layer, other, gate = case.layer(), cl.CommandQueue(queue.context), cl.UserEvent(queue.context)
    layer.prepare()
    x, real = cla.to_device(other, np.zeros_like(case.x)), cla.to_device(other, case.x)
    x.add_event(cl.enqueue_copy(other, x.data, real.data, wait_for=[gate]))
    other.flush()
    try:
        y = layer.run(x)
        pending = [event.command_execution_status for event in y.events]
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert pending and cl.command_execution_status.COMPLETE not in pending
    case.check(y.get(other))


@pytest.mark.opencl
def test_device_operands_that_cannot_be_used_are_refused(opencl_case):
    case, queue = opencl_case, opencl_case.device.queue
    context = cl.Context([queue.device])
    foreign = cla.to_device(cl.CommandQueue(context), case.w)
    with pytest.raises(ArgumentError, match="another OpenCL context"):
        case.layer(case.tensor(case.x), foreign, device=None)
    with pytest.raises(ArgumentError, match="not C-contiguous"):
        case.layer().run(cla.to_device(queue, np.asfortranarray(case.x)))


def test_operands_that_do_not_fit_are_refused(case):
    layer = case.layer()
    for keywords, cause in (
        ({"src": case.x[:1]}, r"shape \(1, 5, 9, 8\), but \(2, 5, 9, 8\)"),
        ({"src": case.x.astype("d")}, r"astype\('float32'\)"),
        ({"src": case.x.tolist()}, "not list"),
        ({"src": Tensor.from_numpy(case.x, data_layout="nhwc", device=case.device)}, "is NHWC"),
        ({"out": read_only(layer.run())}, "read-only"),
        ({"weights": case.w[:1]}, "weights has shape"),
    ):
        with pytest.raises(ArgumentError, match=cause):
            layer.run(**keywords)


@pytest.mark.parametrize(
    ("dtype", "info", "expected"),
    [
        ("e", None, "F16"),
        ("i", None, "S32"),
        ("B", (1, 3), "QASYMM8"),
        ("b", (1,), "QASYMM8_SIGNED"),
        ("b", ([1, 2],), "QSYMM8_PER_CHANNEL"),
    ],
)
def test_a_tensors_type_follows_from_its_array(case, dtype, info, expected):
    values, info = np.eye(2, dtype=dtype), info and convsel.QuantizationInfo(*info)
    tensor = Tensor.from_numpy(values, quantization_info=info, device=case.device)
    tensor.numpy()[...] = 9
    assert tensor.info.data_type == expected
    np.testing.assert_array_equal(tensor.numpy(), values, strict=True)
    with pytest.raises(ArgumentError, match="astype"):
        tensor.copy_from(values.astype("f"))


@pytest.mark.opencl
def test_a_tensor_gets_events_once_its_array_is_taken(device, monkeypatch):
    p = problem("src=1x5x9x8 filters=6x3x3")
    x, w, b = data(p)
    layer = convsel.configure(p, method="fft", device=device)
    src, asked = convsel.Tensor.from_numpy(x, device=device), []
    launch = cl.enqueue_nd_range_kernel
    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", lambda *a: asked.append(a) or launch(*a))
    dst = layer.run(src, weights=w, biases=b)
    assert not asked
    other, y = cl.CommandQueue(device.queue.context), np.empty(p.dst_shape, "f")
    (marker,) = dst.array.events
    cl.enqueue_copy(other, y, dst.array.base_data, wait_for=[marker])
    convsel.testing.assert_close(y, p, x, w, b)
    events = dst.array.events
    layer.run(src, out=dst)
    assert len(asked) == len(events) == 1 and events[0] != marker


def test_runs_go_through_pyopencl_where_the_loader_is_out_of_reach(device, monkeypatch):
    monkeypatch.setattr("convsel.runtime.opencl.direct_calls._function", lambda name: None)
    p = problem("src=1x5x9x8 filters=6x3x3")
    x, w, b = data(p)
    layer = convsel.configure(p, method="fft", device=device)
    y = layer.run(convsel.Tensor.from_numpy(x, device=device), weights=w, biases=b).numpy()
    convsel.testing.assert_close(y, p, x, w, b)


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.opencl
def test_pyopencl_arrays_may_be_in_svm(opencl_case, offset):
    case, queue = opencl_case, opencl_case.device.queue
    allocator = pyopencl.tools.SVMAllocator(queue.context, queue=queue)

    def in_svm(values):
        whole = np.stack([values] * (1 + offset))
        return pyopencl.array.to_device(queue, whole, allocator=allocator)[offset]

    x, w, b = map(in_svm, (case.x, case.w, case.b))
    out = in_svm(np.zeros(case.problem.dst_shape, np.float32))
    for y in (
        case.layer(x, w, b).run(),
        case.layer(x, w, b).run(out=out),
        case.layer().run(out=out),
    ):
        case.check(y)


def test_another_queue_is_flushed_before_its_event_is_waited_for(opencl_case):
    flushed = []
    other = SimpleNamespace(flush=lambda: flushed.append(True))
    own, foreign = (SimpleNamespace(command_queue=q) for q in (opencl_case.device.queue, other))
    assert foreign_events(opencl_case.device.queue, [own, foreign]) == [foreign] and flushed
    assert foreign_events(opencl_case.device.queue, [own]) is None
