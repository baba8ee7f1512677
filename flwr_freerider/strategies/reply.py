"""A client's reply in a form that both of Flower's APIs share."""

import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from flwr_freerider.detection.base import Finding
from flwr_freerider.detection.weights import Weights
from flwr_freerider.report.record import Status

Tensors = Mapping[str, bytes]
UNWEIGHTED = object()  # the count of a reply to a strategy that asks for none
LARGEST_METRIC = 1e30


class Part(NamedTuple):
    """A record or metric that a reply has. Replies must agree on these to be aggregated."""

    record: str
    key: str | None
    form: str

    def __str__(self) -> str:
        return f"{self.form} {quoted(self.record if self.key is None else self.key)}"


@dataclass
class Reply:
    """An adapter fills in the first fields. Screening fills in the rest."""

    source: Any  # Flower's own object
    node_id: int
    tensors: Tensors = field(default_factory=dict)
    count: Any = UNWEIGHTED
    parts: frozenset[Part] = frozenset()
    names: tuple[str | None, ...] = ()  # of the records that hold the model and the count

    status: Status = "kept"
    remarks: list[str] = field(default_factory=list)
    weights: Weights = field(default_factory=dict)
    finding: Finding | None = None
    surplus: frozenset[Part] = frozenset()
    # Arrays that the wrapped strategy must get in place of the reply's: dtype, and how to make it
    replacements: dict[str, tuple[np.dtype, Callable[[], np.ndarray]]] = field(default_factory=dict)
    overrides: dict[str, int] = field(default_factory=dict)  # for metrics that the reply has

    def restored(self, key: str) -> np.ndarray:
        return self.replacements[key][1]() if key in self.replacements else self.weights[key]

    def refuse(self, reason: str, status: Status = "rejected") -> "Reply":
        if self.status == "kept":
            self.status = status
            self.remarks.append(reason)
        return self


def kept(replies: list[Reply]) -> list[Reply]:
    return [reply for reply in replies if reply.status == "kept"]


def metric_form(value: object, *, with_length: bool = True) -> str:
    if isinstance(value, list):
        if not all(abs(number) < LARGEST_METRIC for number in value):
            return "non-finite metric"
        return f"list of {len(value)} values" if with_length else "list metric"
    if isinstance(value, int | float | np.number):
        return "finite metric" if -LARGEST_METRIC < value < LARGEST_METRIC else "non-finite metric"
    return "text metric"


_short = reprlib.Repr()
_short.maxstring = 120


def quoted(text: object) -> str:
    """A client's text, short and with control characters escaped, fit for a log."""
    return _short.repr(text)
