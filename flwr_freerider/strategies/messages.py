"""Translating between Flower's messages and the screen's replies."""

import copy
import zlib
from dataclasses import dataclass
from typing import cast

import numpy as np
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict

from flwr_freerider.screening.codec import NUMPY, Tensors, readable
from flwr_freerider.screening.privacy import mean_metrics
from flwr_freerider.screening.reply import (
    UNWEIGHTED,
    Oddity,
    Part,
    Replacements,
    Reply,
    metric_form,
    quoted,
    shares,
)
from flwr_freerider.screening.sent import Parcel
from flwr_freerider.strategies.deferred import DeferredArray
from flwr_freerider.strategies.records import tensors_of


@dataclass(frozen=True)
class Envelope:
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

    def parcel(self, content: RecordDict) -> Parcel:
        return _parcel(content, self.model_record(content))

    def read(self, message: Message) -> Reply:
        metadata = message.metadata
        reply = Reply(message, metadata.src_node_id, answers=metadata.reply_to_message_id)
        if message.has_error():
            return reply.refuse(f"it reported an error: {quoted(message.error.reason)}", "missing")
        content = message.content
        model = self.model_record(content)
        if model != self.model_key:
            reply.oddities[Oddity(model or "", "record")] = (
                "its records are not named as the other replies' are"
                if model
                else "it does not hold exactly one model"
            )
        parts, counted_in = set(), None
        metrics: dict[str | None, object] = {}
        for name, record in content.items():
            if isinstance(record, MetricRecord):
                metrics |= dict(record.items())
                counted_in = name if self.count_key in record else counted_in
                parts.add(Part(name, None, "metric record"))
                parts |= {
                    Part(name, key, metric_form(value, with_length=self.lists_must_match))
                    for key, value in record.items()
                }
            elif isinstance(record, ArrayRecord) and self.model_key is not None:
                parts.add(Part(name, None, "model record" if name == model else _layout(record)))
        if self.loss_key is not None:
            loss = metrics.get(self.loss_key)
            if (
                not isinstance(loss, int | float)
                or metric_form(loss) != "finite metric"
                or loss < 0
            ):
                reply.doubt = f"its {self.loss_key!r} is {quoted(loss)}"
        reply.parts = frozenset(parts)
        if self.model_key is not None:
            parcel = _parcel(content, model)
            reply.tensors, reply.others = parcel.model, list(parcel.others)
        reply.names = model, counted_in
        reply.count = UNWEIGHTED if self.count_key is None else metrics.get(self.count_key)
        return reply

    def offered(self, offer: list[Reply]) -> list[Message]:
        messages = [self._mended(reply) for reply in offer]
        real = [reply for reply in offer if not reply.is_stand_in]
        for message in messages[len(real) :]:
            for name, record in message.content.metric_records.items():
                records = [reply.source.content.metric_records.get(name, {}) for reply in real]
                means = mean_metrics(records, shares(real))
                record.update({key: means[key] for key in record if key != self.count_key})
        return messages

    def _mended(self, reply: Reply) -> Message:
        """The message as the wrapped strategy should see it: a copy, if that may empty it."""
        if reply.source.has_error():
            return cast(Message, reply.source)
        original: RecordDict = reply.source.content
        makers = reply.replacements
        if self.read_only:
            makers = _views(original, reply) | makers
            if not (makers or reply.remarks or reply.reordered):
                return cast(Message, reply.source)
        content, surplus = original.copy(), {(part.record, part.key) for part in reply.surplus}
        for name, record in original.items():
            if (name, None) in surplus:
                del content[name]
            elif isinstance(record, MetricRecord) and (reply.remarks or not self.read_only):
                content[name] = self._recounted(name, record, reply)
            elif isinstance(record, ArrayRecord):
                is_model = name == reply.names[0]
                content[name] = _restored(record, reply, makers) if is_model else record.copy()
        return with_content(reply.source, content)

    def _recounted(self, name: str, record: MetricRecord, reply: Reply) -> MetricRecord:
        record = record.copy()
        for part in reply.surplus:
            if part.record == name and part.key is not None:
                del record[part.key]
        if self.count_key is not None and name == reply.names[1]:
            record[self.count_key] = reply.count
        return record


def _array_records(content: RecordDict) -> dict[str, ArrayRecord]:
    """Many times faster than Flower's own view of them."""
    return {name: record for name, record in content.items() if isinstance(record, ArrayRecord)}


def _parcel(content: RecordDict, model: str | None) -> Parcel:
    tensors = {name: tensors_of(record) for name, record in _array_records(content).items()}
    return Parcel({} if model is None else tensors.pop(model), list(tensors.values()))


def with_content(message: Message, content: RecordDict) -> Message:
    twin = copy.copy(message)
    twin.content = content
    return twin


def with_arrays(messages: list[Message], envelope: Envelope, swaps: list[Tensors]) -> list[Message]:
    """The messages with some arrays swapped in each. Shared content stays shared."""
    contents: dict[tuple[int, int], RecordDict] = {}
    swapped = []
    for message, own in zip(messages, swaps, strict=True):
        if own and (pair := (id(message.content), id(own))) not in contents:
            contents[pair] = _swapped(message.content, envelope, own)
        swapped.append(with_content(message, contents[pair]) if own else message)
    return swapped


def _swapped(content: RecordDict, envelope: Envelope, swaps: Tensors) -> RecordDict:
    """A model that is sent in two records is altered in both."""
    records = _array_records(content)
    model = records[envelope.model_record(content) or ""]
    altered = model.copy()
    for key, data in swaps.items():
        altered[key] = Array(model[key].dtype, tuple(model[key].shape), NUMPY, data)
    copies = {name: altered.copy() for name, record in records.items() if record == model}
    return RecordDict({**content, **copies})


def _views(content: RecordDict, reply: Reply) -> Replacements:
    """Flower's own arrays would parse their bytes again, which is most of an average's time."""
    model = content.get(reply.names[0] or "")
    arrays = model.items() if isinstance(model, ArrayRecord) else ()
    slow = [key for key, array in arrays if type(array) is Array and key in reply.arrays]
    return {key: (reply.arrays[key].dtype, reply.arrays[key].view) for key in slow}


def _restored(record: ArrayRecord, reply: Reply, makers: Replacements) -> ArrayRecord:
    restored = ArrayRecord()
    for key in reply.tensors:
        if key in makers:
            dtype, make = makers[key]
            restored[key] = DeferredArray(dtype, reply.arrays[key].shape, make)
        else:
            restored[key] = record[key]
    return restored


def _layout(record: ArrayRecord) -> str:
    """Describes an array record other than the model, such as a control variate."""
    arrays = readable(tensors_of(record))
    if len(arrays) < len(record):
        return "unreadable array record"
    if not all(np.isfinite(array).all() for array in arrays.values()):
        return "non-finite array record"
    layout = sorted((key, array.shape) for key, array in arrays.items())
    return f"array record (layout {zlib.crc32(ascii(layout).encode()):x})"
