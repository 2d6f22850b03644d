"""The kernels for arrays, as variants of a layer."""

import numpy as np
import pytest

import convsel
from convsel.reference.accuracy import Contract
from tests.cases import data, problem, usual_views

LAYERS = [
    ("src=2x3x23x41 filters=6x7x4 groups=3 pad=3,1,0,5 act=relu", "nchw", "f32"),
    ("src=2x1x1x900 filters=3x1x65 pad=0,0,20,20 border=reflect", "nhwc", "f64"),
    ("src=2x2x7x12x13 filters=2x3x4x1 groups=2 pad=1,1,2,0,0,0", "nchw", "f32"),
]


@pytest.mark.parametrize("method", ["direct", "fft"])
@pytest.mark.parametrize(("text", "layout", "dtype"), LAYERS)
def test_they_hold_the_contract_and_keep_nan_local(device, text, layout, dtype, method):
    p = problem(text, layout, dtype)
    x, w, b = data(p)
    spoiled = x.copy()
    spoiled.flat[[5, 300]] = np.nan, np.inf
    for facts in usual_views(device.facts):
        layer = convsel.configure(p, variant=f"{method}_arrays_{facts.kind}", device=device)
        for own in (x, spoiled):
            Contract(p, own, w, b).check(layer.run(own, weights=w, biases=b))


def test_conv2d_runs_them_by_name_and_never_chooses_them(device):
    x, w, b = data(p := problem("src=1x4x40x40 filters=4x9x9 groups=4"))
    y = convsel.conv2d(x, w, b, groups=4, variant=f"fft_arrays_{device.facts.kind}", device=device)
    Contract(p, x, w, b).check(y)
    assert not [c for c in convsel.explain(p, device=device).candidates if "arrays" in c.variant]


def test_a_layer_that_sums_over_channels_is_refused(device):
    with pytest.raises(convsel.UnsupportedError, match="no variant 'direct_arrays_gpu'"):
        p = problem("src=1x4x40x40 filters=4x9x9")
        convsel.configure(p, variant="direct_arrays_gpu", device=device)


@pytest.mark.slow
def test_the_fuzzer_runs_them(device):
    result = convsel.fuzz(cases=6, seed=1, variant="direct_arrays", device=device)
    assert not result.failures and f"direct_arrays_{device.facts.kind}" in result.variants
