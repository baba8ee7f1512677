"""A round that is too large for one batch."""

import numpy as np
import pytest

from flwr_freerider.detection import batches
from flwr_freerider.detection.history import History
from tests.strategies.federation import node, same
from tests.strategies.projects import Project, add_noise


def outcome(monkeypatch, batch, threads):
    monkeypatch.setattr(batches, "BATCH", batch)
    monkeypatch.setattr(batches, "THREADS", threads)
    model, guard = Project(nodes=11, rounds=5, riders={9: add_noise}).run(action="exclude")
    assert guard.report.free_riders == {node(9)}
    return model, list(guard.report.entries())


def test_the_number_of_cores_changes_nothing(monkeypatch):
    (model, entries), (other, others) = (outcome(monkeypatch, 3, threads) for threads in (1, 4))
    assert same(model.values(), other.values()) and entries == others


def test_batches_give_what_one_stack_does(monkeypatch):
    (model, entries), (whole, expected) = (outcome(monkeypatch, batch, 2) for batch in (3, 11))
    assert all(np.allclose(model[key], whole[key], rtol=0, atol=1e-6) for key in whole)
    for entry, wanted in zip(entries, expected, strict=True):
        assert (entry.status, entry.standing) == (wanted.status, wanted.standing)
        assert entry.scores == pytest.approx(wanted.scores, rel=0.01, abs=0.01)


def test_threads_keep_the_callers_floating_point_settings():
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        batches.in_batches(2 * batches.BATCH, lambda _: np.ones(1) / 0)


@pytest.mark.parametrize(("replies", "weights"), [(256, 16_384), (512, 8_190), (100_000, 4_096)])
def test_a_crowds_probe_is_smaller_and_stays_so(replies, weights):
    model, history, restored = {"w": np.ones((300, 300), np.float32)}, History(), History()
    history.expect(replies)
    probe = history.probe(model)["w"]
    restored.restore(history.state())
    restored.expect(10)
    assert probe.size == weights and np.array_equal(restored.probe(model)["w"], probe)
