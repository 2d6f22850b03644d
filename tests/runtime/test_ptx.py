"""The rewriting of PTX, on what driver 580 made of cl_kernels/probe/grid.cl for an H100."""

import re
import sys

import pytest

import convsel
from convsel import DeviceError
from convsel.runtime.cuda.driver import api
from convsel.runtime.cuda.ptx import for_cuda, overlaps
from tests.cases import DATA

PTX = (DATA / "grid.ptx").read_text()


def test_only_opencls_registers_change():
    ptx = PTX.replace("sm_90", "sm_86")
    changed = {
        re.search(r"%envreg(\d)", old)[1]: new.split()[-1]
        for old, new in zip(ptx.splitlines(), for_cuda(ptx).splitlines(), strict=True)
        if old != new
    }
    counts = {"6": "%nctaid.x;", "7": "%nctaid.y;", "8": "%nctaid.z;"}
    assert changed == dict.fromkeys("012345", "0;") | counts
    assert not overlaps(ptx)


def test_every_kernel_that_may_start_early_first_waits():
    two = PTX + PTX[PTX.index(".entry") :].replace("\n)\n{", "\n)\n.reqntid 32, 1, 1\n{")
    assert overlaps(two)
    assert re.findall(r"\n\{\s*(\S+)", for_cuda(two)) == ["griddepcontrol.wait;"] * 2


def test_a_kernel_waits_at_its_mark_only_if_it_touches_no_global_memory_before():
    def steps(ptx):
        return re.findall(r"griddepcontrol\.\w+|st\.global", for_cuda(ptx))

    wait, others = "griddepcontrol.wait", PTX[PTX.index(".entry") :]
    stores = re.findall(r"st\.global", PTX)
    early = PTX.replace("st.global", "//set_up\n\tst.global", 1)
    assert stores and steps(early + others) == [wait, *stores] * 2
    assert re.search(r"griddepcontrol\.wait;\s*st\.global", for_cuda(early))
    late = PTX.replace("ret;", "//set_up\n\tret;", 1)
    assert steps(late) == steps(early.replace("ret;", "//set_up\n\tret;", 1)) == [wait, *stores]


def test_a_kernel_lets_the_next_start_at_its_mark_only_where_launches_overlap():
    marked = PTX.replace("ret;", "//launch_dependents\n\tret;", 1)
    steps = re.findall(r"griddepcontrol\.(\w+)", for_cuda(marked))
    assert steps == ["wait", "launch_dependents"]
    assert "griddepcontrol" not in for_cuda(marked.replace("sm_90", "sm_86"))


def test_only_a_kernel_that_uses_a_tensor_map_takes_one_and_after_its_offset():
    marked = PTX.replace("ret;", "//tensor_map %rd1\n\tret;", 1)
    ptx = for_cuda(marked + PTX[PTX.index(".entry") :], sliced=True)
    assert ptx.count("slice_offset,\n\t.param .align 64 .b8 tensor_map[128]\n)") == 1
    assert ptx.count("slice_offset\n)") == 1
    assert "mov.b64 %rd1, tensor_map; cvta.param.u64 %rd1, %rd1;" in ptx


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("%envreg5", "%envreg15", "reads %envreg15"),
        (".address_size 64", ".address_size 32", "not 64-bit PTX"),
        (PTX, "\x7fELF", "not 64-bit PTX"),
        (".ptr .global", ".ptr .shared", "only OpenCL can pass"),
        ("\n.entry", "\n.extern .func get_work_dim();\n.entry", "calls a function"),
        ("\n.entry", "\n.weak .entry other()\n{\n}\n.entry", "unknown form"),
    ],
    ids=lambda text: text[:16],
)
def test_anything_unforeseen_is_refused_with_its_cause(old, new, cause):
    with pytest.raises(DeviceError, match=cause):
        for_cuda(PTX.replace(old, new))


def test_cuda_without_its_package_names_the_extra(monkeypatch):
    api.cache_clear()
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(DeviceError, match="'cuda' extra"):
        convsel.Tensor(convsel.TensorInfo((1,)), "cuda:77")


def test_a_sliced_kernel_takes_its_offset_as_a_last_argument():
    ptx = for_cuda(PTX + PTX[PTX.index(".entry") :], sliced=True)
    assert ptx.count("find_place_param_2,\n\t.param .u32 slice_offset\n)") == 2
    assert ptx.count("ld.param.u32 %r15, [slice_offset];") == 2
    with pytest.raises(DeviceError, match="global offset"):
        for_cuda(PTX.replace("mov.b32 \t%r15", "cvt.s64.s32 %rd15"), sliced=True)
