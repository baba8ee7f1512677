"""What a guard tells the function that you give it in `on_event=`."""

from dataclasses import dataclass, field

from flwr_freerider.detection.standing import Standing
from flwr_freerider.gate.holds import Hold


@dataclass(frozen=True)
class RoundJudged:
    """A training round is over.

    Attributes:
        round: Its number, from 1.
        counts: The counts that also join the round's metrics, such as "free-riders".
        shares: With `loss=`, each member's share of all the rounds so far, by name.

    Examples:
        >>> def on_event(event):
        ...     if isinstance(event, RoundJudged):
        ...         print(f"Round {event.round}: {event.counts['free-riders']} convicted")
        >>> on_event(RoundJudged(3, {"free-riders": 1}))
        Round 3: 1 convicted
    """

    round: int
    counts: dict[str, int]
    shares: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class StandingChanged:
    """A client's standing has changed, after a round or a pardon.

    Attributes:
        round: The round that has just ended.
        node_id: The client's node id.
        name: Its name in `names=`, or empty.
        before: Its earlier standing. A new client starts as `undecided`.
        after: Its standing now.
        reason: Why it has that standing.

    Examples:
        >>> def on_event(event):
        ...     if isinstance(event, StandingChanged) and event.after == Standing.CONVICTED:
        ...         print(f"Write to {event.name}. {event.reason}")
        >>> before, after = Standing.UNDECIDED, Standing.CONVICTED
        >>> on_event(StandingChanged(3, 7, "Clinic A", before, after, "It sent noise."))
        Write to Clinic A. It sent noise.
    """

    round: int
    node_id: int
    name: str
    before: Standing
    after: Standing
    reason: str


@dataclass(frozen=True)
class ReplyRejected:
    """A reply was unusable. That is a fault, and no evidence of free riding.

    Attributes:
        round: The round that it belongs to.
        node_id: The sender's node id.
        name: The sender's name in `names=`, or empty.
        phase: "train" or "evaluate".
        reason: What was wrong with it.

    Examples:
        >>> def on_event(event):
        ...     if isinstance(event, ReplyRejected):
        ...         print(f"Look at node {event.node_id}: {event.reason}")
        >>> on_event(ReplyRejected(2, 7, "", "train", "it lacks the array 'head'"))
        Look at node 7: it lacks the array 'head'
    """

    round: int
    node_id: int
    name: str
    phase: str
    reason: str


@dataclass(frozen=True)
class Pardoned:
    """You pardoned a client, with the guard's `pardon`.

    Attributes:
        round: The last round before the pardon.
        node_id: The client's node id.
        name: Its name in `names=`, or empty.
        reason: The reason that you gave, or empty.

    Examples:
        >>> def on_event(event):
        ...     if isinstance(event, Pardoned):
        ...         print(f"{event.name} is back. {event.reason}")
        >>> on_event(Pardoned(5, 7, "Clinic A", "Its data loader is mended."))
        Clinic A is back. Its data loader is mended.
    """

    round: int
    node_id: int
    name: str
    reason: str


@dataclass(frozen=True)
class Banned:
    """You banned a client, with the guard's `ban`.

    Attributes:
        round: The last round before the ban.
        node_id: The client's node id.
        name: Its name in `names=`, or empty.
        reason: The reason that you gave, or empty.

    Examples:
        >>> Banned(5, 7, "Clinic A", "Its contract has ended.").reason
        'Its contract has ended.'
    """

    round: int
    node_id: int
    name: str
    reason: str


@dataclass(frozen=True)
class HoldChanged:
    """Under `action="withhold"`, a client has fallen behind or caught up, or has a new reason.

    Attributes:
        round: The round that has just ended.
        node_id: The client's node id.
        name: Its name in `names=`, or empty.
        hold: Since when it is held back and why, and the newest model that it was sent. None if it
            is up to date again.

    Examples:
        >>> def on_event(event):
        ...     if isinstance(event, HoldChanged):
        ...         print(f"{event.name}: {event.hold or 'Up to date.'}")
        >>> on_event(HoldChanged(6, 7, "Clinic A", None))
        Clinic A: Up to date.
    """

    round: int
    node_id: int
    name: str
    hold: Hold | None


Event = RoundJudged | StandingChanged | ReplyRejected | Pardoned | Banned | HoldChanged
"""Any of the events. Use it to annotate the function that you give in `on_event=`.

Examples:
    >>> from flwr_freerider import Event, FreeRiderGuard
    >>> def on_event(event: Event) -> None:
    ...     print(event.round, type(event).__name__)
    >>> guard = FreeRiderGuard(on_event=on_event)
"""
