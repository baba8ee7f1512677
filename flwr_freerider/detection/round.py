"""One round's updates, with what several checks need computed once."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import compress

import numpy as np

from flwr_freerider.detection.base import Update
from flwr_freerider.detection.batches import in_batches
from flwr_freerider.detection.coherence import Coherence, coherence
from flwr_freerider.detection.evidence import Evidence, Strike
from flwr_freerider.detection.geometry import (
    mixing,
    norm,
    orthonormal,
    project_out,
    ratio,
    spread_evenly,
    unit,
)
from flwr_freerider.detection.layer import Layer
from flwr_freerider.detection.past import PastHistory
from flwr_freerider.detection.rounding import is_rounded
from flwr_freerider.detection.standing import Standing, WorkScore
from flwr_freerider.detection.weights import is_trainable

SAMPLE, SKETCH = 256, 16
WITNESS_SHARE = 0.1  # riders may be the rest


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
        self.is_past = isinstance(self.history, PastHistory)  # its updates are of an earlier model
        self.evidence: list[list[tuple[str, Evidence]]] = [[] for _ in updates]  # and its check
        self.scores: list[dict[str, float]] = [{} for _ in updates]
        self.notes: list[str] = []
        self._given: dict[type, list[int]] = defaultdict(list)  # rows, by kind of evidence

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
    def spans(self) -> dict[Layer, np.ndarray]:
        """For each layer, a basis of the model and its last steps: all that a replay is made of."""
        return {layer: orthonormal(self.known_directions(layer)) for layer in self.moving_layers}

    def known_directions(self, layer: Layer) -> list[np.ndarray]:
        """The likeliest come first, since a small layer has room to take out only a few."""
        steps, model = self.history.steps(layer.key), layer.sent[0]
        return [*steps[:1], model, *steps[1:3], np.ones_like(model), *steps[3:]]

    def residuals(self, layer: Layer, rows: np.ndarray) -> np.ndarray:
        """What is left of these updates once the model and its last steps are taken out."""
        return project_out(layer.updates(rows), self.spans[layer])

    @cached_property
    def novelty(self) -> np.ndarray:
        """The norm of each update's residual, as a share of the update's own."""
        known = sum(
            (norm(one.along(self.spans[one])) * one.norm) ** 2 for one in self.moving_layers
        )
        whole = sum(layer.norm**2 for layer in self.moving_layers)
        return np.asarray(np.sqrt(np.maximum(1 - ratio(known, whole, 1), np.zeros(len(self)))))

    @cached_property
    def coherences(self) -> dict[Layer, Coherence]:
        return {layer: coherence(layer, self.updates) for layer in self.moving_layers}

    @cached_property
    def coherence(self) -> np.ndarray:
        """Each update's highest, among the layers in which it can be told."""
        told = [np.where(c.measurable | c.trained, c.value, 0) for c in self.coherences.values()]
        return np.asarray(np.max(told, axis=0) if told else np.zeros(len(self)))

    @cached_property
    def norm(self) -> np.ndarray:
        return norm(np.column_stack([layer.norm for layer in self.layers]))

    @cached_property
    def examples(self) -> np.ndarray:
        return np.array([update.examples or 1 for update in self.updates], float)

    @cached_property
    def sample(self) -> np.ndarray:
        """A few hundred entries of each update, spread over the layers that move."""
        return self.sample_at(self.sampled)

    def sample_at(self, places: Iterable[tuple[Layer, np.ndarray]]) -> np.ndarray:
        parts = [layer.unit[:, at] * layer.norm[:, None] for layer, at in places]
        return np.hstack(parts, dtype=np.float32)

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
        norms = np.column_stack([layer.norm for layer in self.layers]).astype(np.float32)
        return np.asarray(sent + (self._mixes * norms[:, :, None]).sum(axis=1))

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
        return self.history.models_ago([update.reply for update in self.updates])

    @cached_property
    def fresh(self) -> np.ndarray:
        """Whether the reply holds anything that was not plainly in the models that were sent."""
        stale = self.in_every_layer(list(self.stale.values()))
        # A sparse update may miss the probe altogether.
        missed = self.in_every_layer([layer.unchanged for layer in self.moving_layers])
        return np.asarray((~stale | (missed & ~self.unchanged)) & (self.models_ago == 0))

    @cached_property
    def relative_norm(self) -> np.ndarray:
        """Each update's norm, as a share of what is usual among the fresh ones."""
        return ratio(self.norm, np.median(self.norm[self.fresh]) if self.fresh.any() else 0, 1)

    def is_masked(self, row: int) -> bool:
        """Whether an update consists mostly of weights that were set to zero, in some layer."""
        layers = (layer for layer in self.moving_layers if layer.norm[row])
        return any(norm(layer.unpruned(np.array([row])).ravel()) ** 2 < 0.5 for layer in layers)

    def add(self, row: int, check: str, evidence: Evidence) -> None:
        self.evidence[row].append((check, evidence))
        self._given[type(evidence)].append(row)

    def received(self, kind: type[Evidence]) -> np.ndarray:
        """Whether such evidence has been given in this round so far."""
        found = np.zeros(len(self), bool)
        for given, rows in self._given.items():
            found[rows] |= issubclass(given, kind)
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
    trainable = (key for key, array in update.sent.items() if is_trainable(key, array))
    return all(is_rounded(update.sent[key], update.reply[key]) for key in trainable)
