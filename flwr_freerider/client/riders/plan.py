"""When a rider rides, and what it remembers between rounds."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
from flwr.app import ConfigRecord, RecordDict

from flwr_freerider.attacks.base import Rider, View, rms, trainable
from flwr_freerider.attacks.shirking import Repeat, Twin
from flwr_freerider.client.riders.pool import Pool
from flwr_freerider.detection.weights import Weights
from flwr_freerider.storage import from_bytes, to_bytes
from flwr_freerider.strategies.records import to_record, to_weights

MEMORY, OWN_UPDATE, NOTES = "free-rider", "free-rider-update", "free-rider-notes"
MODELS_KEPT = 2


@dataclass(frozen=True)
class Plan:
    rider: Rider
    start: int = 1
    rate: float = 1.0
    pool: Path | None = None
    seed: int = 0

    def play(self, member: int, round: int, sent: Weights, state: RecordDict) -> Weights | None:
        """This round's forged model, or None when the rider trains honestly."""
        memory = state.config_records.get(MEMORY, ConfigRecord({"first-change": 0.0, "turns": 0}))
        seen = self._recall(member, round, trainable(sent), state)
        first_change = float(memory["first-change"])  # type: ignore[arg-type]
        if not first_change and len(seen) > 1:
            first_change = rms(*(seen[-1][key] - seen[-2][key] for key in seen[-1]))
        turns = int(memory["turns"]) + (round >= self.start)  # type: ignore[arg-type]

        # Rides are evenly spread over the rider's turns, from a phase of its own.
        phase = np.random.default_rng([self.seed, 3, member]).random()
        due = int(turns * self.rate + phase) > int((turns - 1) * self.rate + phase)
        riding = round >= self.start and due
        state[MEMORY] = ConfigRecord(
            {"first-change": first_change, "turns": turns, "riding": riding}
        )
        if not riding:
            return None
        rng = np.random.default_rng([self.seed, 4, member, round])
        own = to_weights(state.array_records[OWN_UPDATE]) if OWN_UPDATE in state else {}
        notes = from_bytes(cast(bytes, state[NOTES]["packed"])) if NOTES in state else {}
        view = View(round, trainable(sent), seen, first_change, rng, own, notes)
        try:
            forged = self.rider.forge(view)
        finally:
            if notes or NOTES in state:
                state[NOTES] = ConfigRecord({"packed": to_bytes(notes)})
        if forged is None:
            return None
        return {key: np.asarray(forged.get(key, v), v.dtype) for key, v in sent.items()}

    def finish(self, round: int, sent: Weights, trained: Weights, state: RecordDict) -> Weights:
        """What a rider sends when it has trained."""
        if isinstance(self.rider, Repeat) and OWN_UPDATE not in state:
            state[OWN_UPDATE] = to_record({k: trained[k] - v for k, v in trainable(sent).items()})
        if isinstance(self.rider, Twin) and self.pool and is_riding(state):
            return Pool(self.pool, MODELS_KEPT + 1).agree(round, trained)
        return trained

    def _recall(self, member: int, round: int, sent: Weights, state: RecordDict) -> list[Weights]:
        if self.pool:
            return Pool(self.pool, MODELS_KEPT + 1).share(member, round, sent)
        slots = [f"{MEMORY}-model-{age}" for age in range(MODELS_KEPT)]
        earlier = [state.array_records[slot] for slot in slots if slot in state]
        for slot, record in zip(slots, [to_record(sent), *earlier], strict=False):
            state[slot] = record
        return [*map(to_weights, reversed(earlier)), sent]


def is_riding(state: RecordDict) -> bool:
    """In the round that `Plan.play` last saw."""
    return MEMORY in state and bool(state.config_records[MEMORY].get("riding"))
