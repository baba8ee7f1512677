"""Why an honest client can have nothing new to send: it has learned its data to the full."""

import math

from flwr_freerider.detection.base import Update
from flwr_freerider.detection.examination import Examination

FADED_CHANGE, FADED_SHARE = 1e-4, 0.02
FEW_EXAMPLES = 10
SAME_ANSWER = 0.45  # of its last update; the marks alone make up about 0.3


def note_training(update: Update, found: Examination, usual_change: float) -> None:
    """Remember a reply that passed every test."""
    update.memory["trained"] = {"answer": found.sketch, "distance": found.distance}
    if found.change < max(FADED_CHANGE, 2 * found.precision, FADED_SHARE * usual_change):
        update.memory["faded"] = True


def stands_by_its_answer(update: Update, found: Examination) -> bool:
    """A client that solves its problem exactly replies the same whatever it is sent.

    Once the server adopts that answer, as Krum does, its update is empty or undoes the marks.
    """
    last = update.memory.get("trained")
    if not last or len(last["answer"]) != len(found.sketch):
        return False
    return bool(math.dist(last["answer"], found.sketch) < SAME_ANSWER * last["distance"])


def may_have_converged(update: Update, found: Examination, standstill: bool) -> bool:
    """Its updates were seen to fade, it has next to no data, or nobody moves any more."""
    few = update.examples is not None and update.examples < FEW_EXAMPLES
    if update.memory.get("trained"):
        return bool(update.memory.get("faded")) or few or standstill
    return few and 0 < found.change < FADED_CHANGE


def may_be_rounding(update: Update, found: Examination) -> bool:
    return bool(update.memory.get("faded")) and found.change < FADED_CHANGE
