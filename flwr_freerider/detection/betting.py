"""Adding up p-values over any number of rounds, with a bound that holds whenever one looks.

With z the normal score of a p-value, exp(bz - b²/2) has mean 1 or less for an honest client. A new
stake of 1/(n(n+1)) joins at the n-th test, so late riders start afresh, and the stakes sum to 1. By
Ville's inequality the wealth then ever reaches 1/p with a chance of p at most.
"""

import math

import numpy as np

from flwr_freerider.detection.chance import z_for

# Small bets with all the wealth find steady weak evidence. Large bets with a part of it find a
# rider that rides now and then, since an honest round loses no more than that part.
BETS = np.array([0.6, 1.3, 2.5, 4.0, 8.0, 16.0])
STAKES = np.array([0.999, 0.999, 0.9, 0.2, 0.2, 0.2])
_LOG_UNSTAKED, _LOG_STAKED = np.log1p(-STAKES), np.log(STAKES) - BETS**2 / 2


def bet(wealth: np.ndarray | None, p: float, tests: int, most: float) -> np.ndarray:
    """Each bet's log wealth after the `tests`-th p-value, which adds `most` at most."""
    z = z_for(min(max(p, 1e-300), 1 - 1e-16))
    gains = np.logaddexp(_LOG_UNSTAKED, _LOG_STAKED + BETS * z)
    fresh = -math.log(tests * (tests + 1) * len(BETS))
    before = fresh if wealth is None else np.logaddexp(wealth, fresh)
    return np.asarray(before + np.minimum(gains, most))


def total(wealth: np.ndarray) -> float:
    return float(np.logaddexp.reduce(wealth))
