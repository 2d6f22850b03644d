import numpy as np
import pytest

from convsel import engine
from convsel.graph.fusion import fuse
from tests.graph.normalized_chain import add_shift, chain, exact_result


@pytest.mark.mesa
def test_a_norm_with_a_fused_shift_is_right(device):
    add_shift(graph := chain(shape := (3, 8, 9, 7)))
    rng = np.random.default_rng(0)
    x, time = (rng.normal(size=each).astype(np.float16) for each in (shape, (3, 8, 1, 1)))
    expected, y = exact_result(graph, x, time), np.empty_like(x)
    fuse(graph)
    assert graph.operators[1].shift is graph.inputs["time"]
    engine.compile_graph(graph, device).run([x, time], [y])
    np.testing.assert_allclose(y, expected, atol=1e-2)
