"""Hugging Face's format, from a local folder: tests reach no network."""

import datasets
import numpy as np
import pytest
from PIL import Image

from flwr_freerider.cli import main
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.task import hub
from flwr_freerider.task.datasets import load_dataset

PIXELS = np.random.default_rng(0).integers(256, size=(12, 8, 8, 3), dtype=np.uint8)
NAMES = datasets.ClassLabel(names=["plane", "bird"])


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr("flwr_datasets.federated_dataset.event", lambda *_: None)


def clone(folder, columns, **labels):
    for split, numbers in labels.items():
        table = datasets.Dataset.from_dict(columns | {"kind": numbers}).cast_column("kind", NAMES)
        table.to_parquet(folder / "set" / "data" / f"{split}-00000-of-00001.parquet")
    return str(folder / "set")


def test_images_keep_their_splits_and_train_a_resnet(tmp_path):
    images = {"img": [Image.fromarray(one) for one in PIXELS]}
    name = clone(tmp_path, images, train=[0, 1] * 6, test=[1] * 12)
    dataset = load_dataset(name)
    assert np.array_equal(dataset.train.x, PIXELS.transpose(0, 3, 1, 2))
    assert {dataset.encoding.classes[y] for y in dataset.test.y} == {"bird"}
    flags = "--model resnet18 --clients 1 --free-riders 0 --rounds 1 --workers 0"
    assert (
        main(["simulate", "--dataset", name, "--out", str(tmp_path / "run"), *flags.split()]) == 0
    )
    with np.load(tmp_path / "run" / "model.npz") as model:
        assert model["fc.weight"].shape == (2, 512)


def test_a_table_with_hidden_test_labels_is_split_anew(tmp_path):
    columns = {"span": np.arange(20) / 2, "Colour": ["red", "blue"] * 10}
    dataset = load_dataset(clone(tmp_path, columns, train=[0, 1] * 10, test=[-1] * 20))
    assert list(dataset.encoding.columns) == ["colour", "span"] and dataset.input_shape == (3,)
    assert (len(dataset.train), len(dataset.test)) == (16, 4)


@pytest.mark.parametrize(
    ("name", "asked"),
    [("cifar10", ("uoft-cs/cifar10", None)), ("owner/set:small", ("owner/set", "small"))],
)
def test_an_id_goes_to_flwr_datasets_and_its_failure_is_told(monkeypatch, name, asked):
    calls = []

    def unreachable(path, name):
        calls.append((path, name))
        raise ConnectionError("no network")

    monkeypatch.setattr(hub.datasets, "load_dataset", unreachable)
    with pytest.raises(FreeRiderError, match="cannot load it: no network"):
        load_dataset(name)
    assert calls == [asked]


@pytest.mark.parametrize("name", ["nowhere/sites.csv", "sites/typo"])
def test_a_mistyped_path_is_not_taken_for_an_id(tmp_path, monkeypatch, name):
    (tmp_path / "sites").mkdir()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FreeRiderError, match="an existing file or folder"):
        load_dataset(name)
