"""The peers that an update is compared with: a fixed number, whatever the federation's size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from flwr_freerider.detection.checks.work.common_knowledge import cut
from flwr_freerider.detection.geometry import norm
from flwr_freerider.detection.layer import Layer
from flwr_freerider.detection.round import Round
from flwr_freerider.detection.weights import Weights

A_ROUND, UPDATES_KEPT = 16, 64
WEIGHTS_KEPT, LARGEST_BLOCK, SMALLEST_BLOCK = 24_576, 4_096, 256  # of each update
FEWEST_TO_THIN, ALIKE = 7, 0.5
RIDGE = 0.05


@dataclass
class RecentUpdates:
    """Those of a few clients. Each array has a row for each update, the latest last."""

    nodes: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    rounds: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    blocks: Weights = field(default_factory=dict)

    def add(self, round: Round, layers: list[Layer], candidates: np.ndarray) -> None:
        # New peers bring new evidence, and one that stays two rounds shows whom it is linked with.
        order = np.array([round.history.rank(node, round.number // 2) for node in round.nodes])
        rows = np.flatnonzero(candidates)[np.argsort(order[candidates])][:A_ROUND]
        rows = rows[~_alike(round.sketch[rows])]
        new = {k.key: cut(k, rows, self.columns(k, round)) for k in layers}
        nodes = round.node_array
        self._keep(~np.isin(self.nodes, nodes[round.doubted]))
        for key, block in new.items():
            old = self.blocks.get(key)
            if old is None or old.shape[1:] != block.shape[1:]:
                old = np.zeros((len(self.nodes), *block.shape[1:]))
            new[key] = np.concatenate([old, block], dtype=np.float16)
        self.blocks, self.nodes = new, np.concatenate([self.nodes, nodes[rows]])
        self.rounds = np.concatenate([self.rounds, np.full(len(rows), round.number)])
        self._keep(slice(-UPDATES_KEPT, None))

    @staticmethod
    def columns(layer: Layer, round: Round) -> int:
        weights = min(max(SMALLEST_BLOCK, WEIGHTS_KEPT // len(round.layers)), LARGEST_BLOCK)
        return math.ceil(weights / int(layer.shape[0]))

    def forget(self, node_id: int) -> None:
        self._keep(self.nodes != node_id)

    def _keep(self, rows: np.ndarray | slice) -> None:
        self.nodes, self.rounds = self.nodes[rows], self.rounds[rows]
        self.blocks = {key: block[rows] for key, block in self.blocks.items()}


def _alike(sketches: np.ndarray) -> np.ndarray:
    """Riders who send one function of the global step are far closer than honest clients are."""
    if len(sketches) < FEWEST_TO_THIN:
        return np.zeros(len(sketches), bool)
    nearest = np.sort(norm(sketches[:, None] - sketches), axis=1)[:, 1]
    return np.asarray(nearest < ALIKE * np.quantile(nearest, 0.6))


def largest_group(nodes: np.ndarray, grams: Sequence[np.ndarray], fewest: int) -> np.ndarray:
    """The first majority to form as clients join those that they resemble in every layer.

    Riders who forge alike resemble each other in every layer too, and would vouch for each other.
    While they are a minority, they stay out of this group.
    """
    links = np.ones_like(grams[0])
    for gram in grams:
        precision = np.linalg.inv(gram + RIDGE * np.eye(len(gram)))
        links *= precision / np.sqrt(np.outer(precision.diagonal(), precision.diagonal()))
    clients = np.array([*dict.fromkeys(nodes)])  # not sorted, so that no node id breaks a tie
    owners = np.equal.outer(clients, nodes)
    links = owners @ links @ owners.T
    np.fill_diagonal(links, 0)
    # Each client has one vote to share out, however strong its links.
    votes = np.maximum(links, 0).sum(axis=1) + 1e-9
    links /= np.outer(votes, votes)
    groups = np.eye(len(clients), dtype=bool)
    while (sizes := groups.sum(axis=1)).max() < max(fewest, len(clients) // 2 + 1):
        between = groups @ links @ groups.T / np.outer(sizes, sizes)
        np.fill_diagonal(between, -np.inf)
        first, second = np.unravel_index(between.argmax(), between.shape)
        groups[first] |= groups[second]
        groups = np.delete(groups, second, axis=0)
    return np.asarray(clients[groups[sizes.argmax()]])
