"""A client's own earlier update, sent again.

Each layer's gradient depends on the other layers, so a real update changes when the model does. In
a model of one layer it need not: a hinge loss can give the same gradient round after round.
"""

from dataclasses import dataclass, field

import numpy as np

from flwr_freerider.detection.checks.base import Answer, CheckWithMemory
from flwr_freerider.detection.evidence import Abstain, Evidence, Idle, Strike
from flwr_freerider.detection.geometry import length, unit
from flwr_freerider.detection.round import SKETCH, Round, sketched

UPDATES_KEPT = 10
SAME = 1e-3  # the distance between two directions
# Honest updates turn about as far as the model moves. A repeat turns this many times less.
REPEATED, WITNESS = 100, 3
SEEN = "it sent one of its own earlier updates again, although the model had changed"
SAME_REPLY = Idle("it sent the same weights as in its round before", "same-answer")
STEADY = Abstain(f"{SEEN}, but its peers' updates hardly change either", "steady")
SIGNS = Abstain(f"{SEEN}, but it holds little more than signs, which can stay the same", "signs")


@dataclass
class Earlier:
    """Sketches of its distinct updates, of the models that they were for, and of its last reply."""

    updates: np.ndarray = field(default_factory=lambda: np.empty((0, SKETCH), np.float32))
    models: np.ndarray = field(default_factory=lambda: np.empty((0, SKETCH), np.float16))
    reply: np.ndarray = field(default_factory=lambda: np.zeros(SKETCH, np.float32))


class Repeat(CheckWithMemory[Earlier]):
    name = "repeat"
    memory = Earlier

    def examine(self, round: Round) -> Answer:
        layers = round.moving_layers
        if len(layers) < 2:
            return Abstain("it needs two layers that train", routine=True)
        sent = [layer.sent[: layer.shared or None] for layer in round.layers]
        models = np.broadcast_to(unit(sketched([unit(rows) for rows in sent])), round.sketch.shape)
        deep = np.sum([~round.stale[k] & k.beyond_last_digits for k in layers], axis=0) > 1
        clients, replies = self.recall(round), round.reply_sketch
        stiffness, repeated = _compare(clients, round.sketch, models, deep)
        gaps = length(replies - np.array([earlier.reply for earlier in clients]))
        same_reply = deep & (gaps < 1e-5 * length(replies))
        updates, models = round.sketch.astype(np.float32), models.astype(np.float16)
        for row in np.flatnonzero(deep).tolist():
            earlier = clients[row]
            earlier.reply = round.reply_keepsakes[row]
            if not repeated[row]:
                earlier.updates = _extended(earlier.updates, updates[row])
                earlier.models = _extended(earlier.models, models[row])
        witnessed = round.are_enough(deep & (stiffness < WITNESS))
        answer: list[Evidence | None] = [None] * len(round)
        if 2 * same_reply.sum() < deep.sum():
            for row in np.flatnonzero(same_reply & (round.relative_length > 0.1)).tolist():
                answer[row] = SAME_REPLY
        for row in np.flatnonzero(stiffness > REPEATED).tolist():
            excuse = SIGNS if _is_signs(round, row) else None if witnessed else STEADY
            figures = f"the model had moved {stiffness[row]:,.0f} times as far as its update"
            answer[row] = excuse or Strike(SEEN, figures)
        return answer


def _compare(
    clients: list[Earlier], updates: np.ndarray, models: np.ndarray, among: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How many times as far the model has moved as each update, since one that was the same.

    And whether there was one.
    """
    owners = np.repeat(np.arange(len(clients)), [len(earlier.updates) for earlier in clients])
    turns = length(np.concatenate([earlier.updates for earlier in clients]) - updates[owners])
    moves = length(np.concatenate([earlier.models for earlier in clients]) - models[owners])
    same, stiffness = (turns < SAME) & among[owners], np.zeros(len(clients))
    # Half precision keeps the models to about SAME.
    np.maximum.at(stiffness, owners[same], ((moves - SAME) / np.maximum(turns, 1e-6))[same])
    return stiffness, np.bincount(owners[same], minlength=len(clients)) > 0


def _extended(sketches: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The first stays, since a rider that trains once will do so at the start."""
    return np.concatenate([sketches[:1], sketches[1:][2 - UPDATES_KEPT :], new[None]])


def _is_signs(round: Round, row: int) -> bool:
    rows = [layer.unit[row] for layer in round.moving_layers]
    return all(np.abs(row).sum() ** 2 >= 0.98 * np.count_nonzero(row) for row in rows)
