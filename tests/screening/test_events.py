"""`on_event=`, `names=`, the round's counts and the record of pardons."""

from collections import Counter

import pytest
from flwr.serverapp.strategy import FedAvg

from flwr_freerider import (
    FreeRiderError,
    FreeRiderGuard,
    Pardoned,
    ReplyRejected,
    RoundJudged,
    Standing,
    StandingChanged,
    free_rider_mod,
)
from flwr_freerider.screening.reasons import PARDONED
from tests.screening import faults
from tests.strategies.federation import MESSAGE, node, only, same

RIDER = free_rider_mod("constant", partitions=[0])
NAMES = {node(0): "Clinic A", str(node(1)): "Clinic B"}


def of_kind(events, kind):
    return [event for event in events if isinstance(event, kind)]


def test_events_tell_the_run_by_name_and_the_counts_join_the_metrics(api, caplog):
    events = []
    guard = api.guard(api.strategy(), names=NAMES, on_event=events.append, seed=0)
    broken = only([1], faults.spoiling(faults.with_one(float("nan"))))
    outcome = api.run(guard, mods=[RIDER, broken], rounds=4)

    changes = of_kind(events, StandingChanged)
    assert sorted((e.round, e.name, e.before, e.after) for e in changes) == [
        (1, "Clinic A", Standing.UNDECIDED, Standing.UNPROVEN),
        (1, "Clinic B", Standing.UNDECIDED, Standing.UNJUDGED),
        (3, "Clinic A", Standing.UNPROVEN, Standing.CONVICTED),
    ]
    rejections = of_kind(events, ReplyRejected)
    assert [(e.round, e.name, e.phase) for e in rejections] == [
        (round, "Clinic B", "train") for round in (1, 2, 3, 4)
    ]
    assert "NaN" in rejections[0].reason
    rounds = of_kind(events, RoundJudged)
    assert [event.round for event in rounds] == [1, 2, 3, 4]
    assert rounds[-1].counts == {
        **{"flagged-replies": 1, "rejected-replies": 1, "free-riders": 1, "working-clients": 0},
        **{"undecided-clients": 3, "idle-clients": 0, "unproven-clients": 0, "unjudged-clients": 1},
    }
    assert rounds[-1].counts.items() <= outcome.train_metrics[4].items()
    assert f"Node {node(0)} (Clinic A) is a free rider. {changes[-1].reason}" in caplog.text
    assert guard.report.verdicts[node(0)] == (
        "This client was convicted in round 3. In rounds 1 to 4 its weights were one number "
        "repeated."
    )


def test_a_failing_callback_is_logged_and_stops_nothing(caplog):
    guard = FreeRiderGuard(on_event=lambda event: 1 / 0, seed=0)
    failing, plain = (MESSAGE.run(one, mods=[RIDER]) for one in (guard, FreeRiderGuard(seed=0)))
    assert same(failing.arrays, plain.arrays)
    assert guard.report.free_riders == {node(0)}
    assert caplog.text.count("on_event failed on RoundJudged") == 3


def test_a_pardon_is_told_and_its_record_outlives_a_restart(tmp_path):
    events = []
    guard = FreeRiderGuard(names=NAMES, on_event=events.append)
    MESSAGE.run(guard, mods=[RIDER])
    guard.pardon(node(0), reason="Its loader is mended.")
    guard.pardon(node(99))
    pardon = Pardoned(3, node(0), "Clinic A", "Its loader is mended.")
    lifted = StandingChanged(
        3, node(0), "Clinic A", Standing.CONVICTED, Standing.UNDECIDED, PARDONED
    )
    assert events[-2:] == [pardon, lifted]

    guard.save(tmp_path / "guard.npz")
    restored = FreeRiderGuard(names={node(1): "Renamed"})
    restored.restore(tmp_path / "guard.npz")
    assert restored.report.pardons == [pardon]
    assert restored.report.names == {node(0): "Clinic A", node(1): "Renamed"}


def test_the_counts_cover_clients_outside_the_round_across_a_pardon_and_a_restart(tmp_path):
    first = MESSAGE.guard(MESSAGE.strategy(), seed=0)
    MESSAGE.run(first, mods=[RIDER], rounds=4)
    first.save(tmp_path / "state")
    guard = MESSAGE.guard(FedAvg(fraction_train=0.4, fraction_evaluate=0), seed=0)
    guard.restore(tmp_path / "state")
    for pardoned in (False, True):
        if pardoned:
            guard.pardon(node(0))
        counts = MESSAGE.run(guard, rounds=1).train_metrics[1]
        standings = Counter(guard.report.standings.values())
        assert counts["free-riders"] == standings.pop(Standing.CONVICTED, 0) == 1 - pardoned
        assert {s: counts[f"{s}-clients"] for s in standings} == standings


def test_a_callback_may_pardon():
    def forgive(event):
        if isinstance(event, StandingChanged) and event.after == Standing.CONVICTED:
            guard.pardon(event.node_id)

    MESSAGE.run(guard := FreeRiderGuard(on_event=forgive), mods=[RIDER])
    assert guard.report.pardons == [Pardoned(3, node(0), "", "")]
    assert not guard.report.free_riders


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"on_event": "log"}, "on_event=.* should be callable"),
        ({"names": ["A"]}, "names=.* should be a valid dictionary"),
        ({"names": {"A": "B"}}, "not a node id"),
    ],
)
def test_a_bad_option_is_refused(options, words):
    with pytest.raises(FreeRiderError, match=words):
        FreeRiderGuard(**options)
