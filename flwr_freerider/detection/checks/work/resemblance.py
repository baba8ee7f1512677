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
    """Means over the layers that each client trains, of the updates' residuals.

    Attributes:
        cosines: Of each client's update with each recent update.
        gram: The cosines among the recent updates.
        residual: The share of each client's update that was no common knowledge.
    """

    def __init__(self, round: Round, layers: list[Layer], recent: RecentUpdates) -> None:
        weights = np.array([min(layer.weights, LARGEST_WEIGHT) for layer in layers])
        cosines, residuals, grams = [], [], []
        for layer in layers:
            known = CommonKnowledge(round.history, layer, recent.columns(layer, round))
            peers = unit(known.removed(recent.blocks[layer.key].astype(np.float32)))
            own_cosines, own_residual = known.compared(peers)
            cosines.append(own_cosines)
            residuals.append(own_residual)
            grams.append(peers @ peers.T)
        trained = np.array([~layer.unchanged for layer in layers]) * weights[:, None]
        shares = ratio(trained, trained.sum(axis=0))  # by layer and client
        self.cosines = np.einsum("lc,lcp->cp", shares, np.array(cosines))
        self.residual = np.einsum("lc,lc->c", shares, np.array(residuals))
        self.gram = np.average(grams, axis=0, weights=weights)

    def whitened(
        self, rows: np.ndarray, peers: np.ndarray, patterns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Cosines in which like peers count once: as they are, and less the given patterns."""
        eigenvalues, eigenvectors = np.linalg.eigh(self.gram[np.ix_(peers, peers)])
        whitening = (eigenvectors / np.sqrt(np.maximum(eigenvalues, 0) + RIDGE)) @ eigenvectors.T
        basis = np.linalg.qr(whitening @ patterns).Q
        cosines = self.cosines[np.ix_(rows, peers)] @ whitening
        return cosines, cosines - (cosines @ basis) @ basis.T
