"""What a detector is given, and what it answers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from flwr_freerider.detection.evidence import Abstain
from flwr_freerider.detection.history import History
from flwr_freerider.detection.reasons import NOTHING_FOUND, ROUNDS_CITED
from flwr_freerider.detection.standing import Assessment, Standing
from flwr_freerider.detection.weights import Weights
from flwr_freerider.storage import State
from flwr_freerider.text import spans

MIN_ROUNDS_FOR_VERDICT = 3


@dataclass(frozen=True)
class Update:
    """One client's valid reply: no more than a real server has. The arrays are read-only."""

    node_id: int
    sent: Weights
    reply: Weights
    examples: float | None = None  # as the client reports it
    memory: State = field(default_factory=dict)  # the detector's JSON notes on this client
    history: History = field(default_factory=History)  # the models sent lately
    round: int = 0
    # If it was sent a damaged model: whether it did not just return that. It is shown as an echo.
    answered: bool | None = None

    def delta(self, key: str) -> np.ndarray:
        """The reply minus what was sent, in at least single precision."""
        reply, sent = self.reply[key], self.sent[key]
        return np.asarray(np.subtract(reply, sent, dtype=np.result_type(reply, sent, np.float32)))


@dataclass(frozen=True)
class Finding:
    """One detector's view of one update.

    Attributes:
        flagged: The update is suspect, and is left out unless the guard only monitors.
        reason: Why it was flagged or excused.
        scores: Measurements for the report.
        excuse: The name of the honest habit that kept it from being flagged.
        unchanged: An idle client sent nothing new. Its reply is left out, with no blame.
        figures: The measurements behind the reason, in words.
    """

    flagged: bool = False
    reason: str = ""
    scores: dict[str, float] = field(default_factory=dict)
    excuse: str = ""
    unchanged: bool = False
    figures: str = ""


@dataclass
class Case:
    """All that is kept about one client."""

    rounds: int = 0
    flags: int = 0
    flagged_rounds: list[int] = field(default_factory=list)  # the first few
    reason: str = ""  # of the latest flag
    memory: State = field(default_factory=dict)
    node_id: int = 0

    def add(self, round: int, finding: Finding) -> None:
        self.rounds += 1
        if finding.flagged:
            self.flags += 1
            self.flagged_rounds = [*self.flagged_rounds, round][:ROUNDS_CITED]
            self.reason = f"In round {round}, {finding.reason}."
            self.reason += f" Measured: {finding.figures}." * bool(finding.figures)

    def summary(self) -> str:
        if not self.flags:
            return f"No single one of its {self.rounds} rounds was flagged."
        rounds = spans(self.flagged_rounds)
        more = " and later" if self.flags > len(self.flagged_rounds) else ""
        tally = f"It was flagged in {self.flags} of its {self.rounds} rounds ({rounds}{more})."
        return f"{self.reason} {tally}"


class Detector(ABC):
    """Subclass this and write `inspect` to give the guard a detector of your own.

    >>> class Unmoved(Detector):
    ...     def inspect(self, updates):
    ...         still = [not any(u.delta(key).any() for key in u.sent) for u in updates]
    ...         return [Finding(flagged, "it changed nothing") for flagged in still]
    """

    uses_watermark = False

    @abstractmethod
    def inspect(self, updates: Sequence[Update]) -> list[Finding]:
        """One finding for each of a round's updates, in order. There is at least one."""

    def verdict(self, case: Case) -> str | None:
        """Why this client is a free rider, or None. This is the paper's two-thirds rule."""
        if case.rounds >= MIN_ROUNDS_FOR_VERDICT and 3 * case.flags >= 2 * case.rounds:
            return case.summary()
        return None

    def assess(self, case: Case) -> Assessment:
        """The client's standing. Override this to give more than convictions."""
        verdict = self.verdict(case)
        return (
            Assessment(Standing.CONVICTED, verdict) if verdict else Assessment(reason=NOTHING_FOUND)
        )

    def ask(self, node_id: int) -> int | None:
        """The number of the damaged model to send this client now, or None for the true one."""
        return None

    def forget(self, node_id: int) -> None:  # noqa: B027
        """Drop what is kept on a pardoned client outside its `memory`."""

    def abstentions(self) -> dict[str, Abstain | None]:
        """For each check of the last `inspect`, why it abstained, or None if it ran."""
        return {}

    def notes(self) -> list[str]:
        """What the last `inspect` could not test, in words for the report."""
        return []

    def kind(self) -> str:
        """Saved state can be restored only to a detector of the same kind."""
        return type(self).__name__

    def state(self) -> State:
        """What was learned so far, as JSON values and arrays."""
        return {}

    def restore(self, state: State) -> None:  # noqa: B027
        """Take back what `state` gave."""
