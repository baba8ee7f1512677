"""Finding every array in a message, and making a message with others in their places.

Projects pass control variates and the like in array records, but also among their settings.
"""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, Message, RecordDict

from flwr_freerider.screening.codec import Tensors, decode, encode
from flwr_freerider.screening.sent import Swap
from flwr_freerider.strategies.records import from_bytes, tensors_of


def arrays_in_settings(settings: Mapping[str, Any], prefix: str = "") -> dict[str, bytes]:
    """The values that can hold an array: bytes, and lists of bytes or of floats."""
    found = {}
    for key, value in settings.items():
        if isinstance(value, bytes):
            found[f"{prefix}{key}"] = value
        elif _is_list_of(bytes, value):
            found |= {f"{prefix}{key}/{number}": one for number, one in enumerate(value)}
        elif _is_list_of(float, value):
            found[f"{prefix}{key}"] = encode(np.array(value))
    return found


def swapped_settings(
    settings: Mapping[str, Any], arrays: Tensors, prefix: str = ""
) -> dict[str, Any]:
    swapped = dict(settings)
    for key, value in settings.items():
        if isinstance(value, bytes):
            swapped[key] = arrays[f"{prefix}{key}"]
        elif _is_list_of(bytes, value):
            swapped[key] = [arrays[f"{prefix}{key}/{number}"] for number in range(len(value))]
        elif _is_list_of(float, value):
            swapped[key] = decode(arrays[f"{prefix}{key}"]).tolist()
    return swapped


def arrays_beside(model: str | None, content: RecordDict) -> dict[str, bytes]:
    """All that are not in the record named `model`, by their places."""
    found: dict[str, bytes] = {}
    for name, record in content.items():
        if not isinstance(record, ArrayRecord):
            found |= arrays_in_settings(record, f"{name}/")
        elif name != model:
            found |= {f"{name}/{key}": data for key, data in tensors_of(record).items()}
    return found


def swapped_message(message: Message, model: str | None, swap: Swap) -> Message:
    """A copy, since a strategy's messages share their content. It keeps the same metadata."""
    content = RecordDict()
    for name, record in message.content.items():
        if not isinstance(record, ArrayRecord):
            content[name] = type(record)(swapped_settings(record, swap.other_arrays, f"{name}/"))
            continue
        arrays, prefix = (swap.model, "") if name == model else (swap.other_arrays, f"{name}/")
        content[name] = ArrayRecord(
            {key: from_bytes(arrays[prefix + key], like) for key, like in record.items()}
        )
    twin = copy.copy(message)
    twin.content = content
    return twin


def _is_list_of(kind: type, value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], kind)
