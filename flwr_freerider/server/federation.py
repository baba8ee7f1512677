"""The built-in task's rounds, on any Flower grid or on the engine's own nodes."""

import time
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import ArrayRecord
from flwr.serverapp import Grid

from flwr_freerider.attacks import attack_named
from flwr_freerider.attacks.absent import Failing, Latecomer
from flwr_freerider.config import NAMED_SETS, RunConfig
from flwr_freerider.detection.base import Detector
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.report.scoring import Tally
from flwr_freerider.server.detectors import ReadsReports, detector_and_checks
from flwr_freerider.server.exchange import Engine, Exchange
from flwr_freerider.server.sampling import SeededFedAvg
from flwr_freerider.storage import FORMAT_VERSION, State
from flwr_freerider.strategies.guard import FreeRiderGuard
from flwr_freerider.strategies.records import to_weights
from flwr_freerider.task.datasets import dataset_of
from flwr_freerider.task.devices import at_hand
from flwr_freerider.task.encoding import Encoding
from flwr_freerider.task.models import Architecture, accuracy, losses, output_layer
from flwr_freerider.task.orders import Orders
from flwr_freerider.task.own_data import version_1_encoding
from flwr_freerider.task.partitions import share_out
from flwr_freerider.task.samples import Samples
from flwr_freerider.task.saved import SavedTask

MIN_EXAMPLES = 1  # the built-in clients train on a short batch too
SERVER_EXAMPLES = 500  # for measuring contribution, or half the test set if that is fewer


class Federation:
    """Making one checks the data and the model, so a bad run fails before any training."""

    def __init__(
        self, config: RunConfig, detector: Detector | None = None, saved: SavedTask | None = None
    ) -> None:
        self.config = config
        self.dataset = dataset_of(config, saved)
        self._began_before_version_3 = bool(saved and saved.began_before_version_3)
        if not config.deployment:
            if saved:
                saved.check_same_data(config.dataset, self.dataset)
            share_out(config, saved)
        if config.contribution and len(self.dataset.test) < 4:
            raise FreeRiderError("contribution needs a test set of at least 4 examples to share")
        self.architecture = Architecture(
            config.model, self.dataset.input_shape, self.dataset.classes, config.projection_dim
        )
        self.weights = self.architecture.initial_weights(config.seed)
        chosen, checks = (detector, []) if detector else detector_and_checks(config.detector)
        self.wef: ReadsReports | None = chosen if isinstance(chosen, ReadsReports) else None
        if config.algorithm == "moon" or self.wef:
            output_layer(self.architecture.build())
        if config.output_layer and config.output_layer not in self.weights:
            raise FreeRiderError(
                f"output-layer {config.output_layer!r} is not one of {', '.join(self.weights)}"
            )
        self.partitions: dict[int, int] = {}  # by node id; a deployment has none
        self.pool: Path | None = None
        self.history: list[dict[str, float]] = []
        self._strategy = SeededFedAvg(config, self.partitions)
        self.guard = FreeRiderGuard(
            self._strategy,
            detector=chosen,
            checks=checks,
            action=config.action,
            # Clients can read the run's configuration, so a real secret must not come from it.
            seed=None if config.deployment else config.seed,
            false_accusation_rate=config.false_accusation_rate,
            noisy_clients=config.noisy_clients,
            min_examples=MIN_EXAMPLES,
            loss=self._losses if config.contribution else None,
            require_work=config.require_work and not detector,
            drill=config.drill and not detector,
            output_layer=config.output_layer or None,
        )
        self._clock: float | None = None

    @property
    def round(self) -> int:
        return len(self.history)

    @property
    def true_riders(self) -> dict[int, str]:
        riders = self.config.riders()
        return {node: riders[index] for node, index in self.partitions.items() if index in riders}

    @property
    def feigning(self) -> set[int]:
        return {
            n for n, name in self.true_riders.items() if isinstance(attack_named(name), Failing)
        }

    def enrol(self, partitions: Mapping[int, int]) -> None:
        self.partitions.update(partitions)
        sites = list(self.dataset.sites)
        self.guard.screen.recorder.names.update(
            {node: sites[i] if sites else f"client-{i}" for node, i in partitions.items()}
        )

    def play_round(self, nodes: Grid | Engine, *, evaluate: bool = True) -> None:
        started, round = self._clock or time.perf_counter(), self.round + 1
        shape, encoding = self.dataset.input_shape, self.dataset.encoding
        orders = Orders(round, self.weights, shape, encoding, self.pool, bool(self.wef))
        exchange = Exchange(
            self.config, self.guard, self._strategy, self.wef, self._away(round), self.feigning
        )
        if isinstance(nodes, Grid):
            self.weights, metrics = exchange.by_messages(nodes, orders)
        else:
            self.weights, metrics = nodes.play(exchange, orders)
        row = {
            name.replace("-", "_"): value
            for name, value in metrics.items()
            if isinstance(value, int | float) and np.isfinite(value)
        }
        if evaluate:
            device = at_hand(self.config.device)
            row["accuracy"] = accuracy(self.architecture, self.weights, self._held_out()[1], device)
        # The clock runs on, so the time that it takes to save a round counts towards the next.
        self._clock = time.perf_counter()
        self.history.append(row | {"round": round, "seconds": self._clock - started})

    def summary(self) -> dict[str, Any]:
        """Node ids are strings, because JSON readers round 64-bit numbers."""
        report, known = self.guard.report, not self.config.deployment
        accused, riders = sorted(report.free_riders, key=self._strategy.place), self.true_riders
        tally = Tally.of(report.free_riders, riders.keys())
        return {
            "format_version": FORMAT_VERSION,
            **report.summary(),
            "rounds": self.round,
            "free_riders": [str(node) for node in accused],
            "free_rider_names": [report.names.get(node, str(node)) for node in accused],
            "true_free_riders": (
                [str(node) for node in sorted(riders, key=self._strategy.place)] if known else None
            ),
            "precision": tally.precision if known else None,
            "recall": tally.recall if known else None,
            "f1": tally.f1 if known else None,
            "false_accusations": tally.falsely_accused if known else None,
            "accuracy": self.history[-1].get("accuracy") if self.history else None,
            "round_seconds": [row["seconds"] for row in self.history],
            "verdicts": {str(node): report.verdicts[node] for node in accused},
            "attacks": {str(node): attack for node, attack in riders.items()},
            "riding": "simulated" if riders else None,
            "history": list(self.history),
        }

    def state(self) -> State:
        return {
            "weights": list(self.weights.items()),
            "encoding": self.dataset.encoding.model_dump(),
            "checksum": self.dataset.checksum,
            "sites": list(self.dataset.site_checksums.items()),
            "began_before_version_3": self._began_before_version_3,
            "history": list(self.history),
            "partitions": list(self.partitions.items()),
            "guard": self.guard.screen.state(),
        }

    def restore(self, state: State) -> None:
        if dict(state["partitions"]) != self.partitions:
            raise FreeRiderError(
                "this run cannot be resumed here: its nodes had other ids. Flower's simulation "
                "makes new nodes for each run, so use `freerider simulate` for resumable runs"
            )
        self.dataset = self.dataset.scaled(self._saved_encoding(state))
        self.weights, self.history = dict(state["weights"]), state["history"]
        self.guard.screen.restore(state["guard"])
        self.guard.action = self.config.action  # a run's options are always the operator's choice

    def _away(self, round: int) -> set[int]:
        riders = {node: attack_named(name) for node, name in self.true_riders.items()}
        left = self.config.rounds - round + 1
        return {n for n, one in riders.items() if isinstance(one, Latecomer) and left > one.rounds}

    def _held_out(self) -> tuple[Samples, Samples]:
        """The server's examples, and those that accuracy is measured on."""
        test = self.dataset.test
        if not self.config.contribution:
            return test[:0], test
        order = np.random.default_rng(0).permutation(len(test))
        server, rest = np.split(order, [min(SERVER_EXAMPLES, len(test) // 2)])
        return test[server], test[rest]

    def _losses(self, arrays: ArrayRecord) -> np.ndarray:
        device = at_hand(self.config.device)
        return losses(self.architecture, to_weights(arrays), self._server_examples, device)

    @cached_property
    def _server_examples(self) -> Samples:
        return self._held_out()[0]

    def _saved_encoding(self, state: State) -> Encoding:
        """A model goes on with the scale that it was trained on."""
        now, saved = self.dataset.encoding, saved_task(state).encoding
        if not saved:
            return now if self.config.dataset in NAMED_SETS else version_1_encoding(self.dataset)
        if saved.classes != now.classes:
            raise FreeRiderError(
                f"this run cannot go on: the classes of {self.config.dataset} have "
                "changed since it began"
            )
        return now.model_copy(update={"mean": saved.mean, "std": saved.std})


def saved_task(state: State) -> SavedTask:
    """From a federation's state. Version 2 has its sites' names only in the guard's report."""
    names = [(name, None) for _, name in state["guard"]["recorder"]["names"]]
    encoding, named = state.get("encoding"), {}
    if encoding and "profiles" not in encoding:  # versions 2 and 3 have the categories' text
        encoding, named = encoding | {"columns": {}}, encoding["columns"]
    return SavedTask(
        encoding=encoding,
        named_categories=named,
        checksum=state.get("checksum"),
        sites=dict(state.get("sites", names)),
        began_before_version_3=state.get("began_before_version_3", True),
    )
