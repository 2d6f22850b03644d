"""The cost model can be read, and rebuilt."""

import pytest

from benchmarks.prices import meaning_of
from convsel.selection.profiles import PROFILES, load_profile


@pytest.mark.parametrize("name", PROFILES)
def test_every_price_has_a_unit_and_a_meaning(name):
    lines = {price: meaning_of(price) or {} for price in load_profile(name).prices}
    assert [price for price, line in lines.items() if set(line) != {"unit", "meaning"}] == []


def test_a_familys_own_line_comes_before_the_general_one():
    assert meaning_of("indirect_cpu.read")["unit"] == "element"
    assert meaning_of("multiply_cpu.read")["unit"] == "byte"
    assert meaning_of("multiply_cpu.nonsense") is None
