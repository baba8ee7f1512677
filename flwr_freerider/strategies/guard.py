"""`FreeRiderGuard`, for strategies of Flower's Message API."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from logging import INFO
from statistics import median_low

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, Metadata, MetricRecord, RecordDict
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.exception import AggregationError, InconsistentMessageReplies
from flwr.serverapp.strategy import FedAvg, Result, Strategy
from flwr.serverapp.strategy.strategy_utils import aggregate_metricrecords

from flwr_freerider.report.record import Phase
from flwr_freerider.strategies.base import Guard
from flwr_freerider.strategies.codec import MalformedError, decode
from flwr_freerider.strategies.messages import Form, with_arrays, with_content
from flwr_freerider.strategies.reply import Reply, kept
from flwr_freerider.strategies.visibility import GridWithout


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

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float = 3600,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
    ) -> Result:
        result = super().start(
            grid, initial_arrays, num_rounds, timeout, train_config, evaluate_config, evaluate_fn
        )
        result.arrays = result.arrays or initial_arrays
        return result

    def summary(self) -> None:
        log(INFO, "\t├──> Free riders: %s", self._screen.action)
        self.strategy.summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        self._model = arrays.copy()
        visible = self._visible(grid, "min_train_nodes")
        messages = self.strategy.configure_train(server_round, arrays, config, visible)
        return self._send("train", server_round, messages)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        visible = self._visible(grid, "min_evaluate_nodes")
        messages = self.strategy.configure_evaluate(server_round, arrays, config, visible)
        return self._send("evaluate", server_round, messages)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        usable, errors, counts = self._receive("train", replies)
        if sample_size := self._private_sample_size():
            usable, errors = self._padded(usable, sample_size), []
        arrays, metrics = None, None
        try:
            if usable:
                arrays, metrics = self.strategy.aggregate_train(server_round, usable + errors)
        except (AggregationError, InconsistentMessageReplies) as error:
            self._screen.note(f"Aggregation failed, so the previous model stays: {error}")
        if arrays is not None and not _finite(arrays):
            self._screen.note("The aggregate was not finite, so the previous model stays.")
            arrays = None
        return arrays, MetricRecord({**(metrics or {}), **counts})

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        usable, errors, counts = self._receive("evaluate", replies)
        metrics = None
        try:
            metrics = self.strategy.aggregate_evaluate(server_round, usable + errors)
        except (AggregationError, InconsistentMessageReplies) as error:
            self._screen.note(f"The evaluation replies could not be aggregated: {error}")
        if metrics is None and not any(counts.values()):
            return None
        return MetricRecord({**(metrics or {}), **counts})

    def _visible(self, grid: Grid, minimum: str) -> Grid:
        banned = self._screen.banned
        fewest = self._fewest_nodes("min_available_nodes", minimum)
        return GridWithout(grid, banned, fewest) if banned else grid

    def _form(self, phase: Phase) -> Form:
        training = phase == "train"
        return Form(
            model_key=self._setting("arrayrecord_key", "arrays") if training else None,
            count_key=self._setting("weighted_by_key"),
            loss_key=self._setting("train_loss_key") if training else None,
            lists_must_match=self._setting(f"{phase}_metrics_aggr_fn") is aggregate_metricrecords,
        )

    def _send(self, phase: Phase, server_round: int, messages: Iterable[Message]) -> list[Message]:
        banned, form = self._screen.banned, self._form("train")
        messages = [message for message in messages if message.metadata.dst_node_id not in banned]
        contents = {id(message.content): message.content for message in messages}
        tensors = {identity: form.tensors(content) for identity, content in contents.items()}
        models = {
            message.metadata.dst_node_id: tensors[id(message.content)] for message in messages
        }
        self._sent = tuple(message.metadata for message in messages)
        return with_arrays(messages, form, self._screen.send(phase, server_round, models))

    def _receive(
        self, phase: Phase, messages: Iterable[Message]
    ) -> tuple[list[Message], list[Message], dict[str, int]]:
        """The usable replies, the error replies, and the round's counts."""
        form = self._form(phase)
        if phase == "train" and not self._model:
            form = replace(form, model_key=None)
        # A grid gives messages their ids as it sends them.
        asked = {sent.message_id: sent.dst_node_id for sent in self._sent if sent.message_id}
        replies = self._screen.receive(phase, [_read(form, message, asked) for message in messages])
        usable = [message for reply in kept(replies) if (message := form.mended(reply))]
        errors = [r.source for r in replies if r.source is not None and r.source.has_error()]
        return usable, errors, self._screen.close(phase, replies)

    def _padded(self, usable: list[Message], sample_size: int) -> list[Message]:
        """Stand in for each absent reply with one that changes nothing.

        Privacy noise is sized for an average over `sample_size` replies. In a smaller average each
        client would weigh more than the noise can hide.
        """
        if not usable:
            return usable
        form = self._form("train")
        counts = [form.read(message, 0).count for message in usable]
        typical = usable[counts.index(median_low(counts))] if form.count_key else usable[0]
        name = form.model_record(typical.content) or ""
        return usable + [
            with_content(typical, RecordDict({**typical.content, name: self._model.copy()}))
            for _ in range(sample_size - len(usable))
        ]


def _read(form: Form, message: Message, asked: dict[str, int]) -> Reply:
    sender, answers = message.metadata.src_node_id, message.metadata.reply_to_message_id
    if message.has_error():  # Flower itself answers for a dead node
        return form.read(message, asked.get(answers, sender))
    if asked and answers and asked.get(answers) != sender:
        return Reply(message, sender).refuse(
            "it answers no message sent to this node in this round"
        )
    return form.read(message, sender)


def _finite(arrays: ArrayRecord) -> bool:
    try:
        return all(np.isfinite(decode(array.data)).all() for array in arrays.values())
    except MalformedError:
        return True  # not weights, so not the guard's to judge
