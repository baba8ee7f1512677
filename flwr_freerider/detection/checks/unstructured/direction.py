"""Noise that has been given a trained look, as a sum of random outer products has.

Training moves a layer along its inputs on one side and along its errors on the other. Clients share
a model, so they favour the same directions even when their data differ. The cosine between two
updates' covariances, less their traces, has a known spread if one of them points anywhere.
"""

import math
from itertools import filterfalse

import numpy as np

from flwr_freerider.detection.batches import in_batches
from flwr_freerider.detection.chance import LIKELY
from flwr_freerider.detection.checks.base import Found
from flwr_freerider.detection.evidence import Strike
from flwr_freerider.detection.geometry import rows_of, spread_evenly, unit
from flwr_freerider.detection.layer import Layer
from flwr_freerider.detection.reasons import Sign
from flwr_freerider.detection.round import Round

CHANCE_IN_ONE_SIDE, WITNESS = 1.5 * LIKELY, 4 * LIKELY
SHORTEST_SIDE, LONGEST_SIDE, DEEPEST = 16, 48, 128
PEERS, STEPS, LAYERS = 24, 3, 6
WITNESS_SHARE, FEWEST_WITNESSES = 0.2, 2


def find(round: Round) -> Found:
    wide = [layer for layer in round.moving_layers if layer.shape[1] >= SHORTEST_SIDE]
    layers = spread_evenly(np.array(wide), LAYERS).tolist()
    sides = [(k, axis) for k in layers for axis in (0, 1) if k.shape[axis] >= SHORTEST_SIDE]
    # In one set of units, a client with classes and features of its own may share nothing.
    if len(layers) < 2 or len(sides) < 3:
        return
    # Sparsifying scatters an update's directions, so a sparse one is not measured.
    measured = round.in_any_layer([round.coherences[layer].witness for layer in layers])
    measured &= round.in_every_layer([(k.density > 0.5) & ~round.stale[k] for k in layers])
    peers = spread_evenly(np.flatnonzero(round.unsuspected()), PEERS)
    by_side = np.array([_z(round, layer, axis, peers) for layer, axis in sides])
    weights = unit(np.array([min(k.shape[axis], LONGEST_SIDE) for k, axis in sides], float))
    scores = np.tensordot(weights, by_side, 1).max(axis=1)
    round.show("direction", np.where(measured, scores, np.nan))
    witnesses = round.fresh & (scores > WITNESS)
    if witnesses.sum() < max(FEWEST_WITNESSES, WITNESS_SHARE * len(round)):
        return
    aimless = measured & (scores < LIKELY) & (by_side.max(axis=(0, 2)) < CHANCE_IN_ONE_SIDE)
    for row in filterfalse(round.is_masked, rows_of(aimless)):
        figures = (
            f"its likeness to other updates scored {scores[row]:z.1f}, where clients that train "
            f"typically scored {np.median(scores[witnesses]):.0f}"
        )
        yield row, Strike(Sign.AIMLESS, figures)


def _z(round: Round, layer: Layer, axis: int, peers: np.ndarray) -> np.ndarray:
    """A column for the likeness to the peers' updates, and one for that to the last steps."""

    def covariances(rows: np.ndarray) -> np.ndarray:
        matrices = rows.reshape(-1, *layer.shape)
        lines = (matrices.mT if axis else matrices)[:, :LONGEST_SIDE, :DEEPEST]
        side = lines.shape[1]
        grams = (lines @ lines.mT).reshape(-1, side * side)
        grams[:, :: side + 1] -= grams[:, :: side + 1].mean(axis=1, keepdims=True)
        return unit(grams)

    steps = np.array(round.history.steps(layer.key, STEPS), np.float32).reshape(-1, layer.weights)
    theirs = covariances(layer.unit[peers])
    references = unit(np.stack([theirs.sum(axis=0), covariances(unit(steps)).sum(axis=0)]))
    cosines = in_batches(len(round), lambda rows: covariances(layer.unit[rows]) @ references.T)
    cosines[peers, 0] = np.vecdot(theirs, unit(theirs.sum(axis=0) - theirs))
    return np.asarray(cosines * math.sqrt(theirs.shape[1] / 2))
