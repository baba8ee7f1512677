"""Why an update is suspect or excused, as typed values, and the sentences that are made of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from flwr_freerider.detection.standing import WorkScore
from flwr_freerider.text import counted, in_rounds, sentence

ROUNDS_CITED = 50


class Sign(StrEnum):
    """What was seen in an update. Each completes "In round 3 ..."."""

    LAST_STEP = (
        "its update repeated the last global step, with the secret marks that the server put in it"
    )
    OLDER_STEP = (
        "its update repeated an earlier global step, undoing the secret marks on an earlier model"
    )
    CONSTANT = "its weights were one number repeated"
    BLEND = "its reply was an exact blend of models that the server had sent"
    REMIX = "its update was an exact remix of the rows of a global step"
    REPEAT = "it sent one of its own earlier updates again, although the model had changed"
    SAME_REPLY = "it sent the same weights as in its round before"
    RANDOM_WEIGHTS = "it returned random weights, with nothing of the model that it was sent"
    NOISE = "it returned the model that it was sent, plus random noise"
    LOUD_NOISE = f"{NOISE} that may hide a real update"
    STEP_AND_NOISE = "it returned the last global step, plus random noise"
    AIMLESS = "its update looked trained, but pointed in directions that no other update shares"
    UNUSUAL = (
        "its update was unlike those of the clients that work, and it has shown no work itself"
    )
    UNCHANGED = "it returned the model that it was sent, unchanged"
    OLD_MODEL = "it returned a model that the server had sent earlier"
    ZEROS = "its weights were all zeros"
    RESCALED = "it returned the model that it was sent, only scaled or shifted"
    ANSWERED = "it was sent a damaged model as a test, and did not return it unchanged"
    IGNORED = "it was sent a damaged model as a test, and returned it unchanged"
    SHAKEN = "its update was far too large, and may hold the damage of the model before"


class Excuse(StrEnum):
    """An honest explanation of a sign, by the name that the report gives it."""

    PAUSE = "pause"
    ASKED = "asked"
    SAME_ANSWER = "same-answer"
    MOMENTUM = "momentum"
    UNDER_NOISE = "under-noise"
    ROUNDING = "rounding"
    TRAINED_BEFORE = "trained-before"


EXPLANATIONS = {
    Excuse.PAUSE: ", and so contributed nothing",
    Excuse.ASKED: "",
    Excuse.SAME_ANSWER: ", but honest training can give the same answer twice here",
    Excuse.MOMENTUM: ", but it may hold training too",
    Excuse.UNDER_NOISE: ", but training shows under the noise",
    Excuse.ROUNDING: ", but that may be the rounding of its numbers",
    Excuse.TRAINED_BEFORE: ", but its earlier updates may have held training",
}


class BlindSpot(StrEnum):
    """Why a check cannot tell. Each completes "The check abstained: ..."."""

    NO_CHANGE = "no reply changed the model"
    NO_WATERMARK = "the model goes out with no watermark"
    NO_STEP = "there is no global step to mark yet"
    UNMARKED = "the model is too small to mark, or too little of it changes"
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
    "Its updates bear the marks of training. That does not show what its data is worth: give the "
    "guard loss= to learn that."
)
NOTHING_FOUND = "The detector has not convicted it, and does not look for evidence of work."
ALL_LEFT_OUT = "Every update that it has sent was left out."
NO_NEW_WORK = "It sent no new work in its latest round."
WORK_REQUIRED = "This federation requires evidence of work."


@dataclass
class Charge:
    """One kind of suspect behaviour, and the rounds in which it was seen."""

    reason: str
    figures: str = ""  # of the latest
    rounds: list[int] = field(default_factory=list)
    by_odds: bool = False  # it rests on p-values, of which a few are low by chance

    def __str__(self) -> str:
        later = " and later" * (len(self.rounds) == ROUNDS_CITED)
        measured = f" In the last of them: {self.figures}." if self.figures else ""
        return sentence(f"{in_rounds(self.rounds)}{later} {self.reason}") + measured


@dataclass(frozen=True)
class Pause:
    """A client's rounds in a row with nothing new, and what asking it has shown."""

    sign: Sign
    rounds: int
    has_trained: bool
    has_answered: bool
    ignored: int  # damaged models
    too_few_examples: float | None  # its count, if that may be too small for a step

    def __str__(self) -> str:
        if self.has_answered:
            outcome = "Asked with a damaged model, it did not just send that back."
        elif self.ignored:
            damaged = counted(self.ignored, "damaged model")
            outcome = f"It was asked with {damaged}, and sent each back unchanged too."
        elif self.too_few_examples:
            outcome = (
                f"With {self.too_few_examples:g} examples, fewer than any client that has trained, "
                "it may be too small to fill one batch and take a step."
            )
        else:
            outcome = "That may be an honest pause: no question has shown otherwise."
        rounds = "round" if self.rounds == 1 else counted(self.rounds, "round")
        since = "in those rounds" if self.has_trained else "at all"
        return f"In its last {rounds} {self.sign}. It has contributed nothing {since}. {outcome}"


def conviction(charges: Sequence[Charge], log_odds: float) -> str:
    """The odds are 0 unless they convict. They follow the finding that gave them."""
    commonest = sorted(charges, key=lambda charge: -len(charge.rounds))
    struck = [str(charge) for charge in commonest if not charge.by_odds]
    if not log_odds:
        return " ".join(struck[:2])
    weighed = [str(charge) for charge in commonest if charge.by_odds]
    chance = f"The chance that training does this is under 1 in 10^{log_odds // math.log(10):.0f}."
    return " ".join([*struck[:1], *weighed[:1], chance])


def undecided(flagged: int, rounds_scored: int, blind_spot: str) -> str:
    against = f"{counted(flagged, 'update')} of its own {'was' if flagged == 1 else 'were'} flagged"
    lack = f"its work score is unclear after {counted(rounds_scored, 'round')}"
    return (
        f"{against if flagged else 'Nothing is known against it'}, and it is not shown to work: "
        f"{blind_spot or lack}. With loss=, the server's own examples can settle that."
    )


def lack_of_work(score: WorkScore, usual: float, *, is_twin: bool) -> str:
    lack = (
        "It sends the same update as another client, which proves no training."
        if is_twin
        else "Its updates show no evidence of training."
    )
    return f"{lack} Its work score is {score}, and its peers' {usual:.2f}."
