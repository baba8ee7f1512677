"""The model plus random noise, in a model large enough to show it in one round.

Honest clients add noise too, for privacy. So noise convicts only when it is so faint that a real
update would have shown under it.
"""

from dataclasses import dataclass

import numpy as np

from flwr_freerider.detection.checks.base import Answer, CheckWithMemory
from flwr_freerider.detection.coherence import FEWEST_WEIGHTS
from flwr_freerider.detection.evidence import Abstain, Evidence, Strike
from flwr_freerider.detection.excuses import EVERYONE, Excuse
from flwr_freerider.detection.round import Round
from flwr_freerider.detection.standing import Standing
from flwr_freerider.detection.white_updates import WhiteUpdate, training_span, white_updates

TRAINED_UNDER = Excuse("under-noise", "training shows under the noise", 0)
PRIVACY_NOISE = Excuse("privacy-noise", "clients here add noise that could hide an update", 50)
SAME_NOISE = Excuse("same-noise", "peers that train add noise of the same strength", 0)
ONE_LAYER = Excuse("one-layer", "it has trained, and a lone layer's update can look so", 100)
ROUNDING = Excuse("rounding", "that may be the rounding of its numbers", 0)

LONE_LAYER_WITNESS = 0.15  # coherence
LOUD_ROUNDS = 3  # in a row, which make loud noise a habit
UNWITNESSED = Abstain("no update stood out from noise, so training may look like it here")
SEEN = "it returned the model that it was sent, plus random noise"


@dataclass
class Loudness:
    loud_rounds: int = 0


class Noise(CheckWithMemory[Loudness]):
    name = "noise"
    memory = Loudness

    def examine(self, round: Round) -> Answer:
        if len(round.moving_layers) == 1:
            (lone,) = round.coherences.values()
            for row in np.flatnonzero(lone.witness & round.unsuspected()).tolist():
                self.excuses.grant(ONE_LAYER, round.nodes[row], round.number)
        if not shows_noise(round):
            return Abstain("one round of this model cannot tell noise from training", routine=True)
        found = round.coherences
        shown = [np.where(c.measurable | c.trained, c.value, 0) for c in found.values()]
        highest = np.max(shown, axis=0)
        round.show("coherence", highest)
        # Noise is evidence only in layers where training here is seen to look otherwise.
        witnesses = {layer: c.witness & ~round.stale[layer] for layer, c in found.items()}
        witnesses = {layer: rows for layer, rows in witnesses.items() if round.are_enough(rows)}
        if not witnesses:
            return UNWITNESSED
        suspects = white_updates(round, list(witnesses), highest)
        witnessing = round.in_any_layer(list(witnesses.values()))
        witnessing[[suspect.row for suspect in suspects]] = False
        if not len(peers := np.flatnonzero(witnessing)):
            return UNWITNESSED
        spans = {layer: training_span(round, layer, peers) for layer in witnesses if suspects}
        trained = {suspect.row for suspect in suspects if suspect.shows_training(spans)}
        loudness = {suspect.row: suspect.loudness(peers) for suspect in suspects}
        loud = {suspect.row for suspect in suspects if not suspect.is_faint(loudness[suspect.row])}
        self._note_habit(round, trained | loud)
        usual = float(np.median(highest[peers]))
        answer: list[Evidence | None] = [None] * len(round)
        for suspect in suspects:
            excuse = self._excuse(round, suspect, peers, trained=suspect.row in trained)
            answer[suspect.row] = excuse or self._strike(
                round, suspect, peers, usual, loudness[suspect.row]
            )
        return answer

    def _note_habit(self, round: Round, noisy: set[int]) -> None:
        for row, client in enumerate(self.recall(round)):
            client.loud_rounds = client.loud_rounds + 1 if row in noisy else 0
            if client.loud_rounds >= LOUD_ROUNDS and round.standings[row] != Standing.CONVICTED:
                self.excuses.grant(PRIVACY_NOISE, EVERYONE, round.number)

    def _excuse(
        self, round: Round, suspect: WhiteUpdate, peers: np.ndarray, *, trained: bool
    ) -> Abstain | None:
        node = round.nodes[suspect.row]
        if trained and len(round.moving_layers) == 1:
            self.excuses.grant(ONE_LAYER, node, round.number)
        if excuse := TRAINED_UNDER if trained else self.excuses.held(node, round.number, ONE_LAYER):
            return excuse.covers("its update looked like noise")
        if suspect.may_be_rounding():
            return ROUNDING.covers(SEEN)
        return SAME_NOISE.covers(SEEN) if suspect.shares_floor(peers) else None

    def _strike(
        self, round: Round, suspect: WhiteUpdate, peers: np.ndarray, usual: float, loudness: float
    ) -> Strike:
        figures = (
            f"coherence {suspect.coherence:z.3f}, where its peers have {usual:.2f}, "
            f"at {loudness:.2g} times their size"
        )
        habit = self.excuses.held(round.nodes[suspect.row], round.number, PRIVACY_NOISE)
        # In one layer, the more examples an update is made of, the more it is like noise.
        outsized = round.examples[suspect.row] > 3 * round.examples[peers].max()
        if habit or not suspect.is_faint(loudness) or (outsized and len(round.moving_layers) == 1):
            return Strike(f"{SEEN} that may hide a real update", figures, convicts=False)
        return Strike(SEEN, figures)


def shows_noise(round: Round) -> bool:
    """A lone layer's honest updates can be all but white, so there the margin must be wide."""
    layers = round.moving_layers
    large = [layer for layer in layers if layer.weights >= FEWEST_WEIGHTS and layer.shape[0] > 2]
    if len(layers) > 1 or not large:
        return bool(large)
    found = round.coherences[large[0]]
    structured = found.value[found.trained & round.fresh]
    return bool(len(structured) and np.median(structured) > LONE_LAYER_WITNESS)
