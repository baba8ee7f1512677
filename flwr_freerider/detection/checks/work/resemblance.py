"""Whom each update resembles in a set of layers, beyond all that a rider could know."""

import numpy as np

from flwr_freerider.detection.checks.work.common_knowledge import CommonKnowledge
from flwr_freerider.detection.checks.work.peers import RecentUpdates
from flwr_freerider.detection.geometry import ratio, unit
from flwr_freerider.detection.layer import Layer
from flwr_freerider.detection.round import Round

RIDGE = 0.005
LARGEST_WEIGHT = 2048  # a layer counts by its size, up to this


class Resemblance:
    """Means over the layers that each client trains, of what is left of the updates.

    Attributes:
        cosines: Of each client's update with each recent update.
        gram: The cosines among the recent updates.
        rest: The share of each client's update that was left.
    """

    def __init__(self, round: Round, layers: list[Layer], recent: RecentUpdates) -> None:
        weights = [min(layer.weights, LARGEST_WEIGHT) for layer in layers]
        found, grams = zip(*(_compared(round, layer, recent) for layer in layers), strict=True)
        own = np.array([~layer.unchanged for layer in layers]) * np.array(weights)[:, None]
        mean = np.einsum("lc,lcp->cp", ratio(own, own.sum(axis=0)), np.array(found))
        self.cosines, self.rest = mean[:, :-1], mean[:, -1]
        self.gram = np.average(grams, axis=0, weights=weights)

    def whitened(
        self, rows: np.ndarray, peers: np.ndarray, patterns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Cosines in which like peers count once: whole, and less the columns of `patterns`."""
        eigenvalues, eigenvectors = np.linalg.eigh(self.gram[np.ix_(peers, peers)])
        whitening = (eigenvectors / np.sqrt(np.maximum(eigenvalues, 0) + RIDGE)) @ eigenvectors.T
        basis = np.linalg.qr(whitening @ patterns).Q
        whole = self.cosines[np.ix_(rows, peers)] @ whitening
        return whole, whole - (whole @ basis) @ basis.T


def _compared(round: Round, layer: Layer, recent: RecentUpdates) -> tuple[np.ndarray, np.ndarray]:
    known = CommonKnowledge(round.history, layer, recent.columns(layer, round))
    peers = unit(known.removed(recent.blocks[layer.key].astype(np.float32)))
    return known.compared(peers), peers @ peers.T
