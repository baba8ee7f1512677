"""The named data sets, and the choice between them and the user's own."""

import gzip
import math
import os
import re
import struct
import zlib
from functools import lru_cache
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

from flwr_freerider.config import NAMED_SETS, RunConfig
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.task.encoding import Encoding
from flwr_freerider.task.images import read_image_folder
from flwr_freerider.task.own_data import from_arrays, read_npz, site_samples
from flwr_freerider.task.pairs import in_pairs
from flwr_freerider.task.samples import Dataset, Samples, split_off_test
from flwr_freerider.task.saved import SavedTask
from flwr_freerider.task.sources import SUFFIXES, is_hub_clone, tables_at

# torchvision's name for the set, and the mean and deviation of its training pixels
IDX_SETS = {"mnist": ("MNIST", 33.3, 78.6), "fashion-mnist": ("FashionMNIST", 72.9, 90.0)}
DOWNLOAD_DIR = "data"
HUB_ID = re.compile(r"(\w[\w.-]*/[\w.-]+)(?::([\w.-]+))?")


def dataset_of(config: RunConfig, saved: SavedTask | None = None) -> Dataset:
    """A run that has begun reads its tables into the columns and classes that it saved."""
    if config.dataset == "mnist-pairs":
        return _mnist_pairs(config.data_dir, config.samples_per_client)
    return load_dataset(
        config.dataset,
        config.data_dir,
        config.classes,
        config.label,
        config.site,
        config.differing_columns,
        saved,
    )


@lru_cache(maxsize=2)
def load_dataset(
    name: str,
    data_dir: str = "",
    classes: str = "",
    label: str = "",
    site: str = "",
    differing: str = "",
    saved: SavedTask | None = None,
) -> Dataset:
    """The readers of tables are imported late: a real node pays for imports with each message."""
    path, names = Path(name).expanduser(), [c.strip() for c in classes.split(",") if classes]
    if name not in NAMED_SETS and (files := tables_at(path, label)):
        from flwr_freerider.task.tables import load_tables

        return load_tables(path, files, names, label, site, differing, saved)
    if site:
        raise FreeRiderError(f"`site` names a column, and {name!r} is not a table that exists")
    if name == "digits":
        return _digits()
    if name in IDX_SETS:
        return _idx_set(name, Path(data_dir).expanduser() if data_dir else _download(name))
    if origin := _on_hub(name, path):
        from flwr_freerider.task.hub import load_from_hub

        return load_from_hub(*origin, names, label, saved)
    if not os.path.exists(path):
        raise FreeRiderError(
            f"dataset {name!r} is not {', '.join(NAMED_SETS)}, a Hugging Face id such as "
            "owner/name, or an existing file or folder"
        )
    parts = read_image_folder(path) if path.is_dir() else read_npz(path)
    return from_arrays(path, parts, names, saved)


def load_site(
    name: str, label: str, encoding: Encoding, shape: tuple[int, ...], differing: str = ""
) -> Dataset:
    """A real site's data, in the server's encoding. It trains on all of it."""
    path = Path(name).expanduser()
    if not os.path.exists(path):
        raise FreeRiderError(f"this site's data, {name!r}, is not an existing file or folder")
    if files := tables_at(path, label):
        from flwr_freerider.task.tables import load_site_tables

        samples = load_site_tables(path, files, encoding, label, differing)
    else:
        parts = read_image_folder(path, shape) if path.is_dir() else read_npz(path)
        samples = site_samples(path, parts[0], encoding)
    return Dataset(samples, samples[:0], encoding).scaled(encoding)


def _on_hub(name: str, path: Path) -> tuple[str, str] | None:
    """The set and its subset. A mistyped path is not sent to the hub."""
    if name == "cifar10":
        return "uoft-cs/cifar10", ""
    if is_hub_clone(path):
        return str(path), ""
    match = HUB_ID.fullmatch(name)
    if not match or os.path.exists(path.parent) or path.suffix.lower() in {*SUFFIXES, ".npz"}:
        return None
    return match[1], match[2] or ""


@lru_cache(maxsize=1)
def _mnist_pairs(data_dir: str, samples_per_client: int) -> Dataset:
    return in_pairs(load_dataset("mnist", data_dir), samples_per_client)


def _digits() -> Dataset:
    # Importing scikit-learn would cost a real node seconds for each message.
    file = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    table = np.loadtxt(str(file), np.uint8, delimiter=",")
    samples = Samples(table[:, :-1].reshape(-1, 1, 8, 8), table[:, -1].astype(np.int64))
    train, test = split_off_test(len(samples))
    return _ten_classes(samples[train], samples[test], 4.9, 6.0)


def _ten_classes(train: Samples, test: Samples, mean: float, std: float) -> Dataset:
    encoding = Encoding(classes=tuple("0123456789"), mean=(mean,), std=(std,))
    return Dataset(train, test, encoding).scaled(encoding)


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
        return Samples(images[:, None], labels.astype(np.int64))

    return _ten_classes(part("train"), part("t10k"), mean, std)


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
