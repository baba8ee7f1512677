"""Free riders: arrays in, arrays out. A new attack is a `Rider` subclass and a line here."""

from flwr_freerider import plugins
from flwr_freerider.attacks import absent, coupled, faint, informed, paper, replay, shirking
from flwr_freerider.attacks.base import Rider
from flwr_freerider.errors import FreeRiderError

ATTACKS: dict[str, Rider] = {
    "constant": paper.Constant(),
    "uniform": paper.Uniform(),
    "echo": paper.Echo(),
    "linear": paper.Linear(),
    "exponential": paper.Exponential(),
    "delta": replay.Delta(),
    "delta-noise": replay.DeltaNoise(),
    "matched-noise": replay.MatchedNoise(),
    "advanced": replay.Advanced(),
    "cleaned": informed.Cleaned(),
    "shaped": informed.Shaped(),
    "mimic": informed.Mimic(),
    "pruned": faint.Pruned(),
    "few-weights": faint.FewWeights(),
    "biases": faint.Biases(),
    "bent": coupled.Bent(),
    "spectral": coupled.Spectral(),
    "rescaled": coupled.Rescaled(),
    "ring": coupled.Ring(),
    "failing": absent.Failing(),
    "latecomer": absent.Latecomer(),
    "fitful": absent.Fitful(),
    "repeat": shirking.Repeat(),
    "twin": shirking.Twin(),
    "made-up": shirking.MadeUp(),
    "lazy": shirking.Lazy(),
    "other-data": shirking.Unrelated(),
    "dreamt": shirking.Dreamt(),
    "mislabelled": shirking.Mislabelled(),
    "inflated": shirking.Inflated(),
}
ABSENT = absent.Failing, absent.Latecomer
# Those that need nothing but the models that were sent
FORGERIES = [
    name for name, rider in ATTACKS.items() if not isinstance(rider, (shirking.Shirker, *ABSENT))
]


def attack_named(name: str) -> Rider:
    if plugins.is_plugin(name):
        own: Rider = plugins.load(name, Rider)
        return own
    if (bare := name.partition("@")[0]) not in ATTACKS:
        raise FreeRiderError(
            f"unknown attack {name!r}: choose from {', '.join(ATTACKS)} or module:name"
        )
    rider: Rider = ATTACKS[name] if name == bare else plugins.made(ATTACKS[bare], name)
    return rider
