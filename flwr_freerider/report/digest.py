"""The ledger sorted by client, in one pass and without holding its entries."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from flwr_freerider.contribution.account import Contribution
from flwr_freerider.detection.standing import Standing, WorkScore
from flwr_freerider.report.entry import Entry, Participation
from flwr_freerider.report.glossary import BY_URGENCY
from flwr_freerider.report.view import RunView
from flwr_freerider.text import natural

SHADES = 4  # of evidence short of a conviction
CONVICTED = SHADES + 1
SIGNS = (
    "clear",
    "held",
    "excused",
    "mended",
    "missing",
    "rejected",
    "flagged",
)  # the later hides the earlier
MISHAPS = ("rejected", "mended", "missing")
OUTCOMES = ("wronged", "missed", "convicted", "silent", "unproven", "free")  # mistakes first
MISTAKES = {"wronged": "falsely accused", "missed": "missed"}


class Mark(NamedTuple):
    """A cell of the picture. Its shade is the case so far, and its sign is this round's event."""

    shade: int
    sign: int

    @property
    def classes(self) -> str:
        return f"s{self.shade} {SIGNS[self.sign]}" if self.sign else f"s{self.shade}"

    def merged(self, other: "Mark") -> "Mark":
        return Mark(max(self.shade, other.shade), max(self.sign, other.sign))


@dataclass
class Client:
    node_id: int
    name: str
    standing: Standing
    reason: str
    work: WorkScore | None
    attack: str | None
    outcome: str
    contribution: Contribution | None
    participation: Participation | None
    marks: dict[int, Mark] = field(default_factory=dict)
    energies: dict[int, float] = field(default_factory=dict)
    work_scores: dict[int, float] = field(default_factory=dict)
    flags: int = 0
    evidence: float = 0.0  # the latest, as a share of what convicts
    convicted_in: int | None = None

    @property
    def tone(self) -> str:
        """The class that colours it. A simulation's mistakes outrank the standing."""
        return self.outcome if self.outcome in MISTAKES else self.standing

    @property
    def is_named(self) -> bool:
        return self.outcome in ("wronged", "convicted", "silent")

    @property
    def label(self) -> str:
        return MISTAKES.get(self.outcome, self.standing)

    def rank(self) -> tuple[object, ...]:
        """By outcome, then by the evidence against it, then with the least work first."""
        sign = max((mark.sign for mark in self.marks.values()), default=0)
        against = -self.evidence, -self.flags, BY_URGENCY.index(self.standing), -sign
        work = self.work.score if self.work and self.outcome != "convicted" else 0
        return OUTCOMES.index(self.outcome), against, work, natural(self.name), self.node_id


@dataclass
class ExcuseUse:
    """The replies that one excuse covered."""

    name: str
    reason: str  # of the first
    replies: int = 0
    nodes: dict[int, Client] = field(default_factory=dict)


@dataclass
class Mishap:
    """One client's replies of one phase that were rejected, were mended or never came."""

    client: Client
    kind: str
    phase: str
    rounds: list[int] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)  # the first, and the latest that differs


class Digest:
    def __init__(self, view: RunView) -> None:
        self.counts: Counter[str] = Counter()  # of entries by sign, and of the excluded
        self.thresholds: dict[int, float] = {}
        self.scores: set[str] = set()
        self.excuses: dict[str, ExcuseUse] = {}
        self._view = view
        self._clients: dict[int, Client] = {}
        self._mishaps: dict[tuple[int, str, str], Mishap] = {}
        for entry in view.entries():
            self._add(entry)
        for node in [*view.nodes, *view.names]:
            self.client(node)
        self.clients = sorted(self._clients.values(), key=Client.rank)
        self.standings = Counter(client.standing for client in self.clients)
        self.rounds = sorted(
            set(range(1, len(view.history) + 1)).union(*(client.marks for client in self.clients))
        )
        self.mishaps = sorted(
            self._mishaps.values(), key=lambda one: (MISHAPS.index(one.kind), -len(one.rounds))
        )

    def with_outcome(self, *outcomes: str) -> list[Client]:
        return [client for client in self.clients if client.outcome in outcomes]

    def worth_a_look(self) -> list[Client]:
        """Among those that are neither named nor known to ride."""
        unsettled = Standing.UNPROVEN, Standing.IDLE, Standing.UNJUDGED
        return [
            client
            for client in self.with_outcome("unproven", "free")
            if client.standing in unsettled or self._view.has_hint(client.node_id)
        ]

    def by_share(self) -> list[Client]:
        def rank(client: Client) -> tuple[object, ...]:
            share = client.contribution.share if client.contribution else -1
            weight = client.participation.weight if client.participation else 0
            return -share, -weight, natural(client.name)

        return sorted((c for c in self.clients if c.contribution or c.participation), key=rank)

    def widest_share(self) -> float:
        return max((one.high or one.share for one in self._view.contributions.values()), default=1)

    def client(self, node: int) -> Client:
        if node not in self._clients:
            view = self._view
            findings = view.standing(node), view.reason(node), view.work.get(node)
            truth = (view.attacks or {}).get(node), view.outcome(node)
            shares = view.contributions.get(node), view.participation.get(node)
            self._clients[node] = Client(node, view.name(node), *findings, *truth, *shares)
        return self._clients[node]

    def _add(self, entry: Entry) -> None:
        client, event = self.client(entry.node_id), _event(entry)
        mark = Mark(_shade(entry), SIGNS.index("flagged" if entry.flagged else event))
        earlier = client.marks.get(entry.round)
        client.marks[entry.round] = mark.merged(earlier) if earlier else mark
        client.flags += entry.flagged
        if not entry.convicted:  # a pardon, or the two-thirds rule, can undo a conviction
            client.convicted_in = None
        elif client.convicted_in is None:
            client.convicted_in = entry.round
        self.counts[event] += 1
        self.counts["excluded"] += entry.status == "excluded"
        self.counts["unflagged"] += entry.status == "excluded" and not entry.flagged
        self.scores.update(entry.scores)
        if entry.excuse and not client.is_named:
            use = self.excuses.setdefault(entry.excuse, ExcuseUse(entry.excuse, entry.reason))
            use.replies += 1
            use.nodes[entry.node_id] = client
        if math.isfinite(evidence := entry.scores.get("evidence", math.nan)):
            client.evidence = evidence
        if math.isfinite(work := entry.scores.get("work", math.nan)):
            client.work_scores[entry.round] = work
        if math.isfinite(energy := entry.scores.get("energy", math.nan)):
            client.energies[entry.round] = energy
        if math.isfinite(threshold := entry.scores.get("threshold", math.nan)):
            self.thresholds[entry.round] = threshold
        if event in MISHAPS:
            key = entry.node_id, event, entry.phase
            mishap = self._mishaps.setdefault(key, Mishap(client, event, entry.phase))
            mishap.rounds.append(entry.round)
            if entry.reason not in mishap.reasons:
                mishap.reasons[1:] = [entry.reason]


def _event(entry: Entry) -> str:
    if entry.status in MISHAPS:
        return entry.status
    if entry.flagged:
        return "flagged"
    if entry.excuse:
        return "excused"
    return "held" if entry.status == "held" else "mended" if entry.reason else "clear"


def _shade(entry: Entry) -> int:
    if entry.convicted:
        return CONVICTED
    evidence = entry.scores.get("evidence", 0.0)
    return min(SHADES, int(min(evidence, 1) * (SHADES + 1))) if evidence > 0 else 0
