"""Noise where one round cannot show it, as in a small model.

A client trains on the same data every round, and on data like its peers'. So its updates resemble
its own last one, or theirs. Noise resembles neither, and over the rounds that adds up to a
difference that few weights can show.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from flwr_freerider.detection.checks.base import Answer, CheckWithMemory
from flwr_freerider.detection.checks.noise import shows_noise
from flwr_freerider.detection.evidence import Abstain, Evidence, NoTraining, Strike
from flwr_freerider.detection.geometry import length, outside, unit
from flwr_freerider.detection.round import Round

# Each likeness is a z for noise, summed over a client's rounds.
CHANCE, SHOWN, EXPECTED = 2.5, 4.0, 10.0
FEWEST_ROUNDS, FEWEST_WITNESSES = 5, 2
LOUD, LOUD_ROUNDS = 2.0, 8
EXCUSED_ROUNDS = 60
SEEN = (
    "it returned the model that it was sent, plus random noise",
    "it returned the last global step, plus random noise",
)


@dataclass
class Trail:
    """Each sum is kept twice: for the whole update, and for its rest beyond the last step."""

    last: np.ndarray = field(default_factory=lambda: np.empty((2, 0)))
    rounds: int = 0
    likeness: np.ndarray = field(default_factory=lambda: np.zeros((2, 2)))  # to itself, to peers
    expected: np.ndarray = field(default_factory=lambda: np.zeros((2, 2)))  # had it trained
    loud_rounds: int = 0
    excused_until: int = 0  # a round, after it showed a pattern or sent loud noise

    def z(self, sums: np.ndarray) -> np.ndarray:
        return np.asarray(sums / math.sqrt(max(1, self.rounds)))


class Persistence(CheckWithMemory[Trail]):
    name = "persistence"
    memory = Trail

    def examine(self, round: Round) -> Answer:
        if not (round.fresh.any() and round.moving_layers):
            return Abstain("no reply held anything new", routine=True)
        if len(round.moving_layers) > 1 and shows_noise(round):
            return Abstain("the noise check covers this model", routine=True)
        trails, rows = self.recall(round), np.flatnonzero(round.fresh)
        views = _views(round)
        sizes, directions = length(views), unit(views)
        likeness = _likeness(directions, trails, round.unsuspected())
        for row in rows.tolist():
            trail = trails[row]
            trail.last, trail.rounds = directions[row].astype(np.float16), trail.rounds + 1
            trail.likeness = trail.likeness + likeness[row]
        z = np.array([abs(trail.z(trail.likeness)).max(axis=1) for trail in trails])
        round.show(self.name, z.min(axis=1))
        witnesses = round.unsuspected() & (z.min(axis=1) > SHOWN)
        for row in np.flatnonzero(witnesses).tolist():
            if abs(likeness[row, 1]).max() > CHANCE:
                trails[row].excused_until = round.number + EXCUSED_ROUNDS
        if witnesses.sum() < FEWEST_WITNESSES or not round.are_enough(witnesses):
            young = max(trail.rounds for trail in trails) < FEWEST_ROUNDS
            return Abstain("too few clients' updates follow a pattern", routine=young)

        # Other weights in each round would hide a pattern, so a sparse update is not judged.
        changed = sum(layer.density * layer.weights for layer in round.moving_layers)
        dense = 2 * changed > sum(layer.weights for layer in round.moving_layers)
        suspects = np.flatnonzero(round.fresh & dense & ~witnesses).tolist()
        for row in suspects:
            loud = z[row, 0] < CHANCE and sizes[row, 0] > LOUD * sizes[witnesses, 0].max()
            trails[row].loud_rounds = trails[row].loud_rounds + 1 if loud else 0
            if trails[row].loud_rounds >= LOUD_ROUNDS:
                trails[row].excused_until = round.number + EXCUSED_ROUNDS
        answer: list[Evidence | None] = [None] * len(round)
        for row in suspects:
            # More data means less of a pattern of one's own, so small peers are no measure.
            peers = witnesses & (round.examples >= round.examples[row] / 2)
            if peers.sum() >= FEWEST_WITNESSES:
                faint = sizes[row] <= np.quantile(sizes[peers], 0.25, axis=0)
                # Under privacy noise, fewer examples leave a fainter pattern.
                scale = np.minimum(round.examples[row] / round.examples[peers], 1) ** 0.5
                level = np.quantile(likeness[peers] * scale[:, None, None], 0.25, axis=0)
                trails[row].expected = trails[row].expected + level * faint[:, None]
                answer[row] = self._judge(round, row, trails[row], (z[row] < CHANCE) & faint)
        return answer

    def _judge(self, round: Round, row: int, trail: Trail, noise: np.ndarray) -> Evidence | None:
        expected = trail.z(trail.expected).max(axis=1)
        views = np.flatnonzero(noise & (expected > EXPECTED))
        excused = round.number <= trail.excused_until
        if trail.rounds < FEWEST_ROUNDS or not len(views):
            return NoTraining() if noise[1] and expected[1] > SHOWN and not excused else None
        view = int(views[0])
        if excused:
            return Abstain(
                f"{SEEN[view]}, but its earlier updates may have held training", "pattern"
            )
        figures = (
            f"over {trail.rounds} rounds, likeness z = {trail.z(trail.likeness)[view].max():z.1f}, "
            f"where its peers' training gives {expected[view]:.0f}"
        )
        return Strike(SEEN[view], figures)


def _views(round: Round) -> np.ndarray:
    steps = [(round.history.steps(one.key, as_sent=True), at) for one, at in round.sampled]
    step = np.hstack([taken[0][at] if taken else np.zeros(len(at)) for taken, at in steps])
    return np.stack([round.sample, outside(round.sample, unit(step)[None])], axis=1)


def _likeness(directions: np.ndarray, trails: list[Trail], peers: np.ndarray) -> np.ndarray:
    """By client, view, and whether to its own last update or to the others' of this round."""
    lasts = [
        t.last if t.last.shape == d.shape else 0 * d
        for t, d in zip(trails, directions, strict=True)
    ]
    own = directions * peers[:, None, None]
    references = np.stack([np.array(lasts, float), unit(own.sum(axis=0) - own)], axis=2)
    return np.asarray(np.vecdot(directions[:, :, None], references) * directions.shape[2] ** 0.5)
