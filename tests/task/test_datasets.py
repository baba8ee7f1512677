import gzip
import struct

import numpy as np
import pytest
from sklearn.datasets import load_digits

from flwr_freerider.errors import FreeRiderError
from flwr_freerider.task.datasets import load_dataset

IMAGES = np.random.default_rng(0).integers(256, size=(20, 28, 28), dtype=np.uint8)
LABELS = np.arange(20, dtype=np.uint8) % 10


def write_idx(folder, zipped=False):
    folder.mkdir(parents=True, exist_ok=True)
    for prefix in ("train", "t10k"):
        for name, array in [("images-idx3", IMAGES), ("labels-idx1", LABELS)]:
            header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
            data = header + array.tobytes()
            path = folder / f"{prefix}-{name}-ubyte{'.gz' * zipped}"
            path.write_bytes(gzip.compress(data) if zipped else data)


def test_the_digits_are_scikit_learns():
    ours, theirs = load_dataset("digits"), load_digits()
    pairs = {
        (x.tobytes(), y)
        for part in (ours.train, ours.test)
        for x, y in zip(part.x, part.y, strict=True)
    }
    images = theirs.images.astype(np.uint8)
    assert pairs == {(x.tobytes(), y) for x, y in zip(images, theirs.target, strict=True)}


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(
    ("name", "place"),
    [("mnist", "MNIST/raw"), ("mnist", ""), ("fashion-mnist", "FashionMNIST/raw")],
)
def test_idx_files_are_read_in_either_layout(tmp_path, name, place, zipped):
    write_idx(tmp_path / place, zipped)
    train = load_dataset(name, str(tmp_path)).train
    assert np.array_equal(train.x[:, 0], IMAGES) and np.array_equal(train.y, LABELS)


@pytest.mark.parametrize("zipped", [False, True])
def test_a_truncated_file_is_named(tmp_path, zipped):
    write_idx(tmp_path, zipped)
    (path,) = tmp_path.glob("train-images*")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(FreeRiderError, match=path.name):
        load_dataset("mnist", str(tmp_path))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FreeRiderError, match="found no train-images"):
        load_dataset("mnist", str(tmp_path))
