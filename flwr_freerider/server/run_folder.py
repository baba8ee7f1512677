"""A run's folder. The checkpoint is the one source of truth; the other files are views of it."""

import json
import tempfile
from collections.abc import Container, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import numpy as np
from filelock import FileLock, Timeout

from flwr_freerider.config import NAMED_SETS, RunConfig
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.report.snapshot import Report
from flwr_freerider.screening.checkpoint import CHECKPOINT_FORMAT, read_checkpoint
from flwr_freerider.server.federation import Federation, saved_task
from flwr_freerider.storage import (
    FORMAT_VERSION,
    State,
    read_json,
    replacing,
    write_state,
)
from flwr_freerider.task.saved import SavedTask

MAY_CHANGE_ON_RESUME = {
    "out",
    "resume",
    "rounds",
    "round-timeout",
    "names",
    "device",
    "data-dir",
    "differing-columns",
}
NO_OPTIONS = {"format_version", "watermark"}  # format versions 1 to 3 store the second


class RunFolder:
    """`open` it in a `with` block, which locks it until the last round is on the disk."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._writer = ThreadPoolExecutor(max_workers=1)
        self._writing: Future[None] | None = None

    @classmethod
    @contextmanager
    def open(cls, config: RunConfig) -> Iterator[Self]:
        """Make the run's folder or, to resume, check that it holds this very run."""
        default = Path("runs", datetime.now().strftime("%Y%m%d-%H%M%S-%f"))
        folder = cls(Path(config.out or default).expanduser().absolute())
        with ExitStack() as held:
            try:
                if config.resume and (folder.path / "config.json").exists():
                    folder._check_same_run(config)
                else:
                    folder._create(config)
                held.enter_context(FileLock(folder.path / ".lock", timeout=0))
            except Timeout:
                raise FreeRiderError(f"another process is running in {folder.path}") from None
            except OSError as error:
                raise FreeRiderError(f"cannot make {folder.path}: {error.strerror}") from error
            held.callback(folder._wait)
            yield folder

    @classmethod
    def saved_task(cls, config: RunConfig) -> SavedTask | None:
        """How a run that is to go on has read the user's data so far."""
        folder = cls(Path(config.out).expanduser().absolute())
        is_begun = config.resume and config.out and (folder.path / "checkpoint.npz").exists()
        if not is_begun or config.dataset in NAMED_SETS:
            return None
        folder._check_same_run(config)
        return saved_task(read_checkpoint(folder.path)["federation"])

    def config(self) -> RunConfig:
        saved = read_json(self.path / "config.json")
        return RunConfig.parse({key: saved[key] for key in saved.keys() - NO_OPTIONS})

    def load(self, federation: Federation) -> State:
        """Take up the checkpoint, if there is one, and return the simulated clients' state."""
        if not (self.path / "checkpoint.npz").exists():
            self._write_config(federation.config)
            return {}
        state = read_checkpoint(self.path)
        federation.restore(state["federation"])
        self._write_config(federation.config)
        # The run may have died between saving a round and writing its lines.
        with replacing(self.path / "ledger.jsonl", durable=False) as file:
            file.writelines(_lines(federation.guard.report, federation.true_riders))
        if federation.round < federation.config.rounds:
            (self.path / "summary.json").unlink(missing_ok=True)
        return dict(state["clients"])

    def save(self, federation: Federation, clients: State) -> None:
        """Take a snapshot, which is written while the next round trains.

        If that fails, the next call raises the error.
        """
        self._wait()
        state = {"federation": federation.state(), "clients": clients}
        lines = _lines(federation.guard.report, federation.true_riders, federation.round)
        self._writing = self._writer.submit(self._write, state, lines, federation.summary())

    def finish(self, federation: Federation) -> None:
        from flwr_freerider.report.folder import read_folder
        from flwr_freerider.report.html import write_html

        self._wait()
        with replacing(self.path / "model.npz") as file:
            np.savez(file, allow_pickle=False, **federation.weights)
        self._write_json("summary.json", federation.summary())
        (self.path / "progress.json").unlink(missing_ok=True)
        write_html(read_folder(self.path), self.path / "report.html")

    def _wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def _write(self, state: State, lines: Iterable[bytes], progress: State) -> None:
        write_state(self.path / "checkpoint.npz", CHECKPOINT_FORMAT, state)
        ledger = self.path / "ledger.jsonl"
        try:
            with ledger.open("ab") as file:
                file.writelines(lines)
        except OSError as error:
            raise FreeRiderError(f"cannot write {ledger}: {error.strerror}") from error
        # Not indented, which would take Python's slow encoder in every round.
        with replacing(self.path / "progress.json", durable=False) as file:
            file.write(json.dumps(progress).encode() + b"\n")

    def _create(self, config: RunConfig) -> None:
        if self.path.is_file() or (self.path.exists() and any(self.path.iterdir())):
            raise FreeRiderError(
                f"{self.path} already exists and is never overwritten: choose another `out`, or "
                "resume that run"
            )
        if self.path.exists():
            self._write_config(config)
            return
        # A folder appears with its configuration in it, so any folder can be resumed.
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".new-", dir=self.path.parent) as scratch:
            draft = RunFolder(Path(scratch, "run"))
            draft.path.mkdir()
            draft._write_config(config)
            draft.path.rename(self.path)

    def _check_same_run(self, config: RunConfig) -> None:
        before = self.config().options()
        # Sites join a real federation, and its operator may tighten or relax the action.
        free = MAY_CHANGE_ON_RESUME | ({"clients", "action"} if config.deployment else set())
        free |= set() if config.algorithm == "moon" else {"mu"}
        for key, value in config.options().items():
            if key not in free and value != before[key]:
                raise FreeRiderError(
                    f"{self.path} was run with {key} = {before[key]!r}, so it cannot go on with "
                    f"{value!r}"
                )

    def _write_config(self, config: RunConfig) -> None:
        self._write_json("config.json", {"format_version": FORMAT_VERSION, **config.options()})

    def _write_json(self, name: str, content: dict[str, Any]) -> None:
        with replacing(self.path / name) as file:
            file.write(json.dumps(content, indent=1).encode() + b"\n")


def _lines(report: Report, riders: Container[int], round: int | None = None) -> Iterable[bytes]:
    names = report.names
    for entry in report.entries(round):
        identity = {"node_id": str(entry.node_id), "name": names.get(entry.node_id, "")}
        riding = {"riding": "simulated"} if entry.node_id in riders else {}
        yield json.dumps(vars(entry) | identity | riding).encode() + b"\n"
