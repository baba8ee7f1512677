"""Free riders. A new attack is a `Rider` subclass and a line in `ATTACKS`."""

from flwr_freerider.client.riders import informed, paper, replay
from flwr_freerider.client.riders.base import Rider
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
}


def attack_named(name: str) -> Rider:
    if name not in ATTACKS:
        raise FreeRiderError(f"unknown attack {name!r}: choose from {', '.join(ATTACKS)}")
    return ATTACKS[name]
