"""Riders that forge nothing. They fail, or come only for the model."""

from dataclasses import dataclass

from flwr_freerider.attacks.base import Rider, View
from flwr_freerider.attacks.paper import Echo
from flwr_freerider.detection.weights import Weights


class FeignedError(Exception):
    """A rider gives this error in place of a reply."""


class Failing(Rider):
    """Answers every round with an error."""

    def forge(self, view: View) -> Weights | None:
        raise FeignedError("out of memory")


@dataclass(frozen=True)
class Fitful(Failing):
    """Trains in its first turn and then in one of `every`, and fails in the others."""

    every: int = 5

    def forge(self, view: View) -> Weights | None:
        view.memory["turns"] = turns = view.memory.get("turns", -1) + 1
        return super().forge(view) if turns % self.every else None


@dataclass(frozen=True)
class Latecomer(Echo):
    """Connects only for the last rounds, and returns the model unchanged."""

    rounds: int = 2
