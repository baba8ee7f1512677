import math

import numpy as np
import pytest
from flwr_freerider.detection.checks.watermark import Watermark
from scipy.stats import norm

from flwr_freerider import free_rider_mod
from flwr_freerider.detection.base import Update
from flwr_freerider.detection.betting import bet, total
from flwr_freerider.detection.history import History
from flwr_freerider.detection.round import Round
from flwr_freerider.detection.standing import Standing
from tests.detection.sites import convicted_in, play, train


def published(secret, shape=(20, 50)):
    rng = np.random.default_rng(0)
    history, sent = History(secret, marking=True), []
    for version in range(3):
        model = {"w": rng.normal(size=shape).astype(np.float32), "steps": np.array(version)}
        sent.append(model | history.publish(model, str(version)))
    return history, model, sent


@pytest.mark.parametrize("shape", [(20, 50), (1, 30)])
def test_z_is_standard_normal_over_secrets_for_an_update_that_ignores_the_marks(shape):
    update = np.random.default_rng(1).standard_cauchy(shape).astype(np.float32)
    model = published(b"", shape)[1]["w"]
    update -= model * np.vdot(update, model) / np.vdot(model, model)  # growth would lower z
    scores = []
    for secret in range(1000):
        history, _, (*_, sent) = published(b"%d" % secret, shape)
        reply = sent | {"w": sent["w"] + update}
        round = Round([Update(1, sent, reply, history=history)], [Standing.UNDECIDED], [None])
        list(Watermark().examine(round))
        scores.append(round.scores[0]["watermark"])
    assert abs(np.mean(scores)) < 0.1  # three standard errors
    assert 0.9 < np.std(scores) < 1.07
    assert np.mean(np.array(scores) > 2) < 0.037  # of which 0.023 are due


def test_marks_depend_on_the_secret_and_repeat_for_the_same_model():
    history, model, (*_, sent) = published(b"one")
    assert np.array_equal(history.publish(model, "2")["w"], sent["w"])
    assert not np.array_equal(published(b"two")[2][-1]["w"], sent["w"])
    assert sent["steps"] == model["steps"]


@pytest.mark.parametrize("tests", [1, 2, 30])
def test_an_honest_round_adds_exactly_its_new_stake_to_the_expected_wealth(tests):
    """This is the bound itself, by quadrature: any bet with a mean over 1 fails it."""
    before = None if tests == 1 else bet(None, 0.1, 1, math.inf)
    z = np.linspace(-8, 26, 3401)
    after = [total(bet(before, norm.sf(one), tests, math.inf)) for one in z]
    expected = np.trapezoid(np.exp(after + norm.logpdf(z)), z)
    held = 0 if before is None else math.exp(total(before))
    assert expected == pytest.approx(held + 1 / (tests * (tests + 1)), rel=1e-6)


def test_weak_evidence_adds_up_even_after_a_long_honest_start():
    wealth = None
    for test, z in enumerate([0] * 100 + [2] * 15, 1):
        wealth = bet(wealth, norm.sf(z), test, most=math.inf)
    assert total(wealth) > math.log(1e6)


@pytest.mark.parametrize("sites", [1, 3, 8])
def test_clients_that_add_the_global_step_to_their_training_are_not_accused(sites):
    last = {}

    def client(model, site, round):
        before, last[site] = last.get(site, model), model
        trained, pull = train(model, site, round), 0.5 * (site < sites)
        return {key: value + pull * (model[key] - before[key]) for key, value in trained.items()}

    report = play(client, 15)
    assert not any(entry.flagged or entry.convicted for entry in report.entries())
    assert "momentum" in {entry.excuse for entry in report.entries()}


def test_one_round_of_marks_never_convicts():
    report = play(rounds=6, mods=[free_rider_mod("delta-noise", partitions=[0], start=4)])
    assert convicted_in(report, 0) == 5
