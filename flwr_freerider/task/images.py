"""Image files as arrays of one size and colour mode."""

import io
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from flwr_freerider.errors import FreeRiderError
from flwr_freerider.task.encoding import PrivateError, check_size

MAX_IMAGE_SIDE = 64
IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm"}
File = Path | io.BytesIO


def read_image_folder(
    folder: Path, shape: tuple[int, ...] = ()
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Pixels and labels for training and, if the folder has them, for testing."""
    roots = [folder]
    if _images_by_class(folder / "train", depth="*/*"):
        roots = [root for root in (folder / "train", folder / "test") if root.is_dir()]
    listings = [_images_by_class(root, depth="*/**/*") for root in roots]
    if not all(listings):
        raise FreeRiderError(f"{folder} needs one subfolder of images for each class")
    pixels = to_pixels(folder, [[path for path, _ in listing] for listing in listings], shape)
    labels = [np.array([label for _, label in listing]) for listing in listings]
    return list(zip(pixels, labels, strict=True))


def to_pixels(
    source: Path | str, parts: Sequence[Sequence[File]], shape: tuple[int, ...] = ()
) -> list[np.ndarray]:
    """In the (channels, height, width) that a run asks for, or the first part's commonest."""
    if len(shape) == 3:
        mode, size = "L" if shape[0] == 1 else "RGB", (shape[2], shape[1])
    else:
        mode, size = _common_form(parts[0])
    check_size(source, sum(map(len, parts)) * size[0] * size[1] * len(mode))
    return [np.stack([_pixels(file, mode, size) for file in files]) for files in parts]


def _images_by_class(root: Path, depth: str) -> list[tuple[Path, str]]:
    found = ((path, path.relative_to(root).parts) for path in sorted(root.glob(depth)))
    return [
        (path, parts[0])
        for path, parts in found
        if path.suffix.lower() in IMAGE_SUFFIXES
        and not any(part.startswith((".", "__MACOSX")) for part in parts)
    ]


def _open(path: File) -> Image.Image:
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise PrivateError("cannot read an image", f"{path}: {error}") from error
    # Pillow's own conversion would clip 16-bit grey to white.
    if image.mode.startswith("I;16"):
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image


def _common_form(paths: Sequence[File]) -> tuple[str, tuple[int, int]]:
    """Grey unless there is colour, and the commonest size, judged on a spread of the images."""
    sizes: Counter[tuple[int, int]] = Counter()
    colour = False
    for path in paths[:: max(1, len(paths) // 100)]:
        image = _open(path).convert("RGB")
        image.thumbnail((MAX_IMAGE_SIDE, MAX_IMAGE_SIDE))
        sizes[image.size] += 1
        colour |= bool(np.ptp(np.asarray(image), axis=2).any())
    return "RGB" if colour else "L", sizes.most_common(1)[0][0]


def _pixels(path: File, mode: str, size: tuple[int, int]) -> np.ndarray:
    pixels = np.asarray(_open(path).convert(mode).resize(size))
    return np.atleast_3d(pixels).transpose(2, 0, 1)
