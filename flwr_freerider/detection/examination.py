"""Running the direct tests' measurements over a round's updates, a batch at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flwr_freerider.detection import noise, nothing_new
from flwr_freerider.detection.base import Update
from flwr_freerider.detection.direction import NO_BEARING, Bearing, Compass
from flwr_freerider.detection.history import History, gather
from flwr_freerider.detection.layer import Layer, mixing, outside, ratio
from flwr_freerider.detection.watermark import FLAG_NEWEST, Marks
from flwr_freerider.detection.weights import weight_matrices

BATCH = 16  # clients: enough to hide the cost of each call, few enough for the cache
SKETCH = 16


@dataclass(frozen=True)
class Examination:
    """What was measured on one update. It says nothing yet about guilt."""

    nothing_new: str  # what the reply is instead of training; empty if it holds something new
    change: float  # relative to the weights, in the layer that changed most
    distance: float  # the update's length
    sketch: list[float]  # a few mixes of the reply's weights, which keep distances between replies
    precision: float = 0
    constant: bool = False
    white_layers: frozenset[str] = frozenset()  # empty if any layer looks trained
    witness_layers: frozenset[str] = frozenset()  # where it shows plainly what training looks like
    measurable: bool = False
    coherence: float = 0
    newest_mark: float = 0
    older_mark: float = 0
    bearing: Bearing = NO_BEARING


def examine(updates: Sequence[Update], history: History) -> list[Examination]:
    if not history.probe(updates[0].sent):
        return [_examine_unprobed(update) for update in updates]
    examiner = Examiner(updates[0], history)
    batches = (updates[start : start + BATCH] for start in range(0, len(updates), BATCH))
    return [found for batch in batches for found in examiner.examine(batch)]


class Examiner:
    """Holds what all of a round's batches are compared with."""

    def __init__(self, sample: Update, history: History) -> None:
        self._probe = history.probe(sample.sent)
        self._marks, self._compass = Marks(history), Compass(history, self._probe)
        self._remixes = nothing_new.Remixes(history, sample.sent)
        self._blends = [
            nothing_new.blend_basis(history, key, gather(sample.sent[key], index))
            for key, index in self._probe.items()
        ]

    def examine(self, updates: Sequence[Update]) -> list[Examination]:
        layers = [Layer.of(updates, key, index) for key, index in self._probe.items()]
        newest, older = self._marks.newest(layers), self._marks.older(layers)
        rests = list(map(outside, (layer.delta for layer in layers), self._blends))
        parts = [
            _tested_for_noise(layer, rest, reverts=newest < -FLAG_NEWEST)
            for layer, rest in zip(layers, rests, strict=True)
        ]
        coherences = list(map(noise.coherence, layers, parts))
        for found, layer in zip(coherences, layers, strict=True):
            noise.widen(found, layer, updates)
        bearings = self._compass.bearings(layers)
        remixed = self._remixes.found(layers, [u.memory.get("version", 0) for u in updates])

        # These arrays have a row for each layer and a column for each client.
        constant = np.array([nothing_new.constant(layer) for layer in layers])
        blended = np.array(list(map(nothing_new.explained, layers, rests)))
        trained = np.array([found.trained for found in coherences]) & ~constant & ~blended
        unchanged = np.array([nothing_new.unchanged(layer) for layer in layers]) & ~trained
        new = ~(constant | blended | unchanged)
        white = np.array([found.white for found in coherences]) & new & ~trained.any(axis=0)
        witness = np.array([found.witness for found in coherences]) & new
        measurable = np.array([found.measurable for found in coherences]) | trained
        highest = np.where(measurable, [found.value for found in coherences], 0).max(axis=0)
        change = np.max([ratio(one.change, one.size + one.change) for one in layers], axis=0)
        distance = np.sqrt(sum(one.change**2 * one.reply.shape[1] for one in layers))
        sketches = _sketch(np.hstack([layer.reply for layer in layers]))
        precision = np.min([layer.precision for layer in layers], axis=0)

        def instead_of_training(row: int) -> str:
            if ago := updates[row].history.models_ago(updates[row].reply):
                return f"its reply was the very model that the server sent {ago} version(s) before"
            if new[:, row].any():
                remix = (
                    "its update was an exact remix of the rows of a global step that it had seen"
                )
                return remix if remixed[row] else ""
            if constant[:, row].any():
                return "its weights were one number repeated"
            if blended[:, row].any():
                return "its reply was an exact shift, multiple or blend of models that it was sent"
            return _unchanged(updates[row])

        return [
            Examination(
                instead_of_training(row),
                change=float(change[row]),
                distance=float(distance[row]),
                sketch=sketches[row].tolist(),
                precision=float(precision[row]),
                constant=bool(constant[:, row].any() and not new[:, row].any()),
                white_layers=frozenset(
                    layers[n].key
                    for n in np.flatnonzero(white[:, row])
                    if not noise.within_rounding(layers[n], parts[n], row)
                ),
                witness_layers=frozenset(layers[n].key for n in np.flatnonzero(witness[:, row])),
                measurable=bool(measurable[:, row].any()),
                coherence=float(highest[row]),
                newest_mark=float(newest[row]),
                older_mark=float(older[row]),
                bearing=bearings[row] if witness[:, row].any() else NO_BEARING,
            )
            for row in range(len(updates))
        ]


def _tested_for_noise(layer: Layer, rest: np.ndarray, reverts: np.ndarray) -> np.ndarray:
    """The update, or only its rest beyond the steps if it goes back towards an earlier model.

    An earlier model plus noise would borrow the steps' coherence. But a sparsified update's rest
    can be as white as the choice of its entries.
    """
    if not reverts.any():
        return layer.delta
    return np.where((reverts & (layer.density > 0.95))[:, None], rest, layer.delta)


def _unchanged(update: Update) -> str:
    same = nothing_new.wholly_unchanged(update)
    return "its reply was the model that it had been sent, unchanged" if same else ""


def _sketch(weights: np.ndarray) -> np.ndarray:
    return np.asarray(weights @ mixing(SKETCH, weights.shape[-1]).T / SKETCH**0.5)


def _examine_unprobed(update: Update) -> Examination:
    """A model whose matrices have a handful of weights each."""
    keys = weight_matrices(update.sent)
    reply = np.concatenate([update.reply[key].ravel() for key in keys])
    distance = np.linalg.norm(np.concatenate([update.delta(key).ravel() for key in keys]))
    change = max(float(np.abs(update.delta(key)).max(initial=0)) for key in update.sent)
    return Examination(_unchanged(update), change, float(distance), _sketch(reply).tolist())
