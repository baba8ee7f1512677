"""A user's checks beside the built-in ones."""

import pytest

from flwr_freerider import Abstain, Check, FreeRiderError, FreeRiderGuard, PValue, Strike
from tests.detection.sites import convicted_in, entries, play
from tests.strategies.federation import MESSAGE, node


class Saying(Check):
    """Of the first site."""

    def __init__(self, evidence):
        self.evidence = evidence

    def examine(self, round):
        round.show("mine", [update.node_id % 10 for update in round.updates])
        return [self.evidence if u.node_id == node(0) else None for u in round.updates]


@pytest.mark.parametrize(
    ("evidence", "flagged", "round"),
    [
        (Strike("it is odd"), True, 3),
        (Strike("it is odd", convicts=False), True, None),
        (PValue(1e-300, "it is odd"), True, 2),
        (PValue(0.005, "it is odd"), False, 4),
        (PValue(0.5, "it is odd"), False, None),
        (Abstain("it is odd", excuse="odd-habit"), False, None),
    ],
)
def test_each_kind_of_evidence_has_its_weight(evidence, flagged, round):
    report = play(rounds=7, sites=3, checks=[Saying(evidence)])
    first = entries(report, 0)[0]
    assert (first.flagged, convicted_in(report, 0)) == (flagged, round)
    assert first.excuse == getattr(evidence, "excuse", "")
    assert entries(report, 2)[0].scores["mine"] == 2 and report.checks["Saying"].ran == 7
    assert all(" it is odd." in verdict for verdict in report.verdicts.values())


def test_a_check_that_fails_says_so_and_stops_nothing():
    class Broken(Check):
        def examine(self, round):
            return 1 / 0

    MESSAGE.run(guard := FreeRiderGuard(checks=[Broken()]))
    assert guard.report.checks["Broken"].abstained == guard.report.checks["silence"].ran == 3
    assert any("Broken check abstained: it failed with ZeroDiv" in n for n in guard.report.notes)


@pytest.mark.parametrize(
    ("checks", "cause"), [([Saying], "instance of Check"), ([Saying(None)] * 2, "same name")]
)
def test_bad_checks_are_refused(checks, cause):
    with pytest.raises(FreeRiderError, match=cause):
        FreeRiderGuard(checks=checks)
