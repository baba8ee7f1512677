import argparse
import json
import shutil
import subprocess
import sys
import weakref

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import flwr_freerider
from flwr_freerider import FreeRiderError, audit
from flwr_freerider.auditing import rounds as auditing_rounds
from flwr_freerider.auditing.command import add_audit_command
from flwr_freerider.auditing.files import read_weights
from tests.strategies.models import Torch, mlp

HONEST, ROUNDS = [f"site-{n}" for n in range(6)], 11


def tensors(weights):
    return {key: torch.from_numpy(array) for key, array in weights.items()}


WRITERS = {
    ".npz": lambda weights, path: np.savez(path, **weights),
    ".safetensors": safetensors.numpy.save_file,
    ".pt": lambda weights, path: torch.save(tensors(weights), path),
    ".ckpt": lambda weights, path: torch.save({"epoch": 1, "state_dict": tensors(weights)}, path),
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Plain FedAvg with no Flower. Each site has a format of its own, and two do not train."""
    folder, task = tmp_path_factory.mktemp("rounds"), Torch(mlp(64, 16, 10))
    model = before = task.initial()
    rng = np.random.default_rng(0)
    for number in range(1, ROUNDS + 1):
        replies = {name: task.fit(model, n, rng)[0] for n, name in enumerate(HONEST)}
        noise = {key: rng.normal(0, 1e-3, v.shape).astype(v.dtype) for key, v in model.items()}
        replies["Zürich"] = {key: model[key] + noise[key] for key in model}
        replies["replayer"] = {key: 2 * model[key] - before[key] for key in model}
        (folder / f"round-{number}").mkdir()
        for n, (name, weights) in enumerate({"global": model, **replies}.items()):
            suffix = list(WRITERS)[n % len(WRITERS)]
            WRITERS[suffix](weights, folder / f"round-{number}" / f"{name}{suffix}")
        before = model
        model = {key: np.mean([reply[key] for reply in replies.values()], 0) for key in model}
    return folder


@pytest.fixture
def short(stored, tmp_path):
    for name in ("round-1", "round-2"):
        shutil.copytree(stored / name, tmp_path / name)
    return tmp_path


def command(*arguments):
    parser = argparse.ArgumentParser()
    add_audit_command(parser.add_subparsers())
    options = vars(parser.parse_args(["audit", *map(str, arguments)]))
    options.pop("command")(**options)


def test_it_names_the_riders_and_nobody_else(stored):
    report = audit(str(stored))
    standings = {report.names[node]: standing for node, standing in report.standings.items()}
    assert {report.names[node] for node in report.free_riders} == {"Zürich", "replayer"}
    assert sum(standings[name] == "working" for name in HONEST) > len(HONEST) / 2
    assert report.rounds == list(range(1, ROUNDS + 1))
    assert flwr_freerider.audit is audit


def test_the_command_writes_the_report(short, capsys):
    command(short, "--out", short / "out", "--drill")
    shown = capsys.readouterr().out
    assert "Zürich" in shown and "could not play 6 others" in shown
    assert "audit of stored rounds" in (short / "out/report.html").read_text("utf-8")
    assert (short / "out/ledger.csv").read_text("utf-8-sig").count("\n") == 1 + 2 * 8


def test_where_it_cannot_write_it_still_prints_the_standings(short, capsys):
    (short / "report.html").mkdir()
    with pytest.raises(FreeRiderError, match="Give another folder with --out"):
        command(short)
    shown = capsys.readouterr().out
    assert "Zürich" in shown and "Report:" not in shown


def test_defining_the_command_loads_nothing_heavy():
    code = "import sys, flwr_freerider.auditing.command; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_it_holds_one_round_at_a_time(stored, monkeypatch):
    replies, alive = weakref.WeakSet(), []

    class Watched(auditing_rounds.Received):
        def __init__(self, *fields):
            super().__init__(*fields)
            replies.add(self)

    monkeypatch.setattr(auditing_rounds, "Received", Watched)
    audit(stored, detector="none", on_event=lambda _: alive.append(len(replies)))
    assert set(alive) == {8}


def test_rounds_from_zero_and_stray_files_are_noted(short):
    (short / "round-1").rename(short / "round-0")
    (short / "round-2/site-9.pkl").write_bytes(b"")
    (short / "round-3").mkdir()
    shutil.copy(short / "round-2/global.npz", short / "round-3")
    report = audit(short)
    assert report.rounds == [1, 2]
    notes = " ".join(report.notes)
    assert "which is the folder round-0" in notes and "such as round-2/site-9.pkl" in notes


def test_a_reply_with_nan_is_rejected_as_in_a_run(short):
    weights = read_weights(short / "round-1/global.npz")
    np.savez(short / "round-1/odd.npz", **{key: v * np.nan for key, v in weights.items()})
    report = audit(short)
    rejected = [report.names[e.node_id] for e in report.entries() if e.status == "rejected"]
    assert rejected == ["odd"]


def test_counts_of_examples_reach_the_detector(short):
    class Spy(flwr_freerider.Detector):
        def inspect(self, updates):
            return [flwr_freerider.Finding(scores={"n": update.examples}) for update in updates]

    counts = {name: 10 + n for n, name in enumerate([*HONEST, "Zürich", "replayer"])}
    (short / "examples.json").write_text(json.dumps(counts), "utf-8-sig")
    report = audit(short, detector=Spy())
    assert {report.names[e.node_id]: e.scores["n"] for e in report.entries(1)} == counts


def test_a_global_model_stored_after_its_round_is_refused(short):
    shutil.copy(short / "round-2/global.npz", short / "round-1")
    with pytest.raises(FreeRiderError, match=r"global\.npz is the average of the replies"):
        audit(short)


@pytest.mark.parametrize(("flags", "judged"), [([], False), (["--changes"], True)])
def test_changes_are_judged_only_when_they_are_declared(short, capsys, flags, judged):
    for folder in short.iterdir():
        model = read_weights(folder / "global.npz")
        for path in [path for path in folder.iterdir() if path.stem != "global"]:
            changes = {key: array - model[key] for key, array in read_weights(path).items()}
            WRITERS[path.suffix](changes, path)
    command(short, *flags)
    shown = capsys.readouterr().out
    assert ("8 unjudged" in shown) != judged and "Nobody was convicted" in shown
    assert ("give --changes" in shown) != judged


class Payload:
    def __reduce__(self):
        return pytest.fail, ("a file was unpickled",)


@pytest.mark.parametrize(
    ("name", "write", "words"),
    [
        ("round-2/a.npz", lambda path: path.write_bytes(b"PK\3\4"), "a.npz: it is truncated"),
        ("round-2/a.npz", lambda path: np.savez(path), "a.npz: it holds no arrays"),
        ("round-2/a.npz", lambda path: np.savez(path, w=[Payload()]), "a.npz: Object arrays"),
        ("round-2/a.pt", lambda path: torch.save(Payload(), path), "a.pt: .* not safe to load"),
        ("round-2/a.pt", lambda path: torch.save(torch.ones(1), path), "a.pt: it holds a Tensor"),
        ("round-2/a.pt", lambda path: path.write_bytes(b""), "a.pt: it is (trunc|damaged)"),
        ("round-2/a.safetensors", lambda path: path.write_bytes(b"x"), "a.safetensors: .*eader"),
        ("round-2/site-0.npz", lambda path: path.touch(), "are both for site-0"),
        ("round-2/global.npz", lambda path: path.unlink(), "round-2 has no global model"),
        ("examples.json", lambda path: path.write_text("{"), "examples.json is not JSON"),
        ("examples.json", lambda path: path.write_text('{"a": 0}'), "'a' has none"),
        ("examples.json", lambda path: path.write_text("{}"), "no count for 'Zürich'"),
    ],
)
def test_what_cannot_be_read_is_named_with_its_cause(short, name, write, words):
    write(short / name)
    with pytest.raises(FreeRiderError, match=words):
        audit(short, detector="none")


@pytest.mark.parametrize(("name", "words"), [("absent", "cannot read"), ("round-1", "no rounds")])
def test_a_folder_with_no_rounds_is_refused(short, name, words):
    with pytest.raises(FreeRiderError, match=words):
        audit(short / name)


def test_without_torch_its_files_get_one_line(short, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(FreeRiderError, match=r"site-1\.pt: it needs PyTorch: install torch"):
        audit(short)


@pytest.mark.parametrize(
    ("name", "save"), [("a.pt", torch.save), ("a.safetensors", safetensors.torch.save_file)]
)
def test_bfloat16_and_counters_are_read_exactly(tmp_path, name, save):
    save({"w": torch.tensor([[1.5, -3e20]]).bfloat16(), "n": torch.tensor(7)}, tmp_path / name)
    read = read_weights(tmp_path / name)
    assert read["w"].tolist() == torch.tensor([[1.5, -3e20]]).bfloat16().tolist()
    assert (read["n"].dtype, read["n"].item()) == (np.int64, 7)
