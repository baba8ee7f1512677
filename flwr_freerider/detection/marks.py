"""The watermark: faint secret marks on the model that goes out, which a replay carries back."""

import hashlib
import math

import numpy as np

from flwr_freerider.detection.geometry import rms
from flwr_freerider.detection.weights import Weights

# Of the layer's last global step. Few weights need stronger marks to show a replay at all.
FAINTEST_SHARE, STRONGEST_SHARE, WANTED_Z = 0.2, 0.4, 2.2
FEWEST_MARKS = 16
FROZEN = 1e-5  # averaging moves an untouched layer by rounding error, which stays under this


def draw_marks(secret: bytes, number: int, model: Weights, now: Weights, then: Weights) -> Weights:
    """Marks for those of the blocks `now` that have moved since `then`."""
    steps = {key: rms(block - then[key]) for key, block in now.items()}
    moved = [key for key, block in now.items() if steps[key] > FROZEN * rms(block)]
    count = sum(now[key].size for key in moved)
    if count < FEWEST_MARKS:
        return {}
    share = min(max(FAINTEST_SHARE, WANTED_Z / math.sqrt(count)), STRONGEST_SHARE)
    marks = {}
    for key in moved:
        block, dtype = now[key], model[key].dtype
        # Half precision would round a fainter mark away.
        strength = max(share * steps[key], 0.5 * float(np.finfo(dtype).eps) * rms(block))
        marked = block + strength * _gaussian(secret, f"mark/{number}/{key}", block.size)
        marks[key] = marked.astype(dtype).astype(np.float32) - block
    return marks


def keyed_words(secret: bytes, label: str, count: int) -> np.ndarray:
    return np.frombuffer(hashlib.shake_256(secret + label.encode()).digest(4 * count), "<u4")


def _gaussian(secret: bytes, label: str, count: int) -> np.ndarray:
    """Box-Muller on a keyed hash, so that no mark tells anything about another."""
    radius, angle = ((keyed_words(secret, label, 2 * count) + 0.5) / 2**32).reshape(2, count)
    return np.asarray(np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * angle))
