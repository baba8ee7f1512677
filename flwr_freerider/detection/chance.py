"""Thresholds for statistics that are standard normal in noise, from the chance of passing them."""

from statistics import NormalDist

import numpy as np


def z_for(chance: float) -> float:
    """
    >>> round(z_for(0.025), 2)
    1.96
    """
    return -NormalDist().inv_cdf(chance)


def chi_squared_z(terms: np.ndarray) -> float:
    """The sum of these squares of standard normals, as a z."""
    return float(sum_of_squares_z(terms.sum(), len(terms))) if len(terms) else 0.0


def sum_of_squares_z(sums: np.ndarray, terms: np.ndarray | int) -> np.ndarray:
    """Each sum of so many squares of standard normals, as a z, by Wilson and Hilferty."""
    variance = 2 / (9 * terms)
    return np.asarray((np.cbrt(sums / terms) - 1 + variance) / np.sqrt(variance))


# Noise that passes one of these is taken for training, which delays a rider's conviction.
HINTED, LIKELY, SURE = z_for(1 / 40), z_for(1 / 750), z_for(1 / 4000)
