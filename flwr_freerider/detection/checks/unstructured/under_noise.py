"""Updates that look like noise, and what could lie under that noise.

Noise puts a known share of its energy into any span chosen without it. So a real update shows under
it, in the span of the peers' updates, unless the noise is too loud.
"""

import math
from dataclasses import dataclass

import numpy as np

from flwr_freerider.detection.chance import SURE, chi_squared_z
from flwr_freerider.detection.geometry import (
    mixing,
    norm,
    orthonormal,
    project_out,
    ratio,
    rows_of,
    spread_evenly,
    unit,
)
from flwr_freerider.detection.layer import Layer
from flwr_freerider.detection.round import Round
from flwr_freerider.detection.rounding import SINGLE_PRECISION

PEERS, STEPS = 10, 2
DECAY = 0.2  # an update's cosine with the model, negated
IN_PEERS_SPAN = 0.1  # the least of an honest update's energy
LOUDEST_FAINT = 4.0  # in honest updates
FLAT, THINNEST = 1.8, 0.1  # a floor's highest over its lowest, and its share of the energy

Blocks = dict[Layer, np.ndarray]


@dataclass(frozen=True)
class NoiseLike:
    """An update, or its residual, in the layers where it looks like noise. None looks trained."""

    row: int
    blocks: Blocks

    def lean(self, spans: Blocks) -> float:
        """How far it leans towards these spans, as a z. Under random signs it is chi-squared."""
        terms = [
            ratio((spans[layer] @ block) ** 2, spans[layer] ** 2 @ block**2)
            for layer, block in self.blocks.items()
        ]
        return chi_squared_z(np.concatenate(terms))

    def shows_training(self, spans: Blocks) -> bool:
        return self.lean(spans) > SURE

    def loudness(self, peers: np.ndarray) -> float:
        """Its norm, in those of the smaller of these peers' updates."""
        theirs = norm(np.column_stack([layer.norm[peers] for layer in self.blocks]))
        return float(ratio(norm(np.hstack([*self.blocks.values()])), np.quantile(theirs, 0.25)))

    def is_faint(self, loudness: float) -> bool:
        """Whether a real update under it would give twice the signal that shows training."""
        weights = sum(layer.weights for layer in self.blocks)
        needed = 2 * SURE * math.sqrt(2 * (PEERS + STEPS) * len(self.blocks))
        return loudness <= min(LOUDEST_FAINT, (IN_PEERS_SPAN * weights / needed) ** 0.5)

    def may_be_rounding(self) -> bool:
        """Whether the reply is so coarsely quantised that this may be just rounding error."""
        return all(
            norm(block) / math.sqrt(layer.weights) <= _spacing(layer, self.row)
            for layer, block in self.blocks.items()
        )


def noise_like_updates(round: Round, layers: list[Layer], among: np.ndarray) -> list[NoiseLike]:
    """The updates that look like noise in one of these layers, and trained in no layer."""
    trained = round.in_any_layer([c.trained & ~round.stale[k] for k, c in round.coherences.items()])
    noisy = {layer: round.coherences[layer].noise_like & ~round.stale[layer] for layer in layers}
    return [
        NoiseLike(row, {layer: _update(layer, row) for layer in layers if noisy[layer][row]})
        for row in rows_of(among & ~trained & round.in_any_layer([*noisy.values()]))
    ]


def training_span(round: Round, layer: Layer, peers: np.ndarray) -> np.ndarray:
    """A basis of where training goes: some peers' updates, and the last steps."""
    steps = round.history.steps(layer.key, STEPS)
    span = unit(np.array([*layer.unit[spread_evenly(peers, PEERS)], *steps]))
    # Shrinking the model is no sign of training, unless it is much of what the peers do.
    model = unit(layer.sent[:1])
    decaying = np.median(layer.along(model[0])[peers]) < -DECAY
    return orthonormal(span if decaying else project_out(span, model))


def lie_on_noise(layers: list[Layer], rows: np.ndarray) -> np.ndarray:
    """Whether each update is training with noise added.

    Noise sets a flat floor under an update's singular values, and training hardly lifts it. So does
    any multiple of a model that began at random, as in weight decay, which is therefore taken out.
    """
    found = np.ones(len(rows), bool)
    for layer in layers:
        whole = layer.unit[rows]
        for updates in (whole, project_out(whole, unit(layer.sent[:1]))):
            found &= _have_floor(updates.reshape(-1, *layer.shape)[:, :32].astype(float))
    return found


def _have_floor(matrices: np.ndarray) -> np.ndarray:
    noise = mixing(*matrices.shape[1:])[None].astype(float)
    eigenvalues, of_noise = (abs(np.linalg.eigvalsh(m @ m.mT)) for m in (matrices, noise))
    heights = (eigenvalues / of_noise)[:, : max(2, eigenvalues.shape[1] // 2)]
    is_flat = heights.max(axis=1) < FLAT * heights.min(axis=1)
    is_thick = heights.mean(axis=1) * of_noise.sum() > THINNEST * eigenvalues.sum(axis=1)
    return np.asarray(is_flat & is_thick)


def _update(layer: Layer, row: int) -> np.ndarray:
    return np.asarray(layer.unit[row] * layer.norm[row])


def _spacing(layer: Layer, row: int) -> float:
    """The distance between the values that a reply's weights can take, if they are coarse."""
    size, precision = layer.sent_norm[row] / math.sqrt(layer.weights), layer.precision[row]
    spacing = precision * size * (precision > SINGLE_PRECISION)
    levels = np.unique(layer.reply(row))
    if 1 < len(levels) < layer.weights / 2:
        spacing = max(spacing, min(float(np.median(np.diff(levels))), size))
    return float(spacing)
