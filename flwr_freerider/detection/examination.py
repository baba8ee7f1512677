"""Running the direct tests' measurements over a round's updates, a batch at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flwr_freerider.detection import noise, nothing_new
from flwr_freerider.detection.base import Update
from flwr_freerider.detection.history import History
from flwr_freerider.detection.layer import Layer, ratio
from flwr_freerider.detection.watermark import Marks

BATCH = 8  # clients whose blocks fit in the processor's cache together


@dataclass(frozen=True)
class Examination:
    """What was measured on one update. It says nothing yet about guilt."""

    nothing_new: str  # what the reply is instead of training; empty if it holds something new
    constant: bool
    white_layers: frozenset[str]  # empty if any layer looks trained
    witness_layers: frozenset[str]  # where it shows plainly what training looks like
    measurable: bool
    coherence: float
    newest_mark: float
    older_mark: float
    change: float  # relative to the weights, in the layer that changed most
    precision: float


def examine(updates: Sequence[Update], history: History) -> list[Examination]:
    probe = history.probe(updates[0].sent)
    if not probe:
        return [_examine_unprobed(update) for update in updates]
    marks = Marks(history)
    bases = {
        key: nothing_new.blend_basis(history, key, Layer.of(updates[:1], key, index).sent[0])
        for key, index in probe.items()
    }
    results = []
    for start in range(0, len(updates), BATCH):
        batch = updates[start : start + BATCH]
        layers = [Layer.of(batch, key, index) for key, index in probe.items()]
        results += _examine_batch(batch, layers, bases, marks)
    return results


def _examine_batch(
    updates: Sequence[Update], layers: list[Layer], bases: dict[str, np.ndarray], marks: Marks
) -> list[Examination]:
    # These arrays have a row for each layer and a column for each client.
    coherences = [noise.coherence(layer) for layer in layers]
    constant = np.array([nothing_new.constant(layer) for layer in layers])
    blended = np.array([nothing_new.blended(layer, bases[layer.key]) for layer in layers])
    trained = np.array([found.trained for found in coherences]) & ~constant & ~blended
    unchanged = np.array([nothing_new.unchanged(layer) for layer in layers]) & ~trained
    new = ~(constant | blended | unchanged)
    white = np.array([found.white for found in coherences]) & new & ~trained.any(axis=0)
    witness = np.array([found.witness for found in coherences]) & new
    measurable = np.array([found.measurable for found in coherences])
    highest = np.where(measurable | trained, [found.value for found in coherences], 0).max(axis=0)
    change = np.max([ratio(layer.change, layer.size + layer.change) for layer in layers], axis=0)
    precision = np.min([layer.precision for layer in layers], axis=0)
    newest, older = marks.newest(layers), marks.older(layers)

    def instead_of_training(row: int) -> str:
        if ago := updates[row].history.models_ago(updates[row].reply):
            return f"its reply was the very model that the server had sent {ago} version(s) before"
        if new[:, row].any():
            return ""
        if constant[:, row].any():
            return "its weights were one number repeated"
        if blended[:, row].any():
            return "its reply was an exact shift, multiple or blend of models that the server sent"
        return _unchanged(updates[row])

    return [
        Examination(
            instead_of_training(row),
            constant=bool(constant[:, row].any() and not new[:, row].any()),
            white_layers=frozenset(
                layer.key
                for layer, is_white in zip(layers, white[:, row], strict=True)
                if is_white and not noise.within_rounding(layer, row)
            ),
            witness_layers=frozenset(layers[n].key for n in np.flatnonzero(witness[:, row])),
            measurable=bool((measurable | trained)[:, row].any()),
            coherence=float(highest[row]),
            newest_mark=float(newest[row]),
            older_mark=float(older[row]),
            change=float(change[row]),
            precision=float(precision[row]),
        )
        for row in range(len(updates))
    ]


def _unchanged(update: Update) -> str:
    same = nothing_new.wholly_unchanged(update)
    return "its reply was the model that it had been sent, unchanged" if same else ""


def _examine_unprobed(update: Update) -> Examination:
    reason = _unchanged(update)
    change = max(float(np.abs(update.delta(key)).max(initial=0)) for key in update.sent)
    return Examination(reason, False, frozenset(), frozenset(), False, 0, 0, 0, change, 0)
