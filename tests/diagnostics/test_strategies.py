import numpy as np
import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

import convsel
from convsel import ActivationLayerInfo, ConvProblem, testing
from convsel.reference.hard_data import KINDS, hard_data
from tests.cases import problem

pytestmark = pytest.mark.lowest_versions


@settings(max_examples=60)
@given(testing.problems(max_flops=1e6), st.data())
def test_every_numpy_method_holds_the_contract_on_drawn_problems(p, draws):
    assert ConvProblem.parse(str(p)) == p
    x, w, b = draws.draw(testing.tensors(p))
    for each in convsel.explain(p, device="numpy").candidates:
        y = convsel.configure(p, variant=each.variant, device="numpy").run(x, weights=w, biases=b)
        testing.assert_close(y, p, x, w, b)


@settings(max_examples=25)
@given(testing.problems(data_type="f32", in_channels=6, height=3, stride_h=st.integers(5, 6)))
def test_fields_can_be_fixed_or_drawn(p):
    assert (p.data_type, p.in_channels, p.height) == ("F32", 6, 3) and p.stride_h in (5, 6)


def test_the_strategies_catch_someone_elses_bug():
    @settings(phases=[Phase.generate])
    @given(testing.problems(data_type="f32", act_info=ActivationLayerInfo()), st.data())
    def forgets_the_bias(p, draws):
        x, w, b = draws.draw(testing.tensors(p))
        testing.assert_close(testing.reference(p, x, w), p, x, w, b)

    with pytest.raises(convsel.AccuracyError, match="outputs are wrong"):
        forgets_the_bias()
    with pytest.raises(convsel.ArgumentError, match="no field 'stride'"):
        testing.problems(stride=1)


def test_each_kind_of_data_is_its_own_and_repeats():
    p = problem("src=1x4x9x9 filters=4x3x3")
    inputs = {kind: hard_data(p, kind, 1)[0] for kind in KINDS}
    assert len({x.tobytes() for x in inputs.values()}) == len(KINDS)
    assert [kind for kind, x in inputs.items() if not np.isfinite(x).all()] == ["non-finite"]
    np.testing.assert_array_equal(hard_data(p, "outliers", 1)[0], inputs["outliers"])


def test_sums_of_hundreds_of_thousands_of_products_are_drawn():
    first = settings(phases=[Phase.generate], max_examples=2000)
    p = find(testing.problems(max_flops=1e8), lambda p: p.filter_size > 200_000, settings=first)
    assert p.flops < 1e9 and not p.data_type.is_quantized


@settings(max_examples=40)
@given(testing.problems(max_flops=3e5, family=True), st.data())
def test_every_numpy_method_holds_the_contract_on_the_whole_family(p, draws):
    assert ConvProblem.parse(str(p)) == p
    tensors = draws.draw(testing.tensors(p))
    for each in convsel.explain(p, device="numpy").candidates:
        others = dict(zip(("src", "weights", "biases", "residual"), tensors, strict=False))
        y = convsel.configure(p, variant=each.variant, device="numpy").run(**others)
        testing.assert_close(y, p, *tensors)


@pytest.mark.parametrize("family", [False, True])
def test_the_wider_family_is_drawn_only_on_request(family):
    seen = set()

    @settings(max_examples=200)
    @given(testing.problems(family=family))
    def note(p):
        seen.update(p.field_values(), [p.data_type, p.gradient])

    note()
    wider = {
        "depth",
        "transposed",
        "output_pad_w",
        "border",
        "residual",
        "INPUT",
        "WEIGHT",
        "BF16",
        "F64",
    }
    assert seen & wider == (wider if family else set())
