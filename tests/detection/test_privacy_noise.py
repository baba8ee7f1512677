"""Privacy noise needs no setting."""

import warnings

import numpy as np
import pytest
import torch
from flwr.clientapp.mod import LocalDpMod
from opacus import PrivacyEngine
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from flwr_freerider import free_rider_mod
from flwr_freerider.detection.geometry import rms
from tests.detection.sites import SITES, convicted_in, entries, play, standings, train
from tests.strategies.federation import only
from tests.strategies.models import share

SOME_OR_ALL = pytest.mark.parametrize("noisy", [range(3), range(SITES)], ids=["some", "all"])


def adding_noise(level, noisy):
    def client(model, site, round):
        rng, trained = np.random.default_rng([site, round]), train(model, site, round)
        size = {key: level * (site in noisy) * rms(trained[key] - model[key]) for key in model}
        return {
            k: v + size[k] * rng.standard_normal(v.shape, np.float32) for k, v in trained.items()
        }

    return client


@SOME_OR_ALL
@pytest.mark.parametrize("level", [1, 5, 50])
def test_noise_of_any_strength_convicts_nobody(level, noisy):
    report = play(adding_noise(level, noisy), 10)
    assert not report.free_riders
    if level == 1 or len(noisy) == SITES:
        assert not any(entry.flagged for entry in report.entries())


def test_faint_noise_with_no_update_under_it_is_convicted():
    report = play(rounds=5, mods=[free_rider_mod("matched-noise", partitions=[0])])
    assert convicted_in(report, 0) <= 4


def test_loud_noise_is_left_out_and_unproven_unless_the_clients_are_known_to_add_it():
    report = play(adding_noise(50, [0]))
    assert standings(report) == ["unproven"] + ["working"] * 7
    assert {entry.status for entry in entries(report, 0)} == {"excluded"}
    known = play(adding_noise(50, [0]), noisy_clients=True)
    assert {entry.status for entry in known.entries()} == {"kept"}


def test_replay_is_still_caught_among_noisy_clients():
    riders = [free_rider_mod("delta", partitions=[0]), free_rider_mod("echo", partitions=[1])]
    report = play(adding_noise(10, range(SITES)), 6, mods=riders, noisy_clients=True)
    assert standings(report)[:2] == ["convicted", "idle"] and len(report.free_riders) == 2


@SOME_OR_ALL
@pytest.mark.parametrize("epsilon", [500, 20])
def test_flowers_local_dp_convicts_nobody(epsilon, noisy):
    mod = LocalDpMod(clipping_norm=0.3, sensitivity=0.3, epsilon=epsilon, delta=1e-5)
    report = play(rounds=10, mods=[only(noisy, mod)])
    assert not report.free_riders and len(report.rounds) == 10
    assert {entry.status for entry in report.entries()} <= {"kept", "excluded"}


@SOME_OR_ALL
@pytest.mark.parametrize("multiplier", [0.3, 2.0])
def test_opacus_convicts_nobody(multiplier, noisy):
    def client(model, site, round):
        if site not in noisy:
            return train(model, site, round)
        torch.manual_seed(100 * site + round)
        module = nn.Sequential(nn.Linear(64, 32, False), nn.ReLU(), nn.Linear(32, 10, False))
        weights = dict(zip(model, module.parameters(), strict=True))
        for key, weight in weights.items():
            weight.data = torch.tensor(model[key])
        module, optimizer, batches = PrivacyEngine().make_private(
            module=module,
            optimizer=torch.optim.SGD(module.parameters(), lr=0.2),
            data_loader=DataLoader(TensorDataset(*map(torch.tensor, share("digits", site))), 20),
            noise_multiplier=multiplier,
            max_grad_norm=1.0,
        )
        for x, y in batches:
            optimizer.zero_grad()
            nn.functional.cross_entropy(module(x), y).backward()
            optimizer.step()
        return {key: weight.detach().numpy() for key, weight in weights.items()}

    with warnings.catch_warnings(action="ignore"):
        report = play(client, 8)
    assert not report.free_riders
    assert {entry.status for entry in report.entries()} <= {"kept", "excluded"}


def test_loud_noise_excuses_nobody_elses_faint_noise():
    def client(model, site, round):
        rng, size = np.random.default_rng([site, round]), {0: 0.3, 1: 0.002}.get(site)
        if size is None:
            return train(model, site, round)
        return {k: v + size * rng.standard_normal(v.shape, np.float32) for k, v in model.items()}

    assert standings(play(client))[:2] == ["unproven", "convicted"]


def test_one_whose_every_update_was_left_out_is_not_undecided_even_among_three():
    report = play(adding_noise(500, [0]), 5, sites=3)
    assert {entry.status for entry in entries(report, 0)} == {"excluded"}
    assert standings(report) == ["unproven", "undecided", "undecided"]


def test_clients_that_add_both_momentum_and_loud_noise_are_not_convicted():
    last, noisy = {}, adding_noise(12, range(3))

    def client(model, site, round):
        before, last[site], pull = last.get(site, model), model, 0.8 * (site < 3)
        return {k: v + pull * (model[k] - before[k]) for k, v in noisy(model, site, round).items()}

    assert not play(client, 20).free_riders


def test_an_update_of_a_working_client_is_never_left_out_for_looking_like_noise():
    noisy = adding_noise(50, [0])
    report = play(
        lambda model, site, round: (noisy if round == 7 else train)(model, site, round), 7
    )
    last = entries(report, 0)[-1]
    assert (last.standing, last.status, last.excuse) == ("working", "kept", "trained-before")


def test_weights_that_a_mask_sets_to_zero_are_no_noise():
    def client(model, site, round):
        rng = np.random.default_rng([site, round])
        masks = {key: rng.random(v.shape) < (0.5 if site == 0 else 1) for key, v in model.items()}
        trained = train({key: v * masks[key] for key, v in model.items()}, site, round)
        return {key: value * masks[key] for key, value in trained.items()}

    assert {entry.status for entry in play(client, 4).entries()} == {"kept"}
