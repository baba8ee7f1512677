"""Reading a run folder's checkpoint, which holds the screen's state."""

from pathlib import Path

from flwr_freerider.contribution.books import Books
from flwr_freerider.contribution.meter import Meter
from flwr_freerider.screening.migration import migrated
from flwr_freerider.storage import State, read_state

CHECKPOINT_FORMAT = "checkpoint"


def read_checkpoint(folder: Path) -> State:
    return read_state(folder / "checkpoint.npz", CHECKPOINT_FORMAT, _migrated)


def books_in(folder: Path) -> Books:
    screen, meter = read_checkpoint(folder)["federation"]["guard"], Meter()
    meter.restore(screen.get("measuring", {}).get("meter", {}))
    return meter.books


def _migrated(checkpoint: State, version: int) -> State:
    guard = migrated(checkpoint["federation"]["guard"], version)
    return checkpoint | {"federation": checkpoint["federation"] | {"guard": guard}}
