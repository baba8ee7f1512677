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


def _worth(federation, model, replies, counts, members):
    if not members:
        return -federation.loss(model).mean()
    return -federation.loss(
        average([replies[n] for n in members], [counts[n] for n in members])
    ).mean()


def round_shapley(federation, model, replies, counts):
    """What GTG-Shapley approximates."""
    return shapley(
        len(replies), lambda members: _worth(federation, model, replies, counts, members)
    )


def leave_one_out(federation, model, replies, counts):
    everyone = list(range(len(replies)))
    groups = [everyone, *([n for n in everyone if n != out] for out in everyone)]
    whole, *rests = (_worth(federation, model, replies, counts, group) for group in groups)
    return whole - np.array(rests)


def cosine(federation, model, replies, counts):
    """Of each update with the weighted average of them all."""
    start = trainable(model)
    updates = np.array([_flat_update(start, reply) for reply in replies])
    mean = np.average(updates, 0, counts)
    return updates @ mean / (np.linalg.norm(updates, axis=1) * np.linalg.norm(mean) + 1e-12)


def fedce(federation, model, replies, counts):
    """FedCE's score: how an update differs from the others', times their error on its site's data.

    Unlike the others, it needs each site to evaluate a model, and to report that truthfully.
    """
    start, differences, errors = trainable(model), [], []
    for site, (x, y) in enumerate(federation.consortium.sites):
        others = [n for n in range(len(replies)) if n != site]
        rest = average([replies[n] for n in others], [counts[n] for n in others])
        own, theirs = (_flat_update(start, reply) for reply in (replies[site], rest))
        differences.append(
            1 - own @ theirs / (np.linalg.norm(own) * np.linalg.norm(theirs) + 1e-12)
        )
        errors.append(1 - federation.consortium.accuracy(rest, x, y))
    return np.prod([np.divide(part, sum(part) or 1) for part in (differences, errors)], axis=0)


def _flat_update(start, reply):
    return np.hstack([(reply[key] - array).ravel() for key, array in start.items()])


RIVALS = {
    "Shapley of each round's average": round_shapley,
    "Leave one out": leave_one_out,
    "Cosine": cosine,
    "FedCE": fedce,
}
