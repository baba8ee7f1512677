"""Noise where one round cannot show it, as in a small model.

A client trains on the same data every round, and on data like its peers'. So its updates resemble
its own last one, or theirs. Noise resembles neither, and over the rounds that adds up to a
difference that few weights can show.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from flwr_freerider.detection.chance import z_for
from flwr_freerider.detection.checks.base import Found, recall
from flwr_freerider.detection.evidence import Abstain, Evidence, Noise, excused
from flwr_freerider.detection.geometry import norm, orthonormal, project_out, rows_of, unit
from flwr_freerider.detection.reasons import BlindSpot, Excuse, Sign
from flwr_freerider.detection.round import Round

# Each likeness is a z for noise, summed over a client's rounds.
CHANCE, SHOWN, EXPECTED = z_for(1 / 160), z_for(1 / 30_000), 10.0
FEWEST_ROUNDS, FEWEST_WITNESSES = 5, 2
LOUD, LOUD_ROUNDS = 2.0, 8
EXCUSED_ROUNDS = 60
MOST_STEPS = 3  # more would take too much out of a small model's updates
SIGNS = Sign.NOISE, Sign.STEP_AND_NOISE


@dataclass
class Pattern:
    """Each sum is kept twice: for the whole update, and for its residual."""

    last: np.ndarray = field(default_factory=lambda: np.empty((2, 0)))
    rounds: int = 0
    likeness: np.ndarray = field(default_factory=lambda: np.zeros((2, 2)))  # to itself, to peers
    expected: np.ndarray = field(default_factory=lambda: np.zeros((2, 2)))  # had it trained
    loud_rounds: int = 0
    excused_until: int = 0  # a round, after it showed a pattern or sent loud noise

    def z(self, sums: np.ndarray) -> np.ndarray:
        return np.asarray(sums / math.sqrt(max(1, self.rounds)))


def find(round: Round, known: dict[int, Pattern]) -> Found:
    patterns, views = recall(round.nodes, known, Pattern), _views(round)
    sizes, directions = norm(views), unit(views)
    likeness = _likeness(directions, patterns, round.unsuspected())
    for row in rows_of(round.fresh):
        pattern = patterns[row]
        pattern.last, pattern.rounds = directions[row].astype(np.float16), pattern.rounds + 1
        pattern.likeness = pattern.likeness + likeness[row]
    z = np.array([abs(pattern.z(pattern.likeness)).max(axis=1) for pattern in patterns])
    round.show("persistence", z.min(axis=1))
    witnesses = round.unsuspected() & (z.min(axis=1) > SHOWN)
    for row in rows_of(witnesses & (abs(likeness[:, 1]).max(axis=1) > CHANCE)):
        patterns[row].excused_until = round.number + EXCUSED_ROUNDS
    if witnesses.sum() < FEWEST_WITNESSES or not round.are_enough(witnesses):
        young = max(pattern.rounds for pattern in patterns) < FEWEST_ROUNDS
        yield Abstain(BlindSpot.NO_PATTERN, routine=young)
        return

    # Other weights in each round would hide a pattern, so a sparse update is not judged.
    changed = sum(layer.density * layer.weights for layer in round.moving_layers)
    dense = 2 * changed > sum(layer.weights for layer in round.moving_layers)
    loud = (z[:, 0] < CHANCE) & (sizes[:, 0] > LOUD * sizes[witnesses, 0].max())
    for row in rows_of(round.fresh & dense & ~witnesses):
        pattern = patterns[row]
        pattern.loud_rounds = pattern.loud_rounds + 1 if loud[row] else 0
        if pattern.loud_rounds >= LOUD_ROUNDS:
            pattern.excused_until = round.number + EXCUSED_ROUNDS
        # More data means less of a pattern of one's own, so small peers are no measure.
        peers = witnesses & (round.examples >= round.examples[row] / 2)
        if peers.sum() >= FEWEST_WITNESSES:
            faint = sizes[row] <= np.quantile(sizes[peers], 0.25, axis=0)
            # Under privacy noise, fewer examples leave a fainter pattern.
            scale = np.minimum(round.examples[row] / round.examples[peers], 1) ** 0.5
            level = np.quantile(likeness[peers] * scale[:, None, None], 0.25, axis=0)
            pattern.expected = pattern.expected + level * faint[:, None]
            if evidence := _judge(round, pattern, (z[row] < CHANCE) & faint):
                yield row, evidence


def _judge(round: Round, pattern: Pattern, is_noise: np.ndarray) -> Evidence | None:
    expected, is_excused = (
        pattern.z(pattern.expected).max(axis=1),
        round.number <= pattern.excused_until,
    )
    views = rows_of(is_noise & (expected > EXPECTED))
    if pattern.rounds < FEWEST_ROUNDS or not views:
        return None
    view = views[0]
    if is_excused:
        return excused(SIGNS[view], Excuse.TRAINED_BEFORE)
    figures = (
        f"over {pattern.rounds} rounds, the pattern in its updates scored "
        f"{pattern.z(pattern.likeness)[view].max():z.1f}, where noise scores about 0 and training "
        f"would score {expected[view]:.0f}"
    )
    return Noise(SIGNS[view], figures)


def _views(round: Round) -> np.ndarray:
    """By client: a sample of its update, and that sample's residual beyond the last steps."""
    depth = min(MOST_STEPS, len(round) // 2)  # as many steps as clients would hold all their work
    by_layer = [[step[at] for step in round.history.steps(k.key, depth)] for k, at in round.sampled]
    steps = [np.hstack(parts) for parts in zip(*by_layer, strict=True)]
    residuals = project_out(round.sample, orthonormal(steps)) if steps else round.sample
    return np.stack([round.sample, residuals], axis=1)


def _likeness(directions: np.ndarray, patterns: list[Pattern], peers: np.ndarray) -> np.ndarray:
    """By client, view, and whether to its own last update or to the others' of this round."""
    lasts = [
        t.last if t.last.shape == d.shape else 0 * d
        for t, d in zip(patterns, directions, strict=True)
    ]
    own = directions * peers[:, None, None]
    references = np.stack([np.array(lasts, float), unit(own.sum(axis=0) - own)], axis=2)
    return np.asarray(np.vecdot(directions[:, :, None], references) * directions.shape[2] ** 0.5)
