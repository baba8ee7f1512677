"""Translating between Flower's messages and the screen's replies."""

import copy
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict

from flwr_freerider.screening.codec import NUMPY, Tensors, readable
from flwr_freerider.screening.privacy import mean_metrics
from flwr_freerider.screening.reasons import Problem, Remark, quoted
from flwr_freerider.screening.sent import Payload
from flwr_freerider.screening.stages import (
    UNWEIGHTED,
    Decision,
    Part,
    Received,
    Replacements,
    is_finite,
    shares,
)
from flwr_freerider.strategies.deferred import DeferredArray
from flwr_freerider.strategies.records import tensors_of


@dataclass(frozen=True)
class MessageFormat:
    """Where the wrapped strategy's messages keep the model, the count and the loss."""

    model_key: str | None  # None for evaluation, where no model comes back
    count_key: str | None
    loss_key: str | None
    lists_must_match: bool
    read_only: bool = False  # the strategy is known to change nothing in a reply

    def model_record(self, content: RecordDict) -> str | None:
        records = _array_records(content)
        if self.model_key is None or self.model_key in records:
            return self.model_key
        return max(records, key=lambda name: records[name].count_bytes(), default=None)

    def payload(self, content: RecordDict) -> Payload:
        return _payload(content, self.model_record(content))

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
                parts.add(Part(name, None, "metric record"))
                parts |= {
                    Part.metric(name, key, value, with_length=self.lists_must_match)
                    for key, value in record.items()
                }
            elif isinstance(record, ArrayRecord) and self.model_key is not None:
                parts.add(
                    Part(name, None, "model record") if name == model else _part(name, record)
                )
        payload = Payload({}) if self.model_key is None else _payload(content, model)
        misplaced = Remark(Problem.MISNAMED, model) if model else Remark(Problem.NO_MODEL)
        return Received(
            message,
            node_id,
            payload.model,
            UNWEIGHTED if self.count_key is None else metrics.get(self.count_key),
            payload.others,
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
        """The message as the wrapped strategy should see it: a copy, if that may empty it."""
        reply, makers = decision.read.reply, decision.replacements
        message: Message = reply.source
        if reply.error:
            return message
        if self.read_only:
            makers = {**_views(message.content, decision), **makers}
            if not (makers or decision.remarks or decision.order):
                return message
        content, surplus = message.content.copy(), {part[:2] for part in decision.surplus}
        for name, record in message.content.items():
            if (name, None) in surplus:
                del content[name]
            elif isinstance(record, MetricRecord) and (decision.remarks or not self.read_only):
                content[name] = self._recounted(name, record, decision)
            elif isinstance(record, ArrayRecord):
                is_model = name == reply.records[0]
                content[name] = _restored(record, decision, makers) if is_model else record.copy()
        return with_content(message, content)

    def _recounted(self, name: str, record: MetricRecord, decision: Decision) -> MetricRecord:
        record = record.copy()
        for part in decision.surplus:
            if part.record == name and part.key is not None:
                del record[part.key]
        if self.count_key is not None and name == decision.read.reply.records[1]:
            record[self.count_key] = decision.count
        return record


def _array_records(content: RecordDict) -> dict[str, ArrayRecord]:
    """Many times faster than Flower's own view of them."""
    return {name: record for name, record in content.items() if isinstance(record, ArrayRecord)}


def _payload(content: RecordDict, model: str | None) -> Payload:
    tensors = {name: tensors_of(record) for name, record in _array_records(content).items()}
    return Payload({} if model is None else tensors.pop(model), list(tensors.values()))


def with_content(message: Message, content: RecordDict) -> Message:
    twin = copy.copy(message)
    twin.content = content
    return twin


def with_arrays(
    messages: list[Message], format: MessageFormat, swaps: list[Tensors]
) -> list[Message]:
    """The messages with some arrays swapped in each. Shared content stays shared."""
    contents: dict[tuple[int, int], RecordDict] = {}
    swapped = []
    for message, own in zip(messages, swaps, strict=True):
        if own and (pair := (id(message.content), id(own))) not in contents:
            contents[pair] = _swapped(message.content, format, own)
        swapped.append(with_content(message, contents[pair]) if own else message)
    return swapped


def _swapped(content: RecordDict, format: MessageFormat, swaps: Tensors) -> RecordDict:
    """A model that is sent in two records is altered in both."""
    records = _array_records(content)
    model = records[format.model_record(content) or ""]
    altered = model.copy()
    for key, data in swaps.items():
        altered[key] = Array(model[key].dtype, tuple(model[key].shape), NUMPY, data)
    copies = {name: altered.copy() for name, record in records.items() if record == model}
    return RecordDict({**content, **copies})


def _views(content: RecordDict, decision: Decision) -> Replacements:
    """Flower's own arrays would parse their bytes again, which is most of an average's time."""
    model, arrays = content.get(decision.read.reply.records[0] or ""), decision.read.arrays
    held = model.items() if isinstance(model, ArrayRecord) else ()
    slow = [key for key, array in held if type(array) is Array and key in arrays]
    return {key: (arrays[key].dtype, arrays[key].view) for key in slow}


def _restored(record: ArrayRecord, decision: Decision, makers: Replacements) -> ArrayRecord:
    restored = ArrayRecord()
    for key in decision.order or record:
        if key in makers:
            dtype, make = makers[key]
            restored[key] = DeferredArray(dtype, decision.read.arrays[key].shape, make)
        else:
            restored[key] = record[key]
    return restored


def _part(name: str, record: ArrayRecord) -> Part:
    """Describes an array record other than the model, such as a control variate."""
    arrays = readable(tensors_of(record))
    if len(arrays) < len(record):
        return Part(name, None, "unreadable array record")
    if not all(np.isfinite(array).all() for array in arrays.values()):
        return Part(name, None, "non-finite array record", is_finite=False)
    layout = sorted((key, array.shape) for key, array in arrays.items())
    return Part(name, None, f"array record (layout {zlib.crc32(ascii(layout).encode()):x})")
