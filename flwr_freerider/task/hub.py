"""Hugging Face data sets of images or tables, through flwr-datasets."""

import io
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
from flwr_datasets import FederatedDataset

from flwr_freerider.errors import FreeRiderError
from flwr_freerider.task.encoding import fold
from flwr_freerider.task.headers import require_column
from flwr_freerider.task.images import to_pixels
from flwr_freerider.task.labels import labelled
from flwr_freerider.task.own_data import from_arrays
from flwr_freerider.task.samples import Dataset, split_off_test
from flwr_freerider.task.saved import SavedTask
from flwr_freerider.task.sheets import as_text, check_shape
from flwr_freerider.task.tables import from_cells, known_classes


def load_from_hub(
    name: str, subset: str, classes: list[str], label: str, saved: SavedTask | None
) -> Dataset:
    splits = _splits(name, subset)
    features = {fold(key): (key, kind) for key, kind in splits[0].features.items()}
    class_columns = [
        key for key, kind in features.values() if isinstance(kind, datasets.ClassLabel)
    ]
    label = label or (class_columns[0] if len(class_columns) == 1 else "label")
    require_column(name, features, "label", label)
    label, kind = features[fold(label)]
    parts = [_labelled(split, label, kind) for split in splits]
    if not len(parts[0]):
        raise FreeRiderError(f"{name} has no labelled example to train on")
    parts = [part for part in parts if len(part)][:2]  # a contest hides its test labels

    pictures = [key for key, kind in features.values() if isinstance(kind, datasets.Image)]
    if pictures:
        pixels = to_pixels(name, [_files(part[pictures[0]]) for part in parts])
        labels = [np.array(part[label].to_pylist()) for part in parts]
        return from_arrays(name, list(zip(pixels, labels, strict=True)), classes, saved)
    check_shape(name, sum(map(len, parts)), len(features))
    declared = sorted(kind.names) if isinstance(kind, datasets.ClassLabel) else []
    known = known_classes(classes or declared, saved)
    cells = labelled(as_text(name, pa.concat_tables(parts)), fold(label), known)
    for_training = np.count_nonzero(cells.index.get_level_values(1) <= len(parts[0]))
    train, test = np.split(np.arange(len(cells)), [for_training])
    if not len(test):
        train, test = split_off_test(len(cells))
    return from_cells(name, cells, train, test, known, label, saved)


def _splits(name: str, subset: str) -> list[Any]:
    """The training split, and then those that could serve for testing."""
    with warnings.catch_warnings(action="ignore"):  # about each set that its makers have not tried
        federated = FederatedDataset(
            dataset=name, subset=subset or None, partitioners={}, shuffle=False
        )
    try:
        splits = [federated.load_split("train")]
    except Exception as error:
        cause = " ".join(str(error).split())
        raise FreeRiderError(
            f"dataset {name!r} is not a local path, and flwr-datasets cannot load it: {cause}"
        ) from error
    for split in ("test", "validation", "valid"):
        with suppress(ValueError):
            splits.append(federated.load_split(split))
    return splits


def _labelled(split: Any, label: str, kind: object) -> pa.Table:
    """With classes by their names, as a site's own files have them."""
    table = split.with_format("arrow")[:]
    if isinstance(kind, datasets.ClassLabel):
        names = dict(enumerate(kind.names))
        named = pa.array([names.get(number) for number in table[label].to_pylist()], pa.string())
        table = table.set_column(table.column_names.index(label), label, named)
    return table.filter(table[label].is_valid())


def _files(images: pa.ChunkedArray) -> list[Path | io.BytesIO]:
    return [
        io.BytesIO(image["bytes"]) if image["bytes"] else Path(image["path"])
        for image in images.to_pylist()
    ]
