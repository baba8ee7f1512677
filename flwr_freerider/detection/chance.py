"""Thresholds for statistics that are standard normal in noise, from the chance of passing them."""

import math
from statistics import NormalDist

import numpy as np


def z_for(chance: float) -> float:
    """
    >>> round(z_for(0.025), 2)
    1.96
    """
    return -NormalDist().inv_cdf(chance)


def chi_squared_z(terms: np.ndarray) -> float:
    """The sum of these squares of standard normals, as a z, by Wilson and Hilferty."""
    if not len(terms):
        return 0.0
    variance = 2 / (9 * len(terms))
    return float((np.cbrt(terms.mean()) - 1 + variance) / math.sqrt(variance))


# Noise that passes one of these is taken for training, which delays a rider's conviction.
HINTED, LIKELY, SURE = z_for(1 / 40), z_for(1 / 750), z_for(1 / 4000)
