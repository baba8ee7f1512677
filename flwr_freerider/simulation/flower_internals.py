"""Every use of Flower's private parts that running a grid of our own needs."""

from typing import TYPE_CHECKING

from flwr.app import Message, RecordDict
from flwr.common.serde import recorddict_from_proto, recorddict_to_proto
from flwr.proto.recorddict_pb2 import RecordDict as RecordDictProto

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


def pack(records: RecordDict) -> bytes:
    return bytes(recorddict_to_proto(records).SerializeToString())


def unpack(data: bytes) -> RecordDict:
    return recorddict_from_proto(RecordDictProto.FromString(data))
