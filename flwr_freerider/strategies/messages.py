"""Translating between Flower's messages and the screen's replies."""

import copy
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict

from flwr_freerider.screening.codec import Tensors, readable
from flwr_freerider.screening.privacy import mean_metrics
from flwr_freerider.screening.reasons import Problem, Remark, quoted
from flwr_freerider.screening.stages import (
    UNWEIGHTED,
    Decision,
    Received,
    ReplyPart,
    is_finite,
    shares,
)
from flwr_freerider.strategies.records import tensors_of, to_array


@dataclass(frozen=True)
class MessageFormat:
    """Where the wrapped strategy's messages keep the model, the count and the loss."""

    model_key: str | None  # None for evaluation, where no model comes back
    count_key: str | None
    loss_key: str | None
    lists_must_match: bool
    only_averages: bool  # the strategy is known to change nothing in a reply

    def model_record(self, content: RecordDict) -> str | None:
        records = _array_records(content)
        if self.model_key is None or self.model_key in records:
            return self.model_key
        return max(records, key=lambda name: records[name].count_bytes(), default=None)

    def model_in(self, content: RecordDict) -> Tensors:
        name = self.model_record(content)
        return {} if name is None else tensors_of(_array_records(content)[name])

    def read(self, message: Message) -> Received:
        node_id, message_id = message.metadata.src_node_id, message.metadata.reply_to_message_id
        if message.has_error():
            error = Remark(Problem.ERROR, detail=quoted(message.error.reason))
            return Received(message, node_id, message_id=message_id, error=error)
        content, model = message.content, self.model_record(message.content)
        parts, counted_in, metrics = set(), None, dict[str | None, object]()
        for name, record in content.items():
            if isinstance(record, MetricRecord):
                metrics |= dict(record.items())
                counted_in = name if self.count_key in record else counted_in
                parts.add(ReplyPart(name, None, "metric record"))
                parts |= {
                    ReplyPart.metric(name, key, value, with_length=self.lists_must_match)
                    for key, value in record.items()
                }
            elif isinstance(record, ArrayRecord) and self.model_key is not None:
                parts.add(
                    ReplyPart(name, None, "model record") if name == model else _part(name, record)
                )
        misplaced = Remark(Problem.MISNAMED, model) if model else Remark(Problem.NO_MODEL)
        return Received(
            message,
            node_id,
            self.model_in(content),
            UNWEIGHTED if self.count_key is None else metrics.get(self.count_key),
            len(_array_records(content)) > 1,
            frozenset(parts),
            (model, counted_in),
            message_id,
            misplaced=None if model == self.model_key else misplaced,
            doubt=self._bad_loss(metrics.get(self.loss_key)),
        )

    def offered(self, offer: list[Decision]) -> list[Message]:
        messages = [self._mended(decision) for decision in offer]
        real = [decision for decision in offer if not decision.is_stand_in]
        for message in messages[len(real) :]:
            for name, record in message.content.metric_records.items():
                records = [d.read.reply.source.content.metric_records.get(name, {}) for d in real]
                means = mean_metrics(records, shares(real))
                record.update({key: means[key] for key in record if key != self.count_key})
        return messages

    def _bad_loss(self, loss: Any) -> Remark | None:
        if self.loss_key is None or (is_finite(loss) and loss >= 0):
            return None
        return Remark(Problem.BAD_METRIC, self.loss_key, quoted(loss))

    def _mended(self, decision: Decision) -> Message:
        """The message as the wrapped strategy should see it."""
        reply = decision.read.reply
        message: Message = reply.source
        is_changed = decision.remarks or decision.replacements or decision.order
        if reply.error or not (is_changed or self.only_averages):
            return message
        content, surplus = message.content.copy(), {(p.record, p.key) for p in decision.surplus}
        for name, record in message.content.items():
            if (name, None) in surplus:
                del content[name]
            elif isinstance(record, MetricRecord) and is_changed:
                content[name] = self._recounted(name, record, decision)
            elif isinstance(record, ArrayRecord):
                is_model = name == reply.records[0]
                content[name] = self._model(record, decision) if is_model else record.copy()
        twin = copy.copy(message)
        twin.content = content
        return twin

    def _model(self, record: ArrayRecord, decision: Decision) -> ArrayRecord:
        model, parsed = ArrayRecord(), decision.read.arrays
        for key in decision.order or record:
            if key in decision.replacements:
                model[key] = to_array(decision.replacements[key])
            elif self.only_averages and type(record[key]) is Array and key in parsed:
                model[key] = _ParsedArray(record[key], parsed[key])
            else:
                model[key] = record[key]
        return model

    def _recounted(self, name: str, record: MetricRecord, decision: Decision) -> MetricRecord:
        record = record.copy()
        for part in decision.surplus:
            if part.record == name and part.key is not None:
                del record[part.key]
        if self.count_key is not None and name == decision.read.reply.records[1]:
            record[self.count_key] = decision.count
        return record


class _ParsedArray(Array):
    """Flower's own array would parse its bytes again, which is most of an average's time."""

    def __init__(self, array: Array, values: np.ndarray) -> None:
        vars(self).update(vars(array), values=values)

    def numpy(self) -> np.ndarray:
        return np.asarray(vars(self)["values"])


def _array_records(content: RecordDict) -> dict[str, ArrayRecord]:
    """Many times faster than Flower's own view of them."""
    return {name: record for name, record in content.items() if isinstance(record, ArrayRecord)}


def _part(name: str, record: ArrayRecord) -> ReplyPart:
    """Describes an array record other than the model, such as a control variate."""
    arrays = readable(tensors_of(record))
    if len(arrays) < len(record):
        return ReplyPart(name, None, "unreadable array record")
    layout = sorted((key, array.shape) for key, array in arrays.items())
    form = f"array record (layout {zlib.crc32(ascii(layout).encode()):x})"
    return ReplyPart(name, None, form, all(np.isfinite(array).all() for array in arrays.values()))
