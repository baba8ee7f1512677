"""The user's own arrays, from a .npz file or from images."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from flwr_freerider.errors import FreeRiderError
from flwr_freerider.task.encoding import (
    MAX_BYTES,
    Encoding,
    check_not_a_quantity,
    check_size,
    classes_of,
    numbered,
)
from flwr_freerider.task.samples import Dataset, Samples, split_off_test
from flwr_freerider.task.saved import SavedTask

Part = tuple[np.ndarray, np.ndarray]


def read_npz(path: Path) -> list[Part]:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size <= MAX_BYTES:
            with np.load(path, allow_pickle=False) as file:
                arrays = {name.lower(): np.asarray(file[name]) for name in file.files}
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise FreeRiderError(f"cannot read {path} as a .npz of plain arrays: {error}") from error
    check_size(path, size)
    parts = [
        (arrays[f"x{suffix}"], arrays[f"y{suffix}"])
        for suffix in (("_train", "_test") if "x_train" in arrays else ("", "_test"))
        if f"x{suffix}" in arrays and f"y{suffix}" in arrays
    ]
    if not ({"x", "y"} <= arrays.keys() or {"x_train", "y_train"} <= arrays.keys()):
        raise FreeRiderError(
            f"{path} needs arrays x and y, or x_train and y_train; it has {', '.join(arrays)}"
        )
    return parts


def from_arrays(
    source: Path | str, parts: Sequence[Part], classes: Sequence[str], saved: SavedTask | None
) -> Dataset:
    """From a part for training and one for testing, or from one part to split."""
    checked = [(_inputs(source, x), _labels(source, y, len(x))) for x, y in parts]
    if len({x.shape[1:] for x, _ in checked}) > 1:
        raise FreeRiderError(f"{source}: the training and test examples differ in shape")
    found, counts = np.unique(np.concatenate([y for _, y in checked]), return_counts=True)
    if found.dtype.kind == "i" and not (classes or saved):
        check_not_a_quantity(f"{source}: y", [*map(str, found)], counts)
    names = classes_of(source, classes or map(str, found))
    samples = [Samples(x, numbered(source, y, names)) for x, y in checked]
    if len(samples) == 1:
        samples = [samples[0][rows] for rows in split_off_test(len(samples[0]))]
    train, test = samples
    if not len(test):
        raise FreeRiderError(f"{source} has too few examples to keep any for testing")
    encoding = Encoding(classes=names).fitted_to(train.x)
    return Dataset(train, test, encoding).scaled(encoding)


def site_samples(source: Path, part: Part, encoding: Encoding) -> Samples:
    x, y = part
    if encoding.columns:
        raise FreeRiderError(f"the server's dataset is a table, but {source} is not one")
    labels = numbered(source, _labels(source, y, len(x := _inputs(source, x))), encoding.classes)
    return Samples(x, labels)


def version_1_encoding(dataset: Dataset) -> Encoding:
    """The scale on which format version 1 trained: 1/255 for what looked like pixels, or none."""
    parts = dataset.train.x, dataset.test.x
    low, high = min(x.min() for x in parts), max(x.max() for x in parts)
    are_pixels = low >= 0 and 127 < high <= 255 and not np.mod(parts[0][:100], 1).any()
    return Encoding(classes=dataset.encoding.classes, std=(255 if are_pixels else 1,))


def _inputs(source: Path | str, x: np.ndarray) -> np.ndarray:
    """Rows of features, or images with their channels first."""
    if x.dtype.kind not in "buif" or not 2 <= x.ndim <= 4 or not x.size:
        raise FreeRiderError(
            f"{source}: x must hold numbers, one row or image an example, not {x.dtype} {x.shape}"
        )
    if x.dtype.kind == "f" and not (np.abs(x) <= np.finfo(np.float32).max).all():
        raise FreeRiderError(f"{source}: x holds NaN or infinite values")
    if x.ndim == 3:
        return x[:, None]
    if x.ndim == 4 and x.shape[3] <= 4 < x.shape[1]:
        return np.ascontiguousarray(x.transpose(0, 3, 1, 2))
    return x


def _labels(source: Path | str, y: np.ndarray, count: int) -> np.ndarray:
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif y.ndim == 2 and y.dtype.kind in "buif" and (y.sum(axis=1) == 1).all():
        y = y.argmax(axis=1)
    if y.shape != (count,):
        raise FreeRiderError(f"{source}: {count} examples need {count} labels, not {y.shape}")
    if y.dtype.kind in "US":
        return y.astype(str)
    if y.dtype.kind not in "buif" or not (np.isfinite(y) & (y == np.round(y.astype(float)))).all():
        raise FreeRiderError(f"{source}: labels must be whole numbers or text")
    return y.astype(np.int64)
