"""One client of the built-in task, and how it answers the server."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from flwr.app import ConfigRecord, Message, MetricRecord, RecordDict

from flwr_freerider.algorithms import ALGORITHMS
from flwr_freerider.attacks import attack_named
from flwr_freerider.attacks.shirking import Means, OtherData
from flwr_freerider.client.job import Job, Outcome
from flwr_freerider.client.riders.plan import Plan, is_riding
from flwr_freerider.client.trainers import Trainer
from flwr_freerider.config import RunConfig
from flwr_freerider.detection.baselines.wef import REPORT, moved
from flwr_freerider.detection.weights import Weights
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.strategies.records import to_record, to_weights
from flwr_freerider.task.encoding import Encoding
from flwr_freerider.task.models import Architecture, accuracy, input_slopes, output_layer
from flwr_freerider.task.samples import Dataset, Samples

PREVIOUS_MODEL = "moon-previous-model"

Results = Sequence[tuple[Weights, dict[str, float]]]  # each with its metrics
Packer = Callable[[Results], list[RecordDict]]


@dataclass(frozen=True)
class Orders:
    """What a training message says."""

    round: int
    weights: Weights
    input_shape: tuple[int, ...]
    encoding: Encoding
    pool: Path | None
    wants_report: bool

    @classmethod
    def read(cls, content: RecordDict) -> "Orders":
        config: dict[str, Any] = dict(content.config_records["config"])
        return cls(
            config["server-round"],
            to_weights(content.array_records["arrays"]),
            tuple(config["input-shape"]),
            Encoding.model_validate_json(config["encoding"]),
            Path(config["pool"]) if "pool" in config else None,
            REPORT in config,
        )


@dataclass(frozen=True)
class Node:
    config: RunConfig
    index: int
    dataset: Dataset
    rows: np.ndarray
    attack: str | None

    def forge(self, orders: Orders, state: RecordDict) -> Outcome | None:
        """A rider's outcome, with a loss that falls as an honest one does; None means train."""
        if not self.attack:
            return None
        config, round = self.config, orders.round
        try:
            weights = self._plan(orders).play(self.index, round, orders.weights, state)
        except Exception as error:
            raise FreeRiderError(
                f"the attack {self.attack} failed with {type(error).__name__}: {error}"
            ) from error
        if weights is None:
            return None
        jitter = np.random.default_rng([config.seed, 5, self.index, round]).lognormal(0, 0.1)
        return Outcome(weights, float(0.6 * np.log(self.dataset.classes) * round**-0.7 * jitter))

    def job(self, orders: Orders, state: RecordDict) -> Job:
        return Job(
            self.config,
            self._architecture(orders),
            orders.weights,
            self._samples(orders, state),
            to_weights(state.array_records[PREVIOUS_MODEL]) if PREVIOUS_MODEL in state else None,
            self.index,
            orders.round,
            orders.wants_report and self.config.epochs > 1,  # one epoch shows in the reply
        )

    def finish(self, orders: Orders, outcome: Outcome, state: RecordDict) -> Outcome:
        """Remember what it has trained, and return what it sends."""
        if ALGORITHMS[self.config.algorithm].keeps_model:
            state[PREVIOUS_MODEL] = to_record({k: _compact(v) for k, v in outcome.weights.items()})
        if not self.attack:
            return outcome
        sent = self._plan(orders).finish(orders.round, orders.weights, outcome.weights, state)
        return replace(outcome, weights=sent)

    def metrics(
        self, orders: Orders, outcome: Outcome, state: RecordDict, *, forged: bool
    ) -> dict[str, float]:
        rider = self._data_rider(orders, state)
        count = (len(self.rows) - self._held_out) * (rider.claims if rider else 1)
        metrics = {"num-examples": count, "train-loss": outcome.loss}
        if self.config.holdout and forged:
            metrics["local-accuracy"] = float(np.exp(-outcome.loss / 3))
        elif self.config.holdout:
            held = self.dataset.train[self.rows[: self._held_out or None]].scaled(orders.encoding)
            metrics["local-accuracy"] = accuracy(
                self._architecture(orders), outcome.weights, held, self.config.device
            )
        return metrics

    def report(self, orders: Orders, outcome: Outcome) -> ConfigRecord:
        """Its WEF matrix. A rider claims the change that it forged for each of its epochs."""
        counts, epochs = outcome.frequencies, self.config.epochs
        if counts is None:
            key = f"{output_layer(self._architecture(orders).scratch())[0]}.weight".lstrip(".")
            changes = np.stack([outcome.weights[key] - orders.weights[key]] * epochs)
            if self.config.fake_reports and self.attack and epochs > 1:
                rng = np.random.default_rng([self.config.seed, 12, self.index, orders.round])
                changes += rng.normal(0, changes.std(), changes.shape)
            counts = moved(changes).sum(axis=0)
        return ConfigRecord({"counts": counts.astype(np.float32).tobytes()})

    @property
    def _held_out(self) -> int:
        return int(len(self.rows) * self.config.holdout)

    def _plan(self, orders: Orders) -> Plan:
        config, rider = self.config, attack_named(self.attack or "")
        return Plan(rider, config.attack_start, config.attack_rate, orders.pool, config.seed)

    def _samples(self, orders: Orders, state: RecordDict) -> Samples:
        own = self.dataset.train[self.rows[self._held_out :]].scaled(orders.encoding)
        if rider := self._data_rider(orders, state):
            rng = np.random.default_rng([self.config.seed, 10, self.index])
            slopes = partial(input_slopes, self._architecture(orders), orders.weights)
            x, y = rider.data(Means(own.inputs(), own.y, self.dataset.classes, rng, slopes))
            return own.holding(x, y)
        return own

    def _data_rider(self, orders: Orders, state: RecordDict) -> OtherData | None:
        rider = self._plan(orders).rider if self.attack and is_riding(state) else None
        return rider if isinstance(rider, OtherData) else None

    def _architecture(self, orders: Orders) -> Architecture:
        shape, classes = self.dataset.input_shape, self.dataset.classes
        if (shape, classes) != (orders.input_shape, wanted := len(orders.encoding.classes)):
            raise FreeRiderError(
                f"this node has {classes} classes of shape {list(shape)}, but the run has "
                f"{wanted} of shape {list(orders.input_shape)}"
            )
        return Architecture(self.config.model, shape, classes, self.config.projection_dim)


def _pack(results: Results) -> list[RecordDict]:
    return [
        RecordDict({"arrays": to_record(weights), "metrics": MetricRecord({**metrics})})
        for weights, metrics in results
    ]


def answer(
    nodes: Sequence[Node],
    messages: Sequence[Message],
    states: Sequence[RecordDict],
    train: Trainer,
    pack: Packer = _pack,
) -> list[Message]:
    """The replies of several nodes to their training messages, which often share one content."""
    contents = {id(message.content): message.content for message in messages}
    read = {identity: Orders.read(content) for identity, content in contents.items()}
    calls = list(zip(nodes, (read[id(m.content)] for m in messages), states, strict=True))
    forged = [node.forge(orders, state) for node, orders, state in calls]
    jobs = [n.job(o, s) for (n, o, s), outcome in zip(calls, forged, strict=True) if not outcome]
    trained = iter(train(jobs) if jobs else [])
    results, reports = [], []
    for (node, orders, state), forgery in zip(calls, forged, strict=True):
        outcome = forgery or node.finish(orders, next(trained), state)
        results.append(
            (outcome.weights, node.metrics(orders, outcome, state, forged=forgery is not None))
        )
        reports.append({REPORT: node.report(orders, outcome)} if orders.wants_report else {})
    replies = []
    for message, content, report in zip(messages, pack(results), reports, strict=True):
        content.update(report)
        replies.append(Message(content, reply_to=message))
    return replies


def _compact(array: np.ndarray) -> np.ndarray:
    """Half precision is ample for a frozen reference, and halves a large run's memory."""
    fits = array.dtype.kind == "f" and np.abs(array).max(initial=0) < np.finfo(np.float16).max
    # PyTorch converts many times faster than NumPy does.
    return torch.from_numpy(array).half().numpy() if fits else array
