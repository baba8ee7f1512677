"""What is known of a client so far."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple


class Standing(StrEnum):
    """What the guard has concluded about a client so far. Only `CONVICTED` is an accusation.

    Attributes:
        WORKING: Its updates show that it trains.
        UNDECIDED: Too little is known either way. Every client starts here.
        IDLE: It sends nothing new, and may have an honest reason.
        UNPROVEN: It shows no work where others do, or all its updates were left out.
        CONVICTED: It is accused of free riding.
        UNJUDGED: Its replies cannot be read.

    Examples:
        A standing is also a string.

        >>> Standing.CONVICTED == "convicted"
        True
    """

    WORKING = "working"
    UNDECIDED = "undecided"
    IDLE = "idle"
    UNPROVEN = "unproven"
    CONVICTED = "convicted"
    UNJUDGED = "unjudged"


class WorkScore(NamedTuple):
    """How clearly a client's recent updates show training.

    Attributes:
        score: About 0 without training, and 1 at the most.
        error: The score's standard error.

    Examples:
        >>> print(WorkScore(-0.001, 0.064))
        0.00 ± 0.06
    """

    score: float
    error: float

    def __str__(self) -> str:
        return f"{self.score:z.2f} ± {self.error:.2f}"


@dataclass(frozen=True)
class Assessment:
    standing: Standing = Standing.UNDECIDED
    reason: str = ""
    work: WorkScore | None = None
    never_contributed: bool = False  # in so many turns that it is named, though only idle
    is_promising: bool = False  # its latest scored update showed work, whatever its standing
    hint: str = ""  # the end of the reason, which names a bug to look for

    @property
    def is_free_rider(self) -> bool:
        return self.standing == Standing.CONVICTED or self.never_contributed

    def with_hint(self, hint: str) -> "Assessment":
        return replace(self, reason=f"{self.reason} {hint}", hint=hint) if hint else self
