"""Is the update made of the global steps alone?

Take the model and its last steps out of an update. Training leaves a residual, whatever momentum
is added to it, and a replay leaves only rounding error. Replay under noise leaves noise, which is
for the check `unstructured` to find.

An honest update can lie among the steps too, but only if the client's own work has put it there:
when it holds nearly all of the data, or when the server adopts its reply. Such a client is a source
of the steps, and that shows when a step takes up an update that was new at its time.
"""

from dataclasses import dataclass, field

import numpy as np

from flwr_freerider.detection.checks.base import BuiltInCheck, Found, recall
from flwr_freerider.detection.evidence import Abstain, Source, SteadySource, Strike
from flwr_freerider.detection.geometry import (
    norm,
    orthonormal,
    project_out,
    ratio,
    rows_of,
    spread_evenly,
    unit,
)
from flwr_freerider.detection.layer import Layer
from flwr_freerider.detection.reasons import BlindSpot, Sign
from flwr_freerider.detection.round import SKETCH, Round
from flwr_freerider.state import Saved

# Residuals, as shares of their updates' norms
WITNESS, WORTH_FOLLOWING = 0.01, 0.1
TAKEN_UP = 5  # a residual has shrunk this many times, once the steps hold its update
STEADY = 0.7  # the cosine of two updates
LARGEST_COPY = 50  # in its peers' updates. Beside a larger step, training could pass for rounding
SAME_DIRECTION = 1e-3  # as a distance
CLEARLY = 10  # times the rounding error
SAMPLED_LAYERS, SAMPLED_WEIGHTS = 8, 96


@dataclass
class OwnWork:
    """What one client has brought that the steps did not hold."""

    sample: np.ndarray = field(default_factory=lambda: np.empty(0))  # of its last new update
    novelty: float = 0.0  # of that sample, in its own round
    is_source: bool = False
    sketch: np.ndarray = field(default_factory=lambda: np.zeros(SKETCH))  # of its last update
    version: int = 0  # of the last model that it was sent


class Replay(BuiltInCheck):
    name = "replay"
    _clients: Saved[dict[int, OwnWork]]

    def __init__(self) -> None:
        self._clients = {}

    def examine(self, round: Round) -> Found:
        if not (round.fresh.any() and round.moving_layers):
            yield Abstain(BlindSpot.NO_CHANGE, routine=True)
            return
        clients, versions = recall(round.nodes, self._clients, OwnWork), round.history.versions
        yield from _sources(round, clients)
        if len(versions) < 2:
            yield Abstain(BlindSpot.NO_STEP, routine=True)
        else:
            yield from _replays(round, clients, round.fresh & ~round.received(Source))
        for client, sketch in zip(clients, round.sketch, strict=True):
            client.sketch, client.version = sketch.copy(), versions[-1].number if versions else 0

    def forget(self, node_id: int) -> None:
        self._clients.pop(node_id, None)


def _replays(round: Round, clients: list[OwnWork], among: np.ndarray) -> Found:
    blended, remixed = _blended(round), _remixed(round, clients)
    witnesses = round.fresh & ~blended & ~remixed & (round.novelty > WITNESS)
    if not round.are_enough(witnesses):
        return
    # A replay changes as the steps do. A hinge loss gives one update again until it is taken up.
    changed = norm(round.sketch - [client.sketch for client in clients]) > SAME_DIRECTION
    modest = round.norm < LARGEST_COPY * np.quantile(round.norm[witnesses], 0.25)
    for row in rows_of(among & (blended | remixed) & changed & modest):
        yield row, Strike(Sign.BLEND if blended[row] else Sign.REMIX)


def _blended(round: Round) -> np.ndarray:
    """Whether each update leaves only rounding error, in every layer that it changes."""
    found: np.ndarray = round.fresh & (round.novelty < WITNESS)
    if not found.any():
        return found
    blends = {layer: layer.explained_by(span) for layer, span in round.spans.items()}
    found &= round.in_any_layer([blends[layer] & _needs_steps(layer) for layer in blends])
    found &= round.in_every_layer([blends[layer] | round.stale[layer] for layer in blends])
    return found


def _needs_steps(layer: Layer) -> np.ndarray:
    """Whether each update is more than its last digits, and than weight decay could make."""
    of_model = norm(layer.along(orthonormal([layer.sent[0], np.ones(layer.weights)])))
    beyond_model = np.sqrt(np.maximum(1 - of_model**2, 0))
    return np.asarray(
        layer.beyond_last_digits & (beyond_model > np.maximum(WITNESS, CLEARLY * layer.tolerance))
    )


def _remixed(round: Round, clients: list[OwnWork]) -> np.ndarray:
    """Whether each update is made of some of a step's singular components, and lacks others.

    It takes a layer that is probed whole. A client's step starts at the model before this one, or
    at the last one that it was sent.
    """
    model, found = round.updates[0].sent, np.zeros(len(round), bool)
    whole = [layer for layer in round.moving_layers if layer.weights == model[layer.key].size]
    if not whole or len(round.moving_layers) < 2:
        return found
    layer, (*earlier, latest) = max(whole, key=lambda layer: layer.shape[0]), round.history.versions
    last_sent = {earlier[-1].number, *(client.version for client in clients)}
    for start in (version for version in earlier if version.number in last_sent):
        step = (latest.blocks[layer.key] - start.blocks[layer.key]).reshape(layer.shape)
        left, values, right = np.linalg.svd(step.astype(float), full_matrices=False)
        components = np.einsum("rk,kc->krc", left, right).reshape(len(values), -1)
        # A client that alone trains this layer has all of the components, and is honest.
        error = layer.rounding[:, None]
        lacking = (abs(layer.along(components)) < error) & (unit(values) > CLEARLY * error)
        found |= layer.explained_by(components.astype(np.float32)) & lacking.any(axis=1)
    # The components of a very sparse step are single weights, which any client may change again.
    return np.asarray(found & _needs_steps(layer) & (layer.density > 0.25))


def _sources(round: Round, clients: list[OwnWork]) -> Found:
    """The clients of which the steps have ever taken up an update that was new at its time."""
    layers = spread_evenly(np.array(round.layers), SAMPLED_LAYERS).tolist()
    places = [spread_evenly(np.arange(layer.weights), SAMPLED_WEIGHTS) for layer in layers]
    spans = [
        orthonormal([one[at] for one in round.known_directions(layer)])
        for layer, at in zip(layers, places, strict=True)
    ]

    def novelty(samples: np.ndarray) -> np.ndarray:
        parts = np.hsplit(samples, np.cumsum([len(at) for at in places[:-1]], dtype=int))
        return ratio(norm(np.hstack(list(map(project_out, parts, spans)))), norm(samples), 1)

    samples = unit(round.sample_at(zip(layers, places, strict=True)))
    blank = np.zeros(samples.shape[1])
    earlier = np.array(
        [c.sample if c.sample.shape == blank.shape else blank for c in clients], "f4"
    )
    taken_up = TAKEN_UP * novelty(earlier) < [client.novelty for client in clients]
    is_steady, novelties = np.vecdot(samples, earlier) > STEADY, novelty(samples)
    for row, client in enumerate(clients):
        client.is_source |= bool(taken_up[row])
        if client.is_source:
            yield row, SteadySource() if is_steady[row] else Source()
        if round.fresh[row] and novelties[row] > WORTH_FOLLOWING:
            client.sample, client.novelty = samples[row].astype(np.float16), float(novelties[row])
