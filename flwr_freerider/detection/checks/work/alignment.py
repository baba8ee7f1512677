"""Training that the work score cannot see: in a part of the model, or under loud noise.

What such an update holds must still bear on its peers' updates. Noise does not, and since its signs
are random, each round gives it a z of about 0 ± 1. Training adds up over the rounds.
"""

import math

import numpy as np

from flwr_freerider.detection.chance import chi_squared_z
from flwr_freerider.detection.checks.base import Found
from flwr_freerider.detection.evidence import Aligned
from flwr_freerider.detection.geometry import (
    length,
    orthonormal,
    outside,
    ratio,
    rows_of,
    spread_evenly,
)
from flwr_freerider.detection.round import Round
from flwr_freerider.detection.standing import Standing
from flwr_freerider.detection.weights import is_trainable

MOST_PEERS, VECTOR_WEIGHTS = 12, 256
MOST_IN_A_ROUND = 4.0  # z


def find(round: Round) -> Found:
    partial = round.in_any_layer([(k.density < 0.5) | k.unchanged for k in round.moving_layers])
    white = round.in_any_layer([found.white for found in round.coherences.values()])
    white &= ~round.in_any_layer([found.witness for found in round.coherences.values()])
    obscure = (partial | white) & (round.standings != Standing.WORKING)
    peers = spread_evenly(
        np.flatnonzero(round.unsuspected() & ~round.doubted & ~obscure), MOST_PEERS
    )
    rows, replayed = rows_of(round.fresh & obscure) if len(peers) else [], round.replayed()
    # Any rider could put a global step under its noise, so that is no sign of training.
    theirs = {kind: _changes(round, peers, beyond_steps=not kind) for kind in set(partial[rows])}
    for row in rows:
        z = _z(_own_change(round, row), theirs[partial[row]])
        yield row, Aligned(-MOST_IN_A_ROUND if replayed[row] else min(z, MOST_IN_A_ROUND))


def _changes(round: Round, rows: np.ndarray, *, beyond_steps: bool = False) -> np.ndarray:
    """Of the probed blocks, and of the vectors, which are all that some clients train."""
    parts = []
    for layer in round.moving_layers:
        block = layer.unit[rows] * (layer.length * ~layer.unchanged)[rows, None]
        parts.append(outside(block, round.sent_span[layer]) if beyond_steps else block)
    for key, array in round.updates[0].sent.items():
        if array.ndim == 1 and is_trainable(key, array):
            vectors = np.array([round.updates[row].delta(key)[:VECTOR_WEIGHTS] for row in rows])
            parts.append(vectors * (not beyond_steps))
    return np.hstack(parts)


def _own_change(round: Round, row: int) -> np.ndarray:
    """Without the weights that were merely set to zero."""
    (change,) = _changes(round, np.array([row]))
    kept = np.hstack([[], *(layer.reply(row) for layer in round.moving_layers)]) != 0
    change[: len(kept)] *= kept
    return np.asarray(change)


def _z(own: np.ndarray, peers: np.ndarray) -> float:
    """Of two tests together: it follows the peers' sum, or it lies in their span."""
    changed = own != 0
    # The root keeps a few large entries from deciding.
    terms = peers[:, changed] * np.sign(own[changed]) * np.sqrt(abs(own[changed]))
    terms = terms[length(terms) > 0]
    if not len(terms):
        return 0.0
    pooled, span = terms.sum(axis=0), orthonormal(terms)
    following = ratio(pooled.sum(), length(pooled))
    lying = chi_squared_z(span.sum(axis=1) ** 2)
    return float(following + lying) / math.sqrt(2)
