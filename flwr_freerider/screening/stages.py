"""A reply at each stage of a round. Each value is frozen, and holds the one before it.

received → matched → read → judged → decision
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from flwr_freerider.detection.base import Finding, Update
from flwr_freerider.detection.standing import Assessment
from flwr_freerider.detection.weights import Weights
from flwr_freerider.report.entry import Status
from flwr_freerider.screening.codec import Returned
from flwr_freerider.screening.reasons import Problem, Remark, quoted
from flwr_freerider.screening.sent import SentModel

UNWEIGHTED = object()  # the count of a reply to a strategy that asks for none
LARGEST_METRIC = 1e30
NUMBERS = int, float, np.number
QUORUM = 0.2  # a share of the replies that is more than a stray few, though riders may be most


class ReplyPart(NamedTuple):
    """A record or metric that a reply has. Replies must agree on these to be aggregated."""

    record: str
    key: str | None
    form: str
    is_finite: bool = True

    def __str__(self) -> str:
        return f"{self.form} {quoted(self.record if self.key is None else self.key)}"

    @classmethod
    def metric(cls, record: str, key: str, value: object, *, with_length: bool = True) -> Self:
        if not isinstance(value, list):
            is_number = isinstance(value, NUMBERS)
            return (
                cls(record, key, "metric", is_finite(value))
                if is_number
                else cls(record, key, "text")
            )
        form = f"list of {len(value)} values" if with_length else "list"
        return cls(record, key, form, all(is_finite(v) for v in value if isinstance(v, NUMBERS)))


@dataclass(frozen=True, eq=False)
class Received:
    """A reply as an adapter describes it, in a form that both of Flower's APIs share."""

    source: Any  # Flower's own object, or None where no reply came
    node_id: int
    tensors: Returned = field(default_factory=dict)
    count: Any = UNWEIGHTED
    has_other_arrays: bool = False  # beside the model
    parts: frozenset[ReplyPart] = frozenset()
    records: tuple[str | None, ...] = ()  # the names of those that hold the model and the count
    message_id: str = ""  # of the message that it answers, where there is one
    error: Remark | None = None  # why it has no content
    misplaced: Remark | None = None  # its model is not in the record that was sent
    doubt: Remark | None = None  # of a metric that the strategy needs


@dataclass(frozen=True, eq=False)
class Matched:
    """With the model that it answers."""

    reply: Received
    sent: SentModel = field(default_factory=SentModel)
    is_late: bool = False
    is_guess: bool = False  # it answers no message that the guard has seen
    stray: Remark | None = None  # why it was not expected


@dataclass(frozen=True, eq=False)
class Read:
    """With its arrays, and whatever is wrong with it."""

    reply: Received
    sent: SentModel
    is_late: bool = False
    is_guess: bool = False
    arrays: Weights = field(default_factory=dict)  # the readable tensors
    weights: Weights = field(default_factory=dict)  # what can be compared with `sent`
    mismatches: tuple[Remark, ...] = ()  # how it differs from `sent`, which is its form
    fault: Remark | None = None  # why it is rejected
    doubt: Remark | None = None  # why it is, unless the wrapped strategy can use it

    @property
    def node_id(self) -> int:
        return self.reply.node_id

    @property
    def is_usable(self) -> bool:
        return not (self.reply.error or self.fault)

    @property
    def form(self) -> frozenset[Remark]:
        return frozenset(self.mismatches)

    @property
    def is_echo(self) -> bool:
        """Whether it holds nothing but arrays of the sent model, bit for bit."""
        own, sent = self.arrays, self.sent.arrays
        return all(
            k in own and k in sent and np.array_equal(own[k], sent[k]) for k in self.reply.tensors
        )

    def having(self, *problems: Problem) -> list[Remark]:
        return [mismatch for mismatch in self.mismatches if mismatch.problem in problems]


@dataclass(frozen=True, eq=False)
class Judged:
    """With the detector's view of it, or the reason why there is none."""

    read: Read
    update: Update | None = None
    finding: Finding = field(default_factory=Finding)
    assessment: Assessment | None = None  # of its sender
    unjudged: Remark | str = ""


@dataclass(frozen=True, eq=False)
class Decision:
    """Whether the wrapped strategy gets it, and with what changes."""

    read: Read
    status: Status
    count: Any
    remarks: tuple[Remark, ...] = ()
    doubt: Remark | None = None
    surplus: frozenset[ReplyPart] = frozenset()
    order: tuple[str, ...] = ()  # of its arrays, if that is not the source's
    replacements: Weights = field(default_factory=dict)  # for some of its arrays
    is_stand_in: bool = False  # it fills a place for a privacy wrapper

    @property
    def is_kept(self) -> bool:
        return self.status == "kept"

    @property
    def is_left_out(self) -> bool:
        return self.status in ("excluded", "rejected", "held")

    @property
    def weight(self) -> float:
        return weight_of(self.count)

    def with_remark(self, remark: Remark, **changes: Any) -> "Decision":
        return replace(self, remarks=tuple(dict.fromkeys((*self.remarks, remark))), **changes)

    def rejected(self, remark: Remark) -> "Decision":
        return self.with_remark(remark, status="rejected") if self.is_kept else self

    def replacing(self, replacements: Weights) -> "Decision":
        return replace(self, replacements={**self.replacements, **replacements})


def kept(decisions: Sequence[Decision]) -> list[Decision]:
    return [decision for decision in decisions if decision.is_kept]


def is_quorum(some: int, of: int) -> bool:
    return some > QUORUM * of


def is_finite(metric: object) -> bool:
    return isinstance(metric, NUMBERS) and bool(-LARGEST_METRIC < metric < LARGEST_METRIC)


def claimed_examples(count: object) -> float | None:
    return float(count) if isinstance(count, NUMBERS) and 0 <= count < 2**64 else None


def weight_of(count: object) -> float:
    """A reply's part in a weighted average, were its count believed."""
    examples = claimed_examples(count)
    return 1.0 if examples is None else examples


def shares(decisions: Sequence[Decision]) -> np.ndarray:
    weights = np.array([decision.weight for decision in decisions]) + 1e-30
    return np.asarray(weights / weights.sum())
