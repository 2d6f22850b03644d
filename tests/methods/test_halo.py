"""What the host works out for cl_kernels/nvidia/halo.cl, whose own tests are in tests/on_cuda."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from convsel import ConvProblem
from convsel.methods.indirect.halo import halo_variants
from convsel.problem.axis import Axis
from convsel.selection.targets import target_facts
from tests.cases import problem

H100 = target_facts("nvidia-h100")


@st.composite
def axes(draw):
    kernel, dilation = draw(st.integers(1, 4)), draw(st.integers(1, 3))
    reach = dilation * (kernel - 1)
    before = draw(st.integers(0, reach))
    after = draw(st.integers(0, reach - before))
    return Axis(draw(st.integers(reach + 1, 40)), kernel, 1, dilation, before, after)


def flat(places, sizes):
    index = places[0]
    for place, size in zip(places[1:], sizes, strict=True):
        index = index * size + place
    return index


@given(st.lists(axes(), min_size=2, max_size=3), st.integers(1, 5))
def test_a_patch_holds_every_pixel_that_its_taps_pick(own, batch):
    p = ConvProblem(batch=batch, in_channels=32, out_channels=128, axes=own)
    sizes = [axis.size for axis in p.axes]
    starts = flat(np.indices((batch, *p.out_sizes)), sizes).ravel()
    taps = np.indices((1, *(axis.kernel for axis in p.axes)))
    offsets = flat([0, *(t * a.dilation for t, a in zip(taps[1:], p.axes, strict=True))], sizes)
    for variant in halo_variants(p, H100):
        patch, rows = variant.patch(p), variant.tile.rows
        shared = offsets.reshape(-1, patch.taps)
        assert (shared - shared[:, :1] == shared[0]).all()
        firsts = np.repeat(starts[::rows], rows)[: len(starts)]
        assert 0 <= (starts - firsts).min() <= (starts - firsts).max() < patch.rows - shared[0, -1]
        (launch,) = variant.plan(p, H100, 0).run
        (count,) = launch.integers("patch_count")
        assert 2 * patch.rows <= count * patch.rows <= launch.program.defines["POOL_ROWS"]


def test_wide_images_share_a_patch_among_a_row_of_taps():
    def taps(text):
        p = problem(f"{text} filters=64x3x3", "nhwc", "f16")
        return {variant.patch(p).taps for variant in halo_variants(p, H100)}

    assert taps("src=4x64x56x56 pad=1,1,1,1") == {9}
    assert taps("src=4x64x300x300 pad=1,1,1,1") == {3}
    assert not taps("src=4x64x56x56 pad=2,2,2,2")
    assert not taps("src=4x64x56x56 stride=2x2")
