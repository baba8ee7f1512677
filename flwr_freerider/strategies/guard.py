"""`FreeRiderGuard`, for strategies of Flower's Message API."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from logging import INFO
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, Metadata, MetricRecord
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg, Result, Strategy
from flwr.serverapp.strategy.strategy_utils import aggregate_metricrecords

from flwr_freerider.report.record import Phase
from flwr_freerider.strategies.base import Guard
from flwr_freerider.strategies.deferred import settled
from flwr_freerider.strategies.messages import Form, tensors_of, with_arrays
from flwr_freerider.strategies.reply import Reply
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
    _sent: tuple[Metadata, ...] = ()
    _model = ArrayRecord()
    _model_key = "arrays"

    def start(self, *args: Any, **kwargs: Any) -> Result:
        """Run the wrapped strategy's own `start`, with its arguments, through the guard."""
        # The twin shares the strategy's state, so a subclass's own loop works as it did.
        # As properties, the hooks also come before any function that was set on the instance.
        hooks = {name: property(partial(_hook, self, name)) for name in HOOKS}
        twin: Strategy = object.__new__(type("Guarded", (type(self.strategy),), hooks))
        twin.__dict__ = self.strategy.__dict__
        result = twin.start(*args, **kwargs)
        if isinstance(result, Result) and not result.arrays:  # no round gave a new model
            result.arrays = self._model
        return result

    def summary(self) -> None:
        log(INFO, "\t├──> Free riders: %s", self._screen.action)
        self.strategy.summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        self._model = arrays.copy()
        self._stop_marking_if_clipped()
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
        screened, usable, counts = self._receive("train", replies)
        arrays, metrics = None, None
        if usable:
            # A privacy wrapper would drop the round for an error, which has a stand-in.
            errors = [] if self._privacy() else _errors(screened)
            with self._surviving("train", screened):
                arrays, metrics = self.strategy.aggregate_train(server_round, usable + errors)
        if arrays is not None and not self._screen.accepts(
            tensors_of(settled(arrays)), self._model
        ):
            arrays = None
        return arrays, MetricRecord({**(metrics or {}), **counts})

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        screened, usable, counts = self._receive("evaluate", replies)
        metrics = None
        with self._surviving("evaluate", screened):
            metrics = self.strategy.aggregate_evaluate(server_round, usable + _errors(screened))
        if metrics is None and not any(counts.values()):
            return None
        return MetricRecord({**(metrics or {}), **counts})

    def _visible(self, grid: Grid, sampled: float) -> Grid:
        banned, fewest = self._screen.banned, max(sampled, self._setting("min_available_nodes", 0))
        return GridWithout(grid, banned, fewest) if banned else grid

    def _form(self, phase: Phase) -> Form:
        training = phase == "train"
        return Form(
            model_key=self._model_key if training and self._model else None,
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
        form = replace(self._form(phase), model_key=self._model_key)
        contents = {id(message.content): message.content for message in messages}
        tensors = {identity: form.tensors(content) for identity, content in contents.items()}
        models = {
            message.metadata.dst_node_id: tensors[id(message.content)] for message in messages
        }
        self._sent = tuple(message.metadata for message in messages)
        return with_arrays(messages, form, self._screen.send(phase, server_round, models))

    def _receive(
        self, phase: Phase, messages: Iterable[Message]
    ) -> tuple[list[Reply], list[Message], dict[str, int]]:
        """Every reply as screened, the messages to aggregate, and the round's counts."""
        form, messages = self._form(phase), list(messages)
        if form.count_key is None and 2 * sum(map(_has_usual_count, messages)) > len(messages):
            form = replace(form, count_key=USUAL_COUNT_KEY)
        # A grid gives messages their ids as it sends them.
        asked = {sent.message_id: sent.dst_node_id for sent in self._sent if sent.message_id}
        replies = self._screen.receive(phase, [_read(form, message, asked) for message in messages])
        usable = [form.mended(reply) for reply in self._usable(phase, replies)]
        return replies, usable, self._screen.close(phase, replies)


def _hook(guard: FreeRiderGuard, name: str, _twin: Strategy) -> Any:
    return getattr(guard, name)


def _read(form: Form, message: Message, asked: dict[str, int]) -> Reply:
    sender, answers = message.metadata.src_node_id, message.metadata.reply_to_message_id
    if message.has_error():  # Flower itself answers for a dead node
        return form.read(message, asked.get(answers, sender))
    if asked and answers and asked.get(answers) != sender:
        return Reply(message, sender).refuse(
            "it answers no message sent to this node in this round"
        )
    return form.read(message, sender)


def _has_usual_count(message: Message) -> bool:
    records = message.content.metric_records.values() if message.has_content() else ()
    return any(USUAL_COUNT_KEY in record for record in records)


def _errors(replies: list[Reply]) -> list[Message]:
    return [r.source for r in replies if r.source is not None and r.source.has_error()]
