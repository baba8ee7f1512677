import numpy as np
import pytest

from flwr_freerider.detection.base import Case, Finding, Update
from flwr_freerider.detection.dagmm.detector import DeltaDagmm
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.experiments.published import ATTACKS
from tests.federations import federate, named_exactly


@pytest.mark.parametrize("attack", ATTACKS)
def test_it_names_the_rider_for_each_of_the_papers_attacks(attack):
    federation = federate(detector="delta-dagmm", attack=attack)
    assert federation.true_riders and named_exactly(federation)


def test_it_convicts_nobody_in_a_clean_run():
    assert not federate(detector="delta-dagmm", free_riders=0).guard.report.free_riders


def test_the_literal_rule_compares_with_the_rounds_mean_energy():
    entries = list(federate(detector="delta-dagmm-literal").guard.report.entries(1))
    mean = sum(entry.scores["energy"] for entry in entries) / len(entries)
    assert entries[0].scores["threshold"] == pytest.approx(1.08 * mean, rel=1e-3)


@pytest.mark.parametrize(
    ("flags", "convicted"), [("FF", False), ("FF.", True), ("F.F.", False), ("..FFFF", True)]
)
def test_a_verdict_takes_two_thirds_of_a_clients_own_rounds(flags, convicted):
    case = Case()
    for turn, flag in enumerate(flags):
        case.add(10 * turn, Finding(flag == "F", "why"))
    assert bool(DeltaDagmm().verdict(case)) == convicted


def test_the_output_layer_is_found_or_named():
    def layer(**options):
        state = federate(detector="delta-dagmm", rounds=1, **options).state()
        return state["guard"]["tracked"]["detector"]["layer"]

    assert layer() == "3.weight"
    assert layer(output_layer="1.weight") == "1.weight"
    with pytest.raises(FreeRiderError, match=r"'head' is not one of 1\.weight"):
        layer(output_layer="head")


@pytest.mark.parametrize("named", [None, "head"])
def test_an_output_layer_that_disappears_is_found_anew(named):
    detector, rng = DeltaDagmm(output_layer=named), np.random.default_rng(0)
    for keys in (["body", "head"], ["body"]):
        sent = {key: rng.normal(size=(4, 5)) for key in keys}
        replies = [{key: rng.normal(value) for key, value in sent.items()} for _ in range(4)]
        assert len(detector.inspect([Update(n, sent, r) for n, r in enumerate(replies)])) == 4
        assert detector.state()["layer"] == keys[-1]
