"""Weights drawn at random: a reply with nothing of the model, among peers whose replies have it.

An honest client that ignores what it is sent solves the same problem every round, so its replies
resemble each other. One that adds loud noise leaves the model's share too uncertain to rule out.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from flwr_freerider.detection.chance import SURE
from flwr_freerider.detection.checks.base import Found
from flwr_freerider.detection.evidence import Strike
from flwr_freerider.detection.geometry import ratio, rows_of, unit
from flwr_freerider.detection.reasons import Sign
from flwr_freerider.detection.round import Round

CARRIED = 0.7  # a witness's correlation with the model that it was sent
MOST_OF_MODEL = 0.5  # a suspect's share of the model is surely under this
FEWEST_WEIGHTS = 200  # seen in a row, over as many rounds as that takes


@dataclass
class Streak:
    """Its latest replies that held nothing of the model."""

    last: np.ndarray = field(default_factory=lambda: np.empty(0))
    rounds: int = 0
    likeness: float = 0.0  # of each to the one before, as a sum of z


def find(round: Round, streaks: dict[int, Streak]) -> Found:
    weights = sum(layer.weights for layer in round.moving_layers)
    share, error = _share_of_model(round, weights)
    correlation = ratio(share, np.hypot(share, error * math.sqrt(weights)))
    witnesses = round.fresh & (correlation > CARRIED)
    if not round.are_enough(witnesses):
        return
    suspects = round.fresh & (abs(share) < SURE * error) & (share + SURE * error < MOST_OF_MODEL)
    for row in rows_of(witnesses & ~suspects):
        streaks.pop(round.nodes[row], None)
    noise_like = round.in_any_layer([found.noise_like for found in round.coherences.values()])
    noise_like &= ~round.in_any_layer([found.trained for found in round.coherences.values()])
    for row in rows_of(suspects):
        streak = streaks.setdefault(round.nodes[row], Streak())
        _extend(streak, np.hstack([one.reply(row)[at] for one, at in round.sampled]))
        unlike = streak.rounds > 1 and streak.likeness < SURE * math.sqrt(streak.rounds - 1)
        if noise_like[row] or (unlike and streak.rounds * weights >= FEWEST_WEIGHTS):
            usual = np.median(correlation[witnesses])
            figures = (
                f"its weights' correlation with that model was {correlation[row]:z.2f}, where the "
                f"other clients' was typically {usual:.2f}"
            )
            yield row, Strike(Sign.RANDOM_WEIGHTS, figures)


def _share_of_model(round: Round, weights: int) -> tuple[np.ndarray, np.ndarray]:
    """The slope of each reply on the model, about their means, and its standard error."""
    model, both, update = np.zeros((3, len(round)))
    for layer in round.moving_layers:
        sent = layer.sent[: layer.shared or None]
        sent = sent - sent.mean(axis=1, keepdims=True)
        model += np.vecdot(sent, sent)
        along = layer.along(sent[0]) if layer.shared else np.vecdot(layer.unit, sent)
        both += along * layer.norm
        sums = layer.along(np.ones(layer.weights, np.float32))
        update += layer.norm**2 * (1 - sums**2 / layer.weights)
    residual = np.maximum(update - ratio(both**2, model), 0)
    return ratio(model + both, model), np.sqrt(ratio(residual, model * weights, 1e30))


def _extend(streak: Streak, reply: np.ndarray) -> None:
    direction = unit(reply - reply.mean())
    if len(streak.last) != len(direction):
        streak.rounds, streak.likeness = 0, 0.0
    else:
        streak.likeness += float(direction @ streak.last) * math.sqrt(len(direction))
    streak.last, streak.rounds = direction.astype(np.float16), streak.rounds + 1
