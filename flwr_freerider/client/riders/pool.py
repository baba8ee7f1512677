"""Colluders' side channel: a folder in which they pool the models that they are sent."""

import shutil
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from flwr_freerider.detection.weights import Weights
from flwr_freerider.storage import read_state, write_state

FORMAT = "pooled-model"


@dataclass(frozen=True)
class Pool:
    folder: Path
    rounds_kept: int

    def share(self, member: int, round: int, sent: Weights) -> list[Weights]:
        """Add this copy, and return the average copy of each recent round, oldest first.

        Averaging washes out whatever differs between the members' copies, and a member learns of
        rounds in which it was not sampled.
        """
        (self.folder / str(round)).mkdir(parents=True, exist_ok=True)
        write_state(self.folder / str(round) / f"{member}.npz", FORMAT, sent, durable=False)
        rounds = sorted(int(path.name) for path in self.folder.iterdir() if path.name.isdigit())
        rounds = [number for number in rounds if number <= round]
        # One more stays, since a run that is killed may go on from two rounds back.
        for old in rounds[: -self.rounds_kept - 1]:
            shutil.rmtree(self.folder / str(old), ignore_errors=True)
        return [self._average(number) for number in rounds[-self.rounds_kept :]]

    def agree(self, round: int, reply: Weights) -> Weights:
        """The first reply that any member offered in this round."""
        agreed = self.folder / str(round) / "reply"
        write_state(own := agreed.with_name(uuid.uuid4().hex), FORMAT, reply, durable=False)
        with suppress(FileExistsError):
            agreed.hardlink_to(own)
        own.unlink()
        return read_state(agreed, FORMAT)

    def _average(self, round: int) -> Weights:
        copies = [read_state(path, FORMAT) for path in (self.folder / str(round)).glob("*.npz")]
        return {
            key: np.mean([copy[key] for copy in copies], axis=0, dtype=float).astype(value.dtype)
            for key, value in copies[0].items()
        }
