from dataclasses import replace

import numpy as np
import pytest

from convsel.problem.device_facts import DeviceFacts
from convsel.selection.estimate import estimate_seconds
from convsel.selection.profiles import Profile
from convsel.tuning.fit import Sample, fit, held_out_regrets, regrets

pytestmark = pytest.mark.lowest_versions

PRICES = {"host.launch": 1e-5, "kernel.fma": 2e-10, "kernel.read": 1e-10}


def samples(profile, count, interrupted=0.0):
    rng, found = np.random.default_rng(0), []
    for layer in range(count):
        variants = []
        for _ in range(5):
            work = {k: 1e-5 / price * 10 ** rng.uniform(0, 2) for k, price in PRICES.items()}
            counts = tuple((k.split(".")[0], {k.split(".")[1]: n}) for k, n in work.items())
            slowed = 3 if rng.random() < interrupted else 1
            variants.append((counts, slowed * estimate_seconds(counts, profile)))
        found.append(Sample(layer, variants))
    return found


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_the_fit_finds_the_prices_despite_interruptions(kind):
    true = Profile(DeviceFacts("test", kind), PRICES)
    fitted = fit(samples(true, 100, interrupted=0.05), true.facts)
    assert fitted.prices == pytest.approx(PRICES, rel=0.05)
    assert max(regrets(samples(true, 100), fitted)) < 1.05
    assert max(held_out_regrets(samples(true, 40), true.facts)) < 1.05


def test_a_prior_scales_the_prices_that_no_timing_speaks_of():
    prior = Profile(DeviceFacts("test", "cpu"), PRICES | {"unseen.fma": 1e-9})
    slower = replace(prior, prices={kind: 3 * price for kind, price in prior.prices.items()})
    assert fit(samples(slower, 20), prior.facts, prior).prices == pytest.approx(slower.prices, 0.05)
