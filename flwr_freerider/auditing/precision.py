"""Weights that were stored with fewer digits than they were trained with."""

import numpy as np

from flwr_freerider.detection.weights import Weights


def from_bfloat16(data: np.ndarray) -> np.ndarray:
    """NumPy has no such type. It is the upper half of a float32."""
    return np.asarray(data.view("<u2").astype(np.uint32) << 16).view(np.float32)


def is_same_model(first: Weights, second: Weights) -> bool:
    """Whether the arrays that both have differ by nothing but the rounding of one of them."""
    keys = first.keys() & second.keys()
    return bool(keys) and all(
        _rounds_to(first[key], second[key]) or _rounds_to(second[key], first[key]) for key in keys
    )


def _rounds_to(exact: np.ndarray, rounded: np.ndarray) -> bool:
    if exact.shape != rounded.shape or not exact.dtype.kind == rounded.dtype.kind == "f":
        return np.array_equal(exact, rounded)
    with np.errstate(over="ignore"):
        single, half = exact.astype(np.float32), exact.astype(np.float16)
        bits = single.view(np.uint32)
        nearest = bits + 0x7FFF + (bits >> 16 & 1)  # a tie goes to the even one
    bfloat16s = [from_bfloat16(np.asarray(one >> 16, "<u2")) for one in (nearest, bits)]
    return any(np.array_equal(one, rounded) for one in (exact, single, half, *bfloat16s))
