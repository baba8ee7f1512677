"""One client of the built-in task, and how it answers the server."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from flwr.app import RecordDict

from flwr_freerider.algorithms import ALGORITHMS
from flwr_freerider.attacks import attack_named
from flwr_freerider.attacks.absent import FeignedError
from flwr_freerider.attacks.shirking import Means, OtherData
from flwr_freerider.client.job import Job, Outcome, Outcomes, Trainer
from flwr_freerider.client.plain import moved
from flwr_freerider.client.riders.plan import Plan, is_riding
from flwr_freerider.config import RunConfig
from flwr_freerider.detection.weights import Weights
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.strategies.records import to_record, to_weights
from flwr_freerider.task.models import Architecture, accuracy, input_slopes, output_layer
from flwr_freerider.task.orders import COUNT, Orders
from flwr_freerider.task.samples import Dataset, Samples

PREVIOUS_MODEL = "moon-previous-model"


class BrokenAttackError(FreeRiderError):
    """A simulation of that attack would mean nothing."""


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
        except FeignedError:
            raise
        except Exception as error:
            raise BrokenAttackError(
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

    def finish(self, orders: Orders, outcome: Outcome, state: RecordDict) -> None:
        """Remember what it has trained. A rider then overwrites that with what it sends."""
        if ALGORITHMS[self.config.algorithm].keeps_model:
            state[PREVIOUS_MODEL] = to_record({k: _compact(v) for k, v in outcome.weights.items()})
        if self.attack:
            sent = self._plan(orders).finish(orders.round, orders.weights, outcome.weights, state)
            for key, array in outcome.weights.items():
                array[...] = sent[key]

    def metrics(
        self, orders: Orders, outcome: Outcome, state: RecordDict, *, forged: bool
    ) -> dict[str, float]:
        rider = self._data_rider(orders, state)
        count = (len(self.rows) - self._held_out) * (rider.claims if rider else 1)
        metrics = {COUNT: count, "train-loss": outcome.loss}
        if self.config.holdout and forged:
            metrics["local-accuracy"] = float(np.exp(-outcome.loss / 3))
        elif self.config.holdout:
            held = self.dataset.train[self.rows[: self._held_out or None]].scaled(orders.encoding)
            metrics["local-accuracy"] = accuracy(
                self._architecture(orders), outcome.weights, held, self.config.device
            )
        return metrics

    def report(self, orders: Orders, outcome: Outcome) -> np.ndarray:
        """Its WEF matrix. A rider claims the change that it forged for each of its epochs."""
        counts, epochs = outcome.frequencies, self.config.epochs
        if counts is None:
            key = f"{output_layer(self._architecture(orders).scratch())[0]}.weight".lstrip(".")
            changes = np.stack([outcome.weights[key] - orders.weights[key]] * epochs)
            if self.config.fake_reports and self.attack and epochs > 1:
                rng = np.random.default_rng([self.config.seed, 12, self.index, orders.round])
                changes += rng.normal(0, changes.std(), changes.shape)
            counts = moved(changes).sum(axis=0)
        return counts.astype(np.float32).ravel()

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


class Turn(NamedTuple):
    node: Node
    orders: Orders
    state: RecordDict


@dataclass(frozen=True, eq=False)
class Stack:
    """Several nodes' replies. Every array has a row for each node."""

    nodes: list[int]
    weights: Weights
    metrics: dict[str, np.ndarray]
    reports: list[np.ndarray]  # for WEF-Defense, if it asked


def answer(
    turns: Mapping[int, Turn], train: Trainer
) -> tuple[list[Stack], dict[int, FeignedError]]:
    """The replies of these nodes, and the errors that riders give in place of one.

    There is a stack of those that train, and one for each forgery.
    """
    stacks, errors, training = [], dict[int, FeignedError](), {}
    for key, turn in turns.items():
        try:
            if forgery := turn.node.forge(turn.orders, turn.state):
                stacks.append(_stack({key: turn}, Outcomes.of([forgery]), forged=True))
            else:
                training[key] = turn
        except FeignedError as error:
            errors[key] = error
    if training:
        trained = train([node.job(orders, state) for node, orders, state in training.values()])
        stacks.append(_stack(training, trained, forged=False))
    return stacks, errors


def _stack(turns: Mapping[int, Turn], outcomes: Outcomes, *, forged: bool) -> Stack:
    metrics, reports = [], []
    for (node, orders, state), outcome in zip(turns.values(), outcomes, strict=True):
        if not forged:
            node.finish(orders, outcome, state)
        metrics.append(node.metrics(orders, outcome, state, forged=forged))
        if orders.wants_report:
            reports.append(node.report(orders, outcome))
    columns = {name: np.array([own[name] for own in metrics]) for name in metrics[0]}
    return Stack(list(turns), outcomes.weights, columns, reports)


def _compact(array: np.ndarray) -> np.ndarray:
    """Half precision is ample for a frozen reference, and halves a large run's memory."""
    fits = array.dtype.kind == "f" and np.abs(array).max(initial=0) < np.finfo(np.float16).max
    # PyTorch converts many times faster than NumPy does.
    return torch.from_numpy(array).half().numpy() if fits else array
