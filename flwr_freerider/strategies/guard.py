"""`FreeRiderGuard`, for strategies of Flower's Message API."""

import inspect
import math
from collections.abc import Iterable
from dataclasses import replace
from logging import INFO
from types import MethodType
from typing import Any, ClassVar, TypeVar

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg, Result, Strategy
from flwr.serverapp.strategy.strategy_utils import aggregate_metricrecords

from flwr_freerider.report.entry import Phase
from flwr_freerider.screening.aggregation import Aggregator
from flwr_freerider.screening.codec import Tensors
from flwr_freerider.screening.sent import Request
from flwr_freerider.screening.stages import Decision, Received
from flwr_freerider.strategies.base import Guard
from flwr_freerider.strategies.messages import MessageFormat
from flwr_freerider.strategies.records import tensors_of, to_record
from flwr_freerider.strategies.swapping import arrays_beside, swapped_message
from flwr_freerider.strategies.visibility import GridWithout
from flwr_freerider.strategies.wrappers import privacy_around

USUAL_COUNT_KEY = "num-examples"
HOOKS = Strategy.__abstractmethods__
Aggregate = TypeVar("Aggregate")


class FreeRiderGuard(Guard[Strategy], Strategy):
    """A Flower strategy that wraps yours, and screens replies before they are aggregated.

    It names free riders, keeps their updates out, and rejects replies that would break the run.

    Examples:
        In your ServerApp, wrap the strategy and start it as usual. Here four simulated clients each
        pull the model towards a goal of their own, and the first is made to ride.

        >>> import numpy as np
        >>> from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
        >>> from flwr.clientapp import ClientApp
        >>> from flwr.serverapp.strategy import FedAvg
        >>> from flwr_freerider import FreeRiderGuard, SimulationGrid, free_rider_mod
        >>> app = ClientApp(mods=[free_rider_mod("constant", partitions=[0])])
        >>> @app.train()
        ... def train(message, context):
        ...     (model,) = message.content["arrays"].to_numpy_ndarrays()
        ...     goal = np.random.default_rng(context.node_id).normal(size=model.shape)
        ...     arrays = ArrayRecord([model + 0.1 * (goal - model)])
        ...     metrics = MetricRecord({"num-examples": 100})
        ...     return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)
        >>> guard = FreeRiderGuard(FedAvg(fraction_evaluate=0))
        >>> with SimulationGrid(app, num_nodes=4, workers=0) as grid:
        ...     result = guard.start(grid, ArrayRecord([np.zeros((4, 8))]), num_rounds=3)
        >>> guard.report.free_riders
        {100000}
    """

    _wraps, _default = Strategy, FedAvg
    _aggregation_hooks: ClassVar = {"train": "aggregate_train", "evaluate": "aggregate_evaluate"}
    _model = ArrayRecord()
    _model_key = "arrays"
    _lost_a_round = False
    _as_model = staticmethod(to_record)

    def start(self, *args: Any, **kwargs: Any) -> Result:
        """Run the wrapped strategy's own `start`, with its arguments, through the guard.

        At the end it logs who was convicted, who contributed nothing and what could not be judged.
        """
        result: Result = _Guarded(self).start(*args, **kwargs)
        if not self.screen.options.last_round:
            self._sum_up()
        if self._lost_a_round and isinstance(result, Result) and not result.arrays:
            result.arrays = self._model
        return result

    def summary(self) -> None:
        log(INFO, "\t├──> Free riders: %s", self.screen.options.action)
        self.strategy.summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        self._model = arrays.copy()
        # Privacy accounting assumes the sample's size and the population that it is drawn from.
        fewest = math.inf if privacy_around(self) else self._setting("min_train_nodes", 0)
        visible = self._visible(grid, fewest)
        messages = self.strategy.configure_train(server_round, arrays, config, visible)
        return self._send("train", server_round, arrays, messages, grid)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        visible = self._visible(grid, self._setting("min_evaluate_nodes", 0))
        messages = self.strategy.configure_evaluate(server_round, arrays, config, visible)
        return self._send("evaluate", server_round, arrays, messages, grid)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        format, read = self._read("train", replies)

        def aggregate(offer: list[Decision]) -> tuple[ArrayRecord | None, MetricRecord | None]:
            return self.strategy.aggregate_train(server_round, format.offered(offer))

        aggregator = _checking_metrics(self._aggregator("train", aggregate, _model_in))
        result, counts = self.screen.train(read, aggregator)
        self._sum_up_if_last(server_round)
        self._lost_a_round |= result is None
        arrays, metrics = result or (None, None)
        return arrays, MetricRecord({**(metrics or {}), **counts})

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        format, read = self._read("evaluate", replies)

        def aggregate(offer: list[Decision]) -> MetricRecord | None:
            return self.strategy.aggregate_evaluate(server_round, format.offered(offer))

        aggregator = _checking_metrics(self._aggregator("evaluate", aggregate))
        metrics, counts = self.screen.evaluate(read, aggregator)
        if metrics is None and not any(counts.values()):
            return None
        return MetricRecord({**(metrics or {}), **counts})

    def _visible(self, grid: Grid, sampled: float) -> Grid:
        banned, fewest = (
            self.screen.access.banned(),
            max(sampled, self._setting("min_available_nodes", 0)),
        )
        return GridWithout(grid, banned, fewest) if banned else grid

    def _format(self, phase: Phase) -> MessageFormat:
        training = phase == "train"
        averages_metrics = self._setting(f"{phase}_metrics_aggr_fn") is aggregate_metricrecords
        aggregate = getattr(self.strategy.aggregate_train, "__func__", None)
        return MessageFormat(
            model_key=self._model_key if training else None,
            count_key=self._setting("weighted_by_key"),
            loss_key=self._setting("train_loss_key") if training else None,
            lists_must_match=averages_metrics,
            only_averages=training and averages_metrics and aggregate is FedAvg.aggregate_train,
        )

    def _send(
        self,
        phase: Phase,
        server_round: int,
        arrays: ArrayRecord,
        messages: Iterable[Message],
        grid: Grid,
    ) -> list[Message]:
        banned = self.screen.access.banned()
        messages = [message for message in messages if message.metadata.dst_node_id not in banned]
        records = messages[0].content.items() if messages else ()
        self._model_key = next(
            (name for name, record in records if record is arrays),
            self._setting("arrayrecord_key", "arrays"),
        )
        format = replace(self._format(phase), model_key=self._model_key)
        withholds = self.screen.access.withholds
        if withholds:
            self._refuse_outer_privacy()
        contents = {id(message.content): message.content for message in messages}
        models = {identity: format.model_in(content) for identity, content in contents.items()}
        beside = {
            identity: arrays_beside(format.model_record(content), content) if withholds else {}
            for identity, content in contents.items()
        }
        requests = [
            Request(
                m.metadata.dst_node_id, models[id(m.content)], m.metadata, beside[id(m.content)]
            )
            for m in messages
        ]
        connected = list(grid.get_node_ids()) if phase == "train" and self.screen.needs_roll else []
        swaps = self.screen.send(phase, server_round, tensors_of(arrays), requests, connected)
        return [
            swapped_message(m, format.model_record(m.content), swaps[r]) if r in swaps else m
            for m, r in zip(messages, requests, strict=True)
        ]

    def _read(
        self, phase: Phase, messages: Iterable[Message]
    ) -> tuple[MessageFormat, list[Received]]:
        format, messages = self._format(phase), list(messages)
        if format.count_key is None and 2 * sum(map(_has_usual_count, messages)) > len(messages):
            format = replace(format, count_key=USUAL_COUNT_KEY)
        return format, [format.read(message) for message in messages]


class _Guarded:
    """The wrapped strategy as its own loop sees it: itself, but with the guard's hooks."""

    def __init__(self, guard: FreeRiderGuard) -> None:
        object.__setattr__(self, "guard", guard)

    def __getattribute__(self, name: str) -> Any:
        """`__class__` comes this way too, so `super()` works."""
        guard = object.__getattribute__(self, "guard")
        found = getattr(guard if name in HOOKS else guard.strategy, name)
        is_own_method = inspect.ismethod(found) and found.__self__ is guard.strategy
        return MethodType(found.__func__, self) if is_own_method else found

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(object.__getattribute__(self, "guard").strategy, name, value)


def _checking_metrics(strategy: Aggregator[Aggregate]) -> Aggregator[Aggregate]:
    """On this API, Flower's own strategies raise unless all replies have the same metrics."""
    return replace(strategy, needs_same_metrics=strategy.needs_like_replies)


def _model_in(result: tuple[ArrayRecord | None, MetricRecord | None]) -> Tensors:
    return tensors_of(result[0]) if isinstance(result[0], ArrayRecord) else {}


def _has_usual_count(message: Message) -> bool:
    records = message.content.metric_records.values() if message.has_content() else ()
    return any(USUAL_COUNT_KEY in record for record in records)
