"""Random noise, alone or on top of global steps, in a model large enough to show it in one round.

Honest clients add noise too, for privacy. So noise convicts only when it is so faint that a real
update would have shown under it, and when nobody here has been seen to add noise to real work.
"""

from dataclasses import dataclass

import numpy as np

from flwr_freerider.detection.checks.base import Found, recall
from flwr_freerider.detection.checks.unstructured import noisy_replay
from flwr_freerider.detection.checks.unstructured.under_noise import (
    PEERS,
    Blocks,
    NoiseLike,
    lie_on_noise,
    noise_like_updates,
    training_span,
)
from flwr_freerider.detection.coherence import FEWEST_WEIGHTS
from flwr_freerider.detection.evidence import Abstain, Evidence, Noise, Source, Strike, excused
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
class NoiseHistory:
    """One client's. Each `until` is the round up to which a habit is taken to hold."""

    loud_rounds: int = 0  # in a row
    loud_until: int = 0  # it has sent noise that could hide an update, which excuses only itself
    showings: int = 0  # of training under its noise
    private_until: int = 0  # it has shown training under noise, which excuses its peers too
    trained_until: int = 0  # it has trained a lone layer


def is_visible(round: Round) -> bool:
    """Whether one round of this model can tell noise from training.

    A lone layer's honest updates can be close to noise, so there even the fainter ones must be
    far from it.
    """
    layers, large = round.moving_layers, _large(round.moving_layers)
    if len(layers) > 1 or not large:
        return bool(large)
    coherence = round.coherences[large[0]]
    structured = coherence.value[coherence.trained & round.fresh]
    return bool(len(structured) and np.quantile(structured, 0.25) > LONE_LAYER_WITNESS)


def note_lone_layer(round: Round, histories: dict[int, NoiseHistory]) -> None:
    """Remember who has trained a model of one layer, since their updates may turn noise-like."""
    if len(round.moving_layers) == 1:
        clients, (coherence,) = (
            recall(round.nodes, histories, NoiseHistory),
            round.coherences.values(),
        )
        for row in rows_of(coherence.witness & round.unsuspected()):
            clients[row].trained_until = round.number + LONE_LAYER_ROUNDS


def find(round: Round, histories: dict[int, NoiseHistory], *, accuses: bool) -> Found:
    clients = recall(round.nodes, histories, NoiseHistory)
    for row in rows_of(round.doubted):
        clients[row].private_until = 0
    round.show("coherence", round.coherence)

    # Noise is evidence only in layers where training here is seen to look otherwise.
    witnesses = {layer: c.witness & ~round.stale[layer] for layer, c in round.coherences.items()}
    layers = [layer for layer in witnesses if round.are_enough(witnesses[layer])]
    plain, replayed = _suspects(round, layers) if accuses and layers else ([], [])
    is_peer = round.in_any_layer([witnesses[layer] for layer in layers])
    is_peer[[suspect.row for suspect in plain + replayed]] = False
    if not len(peers := np.flatnonzero(is_peer)):
        yield Abstain(BlindSpot.NO_STRUCTURE)
        return
    if not (plain or replayed):
        return

    sample = spread_evenly(peers, MOST_PEERS)
    noisy_peers = sample[lie_on_noise(_large(round.moving_layers), sample)]
    _note_privacy_noise(round, clients, layers, peers, noisy_peers, plain)
    is_private = any(client.private_until >= round.number for client in histories.values())
    if len(noisy_peers) == len(sample) or (is_private and 2 * len(noisy_peers) > len(sample)):
        yield Abstain(BlindSpot.ALL_NOISY)
        return

    if plain:
        spans = {layer: training_span(round, layer, peers) for layer in layers}
        for suspect in plain:
            evidence = _judge(round, clients[suspect.row], suspect, spans, peers, is_private)
            yield suspect.row, evidence
    if replayed and not is_private:
        doubtful = [
            one for one in replayed if not _may_be_honest(round, clients[one.row], one.row, peers)
        ]
        yield from noisy_replay.judge(round, doubtful, layers, peers)


def _suspects(round: Round, layers: list[Layer]) -> tuple[list[NoiseLike], list[NoiseLike]]:
    """The updates that look like noise, and those that do once the global steps are taken out."""
    among = round.fresh & ~round.received(Strike)
    plain = noise_like_updates(round, layers, among)
    if len(round.history.versions) < 2:
        return plain, []
    among[[suspect.row for suspect in plain]] = False
    return plain, noisy_replay.suspects(round, layers, among & ~round.received(Source))


def _note_privacy_noise(
    round: Round,
    clients: list[NoiseHistory],
    layers: list[Layer],
    peers: np.ndarray,
    noisy_peers: np.ndarray,
    suspects: list[NoiseLike],
) -> None:
    """Find clients that add noise to real work. A global step under noise is none."""
    rows = spread_evenly(np.array([*noisy_peers, *(one.row for one in suspects)], int), MOST_PEERS)
    for row in rows[~round.doubted[rows]].tolist():
        if len(others := peers[peers != row][:PEERS]):
            spans = {layer: orthonormal(round.residuals(layer, others)) for layer in layers}
            own = {layer: round.residuals(layer, np.array([row]))[0] for layer in layers}
            shows_training = NoiseLike(row, own).shows_training(spans)
            clients[row].showings += shows_training
            is_working = row in noisy_peers and round.standings[row] == Standing.WORKING
            if is_working or (shows_training and clients[row].showings >= FEWEST_SHOWINGS):
                clients[row].private_until = round.number + HABIT_ROUNDS


def _judge(
    round: Round,
    client: NoiseHistory,
    suspect: NoiseLike,
    spans: Blocks,
    peers: np.ndarray,
    is_private: bool,
) -> Evidence:
    """What it means that a whole update looks like noise."""
    shows_training = suspect.shows_training(spans)
    loudness = suspect.loudness(peers)
    is_loud = not suspect.is_faint(loudness)
    client.loud_rounds = client.loud_rounds + 1 if shows_training or is_loud else 0
    if client.loud_rounds >= LOUD_ROUNDS:
        client.loud_until = round.number + HABIT_ROUNDS
    if shows_training:
        if len(round.moving_layers) == 1:
            client.trained_until = round.number + LONE_LAYER_ROUNDS
        return excused(Sign.NOISE, Excuse.UNDER_NOISE)
    if client.trained_until >= round.number:
        return excused(Sign.NOISE, Excuse.TRAINED_BEFORE)
    if suspect.may_be_rounding():
        return excused(Sign.NOISE, Excuse.ROUNDING)
    figures = (
        f"its update's structure scored {round.coherence[suspect.row]:z.3f}, where noise scores "
        f"about 0, and it was {loudness:.2g} times the size of a small update here"
    )
    if is_loud or is_private or _may_be_honest(round, client, suspect.row, peers):
        return Noise(Sign.LOUD_NOISE, figures, convicts=False)
    return Noise(Sign.NOISE, figures)


def _may_be_honest(round: Round, client: NoiseHistory, row: int, peers: np.ndarray) -> bool:
    """Whether even faint noise may hide this client's training."""
    # In one layer, the more examples an update is made of, the more it is like noise.
    is_outsized = (
        len(round.moving_layers) == 1 and round.examples[row] > 3 * round.examples[peers].max()
    )
    return is_outsized or round.number <= max(client.loud_until, client.trained_until)


def _large(layers: list[Layer]) -> list[Layer]:
    return [layer for layer in layers if layer.weights >= FEWEST_WEIGHTS and layer.shape[0] > 2]
