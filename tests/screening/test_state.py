"""`guard.save` and `guard.restore`."""

import stat

import numpy as np
import pytest
from flwr.app import ConfigRecord

from flwr_freerider import FreeRiderError, FreeRiderGuard, SimulationGrid, free_rider_mod, storage
from tests.strategies.federation import MESSAGE, SOFTMAX, node, record

RIDERS = [free_rider_mod("echo", partitions=[0]), free_rider_mod("delta", partitions=[1])]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    guard, path = FreeRiderGuard(seed=0), tmp_path_factory.mktemp("state") / "guard.npz"
    MESSAGE.run(guard, mods=[free_rider_mod("constant", partitions=[0])], rounds=6)
    guard.save(path)
    return path


def test_a_guard_restored_after_every_round_decides_as_one_that_ran_on(tmp_path):
    def run(restarting):
        guard, model = FreeRiderGuard(seed=0), record(SOFTMAX.initial())
        grid = SimulationGrid(MESSAGE.app(mods=RIDERS), 5, workers=0)
        for number in range(1, 7):
            messages = guard.configure_train(number, model, ConfigRecord(), grid)
            messages.sort(key=lambda message: message.metadata.dst_node_id)
            model, _ = guard.aggregate_train(number, grid.send_and_receive(messages))
            if restarting:
                guard.save(tmp_path / "guard.npz")
                guard = FreeRiderGuard(seed=0)
                guard.restore(tmp_path / "guard.npz")
        return model, list(guard.report.entries()), guard.report.verdicts

    unbroken = run(restarting=False)
    assert unbroken[2].keys() == {node(0), node(1)}
    assert run(restarting=True) == unbroken


def test_a_ban_outlives_a_restart_and_the_rounds_count_on(api, tmp_path):
    first, second = (api.guard(api.strategy(), action="ban") for _ in range(2))
    api.run(first, mods=[free_rider_mod("constant", partitions=[0])], rounds=6)
    first.save(str(tmp_path / "guard.npz"))
    second.restore(str(tmp_path / "guard.npz"))
    api.run(second, rounds=1)
    assert {entry.node_id for entry in second.report.entries(7)} == {node(n) for n in (1, 2, 3, 4)}


def test_trusting_a_node_lifts_its_saved_conviction(saved):
    guard = FreeRiderGuard(trusted=[node(0)])
    guard.restore(saved)
    assert not guard.report.free_riders


def test_only_the_owner_can_read_the_file_and_it_holds_no_pickle(saved):
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    with np.load(saved, allow_pickle=False) as file:
        assert all(file[name].dtype != object for name in file)


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.999])
def test_a_truncated_file_is_refused(saved, tmp_path, share):
    data = saved.read_bytes()
    (tmp_path / "cut.npz").write_bytes(data[: int(share * len(data))])
    with pytest.raises(FreeRiderError, match="truncated"):
        FreeRiderGuard().restore(tmp_path / "cut.npz")


def test_a_newer_file_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(storage, "FORMAT_VERSION", storage.FORMAT_VERSION + 1)
        FreeRiderGuard().save(tmp_path / "newer.npz")
    with pytest.raises(FreeRiderError, match="upgrade flwr-freerider"):
        FreeRiderGuard().restore(tmp_path / "newer.npz")


def test_another_detectors_file_is_refused(saved):
    with pytest.raises(FreeRiderError, match="saved with DefaultDetector"):
        FreeRiderGuard(detector="cosine").restore(saved)


def test_a_missing_file_or_folder_is_named(tmp_path):
    with pytest.raises(FreeRiderError, match=r"cannot read .*absent"):
        FreeRiderGuard().restore(tmp_path / "absent.npz")
    with pytest.raises(FreeRiderError, match=r"cannot write .*absent"):
        FreeRiderGuard().save(tmp_path / "absent" / "guard.npz")
