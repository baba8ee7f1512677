"""Telling a change of the weights from the rounding of their numbers."""

import numpy as np

SINGLE_PRECISION = float(np.finfo(np.float32).eps)
ROUNDING = 4 * SINGLE_PRECISION  # of a few arithmetic operations
USUAL_WEIGHT = 0.1  # smaller arrays, such as biases, are rounded beside numbers of this size


def is_rounded(exact: np.ndarray, copy: np.ndarray) -> bool:
    """Whether the two are equal but for rounding: by arithmetic, or to float16 or bfloat16.

    >>> weights = np.array([0.1234567, -2.345678])
    >>> is_rounded(weights, weights.astype(np.float16)), is_rounded(weights, weights + 1e-4)
    (True, False)
    """
    if np.array_equal(exact, copy):
        return True
    if exact.shape != copy.shape or not exact.dtype.kind == copy.dtype.kind == "f":
        return False
    with np.errstate(over="ignore", invalid="ignore"):
        single, half = exact.astype(np.float32), exact.astype(np.float16)
        if np.abs(copy - single).max() <= ROUNDING * max(np.abs(single).max(), USUAL_WEIGHT):
            return True
        bits = single.view(np.uint32)
        nearest = bits + 0x7FFF + (bits >> 16 & 1)  # a tie goes to the even one
    # A bfloat16 is the upper half of a float32. Libraries round to it, or cut the rest off.
    bfloat16s = [np.asarray(one & 0xFFFF_0000).view(np.float32) for one in (nearest, bits)]
    return np.array_equal(half, copy) or any(np.array_equal(one, copy) for one in bfloat16s)
