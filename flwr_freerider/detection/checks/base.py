"""What every check is: a round in, and evidence on each update out."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, TypeVar

from flwr_freerider.detection.evidence import Abstain, Evidence
from flwr_freerider.detection.round import Round
from flwr_freerider.storage import State

Answer = Sequence[Evidence | None] | Abstain
Memory = TypeVar("Memory")


class Check(ABC):
    """Subclass this and write `examine`, then pass it to the guard in `checks=[...]`.

    >>> from flwr_freerider import Strike
    >>> class NoExamples(Check):
    ...     def examine(self, round):
    ...         return [None if u.examples else Strike("it has no data") for u in round.updates]
    """

    @property
    def name(self) -> str:
        return type(self).__name__

    @abstractmethod
    def examine(self, round: Round) -> Answer:
        """Evidence or None for each of the round's updates, or one `Abstain` for them all."""

    def ask(self, node_id: int) -> int | None:
        """As `Detector.ask`."""
        return None

    def forget(self, node_id: int) -> None:  # noqa: B027
        """Drop what is kept on a pardoned client."""

    def state(self) -> State:
        """What it has learned so far, as JSON values and arrays."""
        return {}

    def restore(self, state: State) -> None:  # noqa: B027
        """Take back what `state` gave."""


class CheckWithMemory(Check, Generic[Memory]):
    """Keeps a small dataclass on each client."""

    memory: type[Memory]

    def __init__(self) -> None:
        self._clients: dict[int, Memory] = {}

    def recall(self, round: Round) -> list[Memory]:
        for node in round.nodes:
            if node not in self._clients:
                self._clients[node] = self.memory()
        return [self._clients[node] for node in round.nodes]

    def forget(self, node_id: int) -> None:
        self._clients.pop(node_id, None)

    def state(self) -> State:
        return {"clients": [(node, vars(memory)) for node, memory in self._clients.items()]}

    def restore(self, state: State) -> None:
        self._clients = {node: self.memory(**saved) for node, saved in state["clients"]}
