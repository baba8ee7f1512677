"""Why an update is suspect or excused, as typed values, and the sentences that are made of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from flwr_freerider.detection.standing import WorkScore
from flwr_freerider.text import counted, in_rounds, sentence

ROUNDS_CITED = 50
SILENT_TURNS = 5  # after which a client is named, if it has never sent anything new


class Sign(StrEnum):
    """What was seen in an update. Each completes "In round 3 ..."."""

    CONSTANT = "its weights were one number repeated"
    BLEND = "its reply was only a mix of models that the server had sent, with no training added"
    REMIX = "its update was only a remix of a change in the shared model, with no training added"
    REPEAT = "it sent one of its own earlier updates again, although the model had changed"
    SAME_REPLY = "it sent the same weights as in its round before"
    RANDOM_WEIGHTS = "it returned random weights, with nothing of the model that it was sent"
    NOISE = "it returned the model that it was sent, plus random noise"
    LOUD_NOISE = f"{NOISE} that may hide a real update"
    STEP_AND_NOISE = "it repeated changes of the shared model, plus random noise"
    AIMLESS = "its update was shaped like training, but had nothing in common with other updates"
    UNUSUAL = (
        "its update was unlike those of the clients that work, and it has shown no work itself"
    )
    UNCHANGED = "it returned the model that it was sent, unchanged"
    OLD_MODEL = "it returned a model that the server had sent earlier"
    ZEROS = "its weights were all zeros"
    RESCALED = "it returned the model that it was sent, only scaled or shifted"
    NO_TREE = "it sent no new tree that changes the model"
    COPIED_TREES = "its new trees were copies of trees that it was sent"


class Excuse(StrEnum):
    """An honest explanation of a sign, by the name that the report gives it."""

    PAUSE = "pause"
    SAME_ANSWER = "same-answer"
    UNDER_NOISE = "under-noise"
    ROUNDING = "rounding"
    TRAINED_BEFORE = "trained-before"


EXPLANATIONS = {
    Excuse.PAUSE: ", and so contributed nothing",
    Excuse.SAME_ANSWER: ", but honest training can give the same answer twice here",
    Excuse.UNDER_NOISE: ", but training shows under the noise",
    Excuse.ROUNDING: ", but that may be the rounding of its numbers",
    Excuse.TRAINED_BEFORE: ", but its earlier updates may have held training",
}


class BlindSpot(StrEnum):
    """Why a check cannot tell. Each completes "The check abstained: ..."."""

    NO_CHANGE = "no reply changed the model"
    NO_STEP = "it needs a shared model that has changed"
    SHARED_DATA = "most clients send the same update as another, so they may share data"
    SMALL_MODEL = "one round of this model cannot tell noise from training"
    NO_STRUCTURE = "no update stood out from noise, so training may look like it here"
    ALL_NOISY = "the clients that train add noise too, so noise proves nothing here"
    NO_PATTERN = "too few clients' updates follow a pattern"
    ONE_LAYER = "evidence of work needs a model with two layers that train"
    FEW_CLIENTS = "evidence of work needs 4 clients that send updates"
    FEW_UPDATES = "there are too few updates to compare with yet"


NOBODY_TRAINED = "Nobody trained: every client returned the model that it was sent."
TOO_SMALL = (
    "require_work can name only idle clients here: to find one unproven takes 6 clients that send "
    "updates, and a model with two layers that train."
)
WORKING = (
    "Its updates show the signs of training. That does not tell what its data is worth, which "
    "takes labelled examples on the server (loss=)."
)
NOTHING_FOUND = "The detector has not convicted it, and does not look for evidence of work."
NO_PROOF = "That is no proof of riding: no data, a bug or early stopping would look the same."
ALL_LEFT_OUT = "Every update that it has sent was left out."
WORK_REQUIRED = "This federation requires evidence of work."


@dataclass
class Charge:
    """One kind of suspect behaviour, and the rounds in which it was seen."""

    reason: str
    figures: str = ""  # of the latest
    rounds: list[int] = field(default_factory=list)
    check: str = ""  # the one whose p-values it rests on, or none for strikes

    def __str__(self) -> str:
        later = " and later" * (len(self.rounds) == ROUNDS_CITED)
        return sentence(f"{in_rounds(self.rounds)}{later} {self.reason}")


@dataclass(frozen=True)
class Pause:
    """A client's turns in a row with nothing new."""

    sign: Sign
    turns: int
    last_round: int
    has_trained: bool
    too_few_examples: float | None  # its count, if that may be too small for a step
    is_named: bool

    def __str__(self) -> str:
        when = f"In round {self.last_round}"
        if self.turns > 1:
            when = f"In {self.turns:,} of its rounds in a row, up to round {self.last_round},"
        since = "in that time" if self.has_trained else "at all"
        caveat = NO_PROOF
        if self.too_few_examples:
            caveat = (
                f"With {self.too_few_examples:g} examples, it may be too small to fill one batch "
                "and take a step."
            )
        return f"{when} {self.sign}. It has contributed nothing {since}. {caveat}"


def abstained(check: str, reason: str) -> str:
    return f"The {check} check abstained: {reason}."


def convicted_in(round: int) -> str:
    return f"This client was convicted in round {round}. "


def conviction(charges: Sequence[Charge], check: str, log_odds: float) -> str:
    """`check` is the one whose odds convict, if any do. A few p-values are low by chance."""
    commonest = sorted(charges, key=lambda charge: -len(charge.rounds))
    struck = [charge for charge in commonest if not charge.check]
    if not check:
        return " ".join(map(str, struck[:2])) + measured(*(one.figures for one in struck[:2]))
    weighed = [charge for charge in commonest if charge.check == check][:1]
    finding = weighed[0] if weighed else f"The {check} check found a little against it many times."
    odds = max(2, 10 ** int(min(log_odds / math.log(10), 9)))
    chance = f"The chance that honest training does that is under 1 in {odds:,}."
    figures = measured(*(one.figures for one in [*struck[:1], *weighed]))
    return " ".join(map(str, [*struck[:1], finding, chance])) + figures


def measured(*figures: str) -> str:
    """
    >>> measured("a was 1", "", "b was 2"), measured("")
    (' Measured: a was 1; b was 2.', '')
    """
    return f" Measured: {'; '.join(filter(None, figures))}." if any(figures) else ""


def undecided(flagged: int, rounds_scored: int, blind_spot: str) -> str:
    against = f"{counted(flagged, 'update')} of its own {'was' if flagged == 1 else 'were'} flagged"
    lack = f"the evidence is still unclear after {counted(rounds_scored, 'round')}"
    return (
        f"{against if flagged else 'Nothing is known against it'}, and it is not shown to work: "
        f"{blind_spot or lack}. Labelled examples on the server (loss=) can settle that."
    )


def lack_of_work(score: WorkScore, usual: float, rounds: int, *, is_twin: bool) -> str:
    lack = (
        "It sends the same update as another client, which proves no training."
        if is_twin
        else f"Its updates show no evidence of training, after {counted(rounds, 'round')} of "
        "comparing them with the other clients'."
    )
    return lack + measured(
        f"its work score is {score}, where no training scores about 0 and the other clients "
        f"typically score {usual:.2f}"
    )
