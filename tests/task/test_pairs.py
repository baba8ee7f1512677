import numpy as np
import pytest

from flwr_freerider import FreeRiderError
from flwr_freerider.task.encoding import Encoding
from flwr_freerider.task.pairs import in_pairs
from flwr_freerider.task.samples import Dataset, Samples

MNIST_CLASS_SIZES = [6903, 7877, 6990, 7141, 6824, 6313, 6876, 7293, 6825, 6958]


def like_mnist():
    labels = np.repeat(np.arange(10), MNIST_CLASS_SIZES)
    images = Samples(np.tile(np.uint8([0, 255]), (70_000, 1, 1, 1)), labels)
    encoding = Encoding(classes=tuple("0123456789"), mean=(0.0,), std=(1.0,))
    return Dataset(images[:60_000], images[60_000:], encoding)


def test_too_few_samples_are_refused():
    with pytest.raises(FreeRiderError, match="nothing to hold out"):
        in_pairs(like_mnist(), 2)


def test_the_split_is_the_moon_papers():
    split = in_pairs(like_mnist(), 0)
    sizes = sorted(map(len, split.sites.values()))
    assert (sizes[0], sizes[-1], sum(sizes)) == (1004, 9738, 70_000)
    classes = [set(split.train.y[rows]) for rows in split.sites.values()]
    assert classes == [{first, first + 1} for first in range(0, 10, 2) for _ in range(4)]
    assert len(split.test) == sum(size // 4 for size in sizes)
    assert np.unique(split.test.inputs()).tolist() == [-1, 1]
