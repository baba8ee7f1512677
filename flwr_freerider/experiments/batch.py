"""Many trials in parallel on Ray. Each result is kept as it arrives, so a batch can be resumed."""

import json
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import track

from flwr_freerider.errors import FreeRiderError
from flwr_freerider.experiments import provenance
from flwr_freerider.experiments.tables import total, write_rows
from flwr_freerider.experiments.trial import Result, Trial
from flwr_freerider.simulation.cluster import ray_session
from flwr_freerider.storage import FORMAT_VERSION, read_json, replacing
from flwr_freerider.text import counted


@dataclass(frozen=True)
class Batch:
    folder: Path
    workers: int | None = None
    ray_address: str | None = None

    def run(self, trials: Sequence[Trial]) -> list[tuple[Trial, Result]]:
        if self.workers is not None and self.workers < 0:
            raise FreeRiderError("workers must not be negative")
        missing = [trial for trial in dict.fromkeys(trials) if not self._path(trial).exists()]
        if missing:
            missing[0].check()
            self._make_folder()
            console = Console(stderr=True)
            with closing(self._finished(missing)) as finished:
                shown = track(finished, "Trials", len(missing), console=console, transient=True)
                for count, (trial, result) in enumerate(shown, len(trials) - len(missing) + 1):
                    self._keep(trial, result)
                    if not console.is_terminal:
                        console.print(f"{count} of {len(trials)} trials")
        done = [(trial, read_json(self._path(trial))) for trial in trials]
        write_rows(self.folder / "trials.csv", [row for one in done for row in _rows(*one)])
        return done

    def _finished(self, trials: Sequence[Trial]) -> Generator[tuple[Trial, Result], None, None]:
        if self.workers == 0:
            yield from ((trial, trial.run()) for trial in trials)
            return
        with ray_session(self.workers, self.ray_address):
            import ray

            task = ray.remote(num_cpus=1)(Trial.run)
            running = {task.remote(trial): trial for trial in trials}
            while running:
                (done,), _ = ray.wait(list(running))
                try:
                    result = ray.get(done)
                except ray.exceptions.RayError as error:
                    cause = getattr(error, "cause", error)
                    raise FreeRiderError(f"a trial failed: {cause}") from error
                yield running.pop(done), result

    def _make_folder(self) -> None:
        try:
            (self.folder / "trials").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise FreeRiderError(f"cannot make {self.folder}: {error.strerror}") from error

    def _keep(self, trial: Trial, result: Result) -> None:
        content = {"format_version": FORMAT_VERSION, "trial": trial.description(), **result}
        with replacing(self._path(trial)) as file:
            file.write(json.dumps(content).encode())

    def _path(self, trial: Trial) -> Path:
        return self.folder / "trials" / f"{trial.name}.json"


def staleness(done: Sequence[tuple[Trial, Result]]) -> str:
    """A sentence for the caption, if stored runs were taken up that other code had made."""
    stale = sum(result.get("code") != provenance.of_this_package() for _, result in done)
    warning = (
        f" Not new: {stale:,} of these {counted(len(done), 'run')} came from another version of "
        "flwr-freerider. Give a new --out to make them again."
    )
    return warning if stale else ""


def _rows(trial: Trial, result: Result) -> Iterator[dict[str, Any]]:
    """A line for each detector. Settings left empty have their defaults."""
    settings = {key: value for key, value in trial.description().items() if key != "detectors"}
    for name, found in result["detectors"].items():
        verdicts, flags = vars(total(found["verdicts"][-1:])), vars(total(found["flags"]))
        yield {
            "detector": name,
            **verdicts,
            **{f"flags_{key}": count for key, count in flags.items()},
            "honest": result["honest"],
            "accuracy": result["accuracy"],
            **settings,
        }
