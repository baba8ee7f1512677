"""What a check is: a round in, and evidence on its updates out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from flwr_freerider.detection.evidence import Abstain, Evidence
from flwr_freerider.detection.round import Round
from flwr_freerider.state import Stateful
from flwr_freerider.storage import State

# A row of the round with evidence on it, or why the check cannot tell
Found = Iterator[tuple[int, Evidence] | Abstain]
Memory = TypeVar("Memory")


class Check(ABC):
    """A test of your own, which runs beside those of the default detector.

    Subclass it, write `examine`, and give an instance to the guard in `checks=[...]`.

    Examples:
        >>> from flwr_freerider import Check, FreeRiderGuard, Strike
        >>> class NoExamples(Check):
        ...     def examine(self, round):
        ...         return [None if u.examples else Strike("it has no data") for u in round.updates]
        >>> guard = FreeRiderGuard(checks=[NoExamples()])
    """

    @property
    def name(self) -> str:
        """What the report calls it: the name of its class, unless you override this."""
        return type(self).__name__

    @abstractmethod
    def examine(self, round: Round) -> Sequence[Evidence | None] | Abstain:
        """Look at one round's updates.

        Args:
            round: It has the round's `number` and its `updates`. `round.show(name, values)` puts
                a measurement of each update in the report.

        Returns:
            A `Strike`, a `PValue`, an `Abstain` or None for each update, in order. Or one `Abstain`
            for them all.
        """

    def forget(self, node_id: int) -> None:  # noqa: B027
        """Drop what is kept on a pardoned client."""

    def state(self) -> State:
        """What it has learned so far, as JSON values and arrays."""
        return {}

    def restore(self, state: State) -> None:  # noqa: B027
        """Take back what `state` gave."""


class BuiltInCheck(Stateful, ABC):
    """It yields evidence piece by piece, so an update that it has struck is no witness after."""

    name: str

    @abstractmethod
    def examine(self, round: Round) -> Found: ...

    def forget(self, node_id: int) -> None:
        """Drop what is kept on a pardoned client."""


class UsersCheck(BuiltInCheck):
    def __init__(self, check: Check) -> None:
        self.name, self._check = check.name, check

    def examine(self, round: Round) -> Found:
        answer = self._check.examine(round)
        if isinstance(answer, Abstain):
            yield answer
            return
        answer = list(answer)
        if len(answer) != len(round) or not all(isinstance(e, Evidence | None) for e in answer):
            raise TypeError("`examine` must give a PValue, Strike, Abstain or None for each update")
        yield from ((row, evidence) for row, evidence in enumerate(answer) if evidence)

    def forget(self, node_id: int) -> None:
        self._check.forget(node_id)

    def state(self) -> State:
        return self._check.state()

    def restore(self, state: State) -> None:
        self._check.restore(state)


def recall(nodes: list[int], known: dict[int, Memory], blank: Callable[[], Memory]) -> list[Memory]:
    """What is kept on each of these clients."""
    known.update({node: blank() for node in nodes if node not in known})
    return [known[node] for node in nodes]
