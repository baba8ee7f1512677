"""What is wrong with a reply, and what the guard could not do, as typed values with their words."""

import reprlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum

from flwr_freerider.text import counted, listed, printable


class Problem(Enum):
    ERROR = "it reported an error: {detail}"
    NO_REPLY = "no reply came"
    UNASKED = "nobody asked for it"
    SECOND_REPLY = "it is the node's second reply in this round"
    STALE = "it answers no message sent to this node in this round"

    NO_MODEL = "it does not hold exactly one model"
    MISNAMED = "its records are not named as the other replies' are"
    ABSENT = "it lacks the array {key}"
    UNKNOWN = "it has the unknown array {key}"
    UNREADABLE = "its array {key} {detail}"
    SHAPE = "its array {key} has shape {detail}"
    TYPE = "its array {key} has {detail}"
    NON_FINITE = "its array {key} holds {detail}"
    TOO_LARGE = "its array {key} has values far too large (norm {detail})"
    UNDECODED = "decode {detail}"
    BAD_TREES = "its model {detail}"
    OTHER_FORM = "its arrays are not of the form that the other replies' are"

    NO_COUNT = "it has no count of examples"
    BAD_COUNT = "its count of examples is {detail}"
    BAD_METRIC = "its {key} is {detail}"
    LACKING = "it lacks the finite {detail} that most replies have"

    SURPLUS = "its extra {detail} was left out"
    CONVERTED = "its {detail[0]} arrays were converted to {detail[1]}"
    COUNT_CUT = "its count of {detail:g} examples was cut to the largest of the usual ones"
    COUNT_EVENED = "its count was set to {detail:g}, as privacy accounting needs"


@dataclass(frozen=True)
class Remark:
    """Replies with equal remarks have the same form, whatever the details."""

    problem: Problem
    key: str = ""
    detail: object = field(default="", compare=False)
    shape: tuple[int, ...] | None = None

    def __str__(self) -> str:
        """
        >>> print(Remark(Problem.ABSENT, "head"))
        it lacks the array 'head'
        """
        return self.problem.value.format(key=quoted(self.key), detail=self.detail)


class Note(StrEnum):
    """These hold round after round, so the log has each only once."""

    NO_WEIGHTS = (
        "Nobody was judged: detection needs floating-point weights that all clients are sent, "
        "or XGBoost's trees under one of Flower's strategies for them. Ciphertext and other "
        "serialised objects cannot be read, and no option changes that."
    )
    OTHER_TREES = (
        "Nobody was judged: only XGBoost's gbtree models in JSON, with one number in each leaf, "
        'can be read. If yours are such, have clients send booster.save_raw("json").'
    )
    FLAT_OBJECTIVE = (
        "Copied trees cannot be found under this objective, since honest training can give the "
        "very same tree again."
    )
    NOT_WEIGHTS = (
        "Nobody was judged: the replies do not build on the model that was sent. If they are "
        "changes or gradients, set decode=from_changes or decode=from_gradients(learning_rate)."
    )
    DWARFED = (
        "Nobody was judged in a round whose replies held little of the model that was sent. That "
        "is usual at the start, if the first updates dwarf a small model."
    )
    UNCOMPARABLE = (
        "Replies were not judged: what they train has no counterpart in the model that was sent. "
        "If clients send a code or a part of their weights, say how to read it with decode=."
    )
    UNDECODED = (
        "Replies were not judged: decode= failed on them. Their entries in the ledger say how."
    )
    SECOND = "A node's further replies in one round were not judged: only its newest one is."
    UNMATCHED = (
        "Some replies were not judged: they answer no message that the guard has seen. Make "
        "training messages with the guard's own configure_train or configure_fit."
    )
    SECURE_AGGREGATION = (
        "Nobody was judged or left out: under secure aggregation the server sees only the sum of "
        "the updates."
    )
    NOT_COVERED = (
        "Under differential privacy each reply that is left out is replaced by a zero update, so "
        "the noise keeps its strength. The guard's decisions, counts and report are made from "
        "updates without that noise, and the privacy guarantee does not cover them."
    )
    SEVERAL_MODELS = "Contributions were not measured: the clients were sent different models."
    UNREAD = "Contributions were not measured: the replies could not be read."
    CHURNING = (
        'Most clients are new in each round, which action="withhold" does not suit: a client needs '
        "several turns to earn the current model. Newcomers are sent that model whenever nobody "
        'else would train it. Use action="exclude".'
    )
    WRONG_ORDER = (
        "The differential-privacy wrapper is outside the guard, so it reads replies before they "
        "are checked. Wrap the guard around it instead."
    )


ONLY_ERRORS = "No reply came that was not an error."
NO_REPLY_YET = "No reply of its own has come yet."
BANNED = "The operator has banned it."
PARDONED = "It was pardoned, and has not been judged since."
TRUSTED = "It is a trusted node, and has not been shown to work."
NO_REASON = "Too little is known of it either way."


class LostRound(Enum):
    """Why a round has no result."""

    NOTHING_USABLE = "No usable reply was left"
    ALL_HELD = "Every client that was asked is held back"
    TOO_FEW = "Too few replies were left"
    NOT_FINITE = "The aggregate was not finite"

    def note(self, phase: str) -> str:
        outcome = "the previous model stays" if phase == "train" else "there is no evaluation"
        return f"{self.value}, so {outcome}."


def what_was_withheld(left_out: int, banned: int) -> str:
    """A note for an exception of the wrapped strategy's."""
    deeds = [f"left out {left_out:,} of this round's replies"] * bool(left_out)
    deeds += [f"banned {counted(banned, 'client')}"] * bool(banned)
    return (
        f"The free-rider guard had {' and '.join(deeds)}. If the strategy needs every reply, let "
        'it aggregate fewer, or set action="monitor".'
    )


def still_kept_away(saved: str, given: str, clients: int) -> str:
    return (
        f'The action stays "{saved}", as it was saved: "{given}" would send the current model to '
        f'{counted(clients, "client")} that may not have it. Set guard.action = "{given}" after '
        "restoring, if you mean that."
    )


def now_served(action: str, names: Sequence[str]) -> str:
    return (
        f'Under the action "{action}", clients that were banned or held back are sent the current '
        f"model again: {listed(names, 8)}."
    )


def detector_failed(error: Exception) -> str:
    return (
        f"Nobody was judged: the detector failed on this model with {described(error)}. Please "
        "report this as a bug."
    )


def loss_failed(error: Exception) -> str:
    return f"Contributions were not measured: the loss function {printable(str(error))[:200]}."


def why_unjudged(cause: Remark | str) -> str:
    return f"Its latest reply was not read: {cause}." if isinstance(cause, Remark) else cause


def described(error: Exception) -> str:
    return f"{type(error).__name__}: {quoted(str(error))}"


_short = reprlib.Repr()
_short.maxstring = 120


def quoted(text: object) -> str:
    """A client's text, short and with control characters escaped, fit for a log."""
    return _short.repr(text)
