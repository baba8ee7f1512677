"""A Flower client mod that turns chosen nodes of any ClientApp into free riders."""

from collections.abc import Callable, Collection, Sized
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from flwr.app import ArrayRecord, ConfigRecord, Context, Error, Message, MessageType
from flwr.common.constant import ErrorCode

from flwr_freerider.attacks import attack_named
from flwr_freerider.attacks.absent import FeignedError, Latecomer
from flwr_freerider.attacks.base import Rider
from flwr_freerider.attacks.shirking import OtherData, Twin
from flwr_freerider.client.riders.plan import Plan
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.screening.codec import readable
from flwr_freerider.screening.sent import SentModel
from flwr_freerider.strategies.records import tensors_of, to_record

if TYPE_CHECKING:  # older Flowers keep these elsewhere
    from flwr.clientapp.typing import ClientAppCallable, Mod

CALLS = "free-rider-calls"


def free_rider_mod(
    attack: str | Rider,
    *,
    partitions: Collection[int] | Callable[[Context], bool],
    start: int = 1,
    rate: float = 1.0,
    pool: str | PathLike[str] | None = None,
    seed: int = 0,
) -> "Mod":
    """Make some nodes ride, to test your own federation.

    The app still runs and the mod then replaces the weights in its reply, so the reply has the
    app's own records and metrics, and any arrays that have no counterpart in the sent model.

    Args:
        attack: An attack's name, such as "delta", or a `Rider` of your own.
        partitions: The `partition-id`s that ride, or a function of a node's context.
        start: The first round in which they ride.
        rate: The part of their rounds in which they ride.
        pool: An empty folder, in which the riders pool the models that they are sent.
        seed: The source of their randomness.

    Returns:
        A mod for your `ClientApp`.

    Examples:
        >>> from flwr.clientapp import ClientApp
        >>> app = ClientApp(mods=[free_rider_mod("delta", partitions=[0, 3])])
    """
    if start < 1 or not 0 < rate <= 1:
        raise FreeRiderError("start must be at least 1, and rate above 0 and at most 1")
    if isinstance(partitions, str) or not (callable(partitions) or isinstance(partitions, Sized)):
        raise FreeRiderError(f"partitions must be a list of ids or a function, not {partitions!r}")
    if seed < 0:
        raise FreeRiderError("seed must not be negative")
    rider = attack if isinstance(attack, Rider) else attack_named(attack)
    if isinstance(rider, OtherData):
        raise FreeRiderError(f"a mod cannot play {attack!r}: change the data that your app loads")
    if isinstance(rider, Latecomer):
        raise FreeRiderError(f"a mod cannot play {attack!r}: connect the node late instead")
    if isinstance(rider, Twin) and pool is None:
        raise FreeRiderError(f"{attack!r} needs pool=, a folder in which the riders share a reply")
    plan = Plan(rider, start, rate, None if pool is None else Path(pool), seed)

    def rides(context: Context) -> bool:
        if callable(partitions):
            return partitions(context)
        return int(context.node_config.get("partition-id", -1)) in partitions

    def mod(message: Message, context: Context, call_next: "ClientAppCallable") -> Message:
        if message.metadata.message_type.split(".")[0] != MessageType.TRAIN or not rides(context):
            return call_next(message, context)
        sent = SentModel.of(tensors_of(_model(message)[1])).weights
        if not sent:
            raise FreeRiderError(
                "free_rider_mod cannot forge a model that is not of a real number type"
            )
        member = int(context.node_config.get("partition-id", context.node_id))
        round = _round(message, context)
        try:
            forged = plan.play(member, round, sent, context.state)
        except FeignedError as error:
            return feigned(error, message)
        reply = call_next(message, context)
        if reply.has_content():
            name, own = _model(reply)
            arrays = readable(tensors_of(own))
            fits = [key for key in sent if key in arrays and arrays[key].shape == sent[key].shape]
            trained = sent | {key: arrays[key] for key in fits}
            forged = forged or plan.finish(round, sent, trained, context.state)
            reply.content[name] = ArrayRecord({**own, **to_record({k: forged[k] for k in fits})})
        return reply

    return mod


def feigned(error: FeignedError, message: Message) -> Message:
    """A reply, since Flower would forget the state of a client that raised."""
    return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, str(error)), reply_to=message)


def _model(message: Message) -> tuple[str, ArrayRecord]:
    if not message.content.array_records:
        raise FreeRiderError("free_rider_mod needs training messages and replies that hold arrays")
    return max(message.content.array_records.items(), key=lambda item: item[1].count_bytes())


def _round(message: Message, context: Context) -> int:
    """The server's round if the message tells it, and otherwise a count of this node's own."""
    for record in message.content.config_records.values():
        if "server-round" in record:
            return int(str(record["server-round"]))
    if message.metadata.group_id.isdecimal():
        return int(message.metadata.group_id)
    calls = int(str(context.state.config_records.get(CALLS, ConfigRecord({"n": 0}))["n"])) + 1
    context.state[CALLS] = ConfigRecord({"n": calls})
    return calls
