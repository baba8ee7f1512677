import math

import numpy as np
import pytest
from scipy.stats import norm

from flwr_freerider.detection.betting import bet, total


@pytest.mark.parametrize("tests", [1, 2, 30])
def test_an_honest_round_adds_exactly_its_new_stake_to_the_expected_wealth(tests):
    """This is the bound itself, by quadrature: any bet with a mean over 1 fails it."""
    before = None if tests == 1 else bet(None, 0.1, 1, math.inf)
    z = np.linspace(-8, 26, 3401)
    after = [total(bet(before, norm.sf(one), tests, math.inf)) for one in z]
    expected = np.trapezoid(np.exp(after + norm.logpdf(z)), z)
    held = 0 if before is None else math.exp(total(before))
    assert expected == pytest.approx(held + 1 / (tests * (tests + 1)), rel=1e-6)


def test_weak_evidence_adds_up_even_after_a_long_honest_start():
    wealth = None
    for test, z in enumerate([0] * 100 + [2] * 15, 1):
        wealth = bet(wealth, norm.sf(z), test, most=math.inf)
    assert total(wealth) > math.log(1e6)
