"""Other measures of contribution, each from one round's model, replies and counts."""

from itertools import combinations
from math import comb

import numpy as np

from benchmarks.contribution.consortium import average
from flwr_freerider.attacks.base import trainable


def shapley(sites, value):
    """Exact, from the value of every coalition."""
    everyone = range(sites)
    values = {c: value(c) for size in range(sites + 1) for c in combinations(everyone, size)}
    found = np.zeros(sites)
    for coalition, worth in values.items():
        for site in coalition:
            rest = tuple(other for other in coalition if other != site)
            found[site] += (worth - values[rest]) / (sites * comb(sites - 1, len(rest)))
    return found


def _worth(loss, model, replies, counts, members):
    if not members:
        return -loss(model).mean()
    return -loss(average([replies[n] for n in members], [counts[n] for n in members])).mean()


def round_shapley(loss, model, replies, counts):
    """What GTG-Shapley approximates."""
    return shapley(len(replies), lambda members: _worth(loss, model, replies, counts, members))


def leave_one_out(loss, model, replies, counts):
    everyone = list(range(len(replies)))
    groups = [everyone, *([n for n in everyone if n != out] for out in everyone)]
    whole, *rests = (_worth(loss, model, replies, counts, group) for group in groups)
    return whole - np.array(rests)


def cosine(loss, model, replies, counts):
    """Of each update with the weighted average of them all."""
    start = trainable(model)
    updates = np.array([np.hstack([(r[k] - v).ravel() for k, v in start.items()]) for r in replies])
    mean = np.average(updates, 0, counts)
    return updates @ mean / (np.linalg.norm(updates, axis=1) * np.linalg.norm(mean) + 1e-12)


RIVALS = {
    "Shapley of each round's average": round_shapley,
    "Leave one out": leave_one_out,
    "Cosine": cosine,
}
