"""The model plus random noise, in a model large enough to show it in one round.

Honest clients add noise too, for privacy. So noise convicts only when it is so faint that a real
update would have shown under it.
"""

from dataclasses import dataclass

import numpy as np

from flwr_freerider.detection.checks.base import Found, recall
from flwr_freerider.detection.checks.unstructured import white_updates as white
from flwr_freerider.detection.checks.unstructured.white_updates import WhiteUpdate
from flwr_freerider.detection.coherence import FEWEST_WEIGHTS
from flwr_freerider.detection.evidence import (
    Abstain,
    Evidence,
    LoudNoise,
    NoTraining,
    Strike,
    excused,
)
from flwr_freerider.detection.geometry import orthonormal, rows_of, spread_evenly
from flwr_freerider.detection.layer import Layer
from flwr_freerider.detection.reasons import BlindSpot, Excuse, Sign
from flwr_freerider.detection.round import Round
from flwr_freerider.detection.standing import Standing

LONE_LAYER_WITNESS = 0.15  # coherence
LOUD_ROUNDS = 3  # in a row, which make loud noise a client's habit
FEWEST_SHOWINGS = 2  # among many riders, one noise will now and then look like training
HABIT_ROUNDS, LONE_LAYER_ROUNDS = 50, 100
MOST_PEERS = 24


@dataclass
class Habits:
    """Each `until` is the round up to which a habit is taken to hold."""

    loud_rounds: int = 0
    loud_until: int = 0  # it has sent noise that could hide an update, which excuses only itself
    showings: int = 0  # of training under its noise
    private_until: int = 0  # it has shown training under noise, which excuses its peers too
    trained_until: int = 0  # it has trained a lone layer


def is_visible(round: Round) -> bool:
    """A lone layer's honest updates can be all but white, so there the margin must be wide."""
    layers, large = round.moving_layers, _large(round.moving_layers)
    if len(layers) > 1 or not large:
        return bool(large)
    found = round.coherences[large[0]]
    structured = found.value[found.trained & round.fresh]
    return bool(len(structured) and np.median(structured) > LONE_LAYER_WITNESS)


def note_lone_layer(round: Round, known: dict[int, Habits]) -> None:
    for layer in round.moving_layers if len(round.moving_layers) == 1 else ():
        clients = recall(round.nodes, known, Habits)
        for row in rows_of(round.coherences[layer].witness & round.unsuspected()):
            clients[row].trained_until = round.number + LONE_LAYER_ROUNDS


def find(round: Round, known: dict[int, Habits], *, accuses: bool) -> Found:
    clients, found = recall(round.nodes, known, Habits), round.coherences
    for row in rows_of(round.doubted):
        clients[row].private_until = 0
    shown = np.max([np.where(c.measurable | c.trained, c.value, 0) for c in found.values()], axis=0)
    round.show("coherence", shown)
    # Noise is evidence only in layers where training here is seen to look otherwise.
    witnesses = {layer: c.witness & ~round.stale[layer] for layer, c in found.items()}
    layers = [layer for layer, rows in witnesses.items() if round.are_enough(rows)]
    suspects = white.white_updates(round, layers, shown) if accuses and layers else []
    replays = white.white_rests(round, layers, np.flatnonzero(round.replayed()))
    witnessing = round.in_any_layer([witnesses[layer] for layer in layers])
    witnessing[[suspect.row for suspect in suspects + replays]] = False
    if not len(peers := np.flatnonzero(witnessing)):
        yield Abstain(BlindSpot.NO_STRUCTURE)
    if not (len(peers) and suspects + replays):
        return

    sample = spread_evenly(peers, MOST_PEERS)
    noisy = sample[white.lie_on_noise(_large(round.moving_layers), sample)]
    _note_privacy(round, clients, layers, noisy, peers, suspects)
    is_private = any(one.private_until >= round.number for one in known.values())
    if len(noisy) == len(sample) or (is_private and 2 * len(noisy) > len(sample)):
        yield Abstain(BlindSpot.ALL_NOISY)
        return

    spans = {layer: white.training_span(round, layer, peers) for layer in layers if suspects}
    for one in suspects:
        yield one.row, _judge(round, clients[one.row], one, spans, peers, is_private)
    spans = {layer: white.span_of_rests(round, layer, peers) for layer in layers if replays}
    struck = round.received(Strike)
    for rest in replays if not is_private else ():
        # With the marks as a second sign, it need not be faint beside the smaller peers too.
        hidden = rest.may_be_rounding() or not rest.is_faint(rest.loudness(peers, quantile=0.75))
        if not (hidden or struck[rest.row] or rest.shows_training(spans)):
            yield rest.row, NoTraining()


def _note_privacy(
    round: Round,
    clients: list[Habits],
    layers: list[Layer],
    noisy: np.ndarray,
    peers: np.ndarray,
    suspects: list[WhiteUpdate],
) -> None:
    """Find clients that add noise to real work. A global step under noise is none."""
    rows = spread_evenly(np.array([*noisy, *(one.row for one in suspects)], int), MOST_PEERS)
    for row in rows[~round.doubted[rows]].tolist():
        if len(others := peers[peers != row][: white.PEERS]):
            spans = {one: orthonormal(white.rest_of(round, one, others)) for one in layers}
            own = {one: white.rest_of(round, one, np.array([row]))[0] for one in layers}
            shows = WhiteUpdate(row, own, 0).shows_training(spans)
            clients[row].showings += shows
            is_working = row in noisy and round.standings[row] == Standing.WORKING
            if is_working or (shows and clients[row].showings >= FEWEST_SHOWINGS):
                clients[row].private_until = round.number + HABIT_ROUNDS


def _judge(
    round: Round,
    client: Habits,
    suspect: WhiteUpdate,
    spans: dict[Layer, np.ndarray],
    peers: np.ndarray,
    is_private: bool,
) -> Evidence:
    trained, loudness = suspect.shows_training(spans), suspect.loudness(peers)
    loud, lone = not suspect.is_faint(loudness), len(round.moving_layers) == 1
    client.loud_rounds = client.loud_rounds + 1 if trained or loud else 0
    if client.loud_rounds >= LOUD_ROUNDS:
        client.loud_until = round.number + HABIT_ROUNDS
    if trained:
        client.trained_until = (round.number + LONE_LAYER_ROUNDS) * lone
        return excused(Sign.NOISE, Excuse.UNDER_NOISE)
    if client.trained_until >= round.number:
        return excused(Sign.NOISE, Excuse.TRAINED_BEFORE)
    if suspect.may_be_rounding():
        return excused(Sign.NOISE, Excuse.ROUNDING)
    figures = (
        f"its update's structure scored {suspect.coherence:z.3f}, where noise scores about 0, and "
        f"its size was {loudness:.2g} times that of the other clients' smaller updates"
    )
    # In one layer, the more examples an update is made of, the more it is like noise.
    outsized = lone and round.examples[suspect.row] > 3 * round.examples[peers].max()
    if loud or outsized or is_private or client.loud_until >= round.number:
        return LoudNoise(Sign.LOUD_NOISE, figures)
    return Strike(Sign.NOISE, figures)


def _large(layers: list[Layer]) -> list[Layer]:
    return [layer for layer in layers if layer.weights >= FEWEST_WEIGHTS and layer.shape[0] > 2]
