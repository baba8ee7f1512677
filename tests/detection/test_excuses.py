"""Each excuse, on an honest habit that would be struck without it."""

import numpy as np
import pytest

from flwr_freerider.detection.reasons import Excuse
from tests.detection.sites import entries, network, play, skipping, train
from tests.detection.test_privacy_noise import adding_noise


def noisy(model, site, round, size):
    rng = np.random.default_rng([site, round])
    return {k: v + size * rng.standard_normal(v.shape, np.float32) for k, v in model.items()}


def solving(model, site, round):
    """The first site finds its one optimum, whatever it is sent."""
    return train(model if site else network(), site, round * bool(site))


def stepping_steadily(model, site, round):
    """Every site's gradient is the same in every round, as a hinge loss's can be."""
    step = {key: value - network()[key] for key, value in train(network(), site, 0).items()}
    return {key: model[key] + 3 * step[key] for key in model}


def sending_signs(model, site, round):
    if site:
        return train(model, site, round)
    return {
        k: model[k] + 0.002 * np.sign(v - network()[k]) for k, v in solving(model, 0, 0).items()
    }


def quantising(model, site, round):
    """The first site's update is smaller than the step of its numbers."""
    trained = train(model, site, round)
    if site:
        return trained
    return {k: np.round((v + (trained[k] - v) / 100) * 128) / 128 for k, v in model.items()}


def converging(rows, columns):
    """A lone layer, whose first site soon has nothing but the noise of its batches to send."""

    def client(model, site, round):
        if site == 0 and round > 3:
            return noisy(model, site, round, 0.003)
        sides = [np.random.default_rng([site, n]).normal(size=n) for n in (rows, columns)]
        return noisy({"w": model["w"] + 0.01 * np.outer(*sides).astype("f4")}, site, round, 0.001)

    start = np.random.default_rng(0).normal(size=(rows, columns)).astype("f4")
    return {"client": client, "initial": {"w": start}, "rounds": 24}


@pytest.mark.parametrize(
    ("excuse", "federation"),
    [
        (Excuse.PAUSE, {"client": skipping(lambda site, round: site == 0 and 1 < round < 6)}),
        (Excuse.SAME_ANSWER, {"client": solving}),
        (
            Excuse.SAME_ANSWER,
            {"client": solving, "examples": {0: 10**12}, "max_count_ratio": None},
        ),
        (Excuse.SAME_ANSWER, {"client": stepping_steadily}),
        (Excuse.SAME_ANSWER, {"client": sending_signs}),
        (Excuse.UNDER_NOISE, {"client": adding_noise(4, [0])}),
        (Excuse.ROUNDING, {"client": quantising}),
        (Excuse.TRAINED_BEFORE, converging(20, 50)),
        (Excuse.TRAINED_BEFORE, converging(2, 60) | {"rounds": 40}),
    ],
)
def test_an_honest_habit_is_excused(excuse, federation):
    own = entries(play(**{"rounds": 7} | federation), 0)
    assert excuse in {entry.excuse for entry in own}
    assert not any(entry.flagged or entry.convicted for entry in own)
