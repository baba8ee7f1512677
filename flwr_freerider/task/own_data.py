"""The user's own data: a .npz file, or a folder with one subfolder of images for each class."""

import zipfile
import zlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from flwr_freerider.errors import FreeRiderError
from flwr_freerider.task.samples import Dataset, Samples

MAX_BYTES = 4 * 2**30
MAX_CLASSES = 10_000
MAX_IMAGE_SIDE = 64
IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm"}

Part = tuple[np.ndarray, np.ndarray]


def split_off_test(samples: Samples) -> tuple[Samples, Samples]:
    """Keep a fifth for testing: the same fifth whatever the run's seed."""
    order = np.random.default_rng(0).permutation(len(samples))
    held = max(1, len(samples) // 5)
    return samples[order[held:]], samples[order[:held]]


def load_npz(path: Path, class_names: list[str] | None) -> Dataset:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size <= MAX_BYTES:
            with np.load(path, allow_pickle=False) as file:
                arrays = {name.lower(): np.asarray(file[name]) for name in file.files}
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise FreeRiderError(f"cannot read {path} as a .npz of plain arrays: {error}") from error
    _check_size(path, size)
    parts = [
        (arrays[f"x{suffix}"], arrays[f"y{suffix}"])
        for suffix in (("_train", "_test") if "x_train" in arrays else ("", "_test"))
        if f"x{suffix}" in arrays and f"y{suffix}" in arrays
    ]
    if not ({"x", "y"} <= arrays.keys() or {"x_train", "y_train"} <= arrays.keys()):
        raise FreeRiderError(
            f"{path} needs arrays x and y, or x_train and y_train; it has {', '.join(arrays)}"
        )
    return _dataset(path, parts, class_names)


def load_image_folder(folder: Path, class_names: list[str] | None) -> Dataset:
    roots = [folder]
    if _images_by_class(folder / "train", depth="*/*"):
        roots = [root for root in (folder / "train", folder / "test") if root.is_dir()]
    listings = [_images_by_class(root, depth="*/**/*") for root in roots]
    if not all(listings):
        raise FreeRiderError(f"{folder} needs one subfolder of images for each class")
    mode, size = _common_form([path for path, _ in listings[0]])
    _check_size(folder, sum(map(len, listings)) * size[0] * size[1] * len(mode))
    parts = [
        (
            np.stack([_pixels(path, mode, size) for path, _ in listing]),
            np.array([label for _, label in listing]),
        )
        for listing in listings
    ]
    return _dataset(folder, parts, class_names)


def _images_by_class(root: Path, depth: str) -> list[tuple[Path, str]]:
    found = ((path, path.relative_to(root).parts) for path in sorted(root.glob(depth)))
    return [
        (path, parts[0])
        for path, parts in found
        if path.suffix.lower() in IMAGE_SUFFIXES
        and not any(part.startswith((".", "__MACOSX")) for part in parts)
    ]


def _open(path: Path) -> Image.Image:
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise FreeRiderError(f"cannot read the image {path}: {error}") from error
    # Pillow's own conversion would clip 16-bit grey to white.
    if image.mode.startswith("I;16"):
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image


def _common_form(paths: list[Path]) -> tuple[str, tuple[int, int]]:
    """Grey unless there is colour, and the commonest size, judged on a spread of the images."""
    sizes: Counter[tuple[int, int]] = Counter()
    colour = False
    for path in paths[:: max(1, len(paths) // 100)]:
        image = _open(path).convert("RGB")
        image.thumbnail((MAX_IMAGE_SIDE, MAX_IMAGE_SIDE))
        sizes[image.size] += 1
        colour |= bool(np.ptp(np.asarray(image), axis=2).any())
    return "RGB" if colour else "L", sizes.most_common(1)[0][0]


def _pixels(path: Path, mode: str, size: tuple[int, int]) -> np.ndarray:
    pixels = np.asarray(_open(path).convert(mode).resize(size))
    return np.atleast_3d(pixels).transpose(2, 0, 1)


def _check_size(source: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise FreeRiderError(f"{source} unpacks to {size / 2**30:.1f} GiB; the limit is 4 GiB")


def _dataset(source: Path, parts: Sequence[Part], class_names: list[str] | None) -> Dataset:
    inputs = [_inputs(source, x) for x, _ in parts]
    labels = [_labels(source, y, len(x)) for x, y in parts]
    if len({x.shape[1:] for x in inputs}) > 1:
        raise FreeRiderError(f"{source}: the training and test examples differ in shape")
    names = class_names or [str(label) for label in np.unique(np.concatenate(labels))]
    if not 2 <= len(names) <= MAX_CLASSES:
        raise FreeRiderError(f"{source} has {len(names)} classes; 2 to {MAX_CLASSES} are needed")
    number = {name: index for index, name in enumerate(names)}
    if unknown := {str(label) for y in labels for label in y} - number.keys():
        raise FreeRiderError(f"{source} has the class {min(unknown)!r}, which `classes` lacks")
    # Pixel values are scaled however they were saved; other numbers are the user's to scale.
    first = inputs[0]
    are_pixels = first.min() >= 0 and 127 < first.max() <= 255 and not np.mod(first[:100], 1).any()
    samples = [
        Samples(x, np.array([number[str(label)] for label in y]), std=255 if are_pixels else 1)
        for x, y in zip(inputs, labels, strict=True)
    ]
    train, test = samples if len(samples) == 2 else split_off_test(samples[0])
    return Dataset(train, test, len(names))


def _inputs(source: Path, x: np.ndarray) -> np.ndarray:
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


def _labels(source: Path, y: np.ndarray, count: int) -> np.ndarray:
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
