"""Training that the work score cannot see: in a part of the model, or under noise.

What such an update holds must still bear on its peers' updates. Noise does not, and since its signs
are random, each round gives it a z of about 0 ± 1. Training adds up over the rounds.
"""

import math

import numpy as np

from flwr_freerider.detection.chance import chi_squared_z
from flwr_freerider.detection.checks.base import Found
from flwr_freerider.detection.coherence import WITNESS
from flwr_freerider.detection.evidence import Aligned
from flwr_freerider.detection.geometry import (
    norm,
    orthonormal,
    ratio,
    rows_of,
    spread_evenly,
    unit,
)
from flwr_freerider.detection.round import Round
from flwr_freerider.detection.standing import Standing
from flwr_freerider.detection.weights import is_trainable

MOST_PEERS, VECTOR_WEIGHTS = 12, 256
MOST_IN_A_ROUND = 4.0  # z
FAINT, FAINTER_THAN_PEERS = 0.12, 0.3  # coherence, as under noise of twice the update's size
COPY = 0.999  # a cosine


def find(round: Round) -> Found:
    partial = round.in_any_layer([(k.density < 0.5) | k.unchanged for k in round.moving_layers])
    faint = round.coherence < min(FAINT, FAINTER_THAN_PEERS * np.median(round.coherence))
    noise_like = round.in_any_layer([found.noise_like for found in round.coherences.values()])
    noisy = faint | (noise_like & (round.coherence < WITNESS))
    obscure = (partial | noisy) & (round.standings != Standing.WORKING)
    peers = spread_evenly(
        np.flatnonzero(round.unsuspected() & ~round.doubted & ~obscure), MOST_PEERS
    )
    rows = rows_of(round.fresh & obscure) if len(peers) else []
    # A rider can put a global step under its noise, so only a partial update may lean on that.
    theirs = {kind: _changes(round, peers, is_whole=kind) for kind in set(partial[rows])}
    for row in rows:
        own = _own_change(round, row)
        z = 0.0 if _copies_step(round, own) else _z(own, theirs[partial[row]])
        yield row, Aligned(min(z, MOST_IN_A_ROUND))


def _changes(round: Round, rows: np.ndarray, *, is_whole: bool) -> np.ndarray:
    """The peers' updates, or only their residuals beyond the global steps."""
    blocks = [
        (layer.updates(rows) if is_whole else round.residuals(layer, rows))
        * ~layer.unchanged[rows, None]
        for layer in round.moving_layers
    ]
    return np.hstack([*blocks, _vector_changes(round, rows) * is_whole])


def _copies_step(round: Round, change: np.ndarray) -> bool:
    """Whether the weights that it changes follow the last global step."""
    if len(round.history.versions) < 2:
        return False
    step = np.hstack([round.history.steps(layer.key, 1)[0] for layer in round.moving_layers])
    own = change[: len(step)]
    return bool(unit(own) @ unit(step * (own != 0)) > COPY)


def _vector_changes(round: Round, rows: np.ndarray) -> np.ndarray:
    """Biases and the like, which are all that some clients train."""
    model = round.updates[0].sent
    keys = [key for key, array in model.items() if array.ndim == 1 and is_trainable(key, array)]
    updates = [round.updates[row] for row in rows]
    return np.array(
        [np.hstack([[], *(u.delta(k)[:VECTOR_WEIGHTS] for k in keys)]) for u in updates]
    )


def _own_change(round: Round, row: int) -> np.ndarray:
    """Without the weights that were merely set to zero."""
    rows = np.array([row])
    blocks = [
        k.unpruned(rows).ravel() * k.norm[row] * ~k.unchanged[row] for k in round.moving_layers
    ]
    return np.hstack([*blocks, *_vector_changes(round, rows)])


def _z(own: np.ndarray, peers: np.ndarray) -> float:
    """Of two tests together: it follows the peers' sum, or it lies in their span."""
    changed = own != 0
    # The root keeps a few large entries from deciding.
    terms = peers[:, changed] * np.sign(own[changed]) * np.sqrt(abs(own[changed]))
    terms = terms[norm(terms) > 0]
    if not len(terms):
        return 0.0
    pooled, span = terms.sum(axis=0), orthonormal(terms)
    following = ratio(pooled.sum(), norm(pooled))
    lying = chi_squared_z(span.sum(axis=1) ** 2)
    return float(following + lying) / math.sqrt(2)
