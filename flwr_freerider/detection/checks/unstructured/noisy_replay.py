"""Global steps under noise: an update whose residual beyond the steps holds only noise.

An honest client may add both noise and momentum. So a residual is struck only if training would
have shown in it. That is tried out, by laying a peer's residual under the same noise.
"""

import numpy as np

from flwr_freerider.detection.chance import SURE
from flwr_freerider.detection.checks.base import Found
from flwr_freerider.detection.checks.unstructured.under_noise import PEERS, Blocks, NoiseLike
from flwr_freerider.detection.coherence import Coherence, measure
from flwr_freerider.detection.evidence import Noise
from flwr_freerider.detection.geometry import (
    mixing,
    norm,
    orthonormal,
    ratio,
    rows_of,
    spread_evenly,
)
from flwr_freerider.detection.layer import Layer
from flwr_freerider.detection.reasons import Sign
from flwr_freerider.detection.round import Round

BEYOND_DOUBT = 1.5 * SURE
FAR_CLOSER = 4  # to the last step, than the peers are
OUTSIZED = 2.5  # times the peers' usual part of the steps. Honest momentum gives up to 2
FEWEST_TO_COMPARE = 4  # peers
FIGURES = "beyond those changes its update had no structure, and was like no other"


def suspects(round: Round, layers: list[Layer], among: np.ndarray) -> list[NoiseLike]:
    """The residuals that look like noise in one of these layers, and trained in no layer.

    A random choice of weights is noise to this test, so sparse and masked updates are passed over.
    """
    is_dense = round.in_every_layer([layer.density > 0.5 for layer in layers])
    found = {row: Blocks() for row in rows_of(among & is_dense)}
    # Most updates show their training in the smallest layer, which spares reading the others.
    for layer in sorted(round.moving_layers, key=lambda layer: layer.weights):
        if not len(rows := np.array([*found])):
            break
        residuals = round.residuals(layer, rows)
        coherence = _coherence(layer, rows, residuals)
        is_real = ratio(norm(residuals), layer.norm[rows]) > layer.rounding[rows]
        for at in rows_of(is_real & coherence.noise_like) if layer in layers else ():
            found[rows[at]][layer] = residuals[at]
        for row in rows[is_real & coherence.trained]:
            del found[row]
    return [NoiseLike(row, own) for row, own in found.items() if own and not round.is_masked(row)]


def judge(round: Round, noisy: list[NoiseLike], layers: list[Layer], peers: np.ndarray) -> Found:
    sample = spread_evenly(peers, PEERS)
    theirs = {layer: round.residuals(layer, sample) for layer in layers}
    spans = {layer: orthonormal(residuals) for layer, residuals in theirs.items()}
    # The control is one of the smaller peers, and must not lean on itself.
    control = np.argsort(norm(np.hstack([*theirs.values()])))[len(sample) // 4]
    is_other = (np.arange(len(sample)) != control)[:, None]
    other_spans = {layer: orthonormal(residuals * is_other) for layer, residuals in theirs.items()}
    usual_distance = np.median(_distances_from_last_step(round, layers, sample))
    from_steps = round.norm * np.sqrt(1 - round.novelty**2)
    for suspect in noisy:
        if suspect.shows_training(spans) or suspect.may_be_rounding():
            continue
        # Half of the control must show, unless holding just the last step is a second sign.
        (distance,) = _distances_from_last_step(round, layers, np.array([suspect.row]))
        strength = 1.0 if FAR_CLOSER * distance < usual_distance else 0.5
        training = {layer: strength * residuals[control] for layer, residuals in theirs.items()}
        # A rider that is sampled replays several steps at once, under noise to match.
        is_outsized = from_steps[suspect.row] > OUTSIZED * np.median(from_steps[peers])
        if _would_show(training, suspect, other_spans):
            yield suspect.row, Noise(Sign.STEP_AND_NOISE, FIGURES)
        elif is_outsized and len(peers) >= FEWEST_TO_COMPARE:
            yield suspect.row, Noise(Sign.STEP_AND_NOISE, FIGURES, convicts=False)


def _would_show(training: Blocks, noise: NoiseLike, spans: Blocks) -> bool:
    """Whether this training, laid under the noise, shows beyond doubt.

    The noise gets random signs first, so that no training of its own can help.
    """
    blocks = {
        layer: block * np.sign(mixing(1, layer.weights)[0]) + training[layer]
        for layer, block in noise.blocks.items()
    }
    if NoiseLike(noise.row, blocks).lean(spans) > BEYOND_DOUBT:
        return True
    rows = np.array([noise.row])
    return any(_coherence(layer, rows, block).witness for layer, block in blocks.items())


def _distances_from_last_step(round: Round, layers: list[Layer], rows: np.ndarray) -> np.ndarray:
    """Of what these updates hold of the model and its steps."""
    gaps = [
        (layer.updates(rows) - round.history.steps(layer.key, 1)[0]) @ round.spans[layer].T
        for layer in layers
    ]
    return norm(np.hstack(gaps))


def _coherence(layer: Layer, rows: np.ndarray, blocks: np.ndarray) -> Coherence:
    return measure(blocks.reshape(-1, *layer.shape), layer.sent[rows].reshape(-1, *layer.shape))
