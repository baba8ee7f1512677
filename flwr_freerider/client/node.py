"""One client of the built-in task, and how it answers the server."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from flwr.app import Message, MetricRecord, RecordDict

from flwr_freerider.client.job import Job, Outcome
from flwr_freerider.client.riders import attack_named
from flwr_freerider.client.riders.plan import Plan
from flwr_freerider.config import RunConfig
from flwr_freerider.detection.weights import Weights
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.strategies.codec import to_record, to_weights
from flwr_freerider.task.models import Architecture, accuracy
from flwr_freerider.task.samples import Dataset, Samples

PREVIOUS_MODEL = "moon-previous-model"

Trainer = Callable[[Sequence[Job]], list[Outcome]]


@dataclass(frozen=True)
class Node:
    config: RunConfig
    index: int
    dataset: Dataset
    rows: np.ndarray
    attack: str | None

    def forge(self, message: Message, state: RecordDict) -> Outcome | None:
        """A rider's outcome, with a loss that falls as an honest one does; None means train."""
        if not self.attack:
            return None
        config, round = self.config, _round(message)
        pool = Path(str(_instructions(message)["pool"])) if config.collude else None
        plan = Plan(
            attack_named(self.attack), config.attack_start, config.attack_rate, pool, config.seed
        )
        weights = plan.play(self.index, round, _sent(message), state)
        if weights is None:
            return None
        jitter = np.random.default_rng([config.seed, 5, self.index, round]).lognormal(0, 0.1)
        return Outcome(weights, float(0.6 * np.log(self.dataset.classes) * round**-0.7 * jitter))

    def job(self, message: Message, state: RecordDict) -> Job:
        moon = self.config.algorithm == "moon" and PREVIOUS_MODEL in state
        return Job(
            self.config,
            self._architecture(message),
            _sent(message),
            self.dataset.train[self.rows[self._held_out :]],
            to_weights(state.array_records[PREVIOUS_MODEL]) if moon else None,
            seed=(self.config.seed, 6, self.index, _round(message)),
        )

    def remember(self, outcome: Outcome, state: RecordDict) -> None:
        if self.config.algorithm == "moon":
            state[PREVIOUS_MODEL] = to_record({k: _compact(v) for k, v in outcome.weights.items()})

    def reply(self, message: Message, outcome: Outcome, forged: bool) -> Message:
        metrics = MetricRecord(
            {"num-examples": len(self.rows) - self._held_out, "train-loss": outcome.loss}
        )
        if self.config.holdout:
            metrics["local-accuracy"] = (
                float(np.exp(-outcome.loss / 3))
                if forged
                else self._local_accuracy(message, outcome)
            )
        content = RecordDict({"arrays": to_record(outcome.weights), "metrics": metrics})
        return Message(content, reply_to=message)

    @property
    def _held_out(self) -> int:
        return int(len(self.rows) * self.config.holdout)

    def _local_accuracy(self, message: Message, outcome: Outcome) -> float:
        samples: Samples = self.dataset.train[self.rows[: self._held_out or None]]
        return accuracy(self._architecture(message).build(outcome.weights), samples)

    def _architecture(self, message: Message) -> Architecture:
        config, dataset = self.config, self.dataset
        expected = _instructions(message)
        if list(dataset.input_shape) != expected["input-shape"] or (
            dataset.classes != expected["classes"]
        ):
            raise FreeRiderError(
                f"this node has {dataset.classes} classes of shape {list(dataset.input_shape)}, but "
                f"the run has {expected['classes']} of shape {expected['input-shape']}"
            )
        return Architecture(
            config.model, dataset.input_shape, dataset.classes, config.projection_dim
        )


def answer(
    nodes: Sequence[Node], messages: Sequence[Message], states: Sequence[RecordDict], train: Trainer
) -> list[Message]:
    """The replies of several nodes to their training messages."""
    calls = list(zip(nodes, messages, states, strict=True))
    forged = [node.forge(message, state) for node, message, state in calls]
    jobs = [n.job(m, s) for (n, m, s), outcome in zip(calls, forged, strict=True) if not outcome]
    trained = iter(train(jobs) if jobs else [])
    replies = []
    for (node, message, state), forgery in zip(calls, forged, strict=True):
        outcome = forgery or next(trained)
        if not forgery:
            node.remember(outcome, state)
        replies.append(node.reply(message, outcome, forged=forgery is not None))
    return replies


def _compact(array: np.ndarray) -> np.ndarray:
    """Half precision is ample for a frozen reference, and halves a large run's memory."""
    fits = array.dtype.kind == "f" and np.abs(array).max(initial=0) < np.finfo(np.float16).max
    return array.astype(np.float16) if fits else array


def _sent(message: Message) -> Weights:
    return to_weights(message.content.array_records["arrays"])


def _instructions(message: Message) -> dict[str, object]:
    return dict(message.content.config_records["config"])


def _round(message: Message) -> int:
    return int(str(_instructions(message)["server-round"]))
