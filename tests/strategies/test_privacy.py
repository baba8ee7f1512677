"""The guard with Flower's differential-privacy wrappers, inside it and outside it."""

from types import SimpleNamespace

import numpy as np
import pytest
from flwr.client import mod as legacy_mods
from flwr.clientapp import mod as current_mods
from flwr.supercore.privacy_accounting import SamplingMethod

from flwr_freerider import FreeRiderGuard, free_rider_mod
from flwr_freerider.screening.reasons import Note
from tests.screening import faults
from tests.strategies.federation import MESSAGE, SOFTMAX, convict, node, only, same
from tests.strategies.models import Torch, mlp

NODES, CLIP = 6, 0.05
ECHO = free_rider_mod("echo", partitions=[0])
WRAPPERS = ["ServerSideFixed", "ServerSideAdaptive", "ClientSideFixed", "ClientSideAdaptive"]


def private(api, strategy, kind="ServerSideFixed", noise=0.01, nodes=NODES, **options):
    wrapper = getattr(api.flower, f"DifferentialPrivacy{kind}Clipping")
    options["clipping_norm" if "Fixed" in kind else "initial_clipping_norm"] = CLIP
    return wrapper(strategy, noise_multiplier=noise, num_sampled_clients=nodes, **options)


def clipping(api, kind):
    if "Server" in kind:
        return []
    mods = current_mods if api is MESSAGE else legacy_mods
    clip = mods.fixedclipping_mod if "Fixed" in kind else mods.adaptiveclipping_mod

    def in_training(message, context, call_next):
        training = message.metadata.message_type == "train"
        return clip(message, context, call_next) if training else call_next(message, context)

    return [in_training]


def step(outcome):
    pairs = zip(outcome.arrays, SOFTMAX.initial().values(), strict=True)
    return np.concatenate([(new - old).ravel() for new, old in pairs])


@pytest.mark.parametrize("kind", WRAPPERS)
def test_with_nothing_left_out_the_noisy_aggregate_is_the_wrappers_own(api, kind):
    def run(strategy):
        return api.run(strategy, mods=clipping(api, kind), nodes=NODES).arrays

    stock = run(private(api, api.strategy(), kind))
    assert same(stock, run(api.guard(private(api, api.strategy(), kind))))
    assert same(stock, run(private(api, api.guard(api.strategy()), kind)))


@pytest.mark.parametrize("kind", WRAPPERS)
@pytest.mark.parametrize("action", ["monitor", "exclude", "ban"])
def test_the_rider_is_named_and_every_round_is_aggregated(api, kind, action):
    guard = api.guard(private(api, api.strategy(), kind), action=action, seed=0)
    api.run(guard, mods=[ECHO, *clipping(api, kind)], nodes=NODES, rounds=6)
    assert guard.report.free_riders == {node(0)}
    assert guard.report.notes[Note.NOT_COVERED] == [1, 2, 3, 4, 5, 6]
    assert not any("previous model stays" in note for note in guard.report.notes)


@pytest.mark.parametrize("outside", [False, True], ids=["wrapper-inside", "wrapper-outside"])
def test_a_client_left_alone_moves_the_model_no_more_than_the_noise_hides(api, outside):
    if outside:
        strategy = private(api, guard := api.guard(api.strategy()), noise=0)
    else:
        strategy = guard = api.guard(private(api, api.strategy(), noise=0))
    mods = [only(range(1, NODES), faults.spoiling(faults.count(-1)))]
    outcome = api.run(strategy, mods=mods, nodes=NODES, rounds=1)
    assert np.linalg.norm(step(outcome)) == pytest.approx(CLIP / NODES, rel=1e-3)
    assert (Note.WRONG_ORDER in guard.report.notes) == outside


def test_a_wrapper_is_found_under_any_attribute_and_after_a_bare_run(api):
    def forwarding(hook):
        return lambda self, *arguments, **named: getattr(self.held["a"], hook)(*arguments, **named)

    def step_of_one_client(strategy):
        mods = [only(range(1, NODES), faults.spoiling(faults.count(-1)))]
        return np.linalg.norm(step(api.run(strategy, mods=mods, nodes=NODES, rounds=1)))

    base = api.flower.Strategy
    own = type("Own", (base,), {hook: forwarding(hook) for hook in base.__abstractmethods__})()
    own.held = {"a": private(api, api.strategy(), noise=0)}
    assert step_of_one_client(api.guard(own)) == pytest.approx(CLIP / NODES, rel=1e-3)

    guard = api.guard(api.strategy())
    assert step_of_one_client(guard) > CLIP
    guard.strategy = api.strategy()  # a legacy one gives its first model away
    assert step_of_one_client(private(api, guard, noise=0)) == pytest.approx(CLIP / NODES, rel=1e-3)


@pytest.mark.parametrize("attack", ["delta", "delta-noise"])
def test_replay_is_convicted_under_privacy(api, attack):
    model = Torch(mlp(64, 32, 10))
    guard = api.guard(private(api, api.strategy(model=model)), seed=0)
    api.run(guard, model, mods=[free_rider_mod(attack, partitions=[0])], nodes=NODES, rounds=5)
    assert guard.report.free_riders == {node(0)}


def test_a_wrapper_outside_still_names_a_rider(api):
    guard = api.guard(api.strategy(), seed=0)
    rider = free_rider_mod("uniform", partitions=[0])
    api.run(private(api, guard), mods=[rider], nodes=NODES, rounds=5)
    assert guard.report.free_riders == {node(0)}


def test_leaving_out_a_heavy_client_makes_no_other_heavier(api):
    class Pushing:
        """Only partition 1 moves the model by a measurable amount."""

        initial = SOFTMAX.initial

        def fit(self, weights, partition, rng):
            push = {0: np.nan, 1: 1.0}.get(partition, 1e-7)
            return {k: v + push for k, v in weights.items()}, 10 if partition < 2 else 1

    guard = api.guard(private(api, api.strategy(), noise=0), detector="none")
    outcome = api.run(guard, Pushing(), nodes=NODES, rounds=1)
    assert np.linalg.norm(step(outcome)) == pytest.approx(CLIP * 10 / 24, rel=1e-2)


def test_a_dead_client_does_not_cost_the_round(api):
    dead = only([0], faults.spoiling(lambda _: 1 / 0))
    guard = api.guard(private(api, api.strategy()))
    assert step(api.run(guard, mods=[dead], nodes=NODES, rounds=1)).any()


@pytest.mark.parametrize("kind", ["ServerSideAdaptive", "ClientSideAdaptive"])
def test_stand_ins_do_not_steer_adaptive_clipping(api, kind):
    alone, ridden = (private(api, api.strategy(), kind, 0, nodes) for nodes in (3, NODES))
    api.run(alone, mods=clipping(api, kind), nodes=3, rounds=2)
    broken = only([3, 4, 5], faults.spoiling(faults.with_one(np.nan)))
    api.run(api.guard(ridden), mods=[broken, *clipping(api, kind)], nodes=NODES, rounds=2)
    assert ridden.clipping_norm == pytest.approx(alone.clipping_norm) != CLIP


def test_stand_ins_leave_the_mean_of_the_metrics_as_it_is():
    def reporting(message, context, call_next):
        reply, partition = call_next(message, context), context.node_config["partition-id"]
        count = [10, 30, -1][min(partition, 2)]
        reply.content["metrics"].update({"train_loss": float(partition), "num-examples": count})
        return reply

    guard = FreeRiderGuard(private(MESSAGE, MESSAGE.strategy(fraction_evaluate=0)))
    outcome = MESSAGE.run(guard, mods=[reporting], nodes=NODES, rounds=1)
    assert outcome.train_metrics[1]["train_loss"] == pytest.approx(0.75)


def test_a_ban_changes_neither_the_sample_nor_the_accounting():
    """Flower's own accountant needs an optional package; the wrapper's checks are what matter."""
    releases = []
    accountant = SimpleNamespace(
        config=SimpleNamespace(
            sampling_method=SamplingMethod.NO_AMPLIFICATION, population_size=8, max_epsilon=None
        ),
        compose=releases.append,
        get_privacy_spent=lambda: SimpleNamespace(epsilon=1.0, delta=1e-5, num_releases=1),
    )
    wrapper = private(MESSAGE, MESSAGE.strategy(fraction_train=0.5), nodes=4, accountant=accountant)
    guard = FreeRiderGuard(wrapper, action="ban")
    convict(guard, node(0))
    MESSAGE.run(guard, nodes=8, rounds=6)
    assert [release.sample_size for release in releases] == [4] * 6
    assert node(0) not in {entry.node_id for entry in guard.report.entries()}
