"""Every use of Flower's private parts that running a grid of our own needs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import numpy as np
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.common.serde import recorddict_from_proto, recorddict_to_proto
from flwr.proto.recorddict_pb2 import RecordDict as RecordDictProto

from flwr_freerider.detection.weights import Weights
from flwr_freerider.screening.codec import NUMPY, decode, encode_together, type_name

if TYPE_CHECKING:
    from flwr.supercore.run import Run

RUN_ID = TASK_ID = SERVER_NODE_ID = 1


def start_run() -> "Run":
    """Flower refuses to build an instruction outside its own runtime until it has an identity."""
    # Not at the top, because the light install may have a Flower without them.
    from flwr.supercore.run import Run
    from flwr.supercore.task_identity import TaskIdentity

    try:
        TaskIdentity.run_id  # noqa: B018
    except RuntimeError:
        TaskIdentity.run_id, TaskIdentity.task_id = RUN_ID, TASK_ID
        TaskIdentity.node_id = SERVER_NODE_ID
    return Run.create_empty(RUN_ID)


def set_message_id(message: Message, message_id: str) -> None:
    message.metadata.__dict__["_message_id"] = message_id


class SharedArray(Array):
    """Its bytes are a part of a NumPy array, which Ray's object store shares instead of copying."""

    def __init__(self, like: np.ndarray, buffer: np.ndarray, start: int, stop: int) -> None:
        description = {"dtype": type_name(like.dtype), "shape": like.shape, "stype": NUMPY}
        self.__dict__.update(description, _part=(buffer, start, stop))

    @property
    def data(self) -> bytes:
        buffer, start, stop = self.__dict__["_part"]
        return cast(bytes, buffer.data[start:stop])

    @data.setter
    def data(self, value: bytes) -> None:
        self.__dict__["_part"] = np.frombuffer(value, np.uint8), 0, len(value)

    def numpy(self) -> np.ndarray:
        return decode(self.data)


def quick_replies(results: Sequence[tuple[Weights, dict[str, float]]]) -> list[RecordDict]:
    """Skips the type checks of Flower's records, which cost more than a small client's training.

    All the arrays lie in one buffer, since Ray takes far longer to store many.
    """
    buffer, spans = encode_together([array for weights, _ in results for array in weights.values()])
    contents, places = [], iter(spans)
    for weights, metrics in results:
        content, arrays, numbers = RecordDict(), ArrayRecord(), MetricRecord()
        arrays.__dict__["_data"] = {
            key: SharedArray(array, buffer, *next(places)) for key, array in weights.items()
        }
        numbers.__dict__["_data"] = metrics
        content.__dict__["_data"] = {"arrays": arrays, "metrics": numbers}
        contents.append(content)
    return contents


def pack(records: RecordDict) -> bytes:
    return bytes(recorddict_to_proto(records).SerializeToString())


def unpack(data: bytes) -> RecordDict:
    return recorddict_from_proto(RecordDictProto.FromString(data))
