"""`FreeRiderGuard`, for strategies of Flower's Message API."""

import inspect
import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from logging import INFO
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg, Result, Strategy
from flwr.serverapp.strategy.strategy_utils import aggregate_metricrecords

from flwr_freerider.report.entry import Phase
from flwr_freerider.screening.codec import Tensors
from flwr_freerider.screening.reply import Reply
from flwr_freerider.screening.sent import Call
from flwr_freerider.strategies.averages import is_plain_average, unmarked
from flwr_freerider.strategies.base import Guard
from flwr_freerider.strategies.deferred import settled
from flwr_freerider.strategies.messages import Envelope, with_arrays
from flwr_freerider.strategies.records import tensors_of
from flwr_freerider.strategies.visibility import GridWithout

USUAL_COUNT_KEY = "num-examples"
HOOKS = Strategy.__abstractmethods__


class FreeRiderGuard(Guard[Strategy], Strategy):
    """A strategy that wraps another and screens replies before they are aggregated.

    It names free riders, keeps their updates out, and rejects replies that would break the run.

    >>> guard = FreeRiderGuard(FedAvg())
    >>> result = guard.start(grid, initial_arrays, num_rounds=20)  # doctest: +SKIP
    >>> guard.report.free_riders
    set()
    """

    _wraps, _default = Strategy, FedAvg
    _model = ArrayRecord()
    _model_key = "arrays"
    _lost_a_round = False

    def start(self, *args: Any, **kwargs: Any) -> Result:
        """Run the wrapped strategy's own `start`, with its arguments, through the guard."""
        # The twin shares the strategy's state, so a subclass's own loop works as it did.
        # As properties, the hooks also come before any function that was set on the instance.
        hooks = {name: property(partial(_hook, self, name)) for name in HOOKS}
        twin: Strategy = object.__new__(type("Guarded", (type(self.strategy),), hooks))
        twin.__dict__ = self.strategy.__dict__
        arguments = inspect.signature(twin.start).bind(*args, **kwargs)
        arguments.apply_defaults()
        self._screen.last_round = arguments.arguments.get("num_rounds", kwargs.get("num_rounds"))
        result = twin.start(*args, **kwargs)
        if self._lost_a_round and isinstance(result, Result) and not result.arrays:
            result.arrays = self._model
        return result

    def summary(self) -> None:
        log(INFO, "\t├──> Free riders: %s", self._screen.action)
        self.strategy.summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        self._model = arrays.copy()
        self._heed_privacy()
        # Privacy accounting assumes the sample's size and the population that it is drawn from.
        fewest = math.inf if self._privacy() else self._setting("min_train_nodes", 0)
        visible = self._visible(grid, fewest)
        messages = self.strategy.configure_train(server_round, arrays, config, visible)
        return self._send("train", server_round, arrays, messages)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        visible = self._visible(grid, self._setting("min_evaluate_nodes", 0))
        messages = self.strategy.configure_evaluate(server_round, arrays, config, visible)
        return self._send("evaluate", server_round, arrays, messages)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        envelope, read = self._read("train", replies)

        def aggregate(offer: list[Reply]) -> tuple[ArrayRecord | None, MetricRecord | None]:
            arrays, metrics = self.strategy.aggregate_train(server_round, envelope.offered(offer))
            return settled(arrays) if isinstance(arrays, ArrayRecord) else arrays, metrics

        aggregator = self._aggregator("train", aggregate, _model_in)
        if is_plain_average(self.strategy) and not aggregator.privacy:
            envelope = replace(envelope, read_only=True)
            aggregator = replace(aggregator, unmark=unmarked)
        result, counts = self._screen.train(read, aggregator)
        self._lost_a_round |= result is None
        arrays, metrics = result or (None, None)
        return arrays, MetricRecord({**(metrics or {}), **counts})

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        envelope, read = self._read("evaluate", replies)

        def aggregate(offer: list[Reply]) -> MetricRecord | None:
            return self.strategy.aggregate_evaluate(server_round, envelope.offered(offer))

        aggregator = self._aggregator("evaluate", aggregate)
        metrics, counts = self._screen.evaluate(read, aggregator)
        if metrics is None and not any(counts.values()):
            return None
        return MetricRecord({**(metrics or {}), **counts})

    def _visible(self, grid: Grid, sampled: float) -> Grid:
        banned, fewest = (
            self._screen.banned,
            max(sampled, self._setting("min_available_nodes", 0)),
        )
        return GridWithout(grid, banned, fewest) if banned else grid

    def _envelope(self, phase: Phase) -> Envelope:
        training = phase == "train"
        return Envelope(
            model_key=self._model_key if training else None,
            count_key=self._setting("weighted_by_key"),
            loss_key=self._setting("train_loss_key") if training else None,
            lists_must_match=self._setting(f"{phase}_metrics_aggr_fn") is aggregate_metricrecords,
        )

    def _send(
        self, phase: Phase, server_round: int, arrays: ArrayRecord, messages: Iterable[Message]
    ) -> list[Message]:
        banned = self._screen.banned
        messages = [message for message in messages if message.metadata.dst_node_id not in banned]
        records = messages[0].content.items() if messages else ()
        self._model_key = next(
            (name for name, record in records if record is arrays),
            self._setting("arrayrecord_key", "arrays"),
        )
        envelope = replace(self._envelope(phase), model_key=self._model_key)
        contents = {id(message.content): message.content for message in messages}
        parcels = {identity: envelope.parcel(content) for identity, content in contents.items()}
        calls = [Call(m.metadata.dst_node_id, parcels[id(m.content)], m.metadata) for m in messages]
        return with_arrays(messages, envelope, self._screen.send(phase, server_round, calls))

    def _read(self, phase: Phase, messages: Iterable[Message]) -> tuple[Envelope, list[Reply]]:
        envelope, messages = self._envelope(phase), list(messages)
        if envelope.count_key is None and 2 * sum(map(_has_usual_count, messages)) > len(messages):
            envelope = replace(envelope, count_key=USUAL_COUNT_KEY)
        return envelope, [envelope.read(message) for message in messages]


def _hook(guard: FreeRiderGuard, name: str, _twin: Strategy) -> Any:
    return getattr(guard, name)


def _model_in(result: tuple[ArrayRecord | None, MetricRecord | None]) -> Tensors:
    return tensors_of(result[0]) if isinstance(result[0], ArrayRecord) else {}


def _has_usual_count(message: Message) -> bool:
    records = message.content.metric_records.values() if message.has_content() else ()
    return any(USUAL_COUNT_KEY in record for record in records)
