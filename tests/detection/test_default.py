from dataclasses import dataclass

import numpy as np
import pytest

from benchmarks.detection import UNINFORMED
from flwr_freerider.attacks import ATTACKS
from flwr_freerider.attacks.base import Rider
from flwr_freerider.attacks.informed import Cleaned, Mimic, Shaped
from flwr_freerider.attacks.replay import DeltaNoise
from tests.federations import federate, honest_flags, named_exactly


@dataclass
class ByLayer(Rider):
    """Makes each layer's reply from the model, the last step, its size and a generator."""

    make: object

    def forge(self, view):
        step, sizes = view.step(), view.step_sizes()
        return {k: self.make(v, step[k], sizes[k], view.rng) for k, v in view.sent.items()}


VARIANTS = {
    "half step": ByLayer(lambda w, step, size, rng: w + step / 2),
    "shuffled step": ByLayer(lambda w, step, size, rng: w + rng.permuted(step)),
    "step times noise": ByLayer(lambda w, step, size, rng: w + step * rng.normal(size=w.shape)),
    "heavy-tailed noise": ByLayer(lambda w, _, size, rng: w + rng.laplace(0, size, w.shape)),
    "relative noise": ByLayer(lambda w, _, __, rng: w * rng.normal(1, 0.01, w.shape)),
    "half precision": ByLayer(lambda w, *_: w.astype(np.float16)),
    "shrunk": ByLayer(lambda w, *_: 0.99 * w),
    "last model and noise": ByLayer(
        lambda w, step, size, rng: w - step + rng.normal(0, size / 2, w.shape)
    ),
    "faint noise on the step": DeltaNoise(0.01),
    "rank one of the step": Cleaned(rank=1),
    "rank-two noise": Shaped(rank=2),
}
# These leave a residual with structure, as training does.
STRUCTURED = {
    "signs of the step": ByLayer(lambda w, step, size, rng: w + size * np.sign(step)),
    "shuffled rows": ByLayer(lambda w, step, size, rng: w + rng.permutation(step)),
    "noise in the step's span": Mimic(outside=0),
}


@pytest.mark.parametrize("attack", [*UNINFORMED, "cleaned", "shaped"])
@pytest.mark.parametrize("riders", [1, 7])
def test_riders_are_named_even_as_a_majority(attack, riders):
    rounds = 5 if attack in UNINFORMED else 8
    federation = federate(attack=attack, free_riders=riders, partition="dirichlet", rounds=rounds)
    assert named_exactly(federation)
    assert not honest_flags(federation)


@pytest.mark.parametrize("variant", VARIANTS)
def test_kinds_of_attack_are_caught_whatever_their_form(variant, monkeypatch):
    monkeypatch.setitem(ATTACKS, "variant", VARIANTS[variant])
    assert named_exactly(federate(attack="variant", free_riders=3, rounds=8))


@pytest.mark.parametrize("variant", STRUCTURED)
def test_other_functions_of_the_step_show_no_work(variant, monkeypatch):
    monkeypatch.setitem(ATTACKS, "variant", STRUCTURED[variant])
    federation = federate(attack="variant", free_riders=3, rounds=12)
    standings = federation.guard.report.standings
    assert {standings[node] for node in federation.true_riders} <= {"unproven", "convicted"}


@pytest.mark.parametrize(
    "habit",
    [{"attack_start": 6}, {"attack_rate": 0.4}, {"fraction": 0.6}, {"collude": True}],
    ids=str,
)
def test_late_intermittent_sampled_and_colluding_riders_are_named(habit, tmp_path):
    attack = ",".join(UNINFORMED)
    options = {"clients": 20, "free_riders": 9, "rounds": 14, "pool": tmp_path, **habit}
    federation = federate(attack=attack, **options)
    named = federation.guard.report.free_riders
    free = {attack for node, attack in federation.true_riders.items() if node not in named}
    # One that has trained, and otherwise returns the model, looks like early stopping.
    has_trained = habit.keys() & {"attack_rate", "attack_start"}
    assert free <= ({"echo", "exponential"} if has_trained else set())
    assert federation.guard.report.free_riders <= federation.true_riders.keys()


@pytest.mark.parametrize(
    "quirk",
    [
        "float16",
        "int8",
        "top-1%",
        "random-10%",
        "signs",
        "weight-decay",
        "noise-1",
        "frozen-body",
        "frozen-head",
        "mixing",
        "few-examples",
        "one-class",
    ],
)
def test_awkward_honest_clients_are_never_flagged(quirk):
    # Among peers that add noise, noise proves nothing.
    attack = "delta,uniform" if quirk == "noise-1" else "delta,linear"
    federation = federate(quirk, free_riders=2, attack=attack, partition="dirichlet")
    assert named_exactly(federation)
    assert not honest_flags(federation)


def test_nobody_is_convicted_long_past_convergence():
    options = {"samples_per_client": 4, "learning_rate": 0.2, "rounds": 120, "clients": 5}
    assert not federate(free_riders=0, **options).guard.report.free_riders


def test_being_unusual_does_not_convict():
    one_odd_client = {"quirk": "signs", "free_riders": 0, "clients": 3}
    assert federate(detector="delta-dagmm", **one_odd_client).guard.report.free_riders
    federation = federate(**one_odd_client)
    assert not honest_flags(federation)
    assert all("energy" in entry.scores for entry in federation.guard.report.entries())


def test_a_smaller_tolerated_chance_asks_for_more_evidence():
    assert not federate(false_accusation_rate=1e-9, rounds=5).guard.report.free_riders
    assert named_exactly(federate(false_accusation_rate=1e-9, rounds=7))


def test_a_verdict_says_what_when_and_how_strongly():
    (verdict,) = federate(attack="delta-noise", attack_start=3).guard.report.verdicts.values()
    words, figures = verdict.split(" Measured: ")
    assert words.startswith("This client was convicted in round 5. In rounds 3 to")
    assert "repeated changes of the shared model" in words and "had no structure" in figures
