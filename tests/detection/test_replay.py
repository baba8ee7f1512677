"""Replay is found from what an update leaves beyond the global steps."""

from dataclasses import dataclass

import numpy as np
import pytest
from flwr.serverapp.strategy import FedAvg, FedAvgM, Krum

from flwr_freerider import Rider, free_rider_mod
from tests.detection.sites import convicted_in, play, train
from tests.strategies.federation import node


@dataclass
class Mix(Rider):
    last: float
    before: float
    noise: float = 0

    def forge(self, view):
        last, before, sizes = view.step(), view.step(ago=1), view.step_sizes()
        mixed = {key: self.last * last[key] + self.before * before[key] for key in last}
        return view.plus({k: v + self.noise * sizes[k] * view.noise(v) for k, v in mixed.items()})


def is_clean(report):
    return not any(entry.flagged or entry.convicted for entry in report.entries())


@pytest.mark.parametrize(
    "rider", [Mix(1, 0), Mix(0, 1), Mix(0.5, 0.5), Mix(1, 0, 1), Mix(0, 1, 0.3)], ids=str
)
def test_any_mix_of_steps_is_convicted_in_its_third_round_even_after_honest_work(rider):
    report = play(rounds=8, mods=[free_rider_mod(rider, partitions=[0], start=6)])
    assert convicted_in(report, 0) == 8 and report.free_riders == {node(0)}


@pytest.mark.parametrize("noise", [0, 3])
@pytest.mark.parametrize("sites", [1, 8])
def test_clients_that_add_the_global_step_to_their_training_are_not_flagged(sites, noise):
    last = {}

    def client(model, site, round):
        before, last[site], rng = last.get(site, model), model, np.random.default_rng([site, round])
        reply = train(model, site, round)
        for key in reply if site < sites else ():
            jolt = rng.normal(0, noise * (reply[key] - model[key]).std(), model[key].shape)
            reply[key] += 0.9 * (model[key] - before[key]) + jolt
        return reply

    assert is_clean(play(client, 12))


def slowly(model, site, _round):
    """The same batches in every round, and small steps: each update is much like the last."""
    return {k: model[k] + 0.02 * (v - model[k]) for k, v in train(model, site, 0).items()}


def towards_its_goal(model, site, _round):
    rng = np.random.default_rng(site)
    return {
        k: v + np.float32(0.2) * (rng.standard_normal(v.shape, "f4") - v) for k, v in model.items()
    }


@pytest.mark.parametrize("client", [slowly, towards_its_goal])
@pytest.mark.parametrize(
    "federation",
    [
        {"examples": {0: 400_000}},
        {"examples": {0: 400_000}, "strategy": FedAvgM(server_momentum=0.7, fraction_evaluate=0)},
        {"strategy": Krum(fraction_evaluate=0)},
        {"strategy": FedAvg(fraction_train=0.5, fraction_evaluate=0)},
    ],
    ids=["one huge site", "and momentum", "Krum", "sampled"],
)
def test_a_client_whose_own_work_makes_up_the_steps_is_not_replaying(client, federation):
    assert is_clean(play(client, 20, sites=4, **federation))


def test_replay_is_convicted_on_a_model_of_thirty_weights():
    def client(model, site, round):
        rng = np.random.default_rng([site, round])
        x = rng.normal(size=(20, 30))
        return {"w": model["w"] - 0.01 * (x @ model["w"] - x.sum(axis=1)) @ x}

    mods = [free_rider_mod("delta", partitions=[0])]
    report = play(client, 5, initial={"w": np.zeros(30)}, mods=mods)
    assert report.free_riders == {node(0)}


def test_one_that_once_made_up_a_step_and_then_replays_shows_no_work():
    last = {}

    def client(model, site, round):
        before, last[site] = last.get(site, model), model
        if site:
            return train(model, site, round)
        if round == 1:
            return {k: v + 100 * (train(model, 0, 1)[k] - v) for k, v in model.items()}
        return {key: 2 * value - before[key] for key, value in model.items()}

    assert play(client, 14).standings[node(0)] in ("unproven", "convicted")
