"""An echo must not pass for work because of how the rounds were stored."""

from functools import cache

import numpy as np
import pytest
import torch

from flwr_freerider import FreeRiderError, audit
from tests.strategies.models import Torch, mlp

ROUNDS = 7
SERVERS = {
    "mean": lambda updates: updates.mean(0),
    "weighted": lambda updates: np.average(updates, 0, np.arange(1, len(updates) + 1)),
    "slow": lambda updates: updates.mean(0) / 2,
    "median": lambda updates: np.median(updates, 0),
    "signs": lambda updates: np.sign(updates.mean(0)) / 200,
    "one reply": lambda updates: updates[0],
}


@cache
def federation(server):
    """Each round's model and replies, and the final model."""
    task, rng = Torch(mlp(64, 16, 10)), np.random.default_rng(0)
    models, rounds = [task.initial()], []
    for _ in range(ROUNDS):
        sent = models[-1]
        rounds.append({f"site-{n}": task.fit(sent, n, rng)[0] for n in range(5)} | {"echo": sent})
        updates = {key: np.array([r[key] - sent[key] for r in rounds[-1].values()]) for key in sent}
        models.append(
            {key: (sent[key] + SERVERS[server](updates[key])).astype("f4") for key in sent}
        )
    return models, rounds


def store(folder, server="mean", place=lambda index: index):
    models, rounds = federation(server)
    for index, replies in enumerate(rounds):
        (stored := folder / f"round-{index + 1}").mkdir()
        for name, weights in (replies | {"global": models[place(index)]}).items():
            np.savez(stored / name, **weights)
    return folder


@pytest.mark.parametrize("server", SERVERS)
def test_every_round_of_a_sound_folder_is_judged(tmp_path, server):
    assert audit(store(tmp_path, server), detector="none").rounds == list(range(1, ROUNDS + 1))


@pytest.mark.parametrize(
    ("server", "place", "words"),
    [
        *((server, lambda i: max(i - 1, 0), "is older than") for server in list(SERVERS)[:5]),
        ("mean", lambda i: max(i - 2, 0), "is older than"),
        ("mean", lambda i: 0, "is that of an earlier round"),
        ("mean", lambda i: -1, "is that of an earlier round"),
        ("mean", lambda i: i and i + 1, "is the average of the replies beside it"),
    ],
)
def test_global_models_in_the_wrong_folders_are_refused(tmp_path, server, place, words):
    with pytest.raises(FreeRiderError, match=rf"global\.npz {words}"):
        audit(store(tmp_path, server, place), detector="none")


@pytest.mark.parametrize("wrong", [0, 4, 6])
def test_one_round_with_the_wrong_model_is_not_judged(tmp_path, wrong):
    report = audit(store(tmp_path, place=lambda i: wrong if i == 5 else i), detector="none")
    assert 6 not in report.rounds and report.rounds[:5] == [1, 2, 3, 4, 5]
    assert any(note.startswith("Nobody was judged in round 6") for note in report.notes)


@pytest.mark.parametrize(
    ("name", "round_off"),
    [
        ("echo", lambda tensor: tensor.bfloat16()),
        ("echo", lambda tensor: tensor.bfloat16().float()),
        ("echo", lambda tensor: tensor.half()),
        ("global", lambda tensor: tensor.bfloat16()),
    ],
)
def test_an_echo_is_one_at_any_precision_and_under_a_wrappers_keys(tmp_path, name, round_off):
    for path in store(tmp_path).glob(f"*/{name}.npz"):
        with np.load(path) as file:
            saved = {f"module.{key}": round_off(torch.from_numpy(file[key])) for key in file}
        torch.save(saved, path.with_suffix(".pt"))
        path.unlink()
    report = audit(tmp_path)
    (echo,) = [node for node, name in report.names.items() if name == "echo"]
    assert report.standings[echo] not in ("working", "undecided", "unjudged")
    assert all("unchanged" in entry.reason for entry in report.entries() if entry.node_id == echo)
