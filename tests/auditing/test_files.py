"""Checkpoints as training code writes them."""

import argparse
import datetime
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from flwr_freerider import FreeRiderError, audit
from flwr_freerider.auditing import limits
from flwr_freerider.auditing.archive import Archive
from flwr_freerider.auditing.files import read_weights

MODEL = {"a.weight": torch.tensor([[1.5, -2.0]]), "b.weight": torch.tensor([[0.25], [4.0]])}
OPTIMIZER = {"state": {0: {"exp_avg": torch.ones(1, 2)}}, "param_groups": [{"lr": 0.1}]}


def assert_is_the_model(weights):
    assert [(key, array.tolist()) for key, array in weights.items()] == [
        (key, tensor.tolist()) for key, tensor in MODEL.items()
    ]


@pytest.mark.parametrize(
    "checkpoint",
    [
        {"net": MODEL, "ema": {"w": torch.ones(2)}},
        {"backbone": MODEL, "optimizer": OPTIMIZER, "loss": torch.tensor(0.5)},
        {"trainer": {"student": MODEL}, "rng": torch.get_rng_state(), "priors": torch.ones(2)},
        {
            "model": MODEL,
            "args": argparse.Namespace(lr=0.1),
            "best": np.float64(1),
            "n": np.int8(2),
        },
    ],
)
@pytest.mark.parametrize("zipped", [True, False])
def test_the_weights_are_found_in_a_checkpoint(tmp_path, checkpoint, zipped):
    torch.save(checkpoint, tmp_path / "a.pt", _use_new_zipfile_serialization=zipped)
    assert_is_the_model(read_weights(tmp_path / "a.pt"))


@pytest.mark.parametrize(
    ("checkpoint", "words"),
    [
        ({"generator": MODEL, "critic": MODEL}, "under 'generator' and 'critic'"),
        ({"model": torch.nn.Linear(1, 1), "ema": MODEL}, "its model is a pickled object"),
        ({"w": torch.zeros(1).expand(2**20, 2**20)}, "it unpacks to 4,194,304 MiB"),
    ],
)
def test_other_checkpoints_are_refused(tmp_path, checkpoint, words):
    torch.save(checkpoint, tmp_path / "a.pt")
    with pytest.raises(FreeRiderError, match=words):
        read_weights(tmp_path / "a.pt")


@pytest.mark.parametrize("zipped", [True, False])
def test_a_truncated_checkpoint_is_called_that(tmp_path, zipped):
    path = tmp_path / "a.pt"
    torch.save({"w": torch.ones(99, 99)}, path, _use_new_zipfile_serialization=zipped)
    path.write_bytes(path.read_bytes()[:20_000])
    with pytest.raises(FreeRiderError, match=r"a\.pt: it is truncated"):
        read_weights(path)


def test_an_old_pytorch_loads_nothing(tmp_path, monkeypatch):
    torch.save(MODEL, tmp_path / "a.pt")
    monkeypatch.setattr(torch, "__version__", "2.9.1+cpu")
    monkeypatch.delattr(torch, "load")
    with pytest.raises(FreeRiderError, match=r"install torch 2\.10 or later"):
        read_weights(tmp_path / "a.pt")


def test_an_npz_may_hold_bfloat16_and_a_date_but_no_array_of_dates(tmp_path):
    halves = {key: t.bfloat16().view(torch.int16).numpy().view("V2") for key, t in MODEL.items()}
    np.savez(tmp_path / "a.npz", **halves, saved=np.datetime64("2024-01-02"))
    assert_is_the_model(read_weights(tmp_path / "a.npz"))
    np.savez(tmp_path / "a.npz", w=np.arange(4).astype("datetime64[D]"))
    with pytest.raises(FreeRiderError, match="its array 'w' holds datetime64"):
        read_weights(tmp_path / "a.npz")


def shard(folder, name):
    folder.mkdir(parents=True, exist_ok=True)
    for number, key in enumerate(reversed(MODEL), 1):
        path = folder / f"{name}-0000{number}-of-00002.safetensors"
        safetensors.torch.save_file({key: MODEL[key]}, path)
    (folder / f"{name}.safetensors.index.json").write_text("{}")


def test_shards_and_pretrained_folders_are_one_model_each(tmp_path):
    shard(stored := tmp_path / "round-1", "a")
    shard(stored / "global", "model")
    (stored / "b.v2").mkdir()
    torch.save(MODEL, stored / "b.v2/pytorch_model.bin")
    torch.save(OPTIMIZER, stored / "b.v2/optimizer.pt")
    archive = Archive(tmp_path)
    (found,) = archive.rounds
    assert list(found.replies) == ["a", "b.v2"] and not archive.notes
    for files in (found.model, *found.replies.values()):
        assert_is_the_model(read_weights(*files))
    (stored / "a-00001-of-00002.safetensors").unlink()
    with pytest.raises(FreeRiderError, match="a shard of a, which has 1 file here and needs 2"):
        Archive(tmp_path)


@pytest.mark.parametrize("name", ["a.npz", "a.pt"])
def test_a_reply_that_unpacks_past_its_limit_is_refused_unread(tmp_path, name):
    shard(stored := tmp_path / "round-1", "global")
    with zipfile.ZipFile(stored / name, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("w.npy", bytes(70 * limits.MIB))
    with pytest.raises(FreeRiderError, match="unpacks to 70 MiB, and the limit for it is 64 MiB"):
        audit(tmp_path)


def test_no_model_may_pass_the_largest_size(tmp_path):
    with open(tmp_path / "a.safetensors", "wb") as file:
        file.truncate(limits.LARGEST + 1)
    with pytest.raises(FreeRiderError, match="the limit for it is 16,384 MiB"):
        read_weights(tmp_path / "a.safetensors")


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_a_checkpoint_opens_in_any_protocol_and_runs_nothing(tmp_path, protocol):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    beside = [torch.__version__, Path("data"), datetime.date.min, np.ones(3), b"id", Touch()]
    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3)).state_dict()
    checkpoint = {"model": model, "optimizer": OPTIMIZER, "beside": beside}
    torch.save(checkpoint, tmp_path / "a.pt", pickle_protocol=protocol)
    np.testing.assert_equal(
        read_weights(tmp_path / "a.pt"), {k: v.numpy() for k, v in model.items()}
    )
    assert not (tmp_path / "touched").exists()


def test_a_protocol_that_cannot_be_read_is_not_called_damage(tmp_path):
    torch.save(MODEL, tmp_path / "a.pt", pickle_protocol=4, _use_new_zipfile_serialization=False)
    with pytest.raises(FreeRiderError, match="pickle instructions"):
        read_weights(tmp_path / "a.pt")


@pytest.mark.parametrize("global_has_both", [True, False])
def test_tied_weights_and_a_wrappers_prefix_are_no_fault(tmp_path, global_has_both):
    def save(name, weight, both, prefix=""):
        keys = ["embedding", "head"][: 1 + both]
        np.savez(tmp_path / "round-1" / name, **{prefix + key: weight for key in keys})

    (tmp_path / "round-1").mkdir()
    rng = np.random.default_rng(0)
    save("global", model := rng.normal(size=(8, 8)), global_has_both)
    for site, (both, prefix) in enumerate([(True, ""), (False, ""), (True, "_module.")]):
        save(f"site{site}", model + 0.1 * rng.normal(size=(8, 8)), both, prefix)
    assert [entry.status for entry in audit(tmp_path).entries()] == ["kept"] * 3
