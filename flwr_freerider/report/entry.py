"""The records that a report is made of."""

from dataclasses import dataclass, field, replace
from typing import Literal

from flwr_freerider.detection.reasons import BlindSpot
from flwr_freerider.detection.standing import Standing
from flwr_freerider.text import counted

Status = Literal["kept", "excluded", "rejected", "missing", "held"]
Phase = Literal["train", "evaluate"]


@dataclass(frozen=True)
class Entry:
    """One client in one round. An evaluation reply has an entry only if something was wrong.

    Attributes:
        round: The round's number, from 1.
        node_id: The client's node id.
        phase: "train" or "evaluate".
        status: What became of the reply: "kept", "excluded", "rejected" or "missing", or "held"
            if it answered an earlier model.
        flagged: Whether the detector found this reply suspect.
        convicted: Whether the client stood convicted after this round.
        reason: Why the reply was flagged, excused, rejected or mended.
        scores: The detector's measurements, by name.
        standing: The client's standing after this round. It is empty in format version 1.
        excuse: The name of the honest habit that explains the reply, if one was needed.
        figures: The measurements behind a flag, in words.
        earlier_model: If the client was held back, the rounds of training behind the model that it
            was sent.

    Examples:
        >>> entry = Entry(3, 7, "train", "excluded", flagged=True, reason="it sent noise")
        >>> print(f"In round {entry.round} {entry.reason}.")
        In round 3 it sent noise.
    """

    round: int
    node_id: int
    phase: Phase
    status: Status
    flagged: bool = False
    convicted: bool = False
    reason: str = ""
    scores: dict[str, float] = field(default_factory=dict)
    standing: str = ""
    excuse: str = ""
    figures: str = ""
    earlier_model: int | None = None

    @property
    def reason_with_figures(self) -> str:
        return f"{self.reason} ({self.figures})" if self.figures else self.reason

    @property
    def standing_after(self) -> str:
        """As far as format version 1 tells it too."""
        return Standing.CONVICTED if self.convicted else self.standing


@dataclass(frozen=True)
class Participation:
    """A client's part in the training rounds so far.

    Attributes:
        examples: The count that it last claimed, if it gave one.
        weight: Its share of all the weight that the counts had in the aggregates.
        kept: In how many rounds its reply went to the strategy.
        rounds: In how many it was asked to train.
        failed: In how many it gave an error, a broken reply or none.

    Examples:
        >>> print(Participation(1200, 0.25, 9, 10))
        1,200 examples claimed, 25% of the weight in the average, kept in 9 of 10 rounds
    """

    examples: float | None = None
    weight: float = 0.0
    kept: int = 0
    rounds: int = 0
    failed: int = 0

    @property
    def mostly_failed(self) -> bool:
        return self.failed > 1 and 2 * self.failed > self.rounds

    def __str__(self) -> str:
        claim = "" if self.examples is None else f"{self.examples:,.10g} examples claimed, "
        weight = f"{100 * self.weight:.3g}% of the weight in the average"
        return f"{claim}{weight}, kept in {self.kept} of {counted(self.rounds, 'round')}"


@dataclass(frozen=True)
class CheckTally:
    """How often one check could tell.

    Attributes:
        ran: In how many rounds it ran.
        abstained: In how many it could not tell.
        reason: Why it last could not.
        cause: A name for that reason, if a built-in check gave it.

    Examples:
        >>> CheckTally(ran=2).added("the model is too small")
        CheckTally(ran=2, abstained=1, reason='the model is too small', cause='')
    """

    ran: int = 0
    abstained: int = 0
    reason: str = ""
    cause: str = ""

    def added(self, abstention: str) -> "CheckTally":
        if abstention:
            cause = abstention.name if isinstance(abstention, BlindSpot) else ""
            return CheckTally(self.ran, self.abstained + 1, str(abstention), cause)
        return replace(self, ran=self.ran + 1)


@dataclass(frozen=True)
class DrillResult:
    """How one attack's decoy has fared.

    Attributes:
        reason: What gave it away, or why it was not caught or not played.
        rounds: How many it has played.
        standing: Its standing after them.
        caught_in: The round in which it was named or became unproven.

    Examples:
        >>> print(DrillResult("It sent noise.", 3, Standing.CONVICTED, 3))
        caught in round 3 (convicted). It sent noise.
    """

    reason: str
    rounds: int = 0
    standing: Standing = Standing.UNDECIDED
    caught_in: int | None = None

    @property
    def caught(self) -> bool:
        return self.caught_in is not None

    @property
    def outcome(self) -> str:
        if self.caught:
            return f"caught in round {self.caught_in} ({self.standing})"
        return "not caught here" if self.rounds else "not played"

    def __str__(self) -> str:
        return f"{self.outcome}. {self.reason}"
