"""A past round, beside which a reply to that round's model is judged.

An honest update of an earlier model is much like the steps that came after it. Among today's steps
and updates it would look like a replay.
"""

from dataclasses import dataclass, field, replace

from flwr_freerider.detection.base import Update
from flwr_freerider.detection.history import History, Version, gather
from flwr_freerider.detection.weights import Weights

VERSIONS_KEPT = 3
LAST_NODE_ID = 2**64 - 1  # stored updates count down from here


@dataclass(frozen=True)
class Peer:
    """What is stored of an update: its count, and its reply's flat block of each probed layer."""

    examples: float | None
    blocks: Weights

    @classmethod
    def of(cls, update: Update) -> "Peer":
        probe = update.history.probe(update.sent)
        blocks = {key: gather(update.reply[key], index) for key, index in probe.items()}
        return cls(update.examples, blocks)


@dataclass(frozen=True)
class Past:
    versions: list[Version] = field(default_factory=list)
    peers: list[Peer] = field(default_factory=list)

    @classmethod
    def of(cls, updates: list[Update]) -> "Past":
        """Of this round, as it will be remembered."""
        versions = updates[0].history.versions[-VERSIONS_KEPT:] if updates else []
        return cls(versions, list(map(Peer.of, updates)))


@dataclass(frozen=True)
class StoredUpdate(Update):
    """Only its probed blocks are known. Elsewhere its reply is the sent model."""

    blocks: Weights = field(default_factory=dict)


class PastHistory(History):
    """The guard's history as it was in a past round."""

    def __init__(self, present: History, past: Past, model: Weights) -> None:
        vars(self).update(vars(present))
        probe = self.probe(model)
        self.versions = [one for one in past.versions if _fits(one.blocks, probe)]
        self.peers = [peer for peer in past.peers if _fits(peer.blocks, probe)]

    def stored_updates(self, like: Update) -> list[Update]:
        """That round's updates, under ids that no node has."""
        blank = StoredUpdate(0, like.sent, like.sent, history=self, round=like.round)
        return [
            replace(blank, node_id=LAST_NODE_ID - n, examples=peer.examples, blocks=peer.blocks)
            for n, peer in enumerate(self.peers)
        ]


def _fits(blocks: Weights, probe: Weights) -> bool:
    return {k: one.size for k, one in blocks.items()} == {k: one.size for k, one in probe.items()}
