from flwr_freerider import PValue, Strike
from flwr_freerider.detection.ledger import Ledger, Record


def conviction(chances):
    ledger, record = Ledger(1e-4, require_work=False), Record()
    for round, p in enumerate(chances, 1):
        ledger.enter(round, record, [("a", Strike("it was struck")), ("b", PValue(p, "it leant"))])
    return record.conviction


def test_a_p_value_that_is_low_by_chance_is_no_part_of_a_reason():
    assert conviction([0.5, 0.01, 0.5]) == "In rounds 1 to 3 it was struck."


def test_odds_follow_the_finding_that_gave_them():
    assert "it was struck. In rounds 1 to 3 it leant. The chance" in conviction([1e-9] * 3)
