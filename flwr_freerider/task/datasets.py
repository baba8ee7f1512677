"""The named data sets, and the choice between them and the user's own."""

import gzip
import math
import struct
import zlib
from functools import lru_cache
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

from flwr_freerider.errors import FreeRiderError
from flwr_freerider.task.own_data import load_image_folder, load_npz, split_off_test
from flwr_freerider.task.samples import Dataset, Samples

# torchvision's name for the set, and the mean and deviation of its training pixels
IDX_SETS = {"mnist": ("MNIST", 33.3, 78.6), "fashion-mnist": ("FashionMNIST", 72.9, 90.0)}
DOWNLOAD_DIR = "data"


@lru_cache(maxsize=2)
def load_dataset(name: str, data_dir: str = "", classes: str = "") -> Dataset:
    if name == "digits":
        return _digits()
    if name in IDX_SETS:
        return _idx_set(name, Path(data_dir).expanduser() if data_dir else _download(name))
    path = Path(name).expanduser()
    class_names = [part.strip() for part in classes.split(",")] if classes else None
    if path.is_dir():
        return load_image_folder(path, class_names)
    if path.is_file():
        return load_npz(path, class_names)
    raise FreeRiderError(
        f"dataset {name!r} is not digits, mnist, fashion-mnist, or an existing file or folder"
    )


def _digits() -> Dataset:
    # Importing scikit-learn would cost a real node seconds for each message.
    file = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    table = np.loadtxt(str(file), np.uint8, delimiter=",")
    samples = Samples(table[:, :-1].reshape(-1, 1, 8, 8), table[:, -1].astype(np.int64), 4.9, 6.0)
    return Dataset(*split_off_test(samples), classes=10)


def _download(name: str) -> Path:
    import torchvision

    try:
        getattr(torchvision.datasets, IDX_SETS[name][0])(DOWNLOAD_DIR, download=True)
    except (RuntimeError, OSError) as error:
        raise FreeRiderError(
            f"could not download {name}: set data-dir to a folder with its IDX files"
        ) from error
    return Path(DOWNLOAD_DIR)


def _idx_set(name: str, folder: Path) -> Dataset:
    layout, mean, std = IDX_SETS[name]
    places = [folder / layout / "raw", folder / "raw", folder]

    def part(prefix: str) -> Samples:
        images = _read_idx(_find(places, f"{prefix}-images-idx3-ubyte"), dimensions=3)
        labels = _read_idx(_find(places, f"{prefix}-labels-idx1-ubyte"), dimensions=1)
        if len(images) != len(labels) or not len(labels) or labels.max() > 9:
            raise FreeRiderError(
                f"{folder}: the {len(images)} {prefix} images need as many labels from 0 to 9"
            )
        return Samples(images[:, None], labels.astype(np.int64), mean, std)

    return Dataset(part("train"), part("t10k"), classes=10)


def _find(places: list[Path], name: str) -> Path:
    # Some archive tools unpack "images-idx3" as "images.idx3".
    for place in places:
        for spelling in (name, f"{name}.gz", name.replace("-idx", ".idx")):
            if (place / spelling).is_file():
                return place / spelling
    raise FreeRiderError(f"found no {name} or {name}.gz in {places[-1]} or {places[0]}")


def _read_idx(path: Path, dimensions: int) -> np.ndarray:
    try:
        raw = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        magic, *shape = struct.unpack_from(f">{1 + dimensions}I", raw)
    except (OSError, EOFError, zlib.error, struct.error) as error:
        raise FreeRiderError(f"cannot read {path}: {error}") from error
    header = 4 * (1 + dimensions)
    if magic != 0x800 + dimensions or len(raw) != header + math.prod(shape):
        raise FreeRiderError(f"{path} is not a whole IDX file of bytes")
    return np.frombuffer(raw, np.uint8, offset=header).reshape(shape)
