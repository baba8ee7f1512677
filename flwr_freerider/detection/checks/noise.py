"""The model plus random noise, in a model large enough to show it in one round.

Honest clients add noise too, for privacy. So noise convicts only when it is so faint that a real
update would have shown under it.
"""

from dataclasses import dataclass

import numpy as np

from flwr_freerider.detection import white_updates as white
from flwr_freerider.detection.checks.base import Answer, CheckWithMemory
from flwr_freerider.detection.coherence import FEWEST_WEIGHTS
from flwr_freerider.detection.evidence import (
    TRAINED_UNDER,
    Abstain,
    Drowned,
    Evidence,
    NoTraining,
    Strike,
)
from flwr_freerider.detection.geometry import orthonormal, spread_evenly
from flwr_freerider.detection.layer import Layer
from flwr_freerider.detection.round import Round
from flwr_freerider.detection.standing import Standing
from flwr_freerider.detection.white_updates import WhiteUpdate

LONE_LAYER_WITNESS = 0.15  # coherence
LOUD_ROUNDS = 3  # in a row, which make loud noise a client's habit
FEWEST_SHOWINGS = 2  # among many riders, one noise will now and then look like training
HABIT_ROUNDS, LONE_LAYER_ROUNDS = 50, 100
MOST_PEERS = 24

SEEN = "it returned the model that it was sent, plus random noise"
ONE_LAYER = Abstain("its update looked like noise, as one of a lone layer can", "one-layer")
ROUNDING = Abstain(f"{SEEN}, but that may be the rounding of its numbers", "rounding")
UNWITNESSED = Abstain("no update stood out from noise, so training may look like it here")
ALL_NOISY = Abstain("the clients that train add noise too, so noise proves nothing here")


@dataclass
class Habits:
    """Each `until` is the round up to which a habit is taken to hold."""

    loud_rounds: int = 0
    loud_until: int = 0  # it has sent noise that could hide an update, which excuses only itself
    showings: int = 0  # of training under its noise
    private_until: int = 0  # it has shown training under noise, which excuses its peers too
    trained_until: int = 0  # it has trained a lone layer


class Noise(CheckWithMemory[Habits]):
    name = "noise"
    memory = Habits

    def __init__(self, *, flags: bool) -> None:
        super().__init__()
        self._flags = flags

    def examine(self, round: Round) -> Answer:
        clients = self.recall(round)
        for row in np.flatnonzero(round.doubted).tolist():
            clients[row].private_until = 0
        if len(round.moving_layers) == 1:
            (lone,) = round.coherences.values()
            for row in np.flatnonzero(lone.witness & round.unsuspected()).tolist():
                clients[row].trained_until = round.number + LONE_LAYER_ROUNDS
        if not shows_noise(round):
            return Abstain("one round of this model cannot tell noise from training", routine=True)
        found = round.coherences
        shown = [np.where(c.measurable | c.trained, c.value, 0) for c in found.values()]
        highest = np.max(shown, axis=0)
        round.show("coherence", highest)
        # Noise is evidence only in layers where training here is seen to look otherwise.
        witnesses = {layer: c.witness & ~round.stale[layer] for layer, c in found.items()}
        witnesses = {layer: rows for layer, rows in witnesses.items() if round.are_enough(rows)}
        layers, witnessing = list(witnesses), round.in_any_layer(list(witnesses.values()))
        if not witnesses:
            return UNWITNESSED
        suspects = white.white_updates(round, layers, highest) if self._flags else []
        replays = white.white_rests(round, layers, np.flatnonzero(round.replayed()))
        witnessing[[suspect.row for suspect in suspects + replays]] = False
        if not len(peers := np.flatnonzero(witnessing)):
            return UNWITNESSED
        answer: list[Evidence | None] = [None] * len(round)
        if not (suspects or replays):
            return answer
        sample = spread_evenly(peers, MOST_PEERS)
        noisy = sample[white.lie_on_noise(_large(round.moving_layers), sample)]
        self._note_privacy(round, layers, noisy, peers, suspects)
        is_private = any(one.private_until >= round.number for one in self._clients.values())
        if len(noisy) == len(sample) or (is_private and 2 * len(noisy) > len(sample)):
            return ALL_NOISY

        spans = {layer: white.training_span(round, layer, peers) for layer in layers if suspects}
        for suspect in suspects:
            answer[suspect.row] = self._judge(round, suspect, spans, peers, is_private)
        spans = {layer: white.span_of_rests(round, layer, peers) for layer in layers if replays}
        for rest in replays:
            # With the marks as a second sign, it need not be faint beside the smaller peers too.
            is_faint = rest.is_faint(rest.loudness(peers, quantile=0.75))
            hidden = is_private or rest.may_be_rounding() or not is_faint
            if not (hidden or isinstance(answer[rest.row], Strike) or rest.shows_training(spans)):
                answer[rest.row] = NoTraining()
        return answer

    def _note_privacy(
        self,
        round: Round,
        layers: list[Layer],
        noisy: np.ndarray,
        peers: np.ndarray,
        suspects: list[WhiteUpdate],
    ) -> None:
        """Find clients that add noise to real work. A global step under noise is none."""
        rows = spread_evenly(np.array([*noisy, *(one.row for one in suspects)], int), MOST_PEERS)
        for row in rows[~round.doubted[rows]].tolist():
            if len(others := peers[peers != row]):
                rests = {one: white.rest_of(round, one, others[: white.PEERS]) for one in layers}
                own = {one: white.rest_of(round, one, np.array([row]))[0] for one in layers}
                shows = WhiteUpdate(row, own, 0).shows_training(
                    {layer: orthonormal(rest) for layer, rest in rests.items()}
                )
                client = self._clients[round.nodes[row]]
                client.showings += shows
                is_working = row in noisy and round.standings[row] == Standing.WORKING
                if is_working or (shows and client.showings >= FEWEST_SHOWINGS):
                    client.private_until = round.number + HABIT_ROUNDS

    def _judge(
        self,
        round: Round,
        suspect: WhiteUpdate,
        spans: dict[Layer, np.ndarray],
        peers: np.ndarray,
        is_private: bool,
    ) -> Evidence:
        client, lone = self._clients[round.nodes[suspect.row]], len(round.moving_layers) == 1
        trained, loudness = suspect.shows_training(spans), suspect.loudness(peers)
        loud = not suspect.is_faint(loudness)
        client.loud_rounds = client.loud_rounds + 1 if trained or loud else 0
        if client.loud_rounds >= LOUD_ROUNDS:
            client.loud_until = round.number + HABIT_ROUNDS
        if trained:
            client.trained_until = (round.number + LONE_LAYER_ROUNDS) * lone
            return TRAINED_UNDER
        if client.trained_until >= round.number:
            return ONE_LAYER
        if suspect.may_be_rounding():
            return ROUNDING
        figures = f"coherence {suspect.coherence:z.3f}, at {loudness:.2g} times its peers' size"
        # In one layer, the more examples an update is made of, the more it is like noise.
        outsized = lone and round.examples[suspect.row] > 3 * round.examples[peers].max()
        if loud or outsized or is_private or client.loud_until >= round.number:
            return Drowned(f"{SEEN} that may hide a real update", figures)
        return Strike(SEEN, figures)


def _large(layers: list[Layer]) -> list[Layer]:
    return [layer for layer in layers if layer.weights >= FEWEST_WEIGHTS and layer.shape[0] > 2]


def shows_noise(round: Round) -> bool:
    """A lone layer's honest updates can be all but white, so there the margin must be wide."""
    layers, large = round.moving_layers, _large(round.moving_layers)
    if len(layers) > 1 or not large:
        return bool(large)
    found = round.coherences[large[0]]
    structured = found.value[found.trained & round.fresh]
    return bool(len(structured) and np.median(structured) > LONE_LAYER_WITNESS)
