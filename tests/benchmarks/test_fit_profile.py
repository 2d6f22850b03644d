import numpy as np
import pytest

from benchmarks.fit_profile import fit, regrets


def test_the_fit_finds_the_prices_despite_interruptions():
    rng, prices = np.random.default_rng(0), {"launch": 1e-5, "fma": 2e-10, "read": 1e-10}
    samples = []
    for _ in range(100):
        counts = [
            {kind: 1e-5 / price * 10 ** rng.uniform(0, 2) for kind, price in prices.items()}
            for _ in range(5)
        ]
        samples.append([(c, sum(c[kind] * prices[kind] for kind in c)) for c in counts])
    noisy = [[(c, t * (3 if rng.random() < 0.05 else 1)) for c, t in sample] for sample in samples]
    assert fit(noisy) == pytest.approx(prices, rel=0.05)
    assert max(regrets(samples, fit(noisy))) < 1.05
