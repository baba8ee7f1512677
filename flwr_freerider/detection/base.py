"""What a detector is given, and what it answers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from flwr_freerider.detection.evidence import Abstain
from flwr_freerider.detection.history import History
from flwr_freerider.detection.reasons import NOTHING_FOUND, ROUNDS_CITED, convicted_in, measured
from flwr_freerider.detection.standing import Assessment, Standing
from flwr_freerider.detection.weights import Weights
from flwr_freerider.storage import State
from flwr_freerider.text import spans

MIN_ROUNDS_FOR_VERDICT = 3


@dataclass(frozen=True)
class Update:
    """One client's usable reply, as a detector or a check is given it. The arrays are read-only.

    Attributes:
        node_id: The client's node id.
        sent: The arrays of the model that it was sent, by name.
        reply: The arrays that it sent back, under the same names.
        examples: The count of examples that it claims, if it gave one.
        memory: A detector's own notes on this client, as JSON values. They are kept between rounds.
        round: The round's number, from 1.

    Examples:
        >>> update = Update(7, sent={"w": np.ones(2)}, reply={"w": np.array([1.5, 1.0])})
        >>> update.delta("w")
        array([0.5, 0. ])
    """

    node_id: int
    sent: Weights
    reply: Weights
    examples: float | None = None
    memory: State = field(default_factory=dict)
    history: History = field(default_factory=History)  # the models sent lately
    round: int = 0

    def delta(self, key: str) -> np.ndarray:
        """The reply minus what was sent, in at least single precision."""
        reply, sent = self.reply[key], self.sent[key]
        return np.asarray(np.subtract(reply, sent, dtype=np.result_type(reply, sent, np.float32)))


@dataclass(frozen=True)
class Finding:
    """What a detector says of one update.

    Attributes:
        flagged: The update is suspect. It is left out, unless the guard only monitors.
        reason: Why it was flagged or excused, as a clause that completes "In round 3 ...".
        scores: Measurements for the report, by name.
        excuse: The name of the honest habit that kept it from being flagged.
        unchanged: The client sent nothing new. Its reply is left out, with no blame.
        figures: The measurements behind the reason, in words.

    Examples:
        >>> Finding().flagged
        False
        >>> Finding(True, "it hardly changed the model", scores={"size": 0.01}).flagged
        True
    """

    flagged: bool = False
    reason: str = ""
    scores: dict[str, float] = field(default_factory=dict)
    excuse: str = ""
    unchanged: bool = False
    figures: str = ""


@dataclass
class Case:
    """A client's history before one detector. `Detector.verdict` is given it.

    Attributes:
        rounds: In how many rounds the client was judged.
        flags: In how many of them it was flagged.
        flagged_rounds: The first 50 of those.
        reason: The reason for the latest flag, as a sentence.
        memory: The detector's own notes on the client, as in `Update.memory`.
        node_id: The client's node id.
        convicted_in: The round since which it has stood convicted, if it does.

    Examples:
        >>> case = Case()
        >>> case.add(1, Finding(True, "it changed nothing"))
        >>> case.add(2, Finding())
        >>> case.flags, case.rounds
        (1, 2)
    """

    rounds: int = 0
    flags: int = 0
    flagged_rounds: list[int] = field(default_factory=list)
    reason: str = ""
    memory: State = field(default_factory=dict)
    node_id: int = 0
    convicted_in: int | None = None

    def add(self, round: int, finding: Finding) -> None:
        """Count one round. The guard does this after each `inspect`."""
        self.rounds += 1
        if finding.flagged:
            self.flags += 1
            self.flagged_rounds = [*self.flagged_rounds, round][:ROUNDS_CITED]
            self.reason = f"In round {round}, {finding.reason}.{measured(finding.figures)}"

    def dated(self, assessment: Assessment, round: int) -> Assessment:
        """The guard passes each assessment through this, so a conviction says when it came."""
        if assessment.standing != Standing.CONVICTED:
            self.convicted_in = None
            return assessment
        self.convicted_in = self.convicted_in or round
        reason = assessment.reason and convicted_in(self.convicted_in) + assessment.reason
        return replace(assessment, reason=reason)

    def summary(self) -> str:
        """The case in words, which can serve as a verdict."""
        if not self.flags:
            return f"No single one of its {self.rounds} rounds was flagged."
        rounds = spans(self.flagged_rounds)
        more = " and later" if self.flags > len(self.flagged_rounds) else ""
        tally = f"It was flagged in {self.flags} of its {self.rounds} rounds ({rounds}{more})."
        return f"{tally} {self.reason}"


class Detector(ABC):
    """A whole detector of your own, in place of the default one.

    Subclass it, write `inspect`, and give an instance to the guard in `detector=`. A client is
    convicted while it is flagged in two thirds of its rounds, unless you override `verdict`.

    Examples:
        >>> from flwr_freerider import Detector, Finding, FreeRiderGuard
        >>> class Unmoved(Detector):
        ...     def inspect(self, updates):
        ...         still = [not any(u.delta(key).any() for key in u.sent) for u in updates]
        ...         return [Finding(flagged, "it changed nothing") for flagged in still]
        >>> guard = FreeRiderGuard(detector=Unmoved())
    """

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
