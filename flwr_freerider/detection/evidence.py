"""All that a check can say of one update. It says None when it has nothing against it.

A reason is a plain clause that could be sent to the client's owner, such as "it returned the model
that it was sent". The measurements behind it go in `figures`.
"""

from dataclasses import dataclass

from flwr_freerider.detection.reasons import EXPLANATIONS, Excuse, Pause, Sign


@dataclass(frozen=True)
class PValue:
    """The chance that honest training looks this suspect, whatever happened in earlier rounds.

    The ledger adds these up over rounds, and `false_accusation_rate` bounds its mistakes.
    """

    p: float
    reason: str
    figures: str = ""


@dataclass(frozen=True)
class Strike:
    """Something that honest training does not do. It flags the update, and a few convict.

    With `convicts=False` it only flags: use that unless the margin to honest clients is wide.
    """

    reason: str
    figures: str = ""
    convicts: bool = True


@dataclass(frozen=True)
class LoudNoise(Strike):
    """Noise so loud that a real update may lie under it. It is kept once training shows there."""

    convicts: bool = False


@dataclass(frozen=True)
class Abstain:
    """The check cannot tell, and why.

    Attributes:
        excuse: The name of the honest habit that explains what was seen, if one does.
        routine: It is expected, as in a first round, so it needs no note.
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
        pause: How long it has been so, and what asking has shown.
        guilt: The share that it has ignored of the questions that convict.
        answered: It has just answered one.
    """

    left_out: bool = False
    pause: Pause | None = None
    guilt: float = 0.0
    answered: bool = False


@dataclass(frozen=True)
class Replay(PValue):
    """The update holds a global step. So may an honest one, beside its training.

    The evidence therefore counts only if the rest of the update is found to hold no training.
    """


@dataclass(frozen=True)
class NoTraining:
    """Beyond the global steps, the update holds only noise. That alone accuses nobody."""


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


Evidence = PValue | Strike | Abstain | NoTraining | Work | Twin | Aligned


def excused(sign: Sign, excuse: Excuse) -> Abstain:
    return Abstain(sign + EXPLANATIONS[excuse], excuse)
