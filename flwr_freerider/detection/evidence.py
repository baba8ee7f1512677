"""All that a check can say of one update. It says None when it has nothing against it.

A reason is a plain clause that could be sent to the client's owner, such as "it returned the model
that it was sent". The measurements behind it go in `figures`.
"""

from dataclasses import dataclass

from flwr_freerider.detection.reasons import EXPLANATIONS, Excuse, Pause, Sign


@dataclass(frozen=True)
class PValue:
    """A check's evidence against one update, as a chance.

    The guard adds these up over rounds, and `false_accusation_rate` bounds its mistakes.

    Attributes:
        p: The chance that honest training looks this suspect, whatever happened in earlier rounds.
        reason: What the client did, as a clause that completes "In round 3 ...".
        figures: The measurements behind it, in words.

    Examples:
        >>> PValue(1e-6, "its update leant towards our decoy", "the lean was 4.8").p
        1e-06
    """

    p: float
    reason: str
    figures: str = ""


@dataclass(frozen=True)
class Strike:
    """A check saw something that honest training does not do.

    It flags the update, and three strikes convict at the default `false_accusation_rate`.

    Attributes:
        reason: What the client did, as a clause that completes "In round 3 ...".
        figures: The measurements behind it, in words.
        convicts: If False, it only flags. Use that unless honest clients are far from the limit.

    Examples:
        >>> Strike("it hardly changed the model", "its update was 1% of the usual size").convicts
        True
    """

    reason: str
    figures: str = ""
    convicts: bool = True


@dataclass(frozen=True)
class Noise(Strike):
    """The update looks like noise. It does not convict where a real update may lie under it."""


@dataclass(frozen=True)
class Abstain:
    """A check cannot tell. The report says so when that holds for a whole round.

    Attributes:
        reason: Why not, as a clause that completes "The check abstained: ...".
        excuse: The name of the honest habit that explains what was seen, if one does.
        routine: It is expected, as in a first round, so it needs no note.

    Examples:
        >>> from flwr_freerider import Abstain, Check
        >>> class Patient(Check):
        ...     def examine(self, round):
        ...         if round.number == 1:
        ...             return Abstain("there is no earlier round yet", routine=True)
        ...         return [None for _ in round.updates]
    """

    reason: str
    excuse: str = ""
    routine: bool = False


@dataclass(frozen=True)
class Failure(Abstain):
    """The check raised an exception."""


@dataclass(frozen=True)
class Idle(Abstain):
    """The client had nothing new to send.

    Attributes:
        left_out: The reply would only hold the average back.
        pause: How long it has been so.
    """

    left_out: bool = False
    pause: Pause | None = None


@dataclass(frozen=True)
class Source:
    """The global steps hold the client's own earlier work, so resembling them is no replay."""


@dataclass(frozen=True)
class SteadySource(Source):
    """And its update is still much like that work, which is therefore taken out with the steps."""


@dataclass(frozen=True)
class Work:
    """Evidence for a client, not against it.

    Attributes:
        score: About 0 without training, and 1 at the most.
        error: The score's standard error without training.
        usual: What its peers score.
        peers: How many of them sent updates to compare it with.
    """

    score: float
    error: float
    usual: float
    peers: int


@dataclass(frozen=True)
class Twin:
    """Another client sent the same update, so it cannot count as work."""


@dataclass(frozen=True)
class Aligned:
    """How much an update that the work score cannot read bears on its peers', as a z for noise."""

    z: float


@dataclass(frozen=True)
class Detached:
    """Its replies follow its own last one, and not the model that it is sent. It is no charge."""


Evidence = PValue | Strike | Abstain | Source | Work | Twin | Aligned | Detached


def excused(sign: Sign, excuse: Excuse) -> Abstain:
    return Abstain(sign + EXPLANATIONS[excuse], excuse)
