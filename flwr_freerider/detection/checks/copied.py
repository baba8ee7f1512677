"""Is the reply a copy: of one number, of the client's own earlier update, or of a peer's?"""

import math
from dataclasses import dataclass, field

import numpy as np

from flwr_freerider.detection.checks.base import BuiltInCheck, Found, recall
from flwr_freerider.detection.evidence import Abstain, Detached, Idle, Source, Strike, Twin, excused
from flwr_freerider.detection.geometry import norm, rows_of, unit
from flwr_freerider.detection.reasons import BlindSpot, Excuse, Sign
from flwr_freerider.detection.round import SKETCH, Round, sketched
from flwr_freerider.state import Saved

UPDATES_KEPT = 10
SAME_DIRECTION = 1e-3  # as a distance
# Honest updates turn about as far as the model moves. A repeat turns this many times less.
REPEATED, TURNING = 100, 3
TWINS_WITHIN, OTHERS_APART = 0.02, 20  # a distance, and how many times as far others must be
NEIGHBOURS = 4
DETACHED_TURNS, GROWN = 3, 1.5  # in a row, with an update so many times as large as its first


@dataclass
class OwnUpdates:
    """Sketches of its distinct updates, of the models that they were for, and of its last reply."""

    updates: np.ndarray = field(default_factory=lambda: np.empty((0, SKETCH), np.float32))
    models: np.ndarray = field(default_factory=lambda: np.empty((0, SKETCH), np.float16))
    reply: np.ndarray = field(default_factory=lambda: np.zeros(SKETCH, np.float32))
    first_sizes: tuple[float, float] | None = None  # of its first update, alone and beside others
    detached: int = 0  # turns in a row


class Copied(BuiltInCheck):
    name = "copied"
    _clients: Saved[dict[int, OwnUpdates]]

    def __init__(self) -> None:
        self._clients = {}

    def examine(self, round: Round) -> Found:
        clients = recall(round.nodes, self._clients, OwnUpdates)
        yield from constants(round)
        yield from own_updates(round, clients)
        yield from twins(round)

    def forget(self, node_id: int) -> None:
        self._clients.pop(node_id, None)


def constants(round: Round) -> Found:
    """Zeros do not count: a strong penalty can leave nothing else."""
    layers = round.moving_layers
    found = round.in_any_layer([layer.constant & (layer.norm > 0) for layer in layers])
    for row in rows_of(found & ~round.fresh):
        if any(layer.reply(row)[0] for layer in layers):
            yield row, Strike(Sign.CONSTANT)


def own_updates(round: Round, clients: list[OwnUpdates]) -> Found:
    """Each layer's gradient depends on the others, so a real update changes when the model does.

    In one layer it need not: a hinge loss can give the same gradient round after round.
    """
    if len(layers := round.moving_layers) < 2:
        return
    sent = [unit(layer.sent[: layer.shared or None]) for layer in round.layers]
    models = np.broadcast_to(unit(sketched(sent)), round.sketch.shape)
    deep = np.sum([~round.stale[k] & k.beyond_last_digits for k in layers], axis=0) > 1
    stiffness, repeated = _stiffness(clients, round, models, deep)
    gaps = norm(round.reply_sketch - np.array([earlier.reply for earlier in clients]))
    for row in rows_of(deep):
        earlier = clients[row]
        earlier.reply = round.reply_sketch[row].copy()
        if not repeated[row]:
            earlier.updates = _extended(earlier.updates, round.sketch[row])
            earlier.models = _extended(earlier.models, models[row])
    yield from _detached(round, clients, np.where(deep, gaps / math.sqrt(SKETCH), np.inf))
    peers_turn = round.are_enough(deep & (stiffness < TURNING))
    # Where the model moves along a client's own update, that update need not turn.
    sources = round.received(Source)
    for row in rows_of(stiffness > REPEATED):
        if peers_turn and not (sources[row] or _is_signs(round, row)):
            figures = f"the model had moved {stiffness[row]:,.0f} times as far as its update"
            yield row, Strike(Sign.REPEAT, figures)
        else:
            yield row, excused(Sign.REPEAT, Excuse.SAME_ANSWER)
    same_reply = deep & (gaps < np.minimum(1e-5 * norm(round.reply_sketch), 0.1 * round.norm))
    if 2 * same_reply.sum() < deep.sum():
        for row in rows_of(same_reply & (round.relative_norm > 0.1)):
            yield row, Idle(Sign.SAME_REPLY, Excuse.SAME_ANSWER)


def _detached(round: Round, clients: list[OwnUpdates], moves: np.ndarray) -> Found:
    """A client that trains only its own network stays near its last reply, and leaves the model.

    Under skewed data an honest reply stays too, but its update does not grow.
    """
    model = math.hypot(*(float(norm(layer.sent[0])) for layer in round.layers))
    columns = clients, moves.tolist(), round.norm.tolist(), round.relative_norm.tolist()
    for row, (client, move, size, relative) in enumerate(zip(*columns, strict=True)):
        if move == math.inf:
            continue
        first, first_relative = client.first_sizes = client.first_sizes or (size, max(relative, 1))
        leaves_peers = move < 0.6 * size and relative > GROWN * first_relative
        leaves_model = move < 0.25 * size and size > min(GROWN * first, model)
        client.detached = client.detached + 1 if leaves_peers or leaves_model else 0
        if client.detached >= DETACHED_TURNS:
            yield row, Detached()


def twins(round: Round) -> Found:
    """At most one of them trained, unless they hold the same data. So none is accused."""
    moved = round.in_any_layer([layer.beyond_last_digits for layer in round.moving_layers])
    if len(rows := np.flatnonzero(round.fresh & moved)) < 3:
        return
    # Twins lie side by side in the order of any one mix, which spares comparing every pair.
    rows = rows[np.argsort(round.sketch[rows, 0])]
    sketches, nearest = round.sketch[rows], np.full(len(round), np.inf)
    for shift in range(1, min(NEIGHBOURS + 1, len(rows))):
        distances = norm(sketches[shift:] - sketches[:-shift])
        for ends in (rows[shift:], rows[:-shift]):
            nearest[ends] = np.minimum(nearest[ends], distances)
    if 2 * (nearest < 1e-5).sum() >= len(rows):
        yield Abstain(BlindSpot.SHARED_DATA)
        return
    for row in rows_of(nearest < min(TWINS_WITHIN, np.median(nearest[rows]) / OTHERS_APART)):
        yield row, Twin()


def _stiffness(
    clients: list[OwnUpdates], round: Round, models: np.ndarray, among: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How many times as far the model has moved as each update, since one that was the same.

    And whether there was one.
    """
    owners = np.repeat(np.arange(len(clients)), [len(earlier.updates) for earlier in clients])
    turns = norm(np.concatenate([earlier.updates for earlier in clients]) - round.sketch[owners])
    moves = norm(np.concatenate([earlier.models for earlier in clients]) - models[owners])
    same, stiffness = (turns < SAME_DIRECTION) & among[owners], np.zeros(len(clients))
    moves -= SAME_DIRECTION  # half precision keeps the models to about that
    # In a reply of half precision, a slight turn changes no digit.
    unseen = np.maximum(np.max([layer.precision for layer in round.layers], axis=0) / 10, 1e-6)
    np.maximum.at(stiffness, owners[same], (moves / np.maximum(turns, unseen[owners]))[same])
    return stiffness, np.bincount(owners[same], minlength=len(clients)) > 0


def _extended(sketches: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The first stays, since a rider that trains once will do so at the start."""
    kept = [sketches[:1], sketches[1:][2 - UPDATES_KEPT :], new[None]]
    return np.concatenate(kept, dtype=sketches.dtype)


def _is_signs(round: Round, row: int) -> bool:
    """An update of little more than signs can honestly stay the same."""
    sizes = [np.abs(layer.unit[row]) for layer in round.moving_layers]
    # At norm 1, this is 1 if all entries are of one size or zero, and more otherwise.
    return all(size.sum() * size.max() < 1.1 for size in sizes)
