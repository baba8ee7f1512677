import numpy as np
import pytest
from PIL import Image

from flwr_freerider.errors import FreeRiderError
from flwr_freerider.task import encoding
from flwr_freerider.task.datasets import load_dataset, load_site

X = np.random.default_rng(0).integers(256, size=(30, 8, 8), dtype=np.uint8)
Y = np.arange(30) % 3


def from_npz(path, classes="", **arrays):
    np.savez_compressed(path, **arrays)
    return load_dataset(str(path), classes=classes)


def assert_same(first, second):
    assert first.classes == second.classes
    assert np.array_equal(first.train.inputs(), second.train.inputs())
    assert np.array_equal(first.train.y, second.train.y)


@pytest.mark.parametrize(
    "arrays",
    [
        {"X": X, "Y": Y},
        {"x": X.astype(float), "y": Y.astype(float)},
        {"x": X[..., None], "y": Y[:, None]},
        {"x": np.asfortranarray(X), "y": np.eye(3)[Y]},
        {"x": X.astype(">i4"), "y": Y + 1},
        {"x": X, "y": np.array(["ant", "bee", "çat"])[Y]},
    ],
)
def test_an_npz_means_the_same_however_it_was_saved(tmp_path, arrays):
    assert_same(from_npz(tmp_path / "a.npz", **arrays), from_npz(tmp_path / "b.npz", x=X, y=Y))


def test_a_given_test_split_and_class_order_are_kept(tmp_path):
    arrays = {"x_train": X, "y_train": Y, "x_test": X[:4], "y_test": Y[:4]}
    dataset = from_npz(tmp_path / "a.npz", classes="2, 1, 0, 9", **arrays)
    assert (len(dataset.train), dataset.classes) == (30, 4)
    assert dataset.test.y.tolist() == [2, 1, 0, 2]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": X, "y": Y}, "needs arrays x and y"),
        ({"x": X, "y": Y[:5]}, "30 examples need 30 labels"),
        ({"x": X * np.nan, "y": Y}, "NaN"),
        ({"x": X, "y": Y / 2}, "whole numbers"),
        ({"x": X, "y": np.arange(30) * 7}, "y has 30 values in 30 examples, as a quantity"),
        ({"x": X, "y": Y * 0}, "1 classes"),
        ({"x": X, "y": Y.astype(object)}, "plain arrays"),
    ],
)
def test_a_bad_npz_is_refused_with_its_cause(tmp_path, arrays, message):
    with pytest.raises(FreeRiderError, match=message):
        from_npz(tmp_path / "bad.npz", **arrays)


def test_an_npz_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(encoding, "MAX_BYTES", 1000)
    with pytest.raises(FreeRiderError, match="the limit is"):
        from_npz(tmp_path / "large.npz", x=X, y=Y)


def from_images(folder, save):
    for number, (pixels, label) in enumerate(zip(X, Y, strict=True)):
        (folder / f"class {label}").mkdir(parents=True, exist_ok=True)
        save(pixels, folder / f"class {label}" / f"{number:02}")
    return load_dataset(str(folder))


def as_png(pixels, stem):
    Image.fromarray(pixels).save(f"{stem}.png")


def with_clutter(pixels, stem):
    Image.fromarray(pixels).convert("RGBA").save(f"{stem}.PNG")
    for name in (".DS_Store", "Thumbs.db", f"._{stem.name}.png"):
        stem.with_name(name).write_bytes(b"not an image")


def turned_by_a_camera(pixels, stem):
    exif = Image.Exif()
    exif[0x0112] = 3
    Image.fromarray(pixels[::-1, ::-1]).save(f"{stem}.png", exif=exif)


def in_16_bits(pixels, stem):
    Image.fromarray(pixels.astype(np.uint16) * 257).save(f"{stem}.png")


@pytest.mark.parametrize("save", [with_clutter, turned_by_a_camera, in_16_bits])
def test_an_image_folder_means_the_same_however_it_was_saved(tmp_path, save):
    assert_same(from_images(tmp_path / "a", save), from_images(tmp_path / "b", as_png))


def test_a_damaged_image_is_named(tmp_path):
    with pytest.raises(FreeRiderError, match=r"cannot read an image: .*00\.png"):
        from_images(tmp_path, lambda _, stem: stem.with_suffix(".png").write_bytes(b"\x89PNG"))


def test_the_same_number_means_the_same_at_every_site(tmp_path):
    server = from_npz(tmp_path / "server.npz", x=X[:, 0], y=Y)
    seen = []
    for largest in (120, 200, 260):
        np.savez(path := tmp_path / f"{largest}.npz", x=[[100] * 8, [largest] * 8], y=[2, 1])
        own = load_site(str(path), "", server.encoding, server.input_shape).train
        assert own.y.tolist() == [2, 1]  # though it has no example of class 0
        seen.append(own.inputs()[0])
    expected = (100 - server.train.x.mean(axis=0)) / server.train.x.std(axis=0)
    np.testing.assert_allclose(seen, [expected] * 3, rtol=1e-4)


def test_a_sites_images_take_the_servers_size_and_colours(tmp_path):
    encoding = from_images(tmp_path, as_png).encoding
    assert load_site(str(tmp_path), "", encoding, (3, 4, 6)).input_shape == (3, 4, 6)
