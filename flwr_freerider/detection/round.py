"""One round's updates, with what several checks need computed once."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from flwr_freerider.detection.base import Update
from flwr_freerider.detection.batches import in_batches
from flwr_freerider.detection.coherence import Coherence, coherence
from flwr_freerider.detection.evidence import Evidence, Replay, Strike
from flwr_freerider.detection.geometry import (
    length,
    mixing,
    orthonormal,
    ratio,
    spread_evenly,
    unit,
)
from flwr_freerider.detection.layer import ROUNDING, Layer
from flwr_freerider.detection.standing import Standing, WorkScore
from flwr_freerider.detection.weights import is_trainable

SAMPLE, SKETCH = 256, 16
WITNESS_SHARE = 0.1  # riders may be the rest
HINT = 0.05  # a p-value


class Round:
    """What a check is given. Only `number`, `updates` and `show` are public API.

    Every array here has a row for each update.
    """

    def __init__(
        self, updates: Sequence[Update], standings: list[Standing], work: list[WorkScore | None]
    ) -> None:
        self.number, self.updates = updates[0].round, updates
        self.standings, self.work = np.array(standings), work  # as they were before this round
        self.nodes = [update.node_id for update in updates]
        self.node_array = np.array(self.nodes, np.uint64)
        self.history = updates[0].history
        self.evidence: list[list[tuple[str, Evidence]]] = [[] for _ in updates]  # and its check
        self.scores: list[dict[str, float]] = [{} for _ in updates]
        self.notes: list[str] = []
        self._given: dict[type, dict[int, Any]] = defaultdict(dict)  # by kind, and then row

    def __len__(self) -> int:
        return len(self.updates)

    def show(self, name: str, values: Sequence[float] | np.ndarray) -> None:
        """Put a measurement of each update in the report. NaN stands for none."""
        for scores, value in zip(self.scores, np.asarray(values, float).tolist(), strict=True):
            if value == value:
                scores[name] = value

    @cached_property
    def doubted(self) -> np.ndarray:
        return np.isin(self.standings, [Standing.CONVICTED, Standing.UNPROVEN])

    @cached_property
    def layers(self) -> list[Layer]:
        probe = self.history.probe(self.updates[0].sent)
        return [Layer(self.updates, key, index) for key, index in probe.items()]

    @cached_property
    def moving_layers(self) -> list[Layer]:
        """Without the frozen ones."""
        return [layer for layer in self.layers if not layer.unchanged.all()]

    @cached_property
    def marked_layers(self) -> list[Layer]:
        marks = self.history.versions[-1].marks if self.history.versions else {}
        return [layer for layer in self.moving_layers if layer.key in marks]

    @cached_property
    def sent_span(self) -> dict[Layer, np.ndarray]:
        """For each layer, a basis of the models that clients were sent lately."""
        return {
            layer: orthonormal([layer.sent[0], *self.history.steps(layer.key, as_sent=True)])
            for layer in self.moving_layers
        }

    @cached_property
    def coherences(self) -> dict[Layer, Coherence]:
        return {layer: coherence(layer, self.updates) for layer in self.moving_layers}

    @cached_property
    def length(self) -> np.ndarray:
        return length(np.column_stack([layer.length for layer in self.layers]))

    @cached_property
    def examples(self) -> np.ndarray:
        return np.array([update.examples or 1 for update in self.updates], float)

    @cached_property
    def sample(self) -> np.ndarray:
        """A few hundred entries of each update, spread over the layers that move."""
        return np.hstack(
            [(one.unit[:, at] * one.length[:, None]).astype(np.float32) for one, at in self.sampled]
        )

    @cached_property
    def sampled(self) -> list[tuple[Layer, np.ndarray]]:
        """Where in each layer the sample is taken."""
        total = sum(layer.weights for layer in self.moving_layers)
        return [
            (layer, spread_evenly(np.arange(layer.weights), -(-SAMPLE * layer.weights // total)))
            for layer in self.moving_layers
        ]

    @cached_property
    def sketch(self) -> np.ndarray:
        """A few mixes of each update's direction, which keep the distances between directions."""
        return unit(self._mixes.sum(axis=1))

    @cached_property
    def reply_sketch(self) -> np.ndarray:
        sent = sketched([layer.sent[: layer.shared or None] for layer in self.layers])
        lengths = np.column_stack([layer.length for layer in self.layers]).astype(np.float32)
        return np.asarray(sent + (self._mixes * lengths[:, :, None]).sum(axis=1))

    @cached_property
    def _mixes(self) -> np.ndarray:
        """By client, layer and mix."""
        return in_batches(len(self), lambda rows: _mixed([one.unit[rows] for one in self.layers]))

    @cached_property
    def stale(self) -> dict[Layer, np.ndarray]:
        """Whether a layer came back as it went, or shifted or scaled, or as a constant."""
        found = {}
        for layer in self.moving_layers:
            basis = orthonormal([layer.sent[0], np.ones(layer.weights)])
            # An update far below rounding, as a whole, may still be training.
            still = layer.unchanged & ~self.coherences[layer].trained
            found[layer] = still | layer.constant | layer.explained_by(basis)
        return found

    @cached_property
    def unchanged(self) -> np.ndarray:
        still = [layer.unchanged & stale for layer, stale in self.stale.items()]
        found = self.in_every_layer(still)
        found[found] = [_wholly_unchanged(update) for update in compress(self.updates, found)]
        return found

    @cached_property
    def models_ago(self) -> np.ndarray:
        return np.array([self.history.models_ago(update.reply) for update in self.updates])

    @cached_property
    def fresh(self) -> np.ndarray:
        """Whether the reply holds anything that was not plainly in the models that were sent."""
        stale = self.in_every_layer(list(self.stale.values()))
        # A sparse update may miss the probe altogether.
        missed = self.in_every_layer([layer.unchanged for layer in self.moving_layers])
        return np.asarray((~stale | (missed & ~self.unchanged)) & (self.models_ago == 0))

    @cached_property
    def relative_length(self) -> np.ndarray:
        """Each update's length, as a share of what is usual among the fresh ones."""
        return ratio(self.length, np.median(self.length[self.fresh]) if self.fresh.any() else 0, 1)

    def add(self, row: int, check: str, evidence: Evidence) -> None:
        self.evidence[row].append((check, evidence))
        self._given[type(evidence)][row] = evidence

    def received(self, kind: type[Evidence]) -> np.ndarray:
        """Whether such evidence has been given in this round so far."""
        found = np.zeros(len(self), bool)
        for given, rows in self._given.items():
            found[list(rows)] |= issubclass(given, kind)
        return found

    def replayed(self) -> np.ndarray:
        """Whether the watermark has hinted at a global step in the update."""
        found = np.zeros(len(self), bool)
        found[[row for row, replay in self._given[Replay].items() if replay.p < HINT]] = True
        return found

    def unsuspected(self) -> np.ndarray:
        """Fresh, not struck in this round, and from a client that is not convicted."""
        free = self.standings != Standing.CONVICTED
        return np.asarray(self.fresh & free & ~self.received(Strike))

    def are_enough(self, witnesses: np.ndarray) -> bool:
        """Whether so many clients show that training here does not look like the suspect's."""
        return bool(witnesses.sum() >= max(1, int(WITNESS_SHARE * len(self))))

    def in_every_layer(self, found: Sequence[np.ndarray]) -> np.ndarray:
        return np.asarray(np.reshape(found, (-1, len(self))).all(axis=0))

    def in_any_layer(self, found: Sequence[np.ndarray]) -> np.ndarray:
        return np.asarray(np.reshape(found, (-1, len(self))).any(axis=0))


def sketched(blocks: Sequence[np.ndarray]) -> np.ndarray:
    """Random mixes of the entries in all layers' blocks."""
    return np.asarray(_mixed(blocks).sum(axis=1))


def _mixed(blocks: Sequence[np.ndarray]) -> np.ndarray:
    mixes = [block @ mixing(SKETCH, block.shape[1]).T for block in blocks]
    return np.stack([np.roll(mix, n, axis=1) for n, mix in enumerate(mixes)], axis=1)


def _wholly_unchanged(update: Update) -> bool:
    for key, sent in update.sent.items():
        if is_trainable(key, sent) and not np.array_equal(sent, reply := update.reply[key]):
            halved = reply.dtype == np.float16 or (reply.astype(np.float16) == reply).all()
            before = sent.astype(np.float16) if halved else sent
            if np.abs(reply - before).max() > ROUNDING * max(float(np.abs(sent).max()), 0.1):
                return False
    return True
