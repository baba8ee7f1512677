"""Why a client is held back."""

from dataclasses import dataclass
from enum import StrEnum


class Cause(StrEnum):
    """Each completes "It is held back because ..."."""

    LATE = "it joined after training had begun"
    AWAY = "it was offline"
    FAILED = "a turn of its own gave an error, or no reply"
    REJECTED = "a reply of its own was unusable"
    SUSPECT = "an update of its own was flagged"
    IDLE = "a reply of its own held nothing new"
    UNLIKE = "its updates have nothing in common with those of the clients that train"
    UNPROVEN = "it shows no work where others do"
    CONVICTED = "it stands convicted"


@dataclass(frozen=True)
class Hold:
    """A client is sent earlier models, and can work its way back. That is no accusation.

    Attributes:
        since: The round in which it fell behind.
        reason: Why it last did not move up, as a clause.
        newest_model: The newest model that it has been sent, as the number of rounds of training
            behind that. It is None if it has been sent none.

    Examples:
        >>> print(Hold(4, "it was offline", 3))
        Held back since round 4: it was offline. Newest sent: the model after round 3.
    """

    since: int
    reason: str
    newest_model: int | None = None

    def __str__(self) -> str:
        sent = "no model" if self.newest_model is None else model_name(self.newest_model)
        return f"Held back since round {self.since}: {self.reason}. Newest sent: {sent}."


def model_name(number: int) -> str:
    """
    >>> model_name(0), model_name(4)
    ('the first model', 'the model after round 4')
    """
    return f"the model after round {number}" if number else "the first model"
