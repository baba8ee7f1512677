"""No reply can break the run."""

import copy
from functools import cache

import numpy as np
import pytest
from flwr.app import ConfigRecord, Error, Message
from flwr.common import ndarrays_to_parameters

from flwr_freerider import FreeRiderGuard, SimulationGrid
from flwr_freerider.screening.mending import bound_counts
from flwr_freerider.screening.stages import Decision, Read, Received
from tests.screening import faults
from tests.screening.faults import spoiling
from tests.strategies.federation import APIS, LEGACY, MESSAGE, SOFTMAX, node, only, record, same
from tests.strategies.models import MODELS


def cases(both, message_only):
    return [
        pytest.param(api, fault, reason, id=f"{api}-{name}")
        for api in APIS
        for name, (fault, reason) in (both | (message_only if api is MESSAGE else {})).items()
    ]


FATAL = cases(faults.IN_ARRAYS | faults.IN_NUMBERS, faults.IN_RECORDS | faults.IN_MODEL_RECORD)


def guarded(api, **options):
    """With a metrics function on the legacy API, so that metrics can break it too."""
    reading = {
        "fit_metrics_aggregation_fn": lambda all: {"sum": sum(m["train_loss"] for _, m in all)},
        "evaluate_metrics_aggregation_fn": lambda all: {"sum": sum(m["accuracy"] for _, m in all)},
    }
    strategy = api.strategy(**(reading if api is LEGACY else {}))
    return api.guard(strategy, **{"detector": "none"} | options)


def crash(*_):
    raise RuntimeError("out of memory")


@cache
def reference(api, first_is_dead):
    mods = [only([0], spoiling(crash))] * first_is_dead
    return api.run(api.strategy(), mods=mods, rounds=2).arrays


def remarks(guard):
    return [(e.node_id, e.status, e.reason) for e in guard.report.entries() if e.reason]


@pytest.mark.parametrize(("api", "fault", "reason"), FATAL)
def test_a_bad_reply_is_rejected_and_the_rest_are_aggregated(api, fault, reason):
    guard = guarded(api)
    outcome = api.run(guard, mods=[only([0], spoiling(fault))], rounds=2)
    assert same(outcome.arrays, reference(api, first_is_dead=True))
    assert outcome.train_metrics[2]["rejected-replies"] == 1
    (node_id, status, recorded), _ = remarks(guard)
    assert (node_id, status) == (node(0), "rejected")
    assert reason in recorded


@pytest.mark.parametrize(
    ("api", "fault", "reason"), cases(faults.HARMLESS, faults.HARMLESS_RECORDS)
)
def test_a_harmless_oddity_is_mended(api, fault, reason):
    guard = guarded(api)
    outcome = api.run(guard, mods=[only([0], spoiling(fault))], rounds=2)
    assert same(outcome.arrays, reference(api, first_is_dead=False))
    (_, status, recorded), _ = remarks(guard)
    assert status == "kept"
    assert reason in recorded


@pytest.mark.parametrize(("api", "fault", "reason"), cases(faults.IN_NUMBERS, faults.IN_RECORDS))
def test_a_bad_evaluation_reply_is_rejected(api, fault, reason):
    guard = guarded(api)
    outcome = api.run(guard, mods=[only([0], spoiling(fault, "evaluate"))], rounds=1)
    assert outcome.losses == {1: pytest.approx(0.5)}
    ((_, status, recorded),) = remarks(guard)
    assert status == "rejected"
    assert reason in recorded


def test_a_legacy_loss_must_be_finite():
    fault = spoiling(lambda content: content["evaluateres.loss"].update(loss=np.inf), "evaluate")
    assert LEGACY.run(guarded(LEGACY), mods=[only([0], fault)], rounds=1).losses == {1: 0.5}


def test_legacy_metrics_that_nothing_reads_may_differ():
    guard = LEGACY.guard(LEGACY.strategy())
    LEGACY.run(guard, mods=[only([0], spoiling(faults.metric(None)))], rounds=1)
    assert not remarks(guard)


@pytest.mark.parametrize(
    "loss",
    [-1.0, *(pytest.param(x, marks=pytest.mark.exhaustive) for x in (float("nan"), None, [1.0]))],
)
def test_qfedavg_needs_a_usable_loss(loss):
    guard = FreeRiderGuard(MESSAGE.strategy("QFedAvg", client_learning_rate=0.1))
    MESSAGE.run(guard, mods=[only([0], spoiling(faults.metric(loss)))], rounds=1)
    assert [(n, status) for n, status, _ in remarks(guard)] == [(node(0), "rejected")]


def test_values_that_overflow_half_precision_are_rejected(api):
    model = MODELS["float16"]
    guard = api.guard(api.strategy(model=model))
    api.run(guard, model, mods=[only([0], spoiling(faults.with_one(60_000)))], rounds=1)
    assert [(n, status) for n, status, _ in remarks(guard)] == [(node(0), "rejected")]


@pytest.mark.parametrize("fault", [faults.with_one(np.nan), crash], ids=["broken", "dead"])
def test_a_broken_or_dead_client_is_no_free_rider(api, fault):
    guard = guarded(api, detector="default", action="ban")
    api.run(guard, mods=[only([0], spoiling(fault))], rounds=6)
    assert len(remarks(guard)) == 6
    assert not any(entry.flagged or entry.convicted for entry in guard.report.entries())


@pytest.mark.parametrize("name", ["nan", "zero-count"])
def test_with_nothing_usable_the_previous_model_stays(api, name, caplog):
    fault, reason = (faults.IN_ARRAYS | faults.IN_NUMBERS)[name]
    outcome = api.run(guarded(api), mods=[spoiling(fault)], rounds=2)
    assert same(outcome.arrays, SOFTMAX.initial().values())
    assert "No usable reply was left, so the previous model stays" in caplog.text
    assert reason in caplog.text


def test_an_aggregate_that_is_not_finite_is_not_adopted(api):
    strategy, ruined = api.strategy(), {k: v * np.nan for k, v in SOFTMAX.initial().items()}
    strategy.aggregate_train = lambda *_: (record(ruined), None)
    strategy.aggregate_fit = lambda *_: (ndarrays_to_parameters(list(ruined.values())), {})
    guard = api.guard(strategy)
    assert same(api.run(guard, rounds=1).arrays, SOFTMAX.initial().values())
    assert "The aggregate was not finite, so the previous model stays." in guard.report.notes


@pytest.mark.parametrize(("api", "fault", "_"), FATAL)
def test_one_bad_reply_of_two_does_not_end_the_run(api, fault, _):
    guard = api.guard(api.strategy(), detector="none")
    outcome = api.run(guard, mods=[only([0], spoiling(fault))], nodes=2, rounds=1)
    assert [array.shape for array in outcome.arrays] == [(10, 64), (10,)]
    assert all(np.abs(array).max() < 10 for array in outcome.arrays)


def test_a_site_with_thousands_of_times_the_examples_keeps_its_weight(api):
    mods = [only([0], spoiling(faults.count(200_000)))]
    assert same(api.run(guarded(api), mods=mods).arrays, api.run(api.strategy(), mods=mods).arrays)


def test_a_huge_count_cannot_take_over(api):
    def run(count):
        mods = [only([0], spoiling(faults.count(count)))]
        return api.run(guard := guarded(api), mods=mods, rounds=1).arrays, remarks(guard)

    (cut, ((_, _, reason),)), (largest_honest, _) = run(10**12), run(64)
    assert same(cut, largest_honest)
    assert "was cut" in reason and "64" not in reason


@pytest.mark.parametrize(
    ("claimed", "trusted", "counted"),
    [
        ([5, 40, 300, 2000, 90_000, 4_000_000], [], None),
        ([1, 1, 5000, 6000, 7000], [], None),
        ([20, 20, 20, 20, 1900], [], None),
        ([20, 20, 20, 10**6], [3], None),
        ([20, 30, 40, 10**9, 10**10], [], [20, 30, 40, 40, 40]),
    ],
)
def test_unequal_federations_keep_their_counts(claimed, trusted, counted):
    replies = [Decision(Read(Received(None, n), None), "kept", c) for n, c in enumerate(claimed)]
    assert [reply.count for reply in bound_counts(replies, 100, trusted)] == (counted or claimed)


def test_duplicate_unasked_stale_and_absent_replies():
    guard, grid = FreeRiderGuard(), SimulationGrid(MESSAGE.app(), 5, workers=0)
    model = record(SOFTMAX.initial())
    stale = grid.send_and_receive(guard.configure_train(1, model, ConfigRecord(), grid))[0]
    messages = guard.configure_train(2, model, ConfigRecord(), grid)
    replies = grid.send_and_receive(messages)
    stranger = copy.deepcopy(replies[0])
    stranger.metadata.__dict__["_src_node_id"] = 7
    dead = Message(Error(0, "node unavailable"), reply_to=messages[3])
    dead.metadata.__dict__["_src_node_id"] = 1  # as Flower's SuperLink sends it

    arrays, metrics = guard.aggregate_train(
        2, iter([stale, stranger, *replies[:3], replies[0], dead])
    )
    assert arrays == guard.strategy.aggregate_train(2, replies[:3])[0]
    assert metrics["rejected-replies"] == 3
    missing = {e.node_id for e in guard.report.entries() if e.status == "missing"}
    assert missing >= {messages[3].metadata.dst_node_id}


def test_duplicate_and_unasked_legacy_results():
    class Meddled(LEGACY.guard):
        def aggregate_fit(self, server_round, results, failures):
            stranger = copy.copy(results[0][0])
            stranger.cid = "stranger"
            extra = [results[0], (stranger, results[0][1])]
            return super().aggregate_fit(server_round, results + extra, failures)

    guard = Meddled(LEGACY.strategy())
    assert same(LEGACY.run(guard, rounds=2).arrays, reference(LEGACY, first_is_dead=False))
    assert {reason for *_, reason in remarks(guard)} == {
        "it is the node's second reply in this round",
        "nobody asked for it",
    }
