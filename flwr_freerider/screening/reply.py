"""A client's reply in a form that both of Flower's APIs share."""

import reprlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from flwr_freerider.detection.base import Finding
from flwr_freerider.detection.weights import Weights
from flwr_freerider.report.entry import Status
from flwr_freerider.screening.codec import Tensors
from flwr_freerider.screening.sent import Overlap, SentModel

UNWEIGHTED = object()  # the count of a reply to a strategy that asks for none
LARGEST_METRIC = 1e30
NUMBERS = int, float, np.number
QUORUM = 0.2  # a share of the replies that is more than a stray few, though riders may be most

# Arrays that the wrapped strategy must get in place of a reply's: the dtype, and how to make it
Replacements = dict[str, tuple[np.dtype, Callable[[], np.ndarray]]]


class Part(NamedTuple):
    """A record or metric that a reply has. Replies must agree on these to be aggregated."""

    record: str
    key: str | None
    form: str

    def __str__(self) -> str:
        return f"{self.form} {quoted(self.record if self.key is None else self.key)}"


class Oddity(NamedTuple):
    """One way in which a reply differs from the model that it answers."""

    key: str
    kind: Literal["absent", "unreadable", "shape", "type", "non-finite", "record", "undecoded"]
    shape: tuple[int, ...] | None = None


@dataclass(eq=False)
class Reply:
    """An adapter fills in the first fields. The screen fills in the rest."""

    source: Any  # Flower's own object
    node_id: int
    tensors: Tensors = field(default_factory=dict)
    count: Any = UNWEIGHTED
    parts: frozenset[Part] = frozenset()
    names: tuple[str | None, ...] = ()  # of the records that hold the model and the count
    answers: str = ""  # the id of a message, where there is one
    others: list[Tensors] = field(default_factory=list)  # what it holds beside `tensors`

    status: Status = "kept"
    remarks: list[str] = field(default_factory=list)
    sent: SentModel = field(default_factory=SentModel)
    late: bool = False
    arrays: Weights = field(default_factory=dict)  # the readable tensors
    weights: Weights = field(default_factory=dict)  # what can be compared with `sent`
    oddities: dict[Oddity, str] = field(default_factory=dict)  # each with its description
    doubt: str = ""  # why it is rejected, should the wrapped strategy fail on it
    unjudged: str = ""  # why the detector did not see it; empty if it did
    answered: bool | None = None  # as in `Update`
    finding: Finding | None = None
    surplus: frozenset[Part] = frozenset()
    reordered: bool = False  # `tensors` is no longer in the source's order
    replacements: Replacements = field(default_factory=dict)
    is_stand_in: bool = False  # it fills a place for a privacy wrapper

    @property
    def form(self) -> frozenset[Oddity]:
        return frozenset(self.oddities)

    @cached_property
    def overlaps(self) -> dict[str, Overlap]:
        keys = [key for key in self.sent.matrices if key in self.weights]
        return {key: self.sent.overlap(key, self.weights[key]) for key in keys}

    @property
    def flagged(self) -> bool:
        return bool(self.finding and self.finding.flagged)

    @property
    def weight(self) -> float:
        """Its part in a weighted average, were its count believed."""
        usable = isinstance(self.count, NUMBERS) and 0 <= self.count < 2**64
        return float(self.count) if usable else 1.0

    def restored(self, key: str) -> np.ndarray:
        return self.replacements[key][1]() if key in self.replacements else self.arrays[key]

    def remark(self, text: str) -> None:
        if text not in self.remarks:
            self.remarks.append(text)

    def refuse(self, reason: str, status: Status = "rejected") -> "Reply":
        if self.status == "kept":
            self.status = status
            self.remark(reason)
            if self.finding is None:
                self.unjudged = self.unjudged or reason
        return self


def kept(replies: list[Reply]) -> list[Reply]:
    return [reply for reply in replies if reply.status == "kept"]


def is_quorum(some: int, of: int) -> bool:
    return some > QUORUM * of


def shares(replies: list[Reply]) -> np.ndarray:
    weights = np.array([reply.weight for reply in replies]) + 1e-30
    return np.asarray(weights / weights.sum())


def metric_form(value: object, *, with_length: bool = True) -> str:
    if isinstance(value, list):
        if "non-finite metric" in map(metric_form, value):
            return "non-finite metric"
        return f"list of {len(value)} values" if with_length else "list metric"
    if isinstance(value, NUMBERS):
        return "finite metric" if -LARGEST_METRIC < value < LARGEST_METRIC else "non-finite metric"
    return "text metric"


_short = reprlib.Repr()
_short.maxstring = 120


def quoted(text: object) -> str:
    """A client's text, short and with control characters escaped, fit for a log."""
    return _short.repr(text)
