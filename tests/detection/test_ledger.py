from flwr_freerider import PValue, Strike
from flwr_freerider.detection.ledger import ClientRecord, Ledger


def conviction(*rounds):
    ledger, record = Ledger(1e-4, require_work=False), ClientRecord()
    for round, evidence in enumerate(rounds, 1):
        ledger.enter(round, record, list(evidence.items()))
    return record.conviction


def test_a_p_value_that_is_low_by_chance_is_no_part_of_a_reason():
    rounds = [{"a": Strike("it was struck"), "b": PValue(p, "it leant")} for p in (0.5, 0.01, 0.5)]
    assert conviction(*rounds) == "In rounds 1 to 3 it was struck."


def test_odds_follow_the_finding_that_gave_them_and_figures_come_last():
    evidence = {
        "a": Strike("it was struck", "1 blow"),
        "b": PValue(0.04, "it swayed", "2 degrees"),
        "c": PValue(1e-9, "it leant", "30 degrees"),
    }
    assert conviction(*[evidence] * 3) == (
        "In rounds 1 to 3 it was struck. In rounds 1 to 3 it leant. The chance that honest "
        "training does that is under 1 in 1,000,000,000. Measured: 1 blow; 30 degrees."
    )


def test_odds_from_weak_evidence_are_not_pinned_on_a_strike():
    weak = {"b": PValue(0.06, "it leant")}
    reason = conviction({"a": Strike("it was struck")}, *[weak] * 30)
    assert "it was struck. The b check found a little against it many times. The chance" in reason


def test_one_round_never_convicts_however_low_its_p_value():
    damning = {"a": PValue(1e-200, "it leant")}
    assert not conviction(damning) and conviction(damning, damning)
