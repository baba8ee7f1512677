"""The work score: how well an update's even and odd layers agree on whom it resembles."""

import math

import numpy as np

from flwr_freerider.detection.checks.work.peers import RecentUpdates
from flwr_freerider.detection.checks.work.resemblance import Resemblance
from flwr_freerider.detection.geometry import norm, ratio, unit

FEWEST_DIMENSIONS = 6
MOST_FOLDS = 12
ORIGINAL_ENOUGH = 0.8  # of what is usual on the panel, for the full score


def work_scores(
    nodes: np.ndarray,
    even: Resemblance,
    odd: Resemblance,
    recent: RecentUpdates,
    on_panel: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each node's score, and the standard error that it would have without training.

    The agreement is measured twice. The plain one is the cosine of the two halves' resemblances.
    The centred one leaves out what an update has in common with all the peers of a round.
    """
    plain, centred, explained, errors = np.zeros((4, len(nodes)))
    is_member = np.isin(nodes, recent.nodes[on_panel])
    for rows in _folds(is_member):
        peers = on_panel & ~np.isin(recent.nodes, nodes[rows])
        by_round = np.equal.outer(recent.rounds[peers], np.unique(recent.rounds[peers]))
        even_plain, even_centred = even.whitened(rows, peers, by_round)
        odd_plain, odd_centred = odd.whitened(rows, peers, by_round)
        plain[rows] = np.vecdot(unit(even_plain), unit(odd_plain))
        centred[rows] = np.vecdot(unit(even_centred), unit(odd_centred))
        explained[rows] = norm(even_plain) * norm(odd_plain)
        dimensions = by_round.shape[0] - by_round.shape[1]
        errors[rows] = 1 / math.sqrt(dimensions) if dimensions >= FEWEST_DIMENSIONS else np.inf
    originality = _originality(explained, np.sqrt(even.residual * odd.residual), is_member)
    # A function of the global steps has little of its own, and resembles all peers alike. So only
    # an update with as much of its own as its peers' gets credit for the plain agreement.
    scores = centred + originality**4 * (plain - centred)
    return scores * np.minimum(originality / ORIGINAL_ENOUGH, 1) ** 2, errors


def _folds(is_member: np.ndarray) -> list[np.ndarray]:
    """Groups of rows that are each scored against the rest of the panel, so none against itself."""
    members = np.array_split(np.flatnonzero(is_member), MOST_FOLDS)
    return [rows for rows in (np.flatnonzero(~is_member), *members) if len(rows)]


def _originality(explained: np.ndarray, residual: np.ndarray, is_member: np.ndarray) -> np.ndarray:
    """How much of each update is its own work, from 0 to 1 for as much as is usual on the panel.

    Its own work is the part of its residual that the peers explain. That is set against the part
    that is common knowledge. Noise is neither.
    """
    own = explained * residual
    share = ratio(own, own + np.maximum(1 - residual, 0))
    usual = np.median(share[is_member] if is_member.any() else share)
    return np.asarray(np.minimum(ratio(share, usual), 1))
