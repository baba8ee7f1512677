"""Updates that look like noise, and what could lie under that noise.

Noise puts a known share of its energy into any span chosen without it. So a real update shows under
it, in the span of the peers' updates, unless the noise is too loud.
"""

import math
from dataclasses import dataclass

import numpy as np

from flwr_freerider.detection import geometry
from flwr_freerider.detection.chance import SURE, chi_squared_z
from flwr_freerider.detection.coherence import measure
from flwr_freerider.detection.evidence import Strike
from flwr_freerider.detection.geometry import length, ratio, rows_of, spread_evenly
from flwr_freerider.detection.layer import SINGLE_PRECISION, Layer
from flwr_freerider.detection.round import Round

PEERS, STEPS = 10, 2
DECAY = 0.2  # an update's cosine with the model, negated
IN_PEERS_SPAN = 0.1  # the least of an honest update's energy
LOUDEST_FAINT = 4.0  # in honest updates
FLAT, THINNEST = 1.8, 0.1  # a floor's highest over its lowest, and its share of the energy


@dataclass(frozen=True)
class WhiteUpdate:
    """It is white in these layers, and trained in none."""

    row: int
    deltas: dict[Layer, np.ndarray]
    coherence: float

    def shows_training(self, spans: dict[Layer, np.ndarray]) -> bool:
        """Chi-squared under random signs, whatever each entry's scale."""
        terms = np.concatenate(
            [
                ratio((spans[layer] @ delta) ** 2, spans[layer] ** 2 @ delta**2)
                for layer, delta in self.deltas.items()
            ]
        )
        return chi_squared_z(terms) > SURE

    def loudness(self, peers: np.ndarray, quantile: float = 0.25) -> float:
        """Its length, in the lengths of the peers' updates: by default, of the smaller ones."""
        lengths = length(np.column_stack([layer.length[peers] for layer in self.deltas]))
        return float(
            ratio(length(np.hstack([*self.deltas.values()])), np.quantile(lengths, quantile))
        )

    def is_faint(self, loudness: float) -> bool:
        """Whether a real update under it would give twice the signal that shows training."""
        weights = sum(layer.weights for layer in self.deltas)
        needed = 2 * SURE * math.sqrt(2 * (PEERS + STEPS) * len(self.deltas))
        return loudness <= min(LOUDEST_FAINT, (IN_PEERS_SPAN * weights / needed) ** 0.5)

    def may_be_rounding(self) -> bool:
        """Whether the reply is so coarsely quantised that its update may be just rounding error."""
        return all(
            length(delta) / math.sqrt(layer.weights) <= _spacing(layer, self.row)
            for layer, delta in self.deltas.items()
        )


def white_updates(round: Round, layers: list[Layer], coherence: np.ndarray) -> list[WhiteUpdate]:
    """Those that are white in any of these layers."""
    trained = round.in_any_layer([c.trained & ~round.stale[k] for k, c in round.coherences.items()])
    white = {layer: round.coherences[layer].white & ~round.stale[layer] for layer in layers}
    among = round.fresh & ~round.received(Strike)
    rows = round.in_any_layer(list(white.values())) & ~trained & among
    found = []
    for row in rows_of(rows):
        deltas = {one: one.unit[row] * one.length[row] for one in layers if white[one][row]}
        found.append(WhiteUpdate(row, deltas, coherence[row]))
    return found + _reverting(round, max(layers, key=lambda layer: layer.weights), among & ~rows)


def white_rests(round: Round, layers: list[Layer], rows: np.ndarray) -> list[WhiteUpdate]:
    """Of these updates, what is left beyond the models that were sent, where that is white."""
    trained, deltas = np.zeros(len(rows), bool), [dict[Layer, np.ndarray]() for _ in rows]
    for layer in round.moving_layers if len(rows) else ():
        rests = rest_of(round, layer, rows)
        found = measure(rests.reshape(-1, *layer.shape), layer.sent[rows].reshape(-1, *layer.shape))
        trained |= found.trained & (ratio(length(rests), layer.length[rows]) > layer.rounding[rows])
        for at in rows_of(found.white) if layer in layers else ():
            deltas[at][layer] = rests[at]
    return [
        WhiteUpdate(row, own, 0.0)
        for row, own, shows in zip(rows.tolist(), deltas, trained, strict=True)
        if own and not shows
    ]


def rest_of(round: Round, layer: Layer, rows: np.ndarray) -> np.ndarray:
    updates = (layer.unit[rows] * layer.length[rows, None]).astype(np.float32)
    return geometry.outside(updates, round.sent_span[layer])


def training_span(round: Round, layer: Layer, peers: np.ndarray) -> np.ndarray:
    span = _updates_and_steps(round, layer, peers)
    # Shrinking the model is no sign of training, unless it is much of what the peers do.
    model = geometry.unit(layer.sent[:1])
    decaying = np.median(layer.along(model[0])[peers]) < -DECAY
    return geometry.orthonormal(span if decaying else geometry.outside(span, model))


def span_of_rests(round: Round, layer: Layer, peers: np.ndarray) -> np.ndarray:
    """It holds the true steps too, which training follows and a replay of marked ones does not."""
    rests = geometry.outside(_updates_and_steps(round, layer, peers), round.sent_span[layer])
    return geometry.orthonormal(rests[length(rests) > 1e-3 * length(rests).max()])


def lie_on_noise(layers: list[Layer], rows: np.ndarray) -> np.ndarray:
    """Noise sets a flat floor under an update's singular values, and training hardly lifts it.

    So does any multiple of a model that began at random, as in weight decay.
    """
    found = np.ones(len(rows), bool)
    for layer in layers:
        whole = layer.unit[rows]
        for updates in (whole, geometry.outside(whole, geometry.unit(layer.sent[:1]))):
            found &= _have_floor(updates.reshape(-1, *layer.shape)[:, :32].astype(float))
    return found


def _have_floor(matrices: np.ndarray) -> np.ndarray:
    noise = geometry.mixing(*matrices.shape[1:])[None].astype(float)
    energies, white = (abs(np.linalg.eigvalsh(m @ m.mT)) for m in (matrices, noise))
    heights = (energies / white)[:, : max(2, energies.shape[1] // 2)]
    is_flat = heights.max(axis=1) < FLAT * heights.min(axis=1)
    is_thick = heights.mean(axis=1) * white.sum() > THINNEST * energies.sum(axis=1)
    return np.asarray(is_flat & is_thick)


def _updates_and_steps(round: Round, layer: Layer, peers: np.ndarray) -> np.ndarray:
    steps = round.history.steps(layer.key)[:STEPS]
    return geometry.unit(np.array([*layer.unit[spread_evenly(peers, PEERS)], *steps]))


def _reverting(round: Round, layer: Layer, among: np.ndarray) -> list[WhiteUpdate]:
    """The model before plus noise would borrow the last step's coherence."""
    found = []
    for step in round.history.steps(layer.key, as_sent=True)[:1]:
        undone = ratio(-layer.along(step) * layer.length, step @ step)
        rows = among & (abs(undone - 1) < 0.05) & (layer.density > 0.95)
        for row in rows_of(rows):
            rest = (layer.unit[row] * layer.length[row] + step).astype(np.float32)
            own = measure(rest.reshape(1, *layer.shape), layer.sent[row].reshape(1, *layer.shape))
            if own.white[0]:
                found.append(WhiteUpdate(row, {layer: rest}, own.value[0]))
    return found


def _spacing(layer: Layer, row: int) -> float:
    size, precision = layer.sent_length[row] / math.sqrt(layer.weights), layer.precision[row]
    spacing = precision * size * (precision > SINGLE_PRECISION)
    levels = np.unique(layer.reply(row))
    if 1 < len(levels) < layer.weights / 2:
        spacing = max(spacing, min(float(np.median(np.diff(levels))), size))
    return float(spacing)
