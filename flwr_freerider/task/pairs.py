"""MNIST as the MOON paper had it from PFLlib: 20 sites, in five groups that share two classes."""

import numpy as np

from flwr_freerider.errors import FreeRiderError
from flwr_freerider.task.encoding import Encoding
from flwr_freerider.task.samples import Dataset, Samples

SITES_A_PAIR, HELD_OUT = 4, 0.25


def in_pairs(mnist: Dataset, samples_per_client: int) -> Dataset:
    """All 70,000 images with pixels in [-1, 1]. The test set is the sites' held-out quarters."""
    parts = mnist.train, mnist.test
    pooled = Samples(np.concatenate([p.x for p in parts]), np.concatenate([p.y for p in parts]))
    pooled = pooled[: 5 * SITES_A_PAIR * samples_per_client or None]
    sizes, rng = np.random.RandomState(1), np.random.default_rng(0)  # PFLlib's seed, and ours
    pieces = []
    for label in range(10):
        rows = np.flatnonzero(pooled.y == label)
        # Three sites get up to a fair share of the class, and the fourth gets the rest.
        fair = len(rows) / SITES_A_PAIR
        counts = sizes.randint(max(1, int(fair / 10)), max(2, int(fair)), SITES_A_PAIR - 1)
        pieces.append(np.split(rows, counts.cumsum()))
    shares = [
        rng.permutation(np.concatenate(both))
        for pair in zip(pieces[::2], pieces[1::2], strict=True)
        for both in zip(*pair, strict=True)
    ]
    if min(map(len, shares)) * HELD_OUT < 1:
        raise FreeRiderError("a site of mnist-pairs has nothing to hold out: give it more samples")
    test = pooled[np.concatenate([rows[: int(len(rows) * HELD_OUT)] for rows in shares])]
    encoding = Encoding(classes=mnist.encoding.classes, mean=(127.5,), std=(127.5,))
    sites = {f"client-{number}": rows for number, rows in enumerate(shares)}
    return Dataset(pooled, test, encoding, sites).scaled(encoding)
