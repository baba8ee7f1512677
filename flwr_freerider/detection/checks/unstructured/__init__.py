"""Can the update be told from random numbers? It takes a test for each way of drawing them."""

from flwr_freerider.detection.checks.base import BuiltInCheck, Found
from flwr_freerider.detection.checks.unstructured import (
    direction,
    noise,
    persistence,
    random_weights,
)
from flwr_freerider.detection.evidence import Abstain
from flwr_freerider.detection.reasons import BlindSpot
from flwr_freerider.detection.round import Round
from flwr_freerider.state import Saved


class Unstructured(BuiltInCheck):
    name = "unstructured"
    _streaks: Saved[dict[int, random_weights.Streak]]
    _noise_histories: Saved[dict[int, noise.NoiseHistory]]
    _patterns: Saved[dict[int, persistence.Pattern]]

    def __init__(self, *, noisy_clients: bool) -> None:
        self._streaks, self._noise_histories, self._patterns = {}, {}, {}
        self._noisy_clients = noisy_clients

    def examine(self, round: Round) -> Found:
        if not (round.fresh.any() and round.moving_layers):
            yield Abstain(BlindSpot.NO_CHANGE, routine=True)
            return
        yield from random_weights.find(round, self._streaks)
        noise.note_lone_layer(round, self._noise_histories)
        if one_round_tells := noise.is_visible(round):
            yield from noise.find(round, self._noise_histories, accuses=not self._noisy_clients)
        if self._noisy_clients:
            if not one_round_tells:
                yield Abstain(BlindSpot.SMALL_MODEL, routine=True)
            return
        yield from direction.find(round)
        if not one_round_tells or len(round.moving_layers) == 1:
            for found in persistence.find(round, self._patterns):
                if not (one_round_tells and isinstance(found, Abstain)):
                    yield found

    def forget(self, node_id: int) -> None:
        for known in (self._streaks, self._noise_histories, self._patterns):
            known.pop(node_id, None)
